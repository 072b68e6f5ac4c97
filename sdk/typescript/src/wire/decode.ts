// Turns the schema's structs into plain objects.

import type { List } from "capnp-es";

import { RametError } from "../errors.js";
import * as api from "../generated/api.js";
import * as git from "../generated/git.js";
import * as nodes from "../generated/nodes.js";
import type * as tenants from "../generated/tenants.js";
import type { Egress, Labels } from "../spec.js";
import type * as plain from "../types.js";
import { findName, nameOf } from "./enums.js";

const time = (unixNanos: bigint) => new Date(Number(unixNanos / 1_000_000n));
const unlessEmpty = (text: string) => (text === "" ? undefined : text);
const unlessZero = (number: number) => (number === 0 ? undefined : number);

export const millis = (nanos: bigint) => Number(nanos) / 1e6;

/** The error in an exception's text, which has the form "ramet:CODE: message" if it is the node's own. */
export function failure(reason: string, otherwise: "internal" | "unavailable" | "incompatible"): RametError {
  const [, name, message = reason] = /ramet:(\w+): (.*)/s.exec(reason) ?? [];
  const codes = Object.values(api.ErrorCode).map((code) => nameOf(api.ErrorCode, code));
  return new RametError(codes.find((code) => code === name) ?? otherwise, message);
}

function labels(from: List<api.Label>): Labels {
  return Object.fromEntries(from.map((label) => [label.key, label.value]));
}

function vmSize(from: api.VmSize): plain.VmSize {
  return { cpus: from.cpus, memoryBytes: Number(from.memoryBytes), diskBytes: Number(from.diskBytes) };
}

function egress(from: api.Egress): Egress {
  return from._isAllow ? from.allow.toArray() : from._isOpen ? "open" : "none";
}

function grantInfo(from: git.GrantInfo): plain.GrantInfo {
  return {
    repository: from._isHosted ? from.hosted : from.outside,
    access: nameOf(git.Access, from.access),
    guestUrl: from.guestUrl,
  };
}

export function vmInfo(from: api.VmInfo): plain.VmInfo {
  const { policy } = from;
  return {
    id: from.id,
    tenant: from.tenant,
    state: nameOf(api.VmState, from.state),
    cause: nameOf(api.Cause, from.cause),
    reason: unlessEmpty(from.reason),
    node: from.node,
    parent: unlessEmpty(from.parent),
    tree: from.tree,
    ...vmSize(from.size),
    created: time(from.createdUnixNanos),
    labels: labels(from.labels),
    idleTimeout: Number(policy.idleTimeoutMillis),
    persistence: nameOf(api.Persistence, policy.persistence),
    priority: policy.priority,
    egress: egress(policy.egress),
    publicPorts: policy.publicPorts.toArray(),
    grants: from.grants.map(grantInfo),
    devPort: unlessZero(from.devPort),
    vmmPid: unlessZero(from.vmmPid),
  };
}

export function treeMember(from: api.TreeMember): plain.TreeMember {
  return {
    id: from.id,
    parent: unlessEmpty(from.parent),
    pauseMillis: millis(from.pauseNanos),
    state: from._isState ? nameOf(api.VmState, from.state) : "deleted",
  };
}

export function snapshotInfo(from: api.SnapshotInfo): plain.SnapshotInfo {
  return {
    id: from.id,
    name: unlessEmpty(from.name),
    tenant: from.tenant,
    labels: labels(from.labels),
    vm: from.vm,
    ...vmSize(from.size),
    created: time(from.createdUnixNanos),
    hasMemory: from.hasMemory,
    egress: from._hasEgress() ? egress(from.egress) : undefined,
  };
}

export function exit(from: api.Exit): plain.Exit {
  if (from._isSignal) {
    return { exitCode: 128 + from.signal, signal: from.signal, timedOut: false };
  }
  return { exitCode: from._isTimedOut ? 124 : from.code, signal: undefined, timedOut: from._isTimedOut };
}

