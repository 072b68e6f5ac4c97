// What the node tells. Most of it is generated from schema/*.capnp, and the rest is here.

import type { Cause, EventKind, VmState } from "./generated/choices.js";
import type { MigrationProgress, RefChange, Usage, VmInfo } from "./generated/records.js";
import type { Labels } from "./shapes.js";

export type * from "./generated/choices.js";
export type * from "./generated/records.js";
export type { Egress, GrantInfo, Labels, Scope } from "./shapes.js";

/** How a command has ended. */
export interface Exit {
  /** The command's own code, or 128 plus its signal, or 124 after a timeout. */
  exitCode: number;
  signal: number | undefined;
  timedOut: boolean;
}

/** What every event has. */
export interface EventBase {
  /** To subscribe from, for the events after this one. */
  cursor: string;
  time: Date;
  tenant: string;
  /** The id of the VM, the snapshot or the repository. */
  subject: string;
  labels: Labels;
  cause: Cause;
}

/** A VM was created, changed or deleted. */
export interface VmEvent extends EventBase {
  kind: Extract<EventKind, `vm${string}`>;
  /** Its new one, or its last. */
  state: VmState;
  reason: string | undefined;
  /** Its compute, when it is deleted or evicted. */
  usage: Usage | undefined;
}

/** A repository was pushed to. */
export interface PushEvent extends EventBase {
  kind: "repositoryPushed";
  /** The first 100 of `changeCount`. */
  changes: RefChange[];
  changeCount: number;
}

/** An event that only names its subject. */
export interface PlainEvent extends EventBase {
  kind: Exclude<EventKind, VmEvent["kind"] | PushEvent["kind"]>;
}

/** Any event. Its `kind` tells which. */
export type RametEvent = VmEvent | PushEvent | PlainEvent;

/** The outcome of a move to another node. */
export interface Migration {
  info: VmInfo;
  progress: MigrationProgress;
}
