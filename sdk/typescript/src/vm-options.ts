// The options of a `Vm`'s methods, but for commands.

import * as check from "./check.js";
import { optional } from "./check.js";
import { type Policy, policyFields, type ServiceGrant, serviceGrantFields } from "./generated/inputs.js";
import { type Abortable, abortable, type Idempotent, idempotent } from "./options.js";
import { checkGrant, checkSource, type Grant, type Labels, type RepositorySource } from "./spec.js";
import { duration, type Duration, size, type Size } from "./units.js";

/** How many forks are made, with which names and labels. */
export interface ForkOptions extends Idempotent {
  /** Default: one for each name, or else 1. */
  count?: number;
  /** One for each fork. */
  names?: readonly string[];
  /** On top of the inherited ones. */
  labels?: Labels;
}

/** What is left out stays as it is. */
export interface NewSize {
  cpus?: number;
  memory?: Size;
  /** It can only grow. */
  disk?: Size;
}

/** A new snapshot's name and labels. */
export interface SnapshotOptions extends Idempotent {
  /** Unique in its tenant. It works wherever the id does. */
  name?: string;
  labels?: Labels;
}

/** How long a guest gets to shut down. */
export interface StopOptions {
  /** Then the power is cut. Default: the node's `deadlines.stop`. */
  grace?: Duration;
}

/** What is left out stays as it is. */
export interface VmChange extends Policy {
  setLabels?: Labels;
  removeLabels?: readonly string[];
  /** Each replaces any grant for the same repository. */
  grant?: readonly Grant[];
  revoke?: readonly RepositorySource[];
  grantServices?: readonly ServiceGrant[];
  /** By their names. */
  revokeServices?: readonly string[];
}

/** A preview's port and expiry. */
export interface PreviewOptions {
  /** Default: the dev server's. */
  port?: number;
  /** Of its token. Default: that of the VM. */
  lifetime?: Duration;
}

/** Names a service of the spec. */
export interface ServiceOptions extends Abortable {
  /** Default: the dev server. */
  name?: string;
}

/** Which of a service's lines are read. */
export interface ServiceLogOptions extends ServiceOptions {
  /** How many of the last. Default: 1,000. */
  lines?: number;
  /** Goes on with the lines to come, and keeps the VM awake. */
  follow?: boolean;
}

const name = optional(check.text);
const labels = optional(check.dictionary(check.text));

/** @internal */
export const checks = {
  fork: check.object<ForkOptions>({
    ...idempotent,
    count: optional(check.uint32),
    names: optional(check.list(check.text)),
    labels,
  }),
  size: check.object<NewSize>({ cpus: optional(check.uint32), memory: optional(size), disk: optional(size) }),
  snapshot: check.object<SnapshotOptions>({ ...idempotent, name, labels }),
  stop: check.object<StopOptions>({ grace: optional(duration) }),
  change: check.object<VmChange>({
    ...policyFields,
    setLabels: labels,
    removeLabels: optional(check.list(check.text)),
    grant: optional(check.list(checkGrant)),
    revoke: optional(check.list(checkSource)),
    grantServices: optional(check.list(check.object(serviceGrantFields))),
    revokeServices: optional(check.list(check.text)),
  }),
  preview: check.object<PreviewOptions>({ port: optional(check.uint16), lifetime: optional(duration) }),
  service: check.object<ServiceOptions>({ ...abortable, name }),
  serviceLog: check.object<ServiceLogOptions>({
    ...abortable,
    name,
    lines: optional(check.uint32),
    follow: optional(check.flag),
  }),
};
