import * as check from "./check.js";
import { optional } from "./check.js";
import { deferred } from "./deferred.js";
import { type Admin$Client, Admin_Contents, type Node$Client, type Tenant$Client } from "./generated/api.js";
import { DrainWatcher$Server, MigrationWatcher$Server } from "./generated/nodes.js";
import { type Abortable, abortable } from "./options.js";
import type { Remote } from "./remote.js";
import type * as plain from "./types.js";
import { size, type Size, toBytes } from "./units.js";
import * as decode from "./wire/decode.js";
import { assign, fields } from "./wire/fields.js";

/** 0 is no limit. */
export interface Quota {
  /** In any state. */
  vms?: number;
  /** Of the VMs that run. */
  cpus?: number;
  /** Of the VMs that run. */
  memory?: Size;
  storage?: Size;
}

const checkQuota = check.object<Quota>({
  vms: optional(check.uint64),
  cpus: optional(check.uint64),
  memory: optional(size),
  storage: optional(size),
});

/** Where a VM moves to, and who hears of its progress. */
export interface MigrateOptions extends Abortable {
  /** Default: the best one. */
  node?: string;
  /** It may miss updates. If it throws, the call is cancelled, and fails with that. */
  onProgress?: (progress: plain.MigrationProgress) => void;
}

/** Who hears of a drain's progress. */
export interface DrainOptions extends Abortable {
  /** As for a migration. */
  onProgress?: (progress: plain.DrainProgress) => void;
}

/** How a node leaves its cluster. */
export interface RemoveNodeOptions {
  /** Gives up whatever it has of which no bucket has a copy. Otherwise it must have no such thing. */
  abandon?: boolean;
}

/** How the bucket is brought up to date. */
export interface SyncOptions {
  /** Also sends again what the bucket has lost, and removes stray objects. */
  thorough?: boolean;
}

const checkSync = check.object<SyncOptions>({ thorough: optional(check.flag) });
const checkMigrate = check.object<MigrateOptions>({
  ...abortable,
  node: optional(check.text),
  onProgress: optional(check.callback()),
});
const checkDrain = check.object<DrainOptions>({ ...abortable, onProgress: optional(check.callback()) });
const checkRemoveNode = check.object<RemoveNodeOptions>({ abandon: optional(check.flag) });

/**
 * The tenants and the nodes. For administrators. Outside a cluster, the calls after `listNodes` fail with
 * `wrongState`. Programs know this as `Admin`, which tenant.ts defines, since each leads to the other.
 */
export class Administration<Tenant> {
  readonly #remote: Remote<Admin$Client>;
  readonly #wrap: (tenant: Remote<Tenant$Client>) => Tenant;

  /** @internal */
  constructor(tenant: Remote<Tenant$Client>, wrap: (tenant: Remote<Tenant$Client>) => Tenant) {
    this.#remote = tenant.child((found) => found.getAdmin().getAdmin());
    this.#wrap = wrap;
  }

