import type { Int64, Label, VmSize } from "./schema";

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

/** A VM's name is its label "name". */
export function nameOf({ id, labels }: { id: string; labels?: Label[] }): string {
  return labels?.find(({ key }) => key === "name")?.value || shortId(id);
}

export function sum<Item>(items: Item[], amountOf: (item: Item) => Amount | undefined): number {
  return items.reduce((total, item) => total + Number(amountOf(item) ?? 0), 0);
}
