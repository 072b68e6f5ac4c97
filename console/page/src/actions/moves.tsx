import * as api from "../api";
import * as format from "../format";
import { useOverview } from "../live";
import { showDialog } from "../parts/dialog";
import { Choice } from "../parts/fields";
import { type Attempt, type Progress, TaskButton } from "../parts/tasks";
import type { MemberInfo, MigrationProgress, VmInfo } from "../schema";
import { once } from "./once";

function describe({ phase, rounds, sentBytes, totalBytes }: MigrationProgress, cancel: () => void): Progress {
  if (phase !== "copying") {
    return { detail: "Handing over" };
  }
  return {
    detail: `Round ${rounds}: ${format.bytes(sentBytes)} of ${format.bytes(totalBytes)}`,
    share: Number(sentBytes) / Math.max(Number(totalBytes), 1),
    cancel,
  };
}

export function migrate(vm: VmInfo, nodes: MemberInfo[]): void {
  const name = format.nameOf(vm);
  const targets = nodes
    .filter(({ id, reachable, draining }) => id !== vm.node && reachable && !draining)
    .map((member): [string, string] => [member.id, format.nodeName(member)]);
  showDialog({
    title: `Migrate ${name}`,
    body: (
      <>
        <p>Its commands go on. Its connections and file transfers are reset.</p>
        <Choice label="To" name="node" options={[["", "The best node"], ...targets]} />
      </>
    ),
    action: {
      verb: "Migrate",
      doing: `Migrating ${name}`,
      work: async (form, attempt) => {
        let pause = "";
        const move = async () => {
          type Update = { progress: MigrationProgress };
          const params = { vm: vm.id, node: form.text("node") };
          const moving = api.admin.stream<Update>("migrate", params, "watcher", (_, update) => {
            attempt.report(describe((update as Update).progress, moving.release));
          });
          pause = format.pause((await moving.results.finally(moving.release)).progress.pauseNanos);
        };
        const hasMoved = async () =>
          (await api.vm(vm.id).call<{ info: VmInfo }>("info")).info.node !== vm.node;
        await once(attempt, move, hasMoved);
        return `Migrated ${name}${pause}`;
      },
    },
  });
}

async function isDraining(node: string): Promise<boolean> {
  const { nodes } = await api.admin.call<{ nodes: MemberInfo[] }>("listNodes");
  return nodes.some(({ id, draining }) => id === node && draining);
}

/** The first update says that the cluster has taken the drain on. From then on, the overview has it. */
function beginDrain(node: string): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const moving = api.admin.stream("drain", { node }, "watcher", () => {
      resolve(undefined);
      moving.release();
    });
    moving.results.then(resolve, reject).finally(moving.release);
  });
}

function drain(member: MemberInfo): void {
  const name = format.nodeName(member);
  showDialog({
    title: `Drain ${name}?`,
    body: (
      <p>
        Its VMs, snapshots and repositories move to other nodes, and it gets no new ones. The VMs' connections
        are reset. The drain goes on when you close this page.
      </p>
    ),
    action: {
      verb: "Drain",
      doing: `Starting to drain ${name}`,
      work: async (_, attempt) => {
        await once(
          attempt,
          () => beginDrain(member.id),
          () => isDraining(member.id),
        );
        return `Draining ${name}`;
      },
    },
  });
}

export function DrainButton({ member }: { member: MemberInfo }) {
  const name = format.nodeName(member);
  const undrain = async (attempt: Attempt) => {
    const send = () => api.admin.call("undrain", { node: member.id });
    await once(attempt, send, async () => !(await isDraining(member.id)));
    return `${name} takes VMs again`;
  };
  if (useOverview().nodes.length < 2 || !member.reachable) {
    return null;
  }
  return member.draining ? (
    <TaskButton verb="Undrain" doing={`Reopening ${name}`} subject={member.id} work={undrain} />
  ) : (
    <button onClick={() => drain(member)}>Drain</button>
  );
}