  /** Makes a tenant, or replaces its quota. What is left out has no limit. */
  async putTenant(name: string, quota: Quota = {}): Promise<plain.TenantInfo> {
    check.text(name, "name");
    const { vms = 0, cpus = 0, memory = 0, storage = 0 } = checkQuota(quota, "quota");
    const limits = {
      vms: BigInt(vms),
      cpus: BigInt(cpus),
      memoryBytes: toBytes(memory),
      storedBytes: toBytes(storage),
    };
    const { info } = await this.#remote.call((admin) =>
      admin
        .putTenant((params) => {
          params.name = name;
          assign(params._initQuota(), limits);
        })
        .promise(),
    );
    return decode.tenantInfo(info);
  }

  /** Changes some limits of a tenant that exists. What is left out stays as it is, and 0 is no limit. */
  async updateTenant(name: string, quota: Quota): Promise<plain.TenantInfo> {
    check.text(name, "name");
    const { vms, cpus, memory, storage } = checkQuota(quota, "quota");
    const { info } = await this.#remote.call((admin) =>
      admin
        .updateTenant((params) => {
          params.name = name;
          const change = params._initQuota();
          assign(change.vms, { value: vms === undefined ? undefined : BigInt(vms) });
          assign(change.cpus, { value: cpus === undefined ? undefined : BigInt(cpus) });
          assign(change.memoryBytes, { value: memory === undefined ? undefined : toBytes(memory) });
          assign(change.storedBytes, { value: storage === undefined ? undefined : toBytes(storage) });
        })
        .promise(),
    );
    return decode.tenantInfo(info);
  }

  /** Every tenant, with its quota. */
  listTenants(): AsyncGenerator<plain.TenantInfo, void> {
    return this.#remote.pages(
      (admin, cursor) => admin.listTenants(fields({ cursor })),
      (page) => page.tenants,
      decode.tenantInfo,
    );
  }

  /** With its tokens, cache and usage. It must have no VM, snapshot or repository. */
  async deleteTenant(name: string): Promise<void> {
    check.text(name, "name");
    await this.#remote.callToRemove((admin) => admin.deleteTenant(fields({ name })).promise());
  }

  /** What that tenant's own token would give, on this connection. It can also make such tokens. */
  async actAs(name: string): Promise<Tenant> {
    check.text(name, "name");
    const find = (admin: Admin$Client) => admin.actAs(fields({ name }));
    await this.#remote.call((admin) => find(admin).promise());
    return this.#wrap(this.#remote.child((admin) => find(admin).getTenant()));
  }

  /** The node with this id. */
  async getNode(id: string): Promise<RametNode> {
    check.text(id, "id");
    const find = (admin: Admin$Client) => admin.getNode(fields({ id }));
    await this.#remote.call((admin) => find(admin).promise());
    return new RametNode(this.#remote.child((admin) => find(admin).getNode()));
  }

  /** By id. A node that is in no cluster lists itself. */
  async listNodes(): Promise<plain.MemberInfo[]> {
    const { nodes } = await this.#remote.call((admin) => admin.listNodes().promise());
    return nodes.map(decode.memberInfo);
  }

  /**
   * Moves the VM with this id, in any state. Its commands go on; its connections, file transfers and file
   * watches are reset. If this is aborted before the hand-over, the VM stays.
   */
  async migrate(vm: string, options: MigrateOptions = {}): Promise<plain.Migration> {
    check.text(vm, "vm");
    const { node = "", onProgress, signal } = checkMigrate(options, "options");
    const listener = new Listener(onProgress, decode.migrationProgress);
    const use = (admin: Admin$Client) => {
      const watcher = onProgress && new MigrationWatcher$Server(listener).client();
      return listener.unlessFailed(admin.migrate(fields({ vm, node, watcher })).promise());
    };
    // Without a node, a repeat would move it on.
    const mayRepeat = () => node !== "";
    const { info, progress } = await this.#remote
      .call(use, signal, mayRepeat)
      .finally(() => listener.close());
    return { info: decode.vmInfo(info), progress: decode.migrationProgress(progress) };
  }

  /** Fails with `wrongState` if none is under way, or it is too late. */
  async cancelMigration(vm: string): Promise<void> {
    check.text(vm, "vm");
    await this.#remote.callOnce((admin) => admin.cancelMigration(fields({ vm })).promise());
  }

  /**
   * Places nothing on this node any more, and moves its VMs, snapshots and repositories to others. If some
   * can't be moved, it fails after moving the rest. The drain outlives this call, until `undrain`.
   */
  async drain(node: string, options: DrainOptions = {}): Promise<plain.DrainProgress> {
    check.text(node, "node");
    const { onProgress, signal } = checkDrain(options, "options");
    const listener = new Listener(onProgress, decode.drainProgress);
    const use = (admin: Admin$Client) => {
      const watcher = onProgress && new DrainWatcher$Server(listener).client();
      return listener.unlessFailed(admin.drain(fields({ node, watcher })).promise());
    };
    const { progress } = await this.#remote.call(use, signal).finally(() => listener.close());
    return decode.drainProgress(progress);
  }

  /** Lets a drained node take VMs again. */
  async undrain(node: string): Promise<void> {
    check.text(node, "node");
    await this.#remote.call((admin) => admin.undrain(fields({ node })).promise());
  }

  /**
   * Forgets a node that is down, and gives the others what the bucket has of it. The result says what has
   * become of up to 10,000 of its things.
   */
  async removeNode(node: string, options: RemoveNodeOptions = {}): Promise<plain.Rescued[]> {
    check.text(node, "node");
    const { abandon } = checkRemoveNode(options, "options");
    const contents = abandon ? Admin_Contents.ABANDON : Admin_Contents.NONE;
    let rescued: plain.Rescued[] = [];
    await this.#remote.callToRemove(async (admin) => {
      const { things } = await admin.removeNode(fields({ node, contents })).promise();
      rescued = things.map(decode.rescued);
    });
    return rescued;
  }

  /** Resolves when the bucket has everything, with a checkpoint of each running VM. */
  async sync(options: SyncOptions = {}): Promise<void> {
    const { thorough = false } = checkSync(options, "options");
    await this.#remote.call((admin) => admin.sync(fields({ thorough })).promise());
  }
}

