// The options of a `Vm`'s methods, but for commands.

import * as check from "./check.js";
import { optional } from "./check.js";
import { type Policy, policyFields } from "./generated/inputs.js";
import { type Abortable, abortable, type Idempotent, idempotent } from "./options.js";
import { checkGrant, checkSource, type Grant, type Labels, type RepositorySource } from "./spec.js";
import { duration, type Duration } from "./units.js";

export interface ForkOptions extends Idempotent {
  /** Default: 1. */
  count?: number;
}

export interface SnapshotOptions extends Idempotent {
  /** Unique in its tenant. It works wherever the id does. */
  name?: string;
  labels?: Labels;
}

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
}

export interface PreviewOptions {
  /** Default: the dev server's. */
  port?: number;
  /** Of its token. Default: that of the VM. */
  lifetime?: Duration;
}

export interface ServiceOptions extends Abortable {
  /** Default: the dev server. */
  name?: string;
}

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
  fork: check.object<ForkOptions>({ ...idempotent, count: optional(check.uint32) }),
  snapshot: check.object<SnapshotOptions>({ ...idempotent, name, labels }),
  stop: check.object<StopOptions>({ grace: optional(duration) }),
  change: check.object<VmChange>({
    ...policyFields,
    setLabels: labels,
    removeLabels: optional(check.list(check.text)),
    grant: optional(check.list(checkGrant)),
    revoke: optional(check.list(checkSource)),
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
