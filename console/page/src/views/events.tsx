import * as api from "../api";
import * as format from "../format";
import { useLive } from "../live";
import { type Column, Table } from "../parts/table";
import { Card, Empty, Heading, IdLink, Labels, Loaded, State } from "../parts/widgets";
import { href } from "../route";
import type { FleetEvent } from "../schema";

const limit = 200;

function Subject({ event: { kind, subject } }: { event: FleetEvent }) {
  if (kind.startsWith("snapshot")) {
    return (
      <a class="id" href={href(["snapshots"], { words: subject })} title={subject}>
        {format.shortId(subject)}
      </a>
    );
  }
  return <IdLink kind={kind.startsWith("vm") ? "vms" : "repositories"} id={subject} />;
}

/** Without a subject, the whole fleet's. */
export function Events({ subject }: { subject?: string }) {
  const live = useLive(
    () => api.model.call<{ events: FleetEvent[] }>("history", { subject, limit }),
    [subject],
  );
  const columns: Column<FleetEvent>[] = [
    { name: "Time", cell: ({ unixNanos }) => format.dateOf(unixNanos).toLocaleString() },
    ...(subject ? [] : [{ name: "Of", cell: (event: FleetEvent) => <Subject event={event} /> }]),
    { name: "Event", cell: ({ kind }) => format.words(kind).replace(/^vm /, "") },
    {
      name: "State",
      cell: ({ kind, details: { vm } }) => vm && !/Deleted|Evicted/.test(kind) && <State state={vm.state} />,
    },
    { name: "Cause", cell: ({ cause }) => format.words(cause) },
    {
      name: "Details",
      class: "wide",
      cell: ({ details, labels }) => details.vm?.reason || <Labels labels={labels} />,
    },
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
