import { editVm } from "../actions/vm_settings";
import * as api from "../api";
import * as format from "../format";
import { useLive } from "../live";
import { type Column, Listing, Pager, usePage } from "../parts/table";
import { Clipped, Empty, Heading, Labels, State, VmName, When } from "../parts/widgets";
import type { VmInfo } from "../schema";

export const fates = { delete: "deleted", suspend: "suspended", stop: "stopped" };

const columns: Column<VmInfo>[] = [
  { name: "VM", cell: (vm) => <VmName vm={vm} /> },
  { name: "Ends", cell: (vm) => <When unixNanos={vm.expiresUnixNanos} /> },
  { name: "Is then", cell: (vm) => fates[vm.policy.afterLifetime] },
  { name: "State", cell: (vm) => <State state={vm.state} /> },
  { name: "Tenant", cell: (vm) => <Clipped text={vm.tenant} /> },
  { name: "Labels", class: "wide", cell: (vm) => <Labels labels={format.otherLabels(vm)} /> },
  {
    name: "Actions",
    class: "buttons",
    cell: (vm) => (
      <button disabled={vm.state === "unreachable"} onClick={() => editVm(vm)}>
        Settings
      </button>
    ),
  },
];

export function LifetimesView() {
  const query = { expiring: true, ...usePage() };
  const live = useLive(
    () => api.model.call<{ vms: VmInfo[]; matches: number }>("vms", query),
    [query.offset],
  );
  return (
    <>
      <Heading title="Lifetimes" beside={<span class="faint">the next to end first</span>} />
      <Listing
        live={live}
        name="Lifetimes"
        rowsOf={({ vms }) => vms}
        keyOf={({ id }) => id}
        columns={columns}
        empty={
          <Empty title="No VM has a lifetime">
            A lifetime ends a VM at a set time, whatever it is doing.
          </Empty>
        }
        pager={({ matches }) => <Pager matches={matches} />}
      />
    </>
  );
}
