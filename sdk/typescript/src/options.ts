// Options that many calls share.

import { randomUUID } from "node:crypto";

import * as check from "./check.js";

/** Lets a signal end the call. */
export interface Abortable {
  /**
   * Cancels the call, which then fails with the signal's reason. A change that the node has begun is not
   * undone.
   */
  signal?: AbortSignal;
}

/** Lets a repeated call give the result of the first. */
export interface Idempotent extends Abortable {
  /**
   * For 24 hours, the same key and request create nothing more. Each call has a random one for its own
   * repeats, so give one only to repeat a call yourself, such as after a crash.
   */
  idempotencyKey?: string;
}

/** @internal */
export const abortable: check.Fields<Abortable> = { signal: check.optional(check.abortSignal) };

/** @internal */
export const idempotent: check.Fields<Idempotent> = {
  ...abortable,
  idempotencyKey: check.optional(check.text),
};

/** @internal */
export const checkAbortable = check.object(abortable);

/** @internal An empty key is none to the node, and would make a repeat unsafe. */
export function keyOf({ idempotencyKey = "" }: Idempotent): string {
  return idempotencyKey === "" ? randomUUID() : idempotencyKey;
}
