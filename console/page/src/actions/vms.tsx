import { useState } from "preact/hooks";

import * as api from "../api";
import * as format from "../format";
import { useLive, useOverview } from "../live";
import { Choice, Field, type Form, showDialog } from "../parts/dialog";
import { runTask } from "../parts/tasks";
import { Problem } from "../parts/widgets";
import { go, route } from "../route";
import type { Label, SnapshotInfo, VmInfo } from "../schema";
import { confirmDeletion, confirmLoss } from "./deletion";
import { migrate } from "./moves";
import { TenantChoice } from "./tenants";

function labelsOf(form: Form): Label[] {
  const labels = form("labels")
    .split(",")
    .filter((text) => text.trim() !== "")
    .map((text) => {
      const [key = "", ...value] = text.trim().split("=");
      return { key, value: value.join("=") };
    });
  return form("name") ? [{ key: "name", value: form("name") }, ...labels] : labels;
}

function sizeOf(form: Form): object {
  const bytes = (name: string, unit: number) => form(name) && { bytes: String(Number(form(name)) * unit) };
  return {
    cpus: form("cpus") ? { count: Number(form("cpus")) } : undefined,
    memory: bytes("memory", format.mebibyte) || undefined,
    disk: bytes("disk", format.gibibyte) || undefined,
  };
}

export function createVm(from?: SnapshotInfo): void {
  showDialog({
    title: from ? `New VM from ${from.name || format.shortId(from.id)}` : "New VM",
    body: (
      <>
        <Field label="Name" name="name" placeholder="optional" />
        {!from && (
          <>
            <div class="row">
              <Field label="vCPUs" name="cpus" type="number" min={1} max={32} placeholder="default" />
              <Field
                label="Memory in MiB"
                name="memory"
                type="number"
                min={128}
                step={2}
                placeholder="default"
              />
              <Field label="Disk in GiB" name="disk" type="number" min={1} max={1024} placeholder="default" />
            </div>
            <div class="row">
              <Field label="Image" name="image" placeholder="default" />
              <TenantChoice />
            </div>
          </>
        )}
        <Field label="Labels" name="labels" placeholder="team=search, task=1234" />
      </>
    ),
    action: {
      verb: "Create",
      doing: "Creating a VM",
      work: (form) => async (report) => {
        report({ detail: from ? undefined : "The first VM of each size waits for a boot." });
        const place = route.value;
        const spec = { ...sizeOf(form), image: form("image"), snapshot: from?.id, labels: labelsOf(form) };
        const owner = api.tenant(from?.tenant ?? (form("tenant") || "default"));
        const { info } = await owner.call<{ info: VmInfo }>("create", { spec });
        if (route.value === place) {
          go("vms", info.id);
        }
        return `Created ${format.nameOf(info)}`;
      },
    },
  });
}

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
          defaultValue="1"
          required
        />
      </>
    ),
    action: {
      verb: "Fork",
      doing: `Forking ${format.nameOf(vm)}`,
      work: (form) => async () => {
        const count = Number(form("count"));
        const { pauseNanos } = await api.vm(vm.id).call<{ pauseNanos: string }>("fork", { count });
        const pause = pauseNanos === "0" ? "" : `, with a pause of ${format.duration(pauseNanos)}`;
        return `Made ${format.counted(count, "fork")}${pause}`;
      },
    },
  });
}

function takeSnapshot(vm: VmInfo): void {
  showDialog({
    title: `Snapshot ${format.nameOf(vm)}`,
    body: <Field label="Name" name="name" placeholder="optional" />,
    action: {
      verb: "Take snapshot",
      doing: `Taking a snapshot of ${format.nameOf(vm)}`,
      work: (form) => async () => {
        const { info } = await api.vm(vm.id).call<{ info: SnapshotInfo }>("snapshot", { name: form("name") });
        return `Stored ${info.name || format.shortId(info.id)}`;
      },
    },
  });
}

const stateChanges = {
  suspend: ["Suspending", "Suspended"],
  resume: ["Resuming", "Resumed"],
  start: ["Starting", "Started"],
} as const;

