// What is wrong with the cluster, and so what every view lacks.

import * as format from "../format";
import { useOverview } from "../live";
import type { MemberInfo } from "../schema";

/** A node that is in no cluster has no address, and needs no etcd. */
export function lacksEtcd({ reachable, address, reachesEtcd }: MemberInfo): boolean {
  return reachable && !!address && !reachesEtcd;
}

export function stateOf(member: MemberInfo): string {
  if (!member.reachable) {
    return "unreachable";
  }
  return lacksEtcd(member) ? "noEtcd" : member.drained ? "drained" : member.draining ? "draining" : "ready";
}

function namesOf(members: MemberInfo[]): string {
  const shown = members.slice(0, 3).map(format.nodeName);
  const rest = members.length > 3 ? [`${members.length - 3} more`] : [];
  return new Intl.ListFormat("en").format([...shown, ...rest]);
}

export function Health() {
  const { nodes, problem } = useOverview();
  const away = nodes.filter(({ reachable, drained }) => !reachable && !drained);
  const cutOff = nodes.filter(lacksEtcd);
  const unsent = nodes.filter(({ info }) => info?.bucket?.problem);
  const notices = [
    away.length > 0 &&
      `Unreachable: ${namesOf(away)}. The lists show what was last known to be there, ` +
        "without the newest changes. Events, usage and capacity from there are missing.",
    cutOff.length > 0 &&
      `No etcd: ${namesOf(cutOff)}. VMs run on, but until etcd is back, nothing can be made or moved ` +
        "there, and tenants and tokens can't be changed.",
    unsent.length > 0 && `Changes don't reach the bucket from ${namesOf(unsent)}. The Bucket view says why.`,
    problem && `The lists may be incomplete or out of date: ${problem}`,
  ];
  return (
    <>
      {notices.filter(Boolean).map((notice) => (
        <p key={notice} class="notice" role="note">
          {notice}
        </p>
      ))}
    </>
  );
}