/** `ramet.node` is the one that serves this client, and `admin.getNode` finds any. For administrators. */
export class RametNode {
  readonly #remote: Remote<Node$Client>;

  /** @internal */
  constructor(remote: Remote<Node$Client>) {
    this.#remote = remote;
  }

  /** What the node is, and what its host offers. */
  async info(): Promise<plain.NodeInfo> {
    const { info } = await this.#remote.call((node) => node.info().promise());
    return decode.nodeInfo(info);
  }

  /** The bytes that the running VMMs take. A shared page counts once. */
  async measureMemory(): Promise<number> {
    const { vmmBytes } = await this.#remote.call((node) => node.measureMemory().promise());
    return Number(vmmBytes);
  }

  /** Those that run on this node, of up to 1,000. */
  async measureVms(ids: readonly string[]): Promise<plain.VmMemory[]> {
    check.list(check.text)(ids, "ids");
    const { vms } = await this.#remote.call((node) =>
      node
        .measureVms((params) => {
          const list = params._initVms(ids.length);
          ids.forEach((id, index) => list.set(index, id));
        })
        .promise(),
    );
    return vms.map(decode.vmMemory);
  }

  /** How busy the node is now. */
  async vitals(): Promise<plain.Vitals> {
    const { vitals } = await this.#remote.call((node) => node.vitals().promise());
    return decode.vitals(vitals);
  }

  /** In Prometheus's text format. */
  async metrics(): Promise<string> {
    const { text } = await this.#remote.call((node) => node.metrics().promise());
    return text;
  }

  /** Reads every record and every stored page, and changes nothing. */
  async checkStore(): Promise<plain.StoreReport> {
    const { report } = await this.#remote.call((node) => node.checkStore().promise());
    return decode.storeReport(report);
  }

  /** Suspends every running VM and ends the node. */
  async shutDown(): Promise<void> {
    // A repeat would end the node's successor.
    await this.#remote.callOnce((node) => node.shutDown().promise());
  }
}

/** Serves a watcher. Updates that are on their way when the call ends are dropped. */
class Listener<Wire, Progress> {
  readonly #failure = deferred<never>();

  constructor(
    private listen: ((progress: Progress) => void) | undefined,
    private readonly read: (progress: Wire) => Progress,
  ) {}

  readonly update = ({ progress }: { progress: Wire }): Promise<void> => {
    try {
      this.listen?.(this.read(progress));
    } catch (error) {
      this.close();
      this.#failure.reject(error);
    }
    return Promise.resolve();
  };

  unlessFailed<T>(call: Promise<T>): Promise<T> {
    return Promise.race([call, this.#failure.promise]);
  }

  close(): void {
    this.listen = undefined;
  }
}
