// What the node tells. Most of it is generated from schema/*.capnp, and the rest is here.

import type { Cause, EventKind, VmState } from "./generated/choices.js";
import type { MigrationProgress, RefChange, Usage, VmInfo } from "./generated/records.js";
import type { Labels } from "./shapes.js";

export type * from "./generated/choices.js";
export type * from "./generated/records.js";
export type { Egress, GrantInfo, Labels, Scope } from "./shapes.js";

export interface Exit {
  /** The command's own code, or 128 plus its signal, or 124 after a timeout. */
  exitCode: number;
  signal: number | undefined;
  timedOut: boolean;
}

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

export interface VmEvent extends EventBase {
  kind: Extract<EventKind, `vm${string}`>;
  /** Its new one, or its last. */
  state: VmState;
  reason: string | undefined;
  /** Its compute, when it is deleted or evicted. */
  usage: Usage | undefined;
}

export interface PushEvent extends EventBase {
  kind: "repositoryPushed";
  /** The first 100 of `changeCount`. */
  changes: RefChange[];
  changeCount: number;
}

export interface PlainEvent extends EventBase {
  kind: Exclude<EventKind, VmEvent["kind"] | PushEvent["kind"]>;
}

export type RametEvent = VmEvent | PushEvent | PlainEvent;

export interface Migration {
  info: VmInfo;
  progress: MigrationProgress;
}
