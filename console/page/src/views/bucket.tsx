import * as api from "../api";
import * as format from "../format";
import { useOverview } from "../live";
import { type Column, Table } from "../parts/table";
import { TaskButton } from "../parts/tasks";
import { Card, Empty, Facts, Heading, NodeLink, Problem, State, When } from "../parts/widgets";
import type { BucketStatus, MemberInfo, VmCopy } from "../schema";

function stateOf({ reachable, info }: MemberInfo): string {
  if (!info?.bucket) {
    return reachable ? "noBucket" : "unreachable";
  }
  return info.bucket.problem ? "failing" : info.bucket.unsent === "0" ? "upToDate" : "sending";
}

function figure(name: string, text: (bucket: BucketStatus) => string): Column<MemberInfo> {
  return { name, class: "number", cell: ({ info }) => info?.bucket && text(info.bucket) };
}

const columns: Column<MemberInfo>[] = [
  { name: "Node", cell: ({ id }) => <NodeLink id={id} /> },
  { name: "State", cell: (member) => <State state={stateOf(member)} /> },
  figure("Unsent things", ({ unsent }) => format.count(unsent)),
  figure("Behind by", ({ unsent, lagNanos }) => (unsent === "0" ? "" : format.duration(lagNanos))),
  figure("Only in the bucket", ({ droppedBytes }) => format.bytes(droppedBytes)),
  figure("Sent since its start", ({ sentBytes }) => format.bytes(sentBytes)),
  figure("Fetched since its start", ({ fetchedBytes }) => format.bytes(fetchedBytes)),
];

async function syncAll(): Promise<string> {
  await api.admin.call("sync");
  return "Everything is in the bucket";
}

export function BucketView() {
  const { nodes } = useOverview();
  const urls = new Set(nodes.flatMap(({ info }) => info?.bucket?.url ?? []));
  if (urls.size === 0) {
    return (
      <>
        <Heading title="Bucket" />
        <Card>
          <Empty title="No bucket">
            <span>
              VMs are as durable as their node's disk. To have them outlive it, set <code>bucket.url</code>.
            </span>
          </Empty>
        </Card>
      </>
    );
  }
  return (
    <>
      <Heading title="Bucket">
        <TaskButton
          verb="Sync now"
          doing="Sending everything to the bucket"
          subject="bucket"
          work={syncAll}
        />
      </Heading>
      <Facts facts={{ URL: <code>{[...urls].join(", ")}</code> }} />
      {nodes.map((member) => {
        const problem = member.info?.bucket?.problem;
        return problem && <Problem key={member.id}>{`${format.nodeName(member)}: ${problem}`}</Problem>;
      })}
      <Card>
        <Table
          name="Nodes"
          rows={format.byName(nodes)}
          keyOf={({ id }) => id}
          columns={columns}
          empty={null}
        />
      </Card>
    </>
  );
}

/** What the bucket has of one VM. */
export function Copy({ copy: { stateUnixNanos, unsent, missingBytes } }: { copy: VmCopy }) {
  return (
    <>
      {stateUnixNanos === "0" ? "no copy" : ["as it was ", <When unixNanos={stateUnixNanos} />]}
      {unsent && "; more is being sent"}
      {missingBytes !== "0" && `; a wake must fetch ${format.bytes(missingBytes)}`}
    </>
  );
}
