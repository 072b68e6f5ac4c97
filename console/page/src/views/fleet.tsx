import { drain, nodeName, undrain } from "../actions/moves";
import { createVm } from "../actions/vms";
import * as format from "../format";
import { useOverview } from "../live";
import { Table } from "../parts/table";
import { Card, Empty, Facts, Heading, Meter, State, Tile } from "../parts/widgets";
import { href } from "../route";
import { type MemberInfo, type NodeInfo, vmStates } from "../schema";
import { Actors, Plots, useVitals } from "./vitals";

function stateOf({ reachable, draining }: MemberInfo): string {
  return !reachable ? "unreachable" : draining ? "draining" : "ready";
}

function DrainButton({ member }: { member: MemberInfo }) {
  if (useOverview().nodes.length < 2 || !member.reachable) {
    return null;
  }
  return member.draining ? (
    <button onClick={() => undrain(member)}>Undrain</button>
  ) : (
    <button onClick={() => drain(member)}>Drain</button>
  );
}

function Capacity({ nodes }: { nodes: MemberInfo[] }) {
  const total = (field: keyof NodeInfo) => format.sum(nodes, ({ info }) => Number(info?.[field] ?? 0));
  return (
    <>
      <Tile name="Committed memory" value={format.bytes(total("committedMemoryBytes"))}>
        of {format.bytes(total("memoryLimitBytes"))}; {format.bytes(total("availableMemoryBytes"))} of RAM is
        free
      </Tile>
      <Tile name="Stored" value={format.bytes(total("storedBytes"))}>
        shared pages count once
      </Tile>
    </>
  );
}

function States() {
  const { states, complete } = useOverview();
  const present = vmStates.flatMap((state) => states.filter(({ name }) => name === state));
  return (
    <Card title="VMs by state" aside={!complete && <span class="loading">Still counting…</span>}>
      <div class="states">
        <div class="bar" aria-hidden>
          {present.map(({ name, count }) => (
            <span key={name} class={name} style={{ flexGrow: count }} />
          ))}
        </div>
        <ul>
          {present.map(({ name, count }) => (
            <li key={name}>
              <a href={href(["vms"], { state: name })}>
                <State state={name} /> <strong>{format.count(count)}</strong>
              </a>
            </li>
          ))}
          {complete && present.length === 0 && <li class="faint">There is no VM yet.</li>}
        </ul>
      </div>
    </Card>
  );
}

export function FleetView() {
  const { nodes, states } = useOverview();
  const vitals = useVitals(nodes);
  const running = states.find(({ name }) => name === "running")?.count ?? 0;
  const away = nodes.filter(({ reachable }) => !reachable).length;
  return (
    <>
      <Heading title="Fleet">
        <button class="primary" onClick={() => createVm()}>
          New VM
        </button>
      </Heading>
      <div class="tiles">
        <Tile name="VMs" value={format.count(format.sum(states, ({ count }) => count))}>
          {format.count(running)} running
        </Tile>
        <Tile name="Nodes" value={format.count(nodes.length)}>
          {away > 0 ? `${away} unreachable` : "all reachable"}
        </Tile>
        <Capacity nodes={nodes} />
      </div>
      <States />
      <Plots vitals={vitals} />
      <Card title="Nodes">
        <Table
          name="Nodes"
          rows={nodes.toSorted((one, other) =>
            nodeName(one).localeCompare(nodeName(other), "en", { numeric: true }),
          )}
          keyOf={({ id }) => id}
          empty={<p class="loading">Loading…</p>}
          columns={[
            { name: "Node", cell: (member) => <a href={href(["nodes", member.id])}>{nodeName(member)}</a> },
            { name: "State", cell: (member) => <State state={stateOf(member)} /> },
            { name: "Runs on", cell: ({ info }) => info?.host },
            { name: "Running", class: "number", cell: ({ info }) => info && format.count(info.runningVms) },
            {
              name: "Committed memory",
              cell: ({ info }) =>
                info && (
                  <Meter used={info.committedMemoryBytes} limit={info.memoryLimitBytes} text={format.bytes} />
                ),
            },
            {
              name: "Stored",
              cell: ({ info }) =>
                info && <Meter used={info.storedBytes} limit={info.quotaBytes} text={format.bytes} />,
            },
            { name: "Actions", class: "buttons", cell: (member) => <DrainButton member={member} /> },
          ]}
        />
      </Card>
    </>
  );
}

export function NodeView({ id }: { id: string }) {
  const { nodes } = useOverview();
  const members = nodes.filter((member) => member.id === id);
  const vitals = useVitals(members);
  const [member] = members;
  if (!member) {
    return nodes.length > 0 ? <Empty title="There is no such node" /> : <p class="loading">Loading…</p>;
  }
  const { info } = member;
  return (
    <>
      <Heading title={nodeName(member)} above={["Fleet", "nodes"]} beside={<State state={stateOf(member)} />}>
        <DrainButton member={member} />
      </Heading>
      <Facts
        facts={{
          Id: <code>{id}</code>,
          Version: info?.version,
          "Runs on": info?.host,
          Jail: info && (info.jailed ? "on" : "off"),
          VMs: <a href={href(["vms"], { node: id })}>List them</a>,
        }}
      />
      {info ? (
        <>
          <div class="tiles">
            <Tile name="Running VMs" value={format.count(info.runningVms)} />
            <Capacity nodes={members} />
          </div>
          <Plots vitals={vitals} />
          <Actors actors={vitals[0]?.actors ?? []} />
        </>
      ) : (
        <Card>
          <Empty title="This node doesn't answer">Its VMs return when it does.</Empty>
        </Card>
      )}
    </>
  );
}
