import { confirmDeletion } from "../actions/deletion";
import { createVm } from "../actions/vm_settings";
import * as api from "../api";
import * as format from "../format";
import { useLive } from "../live";
import { type Column, Listing, Pager, Search, usePage } from "../parts/table";
import { Clipped, Empty, Heading, IdLink, Labels, Name, When } from "../parts/widgets";
import { route } from "../route";
import type { SnapshotInfo } from "../schema";
import { useStore } from "../store";

function deleteSnapshot({ id, name }: SnapshotInfo): void {
  const loss = "Nothing can return to it. VMs that came from it live on.";
  confirmDeletion(id, name || format.shortId(id), loss, () => api.snapshot(id).call("delete"));
}

function startFrom({ id, name, tenant = "default" }: SnapshotInfo): void {
  createVm({ name: name || format.shortId(id), tenant, spec: { snapshot: id } });
}

const columns: Column<SnapshotInfo>[] = [
  { name: "Snapshot", cell: ({ id, name }) => <Name id={id} name={name} /> },
  { name: "Of", cell: ({ vm }) => vm && <IdLink kind="vms" id={vm} /> },
  { name: "Holds", cell: ({ hasMemory, size }) => (hasMemory ? format.size(size) : "only a disk") },
  { name: "Tenant", cell: ({ tenant = "default" }) => <Clipped text={tenant} /> },
  { name: "Labels", class: "wide", cell: ({ labels }) => <Labels labels={labels} /> },
  { name: "Taken", cell: ({ createdUnixNanos }) => <When unixNanos={createdUnixNanos} /> },
  {
    name: "Actions",
    class: "buttons",
    cell: (snapshot) => (
      <>
        <button onClick={() => startFrom(snapshot)}>New VM</button>
        <button class="warning" onClick={() => deleteSnapshot(snapshot)}>
          Delete
        </button>
      </>
    ),
  },
];

export function SnapshotsView() {
  const query = { words: useStore(route).query.words, ...usePage() };
  const live = useLive(
    () => api.model.call<{ snapshots: SnapshotInfo[]; matches: number }>("snapshots", query),
    [query.words, query.offset],
  );
  const empty = query.words ? (
    <Empty title="No snapshot matches" />
  ) : (
    <Empty title="No snapshots">
      Take one on a VM's page. New VMs can start from it, and others roll back to it.
    </Empty>
  );
  return (
    <>
      <Heading title="Snapshots" />
      <div class="filters">
        <Search hint="Search names, ids, tenants and labels" />
        <span class="faint" role="status">
          {live.value && format.counted(live.value.matches, "snapshot")}
        </span>
      </div>
      <Listing
        live={live}
        name="Snapshots"
        rowsOf={({ snapshots }) => snapshots}
        keyOf={({ id }) => id}
        columns={columns}
        empty={empty}
        pager={({ matches }) => <Pager matches={matches} />}
      />
    </>
  );
}
