import { useLayoutEffect, useRef, useState } from "preact/hooks";

const height = 168;
const margin = { left: 58, right: 14, top: 10, bottom: 24 };
const shortestSpanMillis = 5 * 60_000;
const longestGapMillis = 15_000; // An idle node takes no samples.

export interface Point {
  millis: number;
  value: number;
}

export interface Series {
  name: string;
  summary: string;
  lines: Point[][];
}

interface PlotProps {
  name: string;
  series: Series[];
  marks: "lines" | "dots";
  text: (value: number) => string;
  top?: number;
  empty: string;
}

/** The next of 1, 2, 4, 6, 8, 10, 20... */
function roundUp(value: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

function useWidth() {
  const element = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(entry?.contentRect.width ?? 0));
    if (element.current) {
      observer.observe(element.current);
    }
    return () => observer.disconnect();
  }, []);
  return { element, width };
}

export function Plot({ name, series, marks, text, top, empty }: PlotProps) {
  const { element, width } = useWidth();
  const points = series.flatMap(({ lines }) => lines.flat());
  const end = points.reduce((latest, { millis }) => Math.max(latest, millis), 0);
  const begin = points.reduce((first, { millis }) => Math.min(first, millis), end - shortestSpanMillis);
  const ceiling = top ?? roundUp(points.reduce((most, { value }) => Math.max(most, value), 0));
  const x = (millis: number) =>
    margin.left + ((millis - begin) / (end - begin)) * (width - margin.left - margin.right);
  const y = (value: number) => margin.top + (1 - value / ceiling) * (height - margin.top - margin.bottom);

  // A stroke of no length is a dot.
  const path = (line: Point[]) =>
    line
      .map(({ millis, value }, index) => {
        const isJoined = marks === "lines" && millis - (line[index - 1]?.millis ?? 0) < longestGapMillis;
        return `${isJoined ? "L" : "M"}${x(millis).toFixed(1)} ${y(value).toFixed(1)}h0`;
      })
      .join("");

  return (
    <div class="plot" ref={element}>
      {points.length === 0 || width === 0 ? (
        <p class="faint">{points.length === 0 && empty}</p>
      ) : (
        <svg width={width} height={height} role="img" aria-label={name}>
          {[0, ceiling / 2, ceiling].map((value) => (
            <g key={value}>
              <line x1={margin.left} x2={width - margin.right} y1={y(value)} y2={y(value)} />
              <text x={margin.left - 8} y={y(value) + 4} text-anchor="end">
                {text(value)}
              </text>
            </g>
          ))}
          {(["start", "middle", "end"] as const).map((anchor, index) => {
            const millis = begin + ((end - begin) * index) / 2;
            return (
              <text key={anchor} x={x(millis)} y={height - 6} text-anchor={anchor}>
                {new Date(millis).toLocaleTimeString([], { timeStyle: "short" })}
              </text>
            );
          })}
          {series.map(({ name, lines }, index) => (
            <path key={name} class={`${marks} series-${index}`} d={lines.map(path).join("")} />
          ))}
        </svg>
      )}
      <ul class="legend">
        {series.map(({ name, summary }, index) => (
          <li key={name} class={`series-${index}`}>
            {name} <span class="faint">{summary}</span>
          </li>
        ))}
      </ul>
    </div>
  );
}
