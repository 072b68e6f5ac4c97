// Turns the schema's structs into plain objects. Most decoders are generated, and the rest are here.

import { RametError } from "../errors.js";
import type * as api from "../generated/api.js";
import { namesOfCause, namesOfErrorCode, namesOfEventKind, namesOfVmState } from "../generated/choices.js";
import { refChange, usage } from "../generated/decode.js";
import type * as plain from "../types.js";
import { nameOf } from "./enums.js";
import { labels, time } from "./shapes.js";

export * from "../generated/decode.js";
export { millis } from "./shapes.js";

/** The error in an exception's text, which has the form "ramet:CODE: message" if it is the node's own. */
export function failure(reason: string, otherwise: "internal" | "unavailable" | "incompatible"): RametError {
  const [, name, message = reason] = /ramet:(\w+): (.*)/s.exec(reason) ?? [];
  return new RametError(namesOfErrorCode.find((code) => code === name) ?? otherwise, message);
}

export function exit(from: api.Exit): plain.Exit {
  if (from._isSignal) {
    return { exitCode: 128 + from.signal, signal: from.signal, timedOut: false };
  }
  return { exitCode: from._isTimedOut ? 124 : from.code, signal: undefined, timedOut: from._isTimedOut };
}

/** Undefined for a kind that only a newer node knows. */
export function event(from: api.Event): plain.RametEvent | undefined {
  const kind = namesOfEventKind[from.kind];
  if (kind === undefined) {
    return undefined;
  }
  const base: plain.EventBase = {
    cursor: from.cursor,
    time: time(from.unixNanos),
    tenant: from.tenant,
    subject: from.subject,
    labels: labels(from.labels),
    cause: nameOf(namesOfCause, from.cause),
  };
  switch (kind) {
    case "snapshotCreated":
    case "snapshotDeleted":
    case "imageAdded":
    case "imageDeleted":
    case "repositoryCreated":
    case "repositoryDeleted":
      return { kind, ...base };
    case "repositoryPushed": {
      const { push } = from.details;
      return { kind, ...base, changes: push.changes.map(refChange), changeCount: Number(push.changeCount) };
    }
    default: {
      const { vm } = from.details;
      const last = vm._hasUsage() ? usage(vm.usage) : undefined;
      return {
        kind,
        ...base,
        state: nameOf(namesOfVmState, vm.state),
        reason: vm.reason || undefined,
        usage: last,
      };
    }
  }
}
