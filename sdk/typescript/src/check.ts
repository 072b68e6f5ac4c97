// Checks arguments at run time, since specs often come from JSON, from JavaScript or from a model.

import { inspect } from "node:util";

import { RametError } from "./errors.js";

/** Returns the value if it is a `T`, and otherwise throws an error that names its `path`. */
export type Check<T> = (value: unknown, path: string) => T;

/** A check for each key, so that a type and its check can't drift apart. */
export type Fields<T> = { [Key in keyof Required<T>]: Check<T[Key]> };

export function invalid(message: string): RametError {
  return new RametError("invalidArgument", message);
}

export function mismatch(path: string, expected: string, value: unknown): RametError {
  return invalid(`${path} must be ${expected}, not ${describe(value)}`);
}

// What an object holds is left out: it may be a secret.
function describe(value: unknown): string {
  if (typeof value === "object" && value !== null) {
    return Array.isArray(value) ? "an array" : isPlain(value) ? "an object" : inspect(value, { depth: -1 });
  }
  return inspect(value, { maxStringLength: 60 });
}

export function isPlain(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) {
    return false;
  }
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

export function matching<T>(expected: string, accepts: (value: unknown) => boolean): Check<T> {
  return (value, path) => {
    if (!accepts(value)) {
      throw mismatch(path, expected, value);
    }
    return value as T;
  };
}

export const text = matching<string>("a string", (value) => typeof value === "string");
export const flag = matching<boolean>("true or false", (value) => typeof value === "boolean");
export const abortSignal = matching<AbortSignal>("an AbortSignal", (value) => value instanceof AbortSignal);
export const bytes = matching<string | Uint8Array>("a string or a Uint8Array", isBytes);

export function isBytes(value: unknown): value is string | Uint8Array {
  return typeof value === "string" || value instanceof Uint8Array;
}

export function callback<T>(): Check<T> {
  return matching("a function", (value) => typeof value === "function");
}

export function integer(least: number, most: number): Check<number> {
  return matching(
    `a whole number from ${least} to ${most}`,
    (value) => typeof value === "number" && Number.isInteger(value) && value >= least && value <= most,
  );
}

// These keep a number from wrapping around on the wire. The node knows the real limits.
export const uint8 = integer(0, 0xff);
export const uint16 = integer(0, 0xffff);
export const uint32 = integer(0, 0xffffffff);
export const uint64 = integer(0, Number.MAX_SAFE_INTEGER);
export const mode = integer(0, 0o7777);

export function oneOf<const T extends string>(...names: T[]): Check<T> {
  const expected = names.map((name) => `"${name}"`).join(" or ");
  return matching(expected, (value) => names.includes(value as T));
}

export function optional<T>(check: Check<T>): Check<T | undefined> {
  return (value, path) => (value === undefined ? undefined : check(value, path));
}

export function list<T>(check: Check<T>): Check<T[]> {
  return (value, path) => {
    if (!Array.isArray(value)) {
      throw mismatch(path, "an array", value);
    }
    return Array.from(value, (item, index) => check(item, `${path}[${index}]`));
  };
}

export function dictionary<T>(check: Check<T>): Check<Record<string, T>> {
  return (value, path) => {
    if (!isPlain(value)) {
      throw mismatch(path, "an object", value);
    }
    return Object.fromEntries(
      Object.entries(value).map(([key, item]) => [key, check(item, `${path}.${key}`)]),
    );
  };
}

/** An object with these keys and no others. The result is a copy, without the keys that are undefined. */
export function object<T>(fields: Fields<T>): Check<T> {
  const checks = new Map(Object.entries<Check<unknown>>(fields));
  return (value, path) => {
    if (!isPlain(value)) {
      throw mismatch(path, "an object", value);
    }
    const stranger = Object.keys(value).find((key) => !checks.has(key));
    if (stranger !== undefined) {
      throw invalid(`${path}.${stranger} is unknown; ${advice(stranger, [...checks.keys()])}`);
    }
    const entries = [...checks].map(([key, check]) => [key, check(value[key], `${path}.${key}`)]);
    return Object.fromEntries(entries.filter(([, item]) => item !== undefined)) as T;
  };
}

/** An object, or a string that is short for one. */
export function textOr<T>(check: Check<T>): Check<string | T> {
  return (value, path) => {
    if (typeof value !== "string" && !isPlain(value)) {
      throw mismatch(path, "a string or an object", value);
    }
    return typeof value === "string" ? value : check(value, path);
  };
}

function advice(stranger: string, keys: string[]): string {
  const near = (key: string, edits: number) => withinEdits(stranger.toLowerCase(), key.toLowerCase(), edits);
  const meant = keys.find((key) => near(key, 1)) ?? keys.find((key) => near(key, 2));
  return meant === undefined ? `the keys are ${keys.join(", ")}` : `did you mean "${meant}"?`;
}

function withinEdits(left: string, right: string, edits: number): boolean {
  if (left === "" || right === "") {
    return left.length + right.length <= edits;
  }
  const [leftRest, rightRest] = [left.slice(1), right.slice(1)];
  if (left.startsWith(right.charAt(0))) {
    return withinEdits(leftRest, rightRest, edits);
  }
  return (
    edits > 0 &&
    (withinEdits(leftRest, rightRest, edits - 1) ||
      withinEdits(left, rightRest, edits - 1) ||
      withinEdits(leftRest, right, edits - 1))
  );
}
