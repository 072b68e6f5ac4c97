// Writes single fields of the schema's structs.

import type { Data, List } from "capnp-es";

import type * as api from "../generated/api.js";
import type { Egress } from "../shapes.js";

/** Calls a struct's setters. What is undefined keeps the schema's default. */
export function assign<Struct extends object>(to: Struct, values: NoInfer<Partial<Struct>>): void {
  for (const [name, value] of Object.entries(values)) {
    // The compiler finds stray keys only in literals.
    if (!(name in to)) {
      throw new TypeError(`${to.constructor.name} has no field ${name}`);
    }
    if (value !== undefined) {
      Reflect.set(to, name, value);
    }
  }
}

/** The same, in the form in which a stub takes its parameters. */
export function fields<Params extends object>(values: NoInfer<Partial<Params>>): (params: Params) => void {
  return (params) => assign(params, values);
}

export type Init<T> = (length: number) => List<T>;

export function structs<From, To>(
  init: Init<To>,
  items: readonly From[] = [],
  write: (to: To, from: From) => void,
) {
  const list = init(items.length);
  items.forEach((item, index) => write(list.get(index), item));
}

export function values<T>(init: Init<T>, items: readonly T[] = []): void {
  const list = init(items.length);
  items.forEach((item, index) => list.set(index, item));
}

export function data(init: (length: number) => Data, content: string | Uint8Array): void {
  const bytes = typeof content === "string" ? Buffer.from(content) : content;
  init(bytes.length).copyBuffer(bytes);
}

export function egress(to: api.Egress, from: Egress): void {
  if (typeof from === "string") {
    to[from] = true;
  } else {
    values((length) => to._initAllow(length), from);
  }
}
