import { type Check, mismatch } from "./check.js";

/** Bytes, or a string such as "512M" or "1.5G". The units are powers of 1024. */
export type Size = number | string;

/** Milliseconds, or a string such as "500ms", "30s", "2m", "1h" or "7d". */
export type Duration = number | string;

const bytesIn = new Map([
  ["", 1],
  ["b", 1],
  ...["k", "m", "g", "t"].flatMap((prefix, index) =>
    ["", "b", "i", "ib"].map((suffix) => [prefix + suffix, 1024 ** (index + 1)] as const),
  ),
]);

const millisecondsIn = new Map(Object.entries({ ms: 1, s: 1e3, m: 6e4, min: 6e4, h: 36e5, d: 864e5 }));

function quantity(expected: string, units: Map<string, number>): Check<number> {
  const parse = (text: string) => {
    const [, digits, unit = ""] = /^(\d+(?:\.\d+)?) ?([a-z]*)$/i.exec(text) ?? [];
    return Number(digits) * (units.get(unit.toLowerCase()) ?? NaN);
  };
  return (value, path) => {
    const amount = typeof value === "string" ? parse(value) : value;
    if (typeof amount !== "number" || !(amount >= 0 && amount <= Number.MAX_SAFE_INTEGER)) {
      throw mismatch(path, expected, value);
    }
    // Zero may mean "never" or "no limit", so nothing is rounded down to it.
    return amount === 0 ? 0 : Math.max(1, Math.round(amount));
  };
}

/** @internal */
export const size = quantity('bytes, or a size such as "512M"', bytesIn);

/** @internal */
export const duration = quantity('milliseconds, or a duration such as "30s"', millisecondsIn);

/** @internal */
export const toBytes = (value: Size): bigint => BigInt(size(value, "a size"));

/** @internal */
export const toMillis = (value: Duration): bigint => BigInt(duration(value, "a duration"));
