import * as api from "../api";
import * as format from "../format";
import { useLive } from "../live";
import { Listing, Pager, usePage } from "../parts/table";
import { Card, Clipped, Empty, Heading, VmName, When } from "../parts/widgets";
import { href } from "../route";
import type { Tree } from "../schema";
import { ForkTree } from "./fork_tree";

export function TreesView() {
  const page = usePage();
  const live = useLive(
    () => api.model.call<{ trees: Tree[]; matches: number }>("trees", page),
    [page.offset],
  );
  return (
    <>
      <Heading title="Fork trees" />
      <Listing
        live={live}
        name="Fork trees"
        rowsOf={({ trees }) => trees}
        keyOf={({ oldest }) => oldest.tree}
        empty={<Empty title="No fork trees">Each new VM begins one, and its forks join it.</Empty>}
        columns={[
          {
            name: "Oldest VM",
            cell: ({ oldest }) => <VmName vm={oldest} to={["trees", oldest.tree]} />,
          },
          { name: "VMs", class: "number", cell: ({ members }) => format.count(members) },
          { name: "Running", class: "number", cell: ({ running }) => format.count(running) },
          { name: "Size", cell: ({ oldest }) => format.size(oldest.size) },
          { name: "Tenant", cell: ({ oldest }) => <Clipped text={oldest.tenant} /> },
          { name: "Created", cell: ({ oldest }) => <When unixNanos={oldest.createdUnixNanos} /> },
        ]}
        pager={({ matches }) => <Pager matches={matches} />}
      />
    </>
  );
}

export function TreeView({ id }: { id: string }) {
  return (
    <>
      <Heading title={format.shortId(id)} above={["Fork trees", "trees"]}>
        <a href={href(["vms"], { words: id })}>List its VMs</a>
      </Heading>
      <Card>
        <ForkTree id={id} />
      </Card>
    </>
  );
}
