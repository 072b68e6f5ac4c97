// The buttons on a VM's page.

import * as api from "../api";
import * as format from "../format";
import { useOverview } from "../live";
import { showDialog } from "../parts/dialog";
import { Field } from "../parts/fields";
import { type Attempt, TaskButton } from "../parts/tasks";
import type { FleetEvent, SnapshotInfo, VmInfo, VmState } from "../schema";
import { confirmDeletion, confirmLoss } from "./deletion";
import { migrate } from "./moves";
import { onceByEvent } from "./once";
import { rollBack } from "./rollback";
import { LabelRows, labelsOf } from "./traits";
import { editVm } from "./vm_settings";

function fork(vm: VmInfo): void {
  showDialog({
    title: `Fork ${format.nameOf(vm)}`,
    body: (
      <>
        <p>Each fork carries on from this instant, with the same processes, memory and disk.</p>
        <Field
          label="Number of forks"
          name="count"
          type="number"
          min={1}
          max={1000}
          placeholder="1, or one for each name"
        />
        <Field label="Names" name="names" placeholder="optional, such as try-1, try-2" />
        <LabelRows />
      </>
    ),
    action: {
      verb: "Fork",
      doing: `Forking ${format.nameOf(vm)}`,
      work: async (form, { key }) => {
        const names = form.items("names");
        const count = Number(form.text("count")) || names.length || 1;
        const params = { count, names, labels: labelsOf(form), idempotencyKey: key };
        const { pauseNanos } = await api.vm(vm.id).call<{ pauseNanos: string }>("fork", params);
        return `Made ${format.counted(params.count, "fork")}${format.pause(pauseNanos)}`;
      },
    },
  });
}

function takeSnapshot(vm: VmInfo): void {
  showDialog({
    title: `Snapshot ${format.nameOf(vm)}`,
    body: (
      <>
        <Field label="Name" name="name" placeholder="optional" />
        <LabelRows />
      </>
    ),
    action: {
      verb: "Take snapshot",
      doing: `Taking a snapshot of ${format.nameOf(vm)}`,
      work: async (form, { key }) => {
        const params = { name: form.text("name"), labels: labelsOf(form), idempotencyKey: key };
        const { info } = await api.vm(vm.id).call<{ info: SnapshotInfo }>("snapshot", params);
        return `Stored ${info.name || format.shortId(info.id)}`;
      },
    },
  });
}

export function isOff({ state }: VmInfo): boolean {
  return state === "stopped" || state === "failed";
}

function changeState(vm: VmInfo, method: string, goal: VmState, attempt: Attempt): Promise<void> {
  // An ephemeral VM that stops is deleted instead.
  const isOutcome = ({ kind, details }: FleetEvent) =>
    kind === "vmDeleted" ? goal === "stopped" : kind === "vmChangedState" && details.vm?.state === goal;
  return onceByEvent(attempt, vm.id, isOutcome, () => api.vm(vm.id).call(method));
}

function StateButton({ vm }: { vm: VmInfo }) {
  const [verb, doing, done] = isOff(vm)
    ? ["Start", "Starting", "Started"]
    : vm.state === "suspended"
      ? ["Resume", "Resuming", "Resumed"]
      : ["Suspend", "Suspending", "Suspended"];
  const work = async (attempt: Attempt) => {
    await changeState(vm, verb.toLowerCase(), verb === "Suspend" ? "suspended" : "running", attempt);
    return `${done} ${format.nameOf(vm)}`;
  };
  return <TaskButton verb={verb} doing={`${doing} ${format.nameOf(vm)}`} subject={vm.id} work={work} />;
}

function stop(vm: VmInfo): void {
  const loss =
    vm.policy.persistence === "ephemeral"
      ? "It is ephemeral, so it is then deleted, with its disk."
      : "Its processes and memory are lost. Its disk stays.";
  confirmLoss(
    ["Stop", "Stopping", "Stopped"],
    format.nameOf(vm),
    `The guest shuts down. ${loss}`,
    (attempt) => changeState(vm, "stop", "stopped", attempt),
  );
}

function reboot(vm: VmInfo): void {
  const loss = "The guest shuts down, and boots again. Its processes and memory are lost. Its disk stays.";
  confirmLoss(["Reboot", "Rebooting", "Rebooted"], format.nameOf(vm), loss, (attempt) =>
    changeState(vm, "reboot", "running", attempt),
  );
}

function deleteVm(vm: VmInfo): void {
  const loss = (
    <>
      The memory and disk of <code>{vm.id}</code> are lost. Its forks and snapshots live on.
    </>
  );
  confirmDeletion(vm.id, format.nameOf(vm), loss, () => api.vm(vm.id).call("delete"));
}

export function VmActions({ vm }: { vm: VmInfo }) {
  const { nodes } = useOverview();
  return (
    <fieldset disabled={vm.state === "unreachable"}>
      <button class="primary" disabled={isOff(vm)} onClick={() => fork(vm)}>
        Fork
      </button>
      <button onClick={() => takeSnapshot(vm)}>Snapshot</button>
      <StateButton vm={vm} />
      <button onClick={() => rollBack(vm)}>Roll back</button>
      {nodes.length > 1 && <button onClick={() => migrate(vm, nodes)}>Migrate</button>}
      <button onClick={() => editVm(vm)}>Settings</button>
      <button disabled={isOff(vm)} onClick={() => reboot(vm)}>
        Reboot
      </button>
      <button disabled={isOff(vm)} onClick={() => stop(vm)}>
        Stop
      </button>
      <button class="warning" onClick={() => deleteVm(vm)}>
        Delete
      </button>
    </fieldset>
  );
}
