import * as api from "../api";
import * as format from "../format";
import { useLive, useOverview } from "../live";
import { type Column, Table } from "../parts/table";
import { Card, Empty, Heading, Labels, Loaded, Name, NodeLink, State } from "../parts/widgets";
import { href } from "../route";
import type { FleetEvent } from "../schema";

const limit = 200;

function placeOf({ kind, subject }: FleetEvent): string {
  if (kind.startsWith("snapshot")) {
    return href(["snapshots"], { words: subject });
  }
  return href(
    kind.startsWith("image") ? ["images"] : [kind.startsWith("vm") ? "vms" : "repositories", subject],
  );
}

function Subject({ event }: { event: FleetEvent }) {
  return (
    <a href={placeOf(event)}>
      <Name id={event.subject} name={format.nameOf({ ...event, id: event.subject })} />
    </a>
  );
}

function describe({ kind, cause }: FleetEvent): string {
  const what = format.words(kind).replace(/^vm /, "");
  return cause === "request" ? what : `${what} (${format.words(cause)})`;
}

function Details({ event }: { event: FleetEvent }) {
  const { vm, push } = event.details;
  if (vm?.snapshot) {
    return (
      <a href={href(["snapshots"], { words: vm.snapshot })} title={vm.snapshot}>
        to {vm.snapshotName || format.shortId(vm.snapshot)}
      </a>
    );
  }
  const text = push?.changes?.map(({ name }) => name).join(", ") || vm?.reason;
  return text ? <span title={text}>{text}</span> : <Labels labels={format.otherLabels(event)} />;
}

/** Without a subject, the whole fleet's. */
export function Events({ subject }: { subject?: string }) {
  const live = useLive(
    () => api.model.call<{ events: FleetEvent[] }>("history", { subject, limit }),
    [subject],
  );
  const isCluster = useOverview().nodes.length > 1;
  const columns: Column<FleetEvent>[] = [
    { name: "Time", cell: ({ unixNanos }) => format.dateOf(unixNanos).toLocaleString() },
    ...(subject ? [] : [{ name: "Of", cell: (event: FleetEvent) => <Subject event={event} /> }]),
    { name: "Event", cell: describe },
    {
      name: "State",
      cell: ({ kind, details: { vm } }) => vm && !/Deleted|Evicted/.test(kind) && <State state={vm.state} />,
    },
    ...(isCluster ? [{ name: "Node", cell: ({ node }: FleetEvent) => <NodeLink id={node} /> }] : []),
    { name: "Details", class: "wide", cell: (event) => <Details event={event} /> },
  ];
  return (
    <Loaded live={live}>
      {({ events }) => (
        <Table
          name="Events"
          rows={events}
          keyOf={({ cursor, subject }) => cursor + subject}
          columns={columns}
          empty={<Empty title="No recent events">Each change appears here as it happens.</Empty>}
        />
      )}
    </Loaded>
  );
}

export function EventsView() {
  return (
    <>
      <Heading title="Events" beside={<span class="faint">the last {limit}</span>} />
      <Card>
        <Events />
      </Card>
    </>
  );
}
