// Reads the values that the generated decoders have no rule for.

import type { List } from "capnp-es";

import type * as api from "../generated/api.js";
import { namesOfAccess } from "../generated/choices.js";
import type * as git from "../generated/git.js";
import type * as tenants from "../generated/tenants.js";
import type { Egress, GrantInfo, Labels, Scope } from "../shapes.js";
import { nameOf } from "./enums.js";

export const time = (unixNanos: bigint) => new Date(Number(unixNanos / 1_000_000n));
export const millis = (nanos: bigint) => Number(nanos) / 1e6;

export function labels(from: List<api.Label>): Labels {
  return Object.fromEntries(from.map((label) => [label.key, label.value]));
}

export function egress(from: api.Egress): Egress {
  return from._isAllow ? from.allow.toArray() : from._isOpen ? "open" : "none";
}

export function grantInfo(from: git.GrantInfo): GrantInfo {
  return {
    repository: from._isHosted ? from.hosted : from._isOutside ? from.outside : "",
    ...(from._isService && { service: from.service }),
    access: nameOf(namesOfAccess, from.access),
    guestUrl: from.guestUrl,
  };
}

export function scope(from: tenants.Scope): Scope {
  if (from._isRepository) {
    return { repository: from.repository.id, access: nameOf(namesOfAccess, from.repository.access) };
  }
  return from._isVm ? { vm: from.vm } : from._isAdmin ? "admin" : "tenant";
}