export function commandInfo({
  id,
  summary,
  running,
  attached,
  hasTerminal,
}: api.CommandInfo): plain.CommandInfo {
  return { id, summary, running, attached, hasTerminal };
}

export function fileInfo(from: api.FileInfo): plain.FileInfo {
  return {
    name: from.name,
    kind: findName(api.FileInfo_Kind, from.kind) ?? "other",
    mode: from.mode,
    sizeBytes: Number(from.sizeBytes),
    uid: from.uid,
    gid: from.gid,
    modified: time(from.modifiedUnixNanos),
    linkTarget: unlessEmpty(from.linkTarget),
  };
}

export function fileChange(from: api.FileChange): plain.FileChange {
  return { kind: nameOf(api.FileChange_Kind, from.kind), path: from.path };
}

export function repositoryInfo(from: git.RepositoryInfo): plain.RepositoryInfo {
  return {
    id: from.id,
    name: from.name,
    tenant: from.tenant,
    url: from.url,
    defaultBranch: from.defaultBranch,
    storedBytes: Number(from.storedBytes),
    created: time(from.createdUnixNanos),
  };
}

export function branch({ name, commit }: git.Branch): plain.Branch {
  return { name, commit };
}

function signature(from: git.Commit_Signature): plain.Signature {
  return { name: from.name, email: from.email, time: time(from.unixNanos) };
}

export function commit(from: git.Commit): plain.Commit {
  return {
    id: from.id,
    parents: from.parents.toArray(),
    author: signature(from.author),
    committer: signature(from.committer),
    message: from.message,
  };
}

export function treeEntry(from: git.TreeEntry): plain.TreeEntry {
  const { name, id } = from;
  return { name, kind: nameOf(git.TreeEntry_Kind, from.kind), sizeBytes: Number(from.sizeBytes), id };
}

export function changedFile(from: git.ChangedFile): plain.ChangedFile {
  return {
    kind: nameOf(git.ChangedFile_Kind, from.kind),
    path: from.path,
    oldPath: unlessEmpty(from.oldPath),
  };
}

export function overwrittenRef({ id, name, object, unixNanos }: git.OverwrittenRef): plain.OverwrittenRef {
  return { id, name, object, time: time(unixNanos) };
}

function refChange(from: git.RefChange): plain.RefChange {
  return { name: from.name, before: unlessEmpty(from.before), after: unlessEmpty(from.after) };
}

/** Undefined for a kind that only a newer node knows. */
export function event(from: api.Event): plain.RametEvent | undefined {
  const kind = findName(api.Event_Kind, from.kind);
  if (kind === undefined) {
    return undefined;
  }
  const base: plain.EventBase = {
    cursor: from.cursor,
    time: time(from.unixNanos),
    tenant: from.tenant,
    subject: from.subject,
    labels: labels(from.labels),
    cause: nameOf(api.Cause, from.cause),
  };
  switch (kind) {
    case "snapshotCreated":
    case "snapshotDeleted":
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
        state: nameOf(api.VmState, vm.state),
        reason: unlessEmpty(vm.reason),
        usage: last,
      };
    }
  }
}

function scope(from: tenants.Scope): plain.Scope {
  if (from._isRepository) {
    return { repository: from.repository.id, access: nameOf(git.Access, from.repository.access) };
  }
  return from._isVm ? { vm: from.vm } : from._isAdmin ? "admin" : "tenant";
}

export function tokenInfo(from: tenants.TokenInfo): plain.TokenInfo {
  return {
    id: from.id,
    tenant: from.tenant,
    scope: scope(from.scope),
    description: from.description,
    created: time(from.createdUnixNanos),
    expires: from.expiresUnixNanos === 0n ? undefined : time(from.expiresUnixNanos),
    maker: unlessEmpty(from.maker),
  };
}

export function tenantInfo({ name, quota, createdUnixNanos }: tenants.TenantInfo): plain.TenantInfo {
  return {
    name,
    quota: {
      vms: Number(quota.vms),
      cpus: Number(quota.cpus),
      memoryBytes: Number(quota.memoryBytes),
      storedBytes: Number(quota.storedBytes),
    },
    created: time(createdUnixNanos),
  };
}

