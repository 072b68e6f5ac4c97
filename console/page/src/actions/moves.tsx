import * as api from "../api";
import * as format from "../format";
import { Choice, showDialog } from "../parts/dialog";
import { runTask } from "../parts/tasks";
import type { DrainProgress, MemberInfo, MigrationProgress, VmInfo } from "../schema";

export function nodeName({ id, address }: MemberInfo): string {
  return address || format.shortId(id);
}

export function migrate(vm: VmInfo, nodes: MemberInfo[]): void {
  const targets = nodes
    .filter(({ id, reachable, draining }) => id !== vm.node && reachable && !draining)
    .map((member): [string, string] => [member.id, nodeName(member)]);
  showDialog({
    title: `Migrate ${format.nameOf(vm)}`,
    body: (
      <>
        <p>Its commands go on. Its connections and file transfers are reset.</p>
        <Choice label="To" name="node" options={[["", "The best node"], ...targets]} />
      </>
    ),
    action: {
      verb: "Migrate",
      doing: `Migrating ${format.nameOf(vm)}`,
      work: (form) => async (report) => {
        const params = { vm: vm.id, node: form("node") };
        const moving = api.admin.stream<{ progress: MigrationProgress }>(
          "migrate",
          params,
          "watcher",
          (_, update) => {
            const { phase, rounds, sentBytes, totalBytes } = (update as { progress: MigrationProgress })
              .progress;
            const sent = `${format.bytes(sentBytes)} of ${format.bytes(totalBytes)}`;
            report(
              phase === "copying"
                ? {
                    detail: `Round ${rounds}: ${sent}`,
                    share: Number(sentBytes) / Math.max(Number(totalBytes), 1),
                    cancel: moving.release,
                  }
                : { detail: "Handing over" },
            );
          },
        );
        const { progress } = await moving.results.finally(moving.release);
        const pause =
          progress.pauseNanos === "0" ? "" : `, with a pause of ${format.duration(progress.pauseNanos)}`;
        return `Migrated ${format.nameOf(vm)}${pause}`;
      },
    },
  });
}

export function drain(member: MemberInfo): void {
  showDialog({
    title: `Drain ${nodeName(member)}?`,
    body: (
      <p>
        Its VMs, snapshots and repositories move to other nodes, and it gets no new ones. The VMs' connections
        are reset.
      </p>
    ),
    action: {
      verb: "Drain",
      doing: `Draining ${nodeName(member)}`,
      work: () => async (report) => {
        const params = { node: member.id };
        const moving = api.admin.stream<{ progress: DrainProgress }>(
          "drain",
          params,
          "watcher",
          (_, update) => {
            const { moved, left } = (update as { progress: DrainProgress }).progress;
            report({
              detail: `${format.count(moved)} moved, ${format.count(left)} left`,
              share: Number(moved) / Math.max(Number(moved) + Number(left), 1),
              cancel: moving.release,
            });
          },
        );
        const { progress } = await moving.results.finally(moving.release);
        return `Drained ${nodeName(member)}: ${format.count(progress.moved)} moved`;
      },
    },
  });
}

export function undrain(member: MemberInfo): void {
  void runTask(`Reopening ${nodeName(member)}`, async () => {
    await api.admin.call("undrain", { node: member.id });
    return `${nodeName(member)} takes VMs again`;
  });
}
