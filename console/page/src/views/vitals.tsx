import * as api from "../api";
import { ticks } from "../connection";
import * as format from "../format";
import { useLive } from "../live";
import { Plot, type Series } from "../parts/plot";
import { Card } from "../parts/widgets";
import type { MemberInfo, Operation, Vitals } from "../schema";

/** Of those that answer. */
export function useVitals(nodes: MemberInfo[]): Vitals[] {
  const ids = nodes.filter(({ reachable }) => reachable).map(({ id }) => id);
  const load = async () => {
    const answers = await Promise.allSettled(
      ids.map((id) => api.node(id).call<{ vitals: Vitals }>("vitals")),
    );
    return answers.flatMap((answer) => (answer.status === "fulfilled" ? [answer.value.vitals] : []));
  };
  return useLive(load, [ids.join()], ticks).value ?? [];
}

/** One line for each node. */
function loadSeries(vitals: Vitals[], name: string, field: "cpuShare" | "memoryShare"): Series {
  const lines = vitals.map(({ load = [] }) =>
    load.map((sample) => ({ millis: Number(sample.unixNanos) / 1e6, value: sample[field] })),
  );
  const latest = lines.flatMap((line) => line.slice(-1));
  const mean = format.sum(latest, ({ value }) => value) / latest.length;
  return { name, lines, summary: latest.length > 0 ? format.percent(mean) : "" };
}

function timingSeries(vitals: Vitals[], name: string, operation: Operation): Series {
  const points = vitals
    .flatMap(({ timings = [] }) => timings)
    .filter((timing) => timing.operation === operation)
    .map(({ unixNanos, nanos }) => ({ millis: Number(unixNanos) / 1e6, value: Number(nanos) }));
  const median = points.toSorted((one, other) => one.value - other.value)[points.length >> 1];
  return { name, lines: [points], summary: median ? `median ${format.duration(median.value)}` : "" };
}

export function Plots({ vitals }: { vitals: Vitals[] }) {
  return (
    <div class="plots">
      <Card title="Load">
        <Plot
          name="The share of CPU and RAM in use"
          series={[loadSeries(vitals, "CPU", "cpuShare"), loadSeries(vitals, "RAM", "memoryShare")]}
          marks="lines"
          top={1}
          text={format.percent}
          empty="No sample yet."
        />
      </Card>
      <Card title="Fork times">
        <Plot
          name="How long recent forks took"
          series={[timingSeries(vitals, "Whole", "fork"), timingSeries(vitals, "Pause", "forkPause")]}
          marks="dots"
          text={format.duration}
          empty="No recent fork."
        />
      </Card>
      <Card title="Resume times">
        <Plot
          name="How long recent resumes took"
          series={[timingSeries(vitals, "Resume", "resume")]}
          marks="dots"
          text={format.duration}
          empty="No recent resume."
        />
      </Card>
    </div>
  );
}

export function Actors({ actors }: { actors: NonNullable<Vitals["actors"]> }) {
  return (
    <Card title="Actors by kind">
      <dl class="facts actors">
        {actors.map(({ kind, count }) => (
          <div key={kind}>
            <dt>{kind}</dt>
            <dd>{format.count(count)}</dd>
          </div>
        ))}
      </dl>
    </Card>
  );
}
