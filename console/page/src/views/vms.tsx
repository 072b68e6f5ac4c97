import { createVm } from "../actions/vm_settings";
import * as api from "../api";
import * as format from "../format";
import { useLive, useOverview } from "../live";
import { type Column, Listing, Pager, Search, usePage } from "../parts/table";
import { Clipped, Empty, Heading, Labels, NodeLink, State, VmName, When } from "../parts/widgets";
import { href, route, setQuery } from "../route";
import { type VmInfo, vmStates } from "../schema";
import { useStore } from "../store";

function Filter({ name, options }: { name: string; options: [string, string][] }) {
  const value = useStore(route).query[name] ?? "";
  const unknown: [string, string][] =
    value && !options.some(([known]) => known === value) ? [[value, value]] : [];
  return (
    <select
      aria-label={name}
      value={value}
      onChange={(event) => setQuery({ [name]: event.currentTarget.value })}
    >
      <option value="">Any {name}</option>
      {[...options, ...unknown].map(([option, text]) => (
        <option key={option} value={option}>
          {text}
        </option>
      ))}
    </select>
  );
}

export function VmsView() {
  const { words, state, tenant, node, order } = useStore(route).query;
  const { nodes, tenants } = useOverview();
  const query = { words, state, tenant, node, newestFirst: order === "newest", ...usePage() };
  const live = useLive(
    () => api.model.call<{ vms: VmInfo[]; matches: number; complete: boolean }>("vms", query),
    [JSON.stringify(query)],
  );

  const columns: Column<VmInfo>[] = [
    { name: "VM", cell: (vm) => <VmName vm={vm} /> },
    { name: "State", cell: (vm) => <State state={vm.state} /> },
    { name: "Size", cell: (vm) => format.size(vm.size) },
    { name: "Tenant", cell: (vm) => <Clipped text={vm.tenant} /> },
    ...(nodes.length > 1 ? [{ name: "Node", cell: (vm: VmInfo) => <NodeLink id={vm.node} /> }] : []),
    {
      name: "Labels",
      class: "wide",
      cell: (vm) => <Labels labels={format.otherLabels(vm)} />,
    },
    {
      name: "Created",
      cell: (vm) => <When unixNanos={vm.createdUnixNanos} />,
      heading: (
        <button
          title="Reverse the order"
          onClick={() => setQuery({ order: query.newestFirst ? "" : "newest" })}
        >
          Created {query.newestFirst ? "↓" : "↑"}
        </button>
      ),
    },
  ];
  const empty =
    (words ?? state ?? tenant ?? node) ? (
      <Empty title="No VM matches">
        <a href={href(["vms"])}>Show all</a>
      </Empty>
    ) : (
      <Empty title="No VMs">
        <span>
          Make one with “New VM”, or with <code>ramet create</code>.
        </span>
      </Empty>
    );

  return (
    <>
      <Heading title="VMs">
        <button class="primary" onClick={() => createVm()}>
          New VM
        </button>
      </Heading>
      <div class="filters">
        <Search hint="Search names, ids and labels" />
        <Filter name="state" options={vmStates.map((name) => [name, name])} />
        <Filter name="tenant" options={tenants.map(({ name }) => [name, name])} />
        {nodes.length > 1 && (
          <Filter name="node" options={nodes.map((member) => [member.id, format.nodeName(member)])} />
        )}
        <span class="faint" role="status">
          {live.value && format.counted(live.value.matches, "VM")}
          {live.value?.complete === false && " so far…"}
        </span>
      </div>
      <Listing
        live={live}
        name="VMs"
        rowsOf={({ vms }) => vms}
        keyOf={({ id }) => id}
        columns={columns}
        empty={empty}
        pager={({ matches }) => <Pager matches={matches} />}
      />
    </>
  );
}
