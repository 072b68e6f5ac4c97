// What the node tells. The comments in schema/*.capnp are the reference.

import type { Access, Egress, Labels, Persistence } from "./spec.js";

export type VmState =
  | "starting"
  | "running"
  | "suspending"
  | "suspended"
  | "migrating"
  | "stopped"
  | "failed"
  | "unreachable"
  | "held";
export type Cause =
  | "request"
  | "idle"
  | "memoryPressure"
  | "storageQuota"
  | "guest"
  | "fault"
  | "nodeShutDown"
  | "diskSpace";

export interface VmSize {
  cpus: number;
  memoryBytes: number;
  diskBytes: number;
}

export interface VmInfo extends VmSize {
  id: string;
  tenant: string;
  state: VmState;
  /** Of its state. */
  cause: Cause;
  /** Why it failed, is held, or was not shut down cleanly. */
  reason: string | undefined;
  node: string;
  /** The VM that it was forked from, which may be gone. */
  parent: string | undefined;
  tree: string;
  created: Date;
  labels: Labels;
  /** In milliseconds. 0: never. */
  idleTimeout: number;
  persistence: Persistence;
  priority: number;
  egress: Egress;
  publicPorts: number[];
  grants: GrantInfo[];
  devPort: number | undefined;
  /** Its process on the node's host. For operators. */
  vmmPid: number | undefined;
}

export interface GrantInfo {
  /** A hosted repository's id, or an outside one's URL. */
  repository: string;
  access: Access;
  /** What git is given inside the VM. */
  guestUrl: string;
}

export interface TreeMember {
  id: string;
  parent: string | undefined;
  /** How long the parent stood still for this fork. */
  pauseMillis: number;
  /** A deleted VM is listed for as long as it has descendants. */
  state: VmState | "deleted";
}

export interface SnapshotInfo extends VmSize {
  id: string;
  name: string | undefined;
  tenant: string;
  labels: Labels;
  /** The VM that it was taken of, which may be gone. */
  vm: string;
  created: Date;
  hasMemory: boolean;
  /** What its VMs get unless they are told otherwise. Undefined stands for the node's default. */
  egress: Egress | undefined;
}

export interface Exit {
  /** The command's own code, or 128 plus its signal, or 124 after a timeout. */
  exitCode: number;
  signal: number | undefined;
  timedOut: boolean;
}

export interface CommandInfo {
  id: string;
  summary: string;
  running: boolean;
  attached: boolean;
  hasTerminal: boolean;
}

export interface FileInfo {
  name: string;
  kind: "file" | "directory" | "link" | "other";
  mode: number;
  sizeBytes: number;
  uid: number;
  gid: number;
  modified: Date;
  linkTarget: string | undefined;
}

export interface FileChange {
  /** After "overflow", changes were lost: list again. */
  kind: "created" | "changed" | "removed" | "overflow";
  /** From the watched directory. */
  path: string;
}

export interface RepositoryInfo {
  id: string;
  name: string;
  tenant: string;
  /** For git over HTTP, with a token as the password. Empty if the node has no HTTP gateway. */
  url: string;
  defaultBranch: string;
  storedBytes: number;
  created: Date;
}

export interface Branch {
  name: string;
  commit: string;
}

export interface Signature {
  name: string;
  email: string;
  time: Date;
}

export interface Commit {
  id: string;
  parents: string[];
  author: Signature;
  committer: Signature;
  message: string;
}

export interface TreeEntry {
  name: string;
  kind: "file" | "executable" | "directory" | "link" | "submodule";
  sizeBytes: number;
  id: string;
}

export interface ChangedFile {
  kind: "modified" | "added" | "removed" | "renamed";
  path: string;
  oldPath: string | undefined;
}

export interface RefChange {
  /** Such as "refs/heads/main". */
  name: string;
  before: string | undefined;
  after: string | undefined;
}

