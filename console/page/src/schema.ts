// What the page reads of the schemas, in Cap'n Proto's JSON: what is not set is absent, but for a number.

export type Int64 = string;

export const vmStates = [
  "running",
  "starting",
  "suspending",
  "migrating",
  "held",
  "suspended",
  "stopped",
  "failed",
  "unreachable",
] as const;
export type VmState = (typeof vmStates)[number];

export interface Label {
  key: string;
  value?: string;
}

export interface VmSize {
  cpus: number;
  memoryBytes: Int64;
  diskBytes: Int64;
}

export interface VmInfo {
  id: string;
  state: VmState;
  reason?: string;
  cause: string;
  node: string;
  parent?: string;
  tree: string;
  tenant: string;
  size: VmSize;
  createdUnixNanos: Int64;
  labels?: Label[];
  devPort: number;
  policy: {
    idleTimeoutMillis: Int64;
    persistence: string;
    egress?: { none?: null; open?: null; allow?: string[] };
    publicPorts?: number[];
  };
}

export interface SnapshotInfo {
  id: string;
  name?: string;
  vm?: string;
  tenant?: string;
  labels?: Label[];
  size: VmSize;
  hasMemory: boolean;
  createdUnixNanos: Int64;
}

export interface TreeMember {
  id: string;
  parent?: string;
  pauseNanos: Int64;
  state?: VmState;
}

export interface VmMemory {
  id: string;
  sharedBytes: Int64;
  privateBytes: Int64;
}

export interface FleetEvent {
  cursor: string;
  unixNanos: Int64;
  kind: string;
  subject: string;
  cause: string;
  labels?: Label[];
  details: { vm?: { state: VmState; reason?: string } };
}

export interface NodeInfo {
  version: string;
  host: string;
  runningVms: number;
  committedMemoryBytes: Int64;
  memoryLimitBytes: Int64;
  availableMemoryBytes: Int64;
  storedBytes: Int64;
  quotaBytes: Int64;
  jailed: boolean;
}

export interface MemberInfo {
  id: string;
  address?: string;
  reachable: boolean;
  draining: boolean;
  info?: NodeInfo;
}

export type Operation = "create" | "fork" | "forkPause" | "resume" | "suspend";

export interface Vitals {
  actors?: { kind: string; count: number }[];
  load?: { unixNanos: Int64; runningVms: number; cpuShare: number; memoryShare: number }[];
  timings?: { unixNanos: Int64; operation: Operation; nanos: Int64 }[];
}

export interface Count {
  name: string;
  count: number;
}

export interface Overview {
  nodes: MemberInfo[];
  states: Count[];
  tenants: Count[];
  snapshots: number;
  complete: boolean;
}

export interface Usage {
  cpuSeconds: number;
  memoryByteSeconds: number;
  storedBytes: Int64;
}

export interface Quota {
  vms: Int64;
  cpus: Int64;
  memoryBytes: Int64;
  storedBytes: Int64;
}

export interface TenantInfo {
  name: string;
  quota?: Quota;
}

export interface TenantUsage {
  usage: Usage;
  vms: Int64;
  cpus: Int64;
  memoryBytes: Int64;
}

export interface Scope {
  tenant?: null;
  admin?: null;
  vm?: string;
  repository?: { id: string; access: "read" | "write" | "rewrite" };
}

export interface TokenInfo {
  id: string;
  tenant: string;
  scope?: Scope;
  description?: string;
  createdUnixNanos: Int64;
  expiresUnixNanos: Int64;
}

export interface RepositoryInfo {
  id: string;
  name: string;
  tenant: string;
  url?: string;
  defaultBranch: string;
  storedBytes: Int64;
  createdUnixNanos: Int64;
}

export interface Commit {
  id: string;
  message?: string;
  author: { name?: string; unixNanos: Int64 };
}

export interface MigrationProgress {
  phase: "copying" | "handingOver" | "done";
  rounds: number;
  sentBytes: Int64;
  totalBytes: Int64;
  pauseNanos: Int64;
}

export interface DrainProgress {
  moved: Int64;
  left: Int64;
}