export function usage({ cpuSeconds, memoryByteSeconds, storedBytes }: tenants.Usage): plain.Usage {
  return { cpuSeconds, memoryByteSeconds, storedBytes: Number(storedBytes) };
}

export function vmUsage(from: tenants.VmUsage): plain.VmUsage {
  return { id: from.id, ...usage(from.usage) };
}

export function tenantUsage(from: tenants.TenantUsage): plain.TenantUsage {
  const counted = { vms: Number(from.vms), cpus: Number(from.cpus), memoryBytes: Number(from.memoryBytes) };
  return { ...usage(from.usage), ...counted };
}

export function nodeInfo(from: api.NodeInfo): plain.NodeInfo {
  return {
    id: from.id,
    version: from.version,
    host: from.host,
    runningVms: from.runningVms,
    committedMemoryBytes: Number(from.committedMemoryBytes),
    memoryLimitBytes: Number(from.memoryLimitBytes),
    availableMemoryBytes: Number(from.availableMemoryBytes),
    pendingSnapshots: from.pendingSnapshots,
    storedBytes: Number(from.storedBytes),
    quotaBytes: Number(from.quotaBytes),
    tidying: from.tidying,
    cacheBytes: Number(from.cacheBytes),
    jailed: from.jailed,
    cgroup: unlessEmpty(from.cgroup),
    cappedProcesses: from.cappedProcesses,
    memoryCapBytes: Number(from.memoryCapBytes),
    consoleUrl: unlessEmpty(from.consoleUrl),
    freeDiskBytes: Number(from.freeDiskBytes),
    diskFloorBytes: Number(from.diskFloorBytes),
  };
}

export function vitals(from: nodes.Vitals): plain.Vitals {
  return {
    actors: from.actors.map(({ kind, count }) => ({ kind, count })),
    load: from.load.map(({ unixNanos, runningVms, cpuShare, memoryShare }) => ({
      time: time(unixNanos),
      runningVms,
      cpuShare,
      memoryShare,
    })),
    timings: from.timings.toArray().flatMap((timing) => {
      const operation = findName(nodes.Vitals_Operation, timing.operation);
      return operation ? [{ time: time(timing.unixNanos), operation, millis: millis(timing.nanos) }] : [];
    }),
  };
}

export function vmMemory({ id, sharedBytes, privateBytes }: nodes.VmMemory): plain.VmMemory {
  return { id, sharedBytes: Number(sharedBytes), privateBytes: Number(privateBytes) };
}

export function memberInfo(from: api.MemberInfo): plain.MemberInfo {
  return {
    id: from.id,
    address: unlessEmpty(from.address),
    reachable: from.reachable,
    draining: from.draining,
    reachesEtcd: from.reachesEtcd,
    info: from._hasInfo() ? nodeInfo(from.info) : undefined,
  };
}

export function migrationProgress(from: nodes.MigrationProgress): plain.MigrationProgress {
  return {
    phase: nameOf(nodes.MigrationProgress_Phase, from.phase),
    target: from.target,
    rounds: from.rounds,
    sentBytes: Number(from.sentBytes),
    totalBytes: Number(from.totalBytes),
    slowdown: from.slowdown,
    pauseMillis: millis(from.pauseNanos),
  };
}

export function drainProgress(from: nodes.DrainProgress): plain.DrainProgress {
  return { moved: Number(from.moved), left: Number(from.left) };
}

export function storeReport(from: api.StoreReport): plain.StoreReport {
  return {
    vms: Number(from.vms),
    snapshots: Number(from.snapshots),
    layers: Number(from.layers),
    checkedBytes: Number(from.checkedBytes),
    strayFiles: Number(from.strayFiles),
    problemCount: Number(from.problemCount),
    problems: from.problems.map(({ description, affected }) => ({
      description,
      affected: affected.toArray(),
    })),
  };
}