function changeState(vm: VmInfo, method: keyof typeof stateChanges): void {
  const [doing, done] = stateChanges[method];
  void runTask(`${doing} ${format.nameOf(vm)}`, async () => {
    await api.vm(vm.id).call(method);
    return `${done} ${format.nameOf(vm)}`;
  });
}

function stop(vm: VmInfo): void {
  const loss =
    vm.policy.persistence === "ephemeral"
      ? "It is ephemeral, so it is then deleted, with its disk."
      : "Its processes and memory are lost. Its disk stays.";
  confirmLoss(["Stop", "Stopping", "Stopped"], format.nameOf(vm), `The guest shuts down. ${loss}`, () =>
    api.vm(vm.id).call("stop"),
  );
}

function reboot(vm: VmInfo): void {
  const loss = "The guest shuts down, and boots again. Its processes and memory are lost. Its disk stays.";
  confirmLoss(["Reboot", "Rebooting", "Rebooted"], format.nameOf(vm), loss, () =>
    api.vm(vm.id).call("reboot"),
  );
}

/** Offers the VM's own snapshots, or any of its tenant's that a search finds. */
function SnapshotChoice({ vm }: { vm: VmInfo }) {
  const [words, setWords] = useState("");
  const query = { limit: 100, ...(words ? { words: `${words} ${vm.tenant}` } : { vms: [vm.id] }) };
  const { value, error } = useLive(
    () => api.model.call<{ snapshots: SnapshotInfo[] }>("snapshots", query),
    [words],
  );
  const options = (value?.snapshots ?? []).map(({ id, name, createdUnixNanos }): [string, string] => [
    id,
    `${name || format.shortId(id)}, ${format.dateOf(createdUnixNanos).toLocaleString()}`,
  ]);
  return (
    <>
      <Choice label="Snapshot" name="snapshot" options={options} />
      {value && options.length === 0 && (
        <p class="faint">{words ? "None matches." : "This VM has no snapshot."}</p>
      )}
      {error && <Problem>{error.message}</Problem>}
      <Field
        label="Or find one of another VM"
        placeholder="name or id"
        onInput={(event) => setWords(event.currentTarget.value)}
      />
    </>
  );
}

function rollBack(vm: VmInfo): void {
  showDialog({
    title: `Roll back ${format.nameOf(vm)}?`,
    body: (
      <>
        <p>Its memory and disk are replaced with the snapshot's. What it has done since then is lost.</p>
        <SnapshotChoice vm={vm} />
      </>
    ),
    action: {
      verb: "Roll back",
      doing: `Rolling back ${format.nameOf(vm)}`,
      losesWork: true,
      work: (form) => async () => {
        await api.vm(vm.id).call("rollback", { snapshot: form("snapshot") });
        return `Rolled back ${format.nameOf(vm)}`;
      },
    },
  });
}

function deleteVm(vm: VmInfo): void {
  const loss = (
    <>
      The memory and disk of <code>{vm.id}</code> are lost. Its forks and snapshots live on.
    </>
  );
  confirmDeletion(format.nameOf(vm), loss, async () => {
    await api.vm(vm.id).call("delete");
    if (route.value.path[1] === vm.id) {
      go("vms");
    }
  });
}

export function VmActions({ vm }: { vm: VmInfo }) {
  const { nodes } = useOverview();
  const isOff = vm.state === "stopped" || vm.state === "failed";
  const [verb, method] = isOff
    ? (["Start", "start"] as const)
    : vm.state === "suspended"
      ? (["Resume", "resume"] as const)
      : (["Suspend", "suspend"] as const);
  return (
    <fieldset disabled={vm.state === "unreachable"}>
      <button class="primary" disabled={isOff} onClick={() => fork(vm)}>
        Fork
      </button>
      <button onClick={() => takeSnapshot(vm)}>Snapshot</button>
      <button onClick={() => changeState(vm, method)}>{verb}</button>
      <button onClick={() => rollBack(vm)}>Roll back</button>
      {nodes.length > 1 && <button onClick={() => migrate(vm, nodes)}>Migrate</button>}
      <button disabled={isOff} onClick={() => reboot(vm)}>
        Reboot
      </button>
      <button disabled={isOff} onClick={() => stop(vm)}>
        Stop
      </button>
      <button class="warning" onClick={() => deleteVm(vm)}>
        Delete
      </button>
    </fieldset>
  );
}
