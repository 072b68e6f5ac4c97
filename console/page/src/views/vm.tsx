import { egressText } from "../actions/traits";
import { VmActions } from "../actions/vms";
import * as api from "../api";
import * as format from "../format";
import { useLive } from "../live";
import {
  Card,
  Empty,
  Facts,
  Heading,
  IdLink,
  Labels,
  Loaded,
  NodeLink,
  Problem,
  State,
  When,
} from "../parts/widgets";
import { href, route } from "../route";
import type { VmInfo } from "../schema";
import { useStore } from "../store";
import { Copy } from "./bucket";
import { Events } from "./events";
import { ForkTree } from "./fork_tree";
import { fates } from "./lifetimes";
import { Logs } from "./logs";
import { Previews } from "./previews";
import { Terminal } from "./terminal";
import { VmUsage } from "./usage";

const tabs = {
  terminal: "Terminal",
  tree: "Fork tree",
  logs: "Logs",
  events: "Events",
  previews: "Previews",
  usage: "Usage",
};

function VmFacts({ vm }: { vm: VmInfo }) {
  const { idleTimeoutMillis, persistence, egress, afterLifetime } = vm.policy;
  const labels = format.otherLabels(vm);
  return (
    <Facts
      facts={{
        Id: <code>{vm.id}</code>,
        Size: `${format.size(vm.size)} · ${format.bytes(vm.size.diskBytes)} disk`,
        "After a reboot": vm.nextSize && format.size(vm.nextSize),
        Tenant: vm.tenant,
        Node: <NodeLink id={vm.node} />,
        "Forked from": vm.parent && <IdLink kind="vms" id={vm.parent} />,
        Created: <When unixNanos={vm.createdUnixNanos} />,
        "Idle after": format.period(idleTimeoutMillis),
        Lifetime: vm.expiresUnixNanos !== "0" && [
          `${fates[afterLifetime]} `,
          <When unixNanos={vm.expiresUnixNanos} />,
        ],
        Persistence: persistence,
        Egress: egress?.allow ? format.counted(egress.allow.length, "rule") : egressText(egress),
        "In the bucket": vm.bucket && <Copy copy={vm.bucket} />,
        Labels: labels.length > 0 && <Labels labels={labels} />,
      }}
    />
  );
}

export function VmView({ id }: { id: string }) {
  const tab = useStore(route).path[2] ?? "terminal";
  const live = useLive(async () => (await api.vm(id).call<{ info: VmInfo }>("info")).info, [id]);
  if (live.error?.code === "notFound") {
    return (
      <>
        <Heading title={format.shortId(id)} above={["VMs", "vms"]} />
        <Card>
          <Empty title="There is no such VM">It may have been deleted.</Empty>
        </Card>
        <Card title="Events">
          <Events subject={id} />
        </Card>
      </>
    );
  }
  return (
    <Loaded live={live}>
      {(vm) => (
        <>
          <Heading title={format.nameOf(vm)} above={["VMs", "vms"]} beside={<State state={vm.state} />}>
            <VmActions vm={vm} />
          </Heading>
          {vm.reason && <Problem>{vm.reason}</Problem>}
          <VmFacts vm={vm} />
          <Card>
            <nav class="tabs" aria-label="Parts of the VM">
              {Object.entries(tabs).map(([path, name]) => (
                <a key={path} href={href(["vms", id, path])} aria-current={path === tab ? "page" : undefined}>
                  {name}
                </a>
              ))}
            </nav>
            {/* Its shell lives on behind the other tabs, and needs its layout to measure new lines. */}
            <div class={tab === "terminal" ? undefined : "behind"} inert={tab !== "terminal"}>
              <Terminal vm={vm} />
            </div>
            {tab === "tree" && <ForkTree id={vm.tree} current={id} />}
            {tab === "logs" && <Logs vm={vm} />}
            {tab === "events" && <Events subject={id} />}
            {tab === "previews" && <Previews vm={vm} />}
            {tab === "usage" && <VmUsage vm={vm} />}
          </Card>
        </>
      )}
    </Loaded>
  );
}
