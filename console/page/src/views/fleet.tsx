import { DrainButton } from "../actions/moves";
import { createVm } from "../actions/vm_settings";
import * as format from "../format";
import { useOverview } from "../live";
import { Table } from "../parts/table";
import { Card, Empty, Facts, Heading, Meter, NodeLink, Problem, State, Tile } from "../parts/widgets";
import { href } from "../route";
import { type MemberInfo, type NodeInfo, vmStates } from "../schema";
import { lacksEtcd, stateOf } from "./health";
import { Actors, Plots, useVitals } from "./vitals";

function Drain({ member }: { member: MemberInfo }) {
  const { draining, drained, drain } = member;
  if (!draining || !member.reachable) {
    return null;
  }
  const [moved, left] = [Number(drain?.moved ?? 0), Number(drain?.left ?? 0)];
  return (
    <Card title={`${drained ? "Drained" : "Draining"} ${format.nodeName(member)}`}>
      <div class="states">
        {drained ? (
          <p>It is empty, and gets nothing new. It can be ended, and then forgotten.</p>
        ) : (
          <>
            <progress aria-label="Drain" value={drain && moved / Math.max(moved + left, 1)} />
            <p>{drain ? `${format.count(moved)} moved, ${format.count(left)} left` : "Starting…"}</p>
            {drain?.problem && <Problem>{drain.problem}. The node tries again each minute.</Problem>}
          </>
        )}
      </div>
    </Card>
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
  const cutOff = nodes.filter(lacksEtcd).length;
  const troubles = [away > 0 && `${away} unreachable`, cutOff > 0 && `${cutOff} without etcd`];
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
          {troubles.filter(Boolean).join(", ") || "all reachable"}
        </Tile>
        <Capacity nodes={nodes} />
      </div>
      {nodes.map((member) => !member.drained && <Drain key={member.id} member={member} />)}
      <States />
      <Plots vitals={vitals} />
      <Card title="Nodes">
        <Table
          name="Nodes"
          rows={format.byName(nodes)}
          keyOf={({ id }) => id}
          empty={<p class="loading">Loading…</p>}
          columns={[
            { name: "Node", cell: ({ id }) => <NodeLink id={id} /> },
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
      <Heading
        title={format.nodeName(member)}
        above={["Fleet", "nodes"]}
        beside={<State state={stateOf(member)} />}
      >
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
      <Drain member={member} />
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
          <Empty title="This node doesn't answer">
            <span>
              Its VMs return when it does. If it is lost for good, see <code>ramet forget --help</code>.
            </span>
          </Empty>
        </Card>
      )}
    </>
  );
}
