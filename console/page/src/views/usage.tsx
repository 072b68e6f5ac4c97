import * as api from "../api";
import { ticks } from "../connection";
import * as format from "../format";
import { useLive } from "../live";
import { Loaded, Tile } from "../parts/widgets";
import type { Usage, VmInfo, VmMemory } from "../schema";
import { measures, useSamples } from "./live_use";

/** Of those that run, on the nodes that answer. */
export function useMemory(vms: VmInfo[]): Map<string, VmMemory> {
  const running = vms.filter(({ state }) => state === "running");
  const measure = (node: string) => {
    const ids = running.filter((vm) => vm.node === node).map(({ id }) => id);
    return api.node(node).call<{ vms?: VmMemory[] }>("measureVms", { vms: ids });
  };
  const load = async () => {
    const answers = await Promise.allSettled([...new Set(running.map(({ node }) => node))].map(measure));
    return answers.flatMap((answer) => (answer.status === "fulfilled" ? (answer.value.vms ?? []) : []));
  };
  const { value = [] } = useLive(load, [running.map(({ id }) => id).join()], ticks);
  return new Map(value.map((memory) => [memory.id, memory]));
}

export function VmUsage({ vm }: { vm: VmInfo }) {
  const live = useLive(() => api.vm(vm.id).call<{ usage: Usage }>("usage"), [vm.id, vm.state], ticks);
  const sample = useSamples([vm]).get(vm.id) ?? {};
  return (
    <Loaded live={live}>
      {({ usage }) => (
        <div class="tiles">
          <Tile name="vCPU time" value={format.duration(usage.cpuSeconds * 1e9)}>
            vCPUs × time running
          </Tile>
          <Tile
            name="Memory time"
            value={`${(usage.memoryByteSeconds / format.gibibyte / 3600).toFixed(3)} GiB·h`}
          >
            memory × time running
          </Tile>
          <Tile name="Stored" value={format.bytes(usage.storedBytes)}>
            what it has written itself
          </Tile>
          {Object.entries(measures).map(([name, read]) => (
            <Tile key={name} name={name} value={read(sample)}>
              now
            </Tile>
          ))}
        </div>
      )}
    </Loaded>
  );
}