/** A branch or a tag as it was before a push deleted or rewound it. */
export interface OverwrittenRef {
  id: string;
  /** Such as "refs/heads/main". */
  name: string;
  object: string;
  time: Date;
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
  kind:
    | "vmCreated"
    | "vmChangedState"
    | "vmRolledBack"
    | "vmUpdated"
    | "vmDeleted"
    | "vmEvicted"
    | "vmMigrated";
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
  kind: "snapshotCreated" | "snapshotDeleted" | "repositoryCreated" | "repositoryDeleted";
}

export type RametEvent = VmEvent | PushEvent | PlainEvent;

/** What a token may do: all in its tenant, all on the node, use one VM, or use one repository. */
export type Scope = "tenant" | "admin" | { vm: string } | { repository: string; access: Access };

export interface TokenInfo {
  /** Empty for the node's own token. */
  id: string;
  tenant: string;
  scope: Scope;
  description: string;
  created: Date;
  expires: Date | undefined;
  /** The id of the token with which this one ends. */
  maker: string | undefined;
}

export interface TenantInfo {
  name: string;
  /** 0 is no limit. */
  quota: { vms: number; cpus: number; memoryBytes: number; storedBytes: number };
  created: Date;
}

export interface Usage {
  cpuSeconds: number;
  memoryByteSeconds: number;
  storedBytes: number;
}

export interface VmUsage extends Usage {
  id: string;
}

/** With deleted VMs' compute. `vms`, `cpus` and `memoryBytes` are what the quota counts now. */
export interface TenantUsage extends Usage {
  vms: number;
  cpus: number;
  memoryBytes: number;
}

export interface NodeInfo {
  id: string;
  version: string;
  host: string;
  runningVms: number;
  committedMemoryBytes: number;
  memoryLimitBytes: number;
  availableMemoryBytes: number;
  pendingSnapshots: number;
  storedBytes: number;
  quotaBytes: number;
  tidying: boolean;
  cacheBytes: number;
  jailed: boolean;
  cgroup: string | undefined;
  cappedProcesses: number;
  memoryCapBytes: number;
  consoleUrl: string | undefined;
  freeDiskBytes: number;
  /** What the node keeps free, to record changes and to suspend its VMs. */
  diskFloorBytes: number;
}

/** What a node remembers of its recent work. Each list has the oldest first. */
export interface Vitals {
  actors: { kind: string; count: number }[];
  load: { time: Date; runningVms: number; cpuShare: number; memoryShare: number }[];
  timings: {
    time: Date;
    operation: "create" | "fork" | "forkPause" | "resume" | "suspend";
    millis: number;
  }[];
}

export interface VmMemory {
  id: string;
  /** Pages that another process maps too, as a fork does. */
  sharedBytes: number;
  privateBytes: number;
}

export interface MemberInfo {
  id: string;
  /** Where the other nodes reach it. Undefined for a node that is in no cluster. */
  address: string | undefined;
  /** From the node that answers. */
  reachable: boolean;
  draining: boolean;
  reachesEtcd: boolean;
  /** From its last heartbeat. Undefined unless it is reachable. */
  info: NodeInfo | undefined;
}

export interface MigrationProgress {
  /** It can be cancelled only while it is "copying". */
  phase: "copying" | "handingOver" | "done";
  target: string;
  rounds: number;
  sentBytes: number;
  /** What is sent, with the rest of this round. */
  totalBytes: number;
  /** The guest runs for one part of this many, so that the link can keep up. */
  slowdown: number;
  /** At the end: how long the guest stood still. */
  pauseMillis: number;
}

export interface Migration {
  info: VmInfo;
  progress: MigrationProgress;
}

/** Counts of VMs, snapshots and repositories. */
export interface DrainProgress {
  moved: number;
  left: number;
}

export interface StoreReport {
  vms: number;
  snapshots: number;
  layers: number;
  checkedBytes: number;
  strayFiles: number;
  problemCount: number;
  /** The first 1,000. */
  problems: { description: string; affected: string[] }[];
}
