import { useState } from "preact/hooks";

import * as api from "../api";
import * as format from "../format";
import { useLive } from "../live";
import { showDialog } from "../parts/dialog";
import { Check, Field } from "../parts/fields";
import { Loaded, Name } from "../parts/widgets";
import type { FleetEvent, SnapshotInfo, VmInfo } from "../schema";
import { onceByEvent } from "./once";

const maxOffered = 100;

/** Offers the VM's own snapshots, or those of its tenant that a search finds. Only the user chooses one. */
function SnapshotChoice({ vm }: { vm: VmInfo }) {
  const [words, setWords] = useState("");
  const query = { limit: maxOffered, tenant: vm.tenant, ...(words ? { words } : { vms: [vm.id] }) };
  const live = useLive(
    () => api.model.call<{ snapshots: SnapshotInfo[]; matches: number }>("snapshots", query),
    [words],
  );
  const labelOf = ({ id, name, createdUnixNanos }: SnapshotInfo) => (
    <>
      <Name id={id} name={name} />
      <span class="faint">{format.dateOf(createdUnixNanos).toLocaleString()}</span>
    </>
  );
  return (
    <>
      <Field
        label="Search all of the tenant's snapshots"
        placeholder="name or id"
        maxLength={250}
        onInput={(event) => setWords(event.currentTarget.value.trim())}
        onKeyDown={(event) => event.key === "Enter" && event.preventDefault()}
      />
      <Loaded live={live}>
        {({ snapshots, matches }) => (
          <div class="choices" role="radiogroup" aria-label="Snapshot">
            {snapshots.map((each) => (
              <Check key={each.id} type="radio" name="snapshot" value={each.id} label={labelOf(each)} />
            ))}
            {matches === 0 && <p class="faint">{words ? "None matches." : "This VM has no snapshot."}</p>}
            {matches > maxOffered && <p class="faint">Search to find older ones.</p>}
          </div>
        )}
      </Loaded>
    </>
  );
}

export function rollBack(vm: VmInfo): void {
  const name = format.nameOf(vm);
  showDialog({
    title: `Roll back ${name}?`,
    body: (
      <>
        <p>Its memory, disk and size become the snapshot's. What it has done since then is lost.</p>
        <SnapshotChoice vm={vm} />
      </>
    ),
    action: {
      verb: "Roll back",
      doing: `Rolling back ${name}`,
      losesWork: true,
      work: async (form, attempt) => {
        const snapshot = form.text("snapshot");
        if (snapshot === "") {
          throw new Error("Choose a snapshot");
        }
        const isOutcome = ({ details }: FleetEvent) => details.vm?.snapshot === snapshot;
        await onceByEvent(attempt, vm.id, isOutcome, () => api.vm(vm.id).call("rollback", { snapshot }));
        return `Rolled back ${name}`;
      },
    },
  });
}
