// What running VMs really use. Asking doesn't wake a VM, or keep it awake.

import { useRef } from "preact/hooks";

import * as api from "../api";
import { ticks } from "../connection";
import * as format from "../format";
import { useLive } from "../live";
import { type Column, Listing, Pager, Search, usePage } from "../parts/table";
import { Empty, Heading, VmName } from "../parts/widgets";
import { route } from "../route";
import type { VmInfo, VmStats, Work } from "../schema";
import { useStore } from "../store";

/** Rates need two samples, and there is none of a VM that doesn't answer. */
export interface Sample {
  now?: VmStats;
  before?: VmStats;
}

export function useSamples(vms: VmInfo[]): Map<string, Sample> {
  const last = useRef(new Map<string, Sample>());
  const sample = async ({ id }: VmInfo): Promise<[string, Sample]> => {
    const answer = await api
      .vm(id)
      .call<{ stats: VmStats }>("stats")
      .catch(() => undefined);
    return [id, { now: answer?.stats, before: last.current.get(id)?.now }];
  };
  const load = async () => (last.current = new Map(await Promise.all(vms.map(sample))));
  return useLive(load, [vms.map(({ id, state }) => id + state).join()], ticks).value ?? last.current;
}

function perSecond({ now, before }: Sample, field: keyof Work, text: (rate: number) => string): string {
  if (!now || !before) {
    return "–";
  }
  const seconds = (Number(now.unixNanos) - Number(before.unixNanos)) / 1e9;
  // A reboot or a rollback sets the counts back.
  return text(Math.max(Number(now.work[field]) - Number(before.work[field]), 0) / seconds);
}

const flow = (rate: number) => `${format.bytes(Math.round(rate))}/s`;

export const measures: Record<string, (sample: Sample) => string> = {
  CPU: (sample) => perSecond(sample, "cpuNanos", (rate) => format.percent(rate / 1e9)),
  "Private memory": ({ now }) => (now ? format.bytes(now.privateMemoryBytes) : "–"),
  "Shared memory": ({ now }) => (now ? format.bytes(now.sharedMemoryBytes) : "–"),
  "Disk reads": (sample) => perSecond(sample, "diskReadBytes", flow),
  "Disk writes": (sample) => perSecond(sample, "diskWrittenBytes", flow),
  Received: (sample) => perSecond(sample, "receivedBytes", flow),
  Sent: (sample) => perSecond(sample, "sentBytes", flow),
};

export function LiveUseView() {
  const query = { words: useStore(route).query.words, state: "running", ...usePage() };
  const live = useLive(
    () => api.model.call<{ vms: VmInfo[]; matches: number }>("vms", query),
    [query.words, query.offset],
  );
  const samples = useSamples(live.value?.vms ?? []);
  const columns: Column<VmInfo>[] = [
    { name: "VM", cell: (vm) => <VmName vm={vm} to={["vms", vm.id, "usage"]} /> },
    ...Object.entries(measures).map(
      ([name, read]): Column<VmInfo> => ({
        name,
        class: "number",
        cell: ({ id }) => read(samples.get(id) ?? {}),
      }),
    ),
  ];
  return (
    <>
      <Heading title="Live use" beside={<span class="faint">100% is one of the host's CPUs</span>} />
      <div class="filters">
        <Search hint="Search names, ids and labels" />
      </div>
      <Listing
        live={live}
        name="Live use"
        rowsOf={({ vms }) => vms}
        keyOf={({ id }) => id}
        columns={columns}
        empty={<Empty title={query.words ? "No running VM matches" : "No VM is running"} />}
        pager={({ matches }) => <Pager matches={matches} />}
      />
    </>
  );
}
