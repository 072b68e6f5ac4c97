// The schema's unions and maps, in the shapes that TypeScript has for them.

import * as check from "./check.js";
import type { Access } from "./generated/choices.js";

/** A VM's or a snapshot's labels, by their keys. */
export type Labels = Record<string, string>;

/** Where a guest may connect to. A list allows addresses, ranges and names, such as "*.example.com". */
export type Egress = "none" | "open" | readonly string[];

/** What a token may do: all in its tenant, all on the node, use one VM, or use one repository. */
export type Scope = "tenant" | "admin" | { vm: string } | { repository: string; access: Access };

/** A repository or a service that a VM may use. */
export interface GrantInfo {
  /** A hosted repository's id, or an outside one's URL. Empty for a service. */
  repository: string;
  /** The URL of a service. */
  service?: string;
  access: Access;
  /** What git, or the service's client, is given inside the VM. */
  guestUrl: string;
}

const egressName = check.matching<Egress>(
  '"none", "open" or an array',
  (value) => value === "none" || value === "open",
);

/** @internal */
export const checkEgress: check.Check<Egress> = (value, path) =>
  (Array.isArray(value) ? check.list(check.text) : egressName)(value, path);
