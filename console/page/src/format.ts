import type { Int64, Label, MemberInfo, VmSize } from "./schema";

export const mebibyte = 2 ** 20;
export const gibibyte = 2 ** 30;

const whole = new Intl.NumberFormat("en");
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });

type Amount = number | Int64;

export const count = (amount: Amount) => whole.format(Number(amount));
export const percent = (share: number) => `${Math.round(share * 100)}%`;
export const dateOf = (unixNanos: Int64) => new Date(Number(unixNanos) / 1e6);

export function counted(amount: Amount, noun: string): string {
  return `${count(amount)} ${noun}${Number(amount) === 1 ? "" : "s"}`;
}

export function bytes(amount: Amount): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = units.findLastIndex((_, index) => index === 0 || Number(amount) >= 1024 ** index);
  return `${rounded.format(Number(amount) / 1024 ** power)} ${units[power] ?? ""}`;
}

export function duration(nanos: Amount): string {
  const seconds = Number(nanos) / 1e9;
  if (seconds < 1) {
    return `${rounded.format(Math.round(seconds * 1e5) / 100)} ms`;
  }
  const [size, unit] = seconds < 120 ? [1, "s"] : seconds < 7200 ? [60, "min"] : [3600, "h"];
  return `${rounded.format(seconds / size)} ${unit}`;
}

/** The end of a sentence that tells how long a VM stood still, if it did. */
export function pause(nanos: Int64): string {
  return nanos === "0" ? "" : `, with a pause of ${duration(nanos)}`;
}

const millisOfUnits = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 };

/** A setting in milliseconds, exactly and as the command line takes it, such as "90s". */
export function period(millis: Int64): string {
  const [unit, size] = Object.entries(millisOfUnits).find(([, each]) => Number(millis) % each === 0) ?? [
    "ms",
    1,
  ];
  return millis === "0" ? "never" : `${Number(millis) / size}${unit}`;
}

export function parsePeriod(text: string, subject: string): Int64 {
  if (/^(never|0)$/i.test(text)) {
    return "0";
  }
  const [, amount, unit] = /^(\d{1,9}) ?(ms|s|m|h|d)$/.exec(text.toLowerCase()) ?? [];
  if (!amount) {
    throw new Error(`${subject} must be like 90s, 15m, 2h or 7d, or "never", and not "${text}"`);
  }
  return String(Number(amount) * millisOfUnits[unit as keyof typeof millisOfUnits]);
}

export function fromNow(date: Date): string {
  const seconds = (date.getTime() - Date.now()) / 1000;
  const units = [
    ["day", 86400],
    ["hour", 3600],
    ["minute", 60],
  ] as const;
  const unit = units.find(([, size]) => Math.abs(seconds) >= size);
  if (!unit) {
    return seconds > 5 ? "within a minute" : "just now";
  }
  return relative.format(Math.round(seconds / unit[1]), unit[0]);
}

export function size({ cpus, memoryBytes }: VmSize): string {
  return `${counted(cpus, "vCPU")} · ${bytes(memoryBytes)}`;
}

/** "memoryPressure" becomes "memory pressure". */
export function words(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
}

/** Ids begin with their time, so their ends tell them apart. */
export function shortId(id: string): string {
  const prefix = id.slice(0, id.search(/[-_]/) + 1);
  return `${prefix}…${id.slice(-6)}`;
}

/** A VM without a name of its own, such as a fork, goes by its label "name". */
export function nameOf({ id, name, labels }: { id: string; name?: string; labels?: Label[] }): string {
  return name || labels?.find(({ key }) => key === "name")?.value || shortId(id);
}

/** The labels that `nameOf` doesn't show. */
export function otherLabels({ name, labels = [] }: { name?: string; labels?: Label[] }): Label[] {
  return labels.filter(({ key }) => name || key !== "name");
}

export function nodeName({ id, address }: MemberInfo): string {
  return address || shortId(id);
}

export function byName(nodes: MemberInfo[]): MemberInfo[] {
  return nodes.toSorted((one, other) =>
    nodeName(one).localeCompare(nodeName(other), "en", { numeric: true }),
  );
}

/** Quotes a word for a command that the user will paste into a shell. */
export function shellWord(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

export function sum<Item>(items: Item[], amountOf: (item: Item) => Amount | undefined): number {
  return items.reduce((total, item) => total + Number(amountOf(item) ?? 0), 0);
}
