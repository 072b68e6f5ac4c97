import * as check from "./check.js";
import { optional } from "./check.js";
import type { Admin$Client, Node$Client, Tenant$Client } from "./generated/api.js";
import type { Remote } from "./remote.js";
import type { Tenant } from "./tenant.js";
import type { NodeInfo, StoreReport, TenantInfo } from "./types.js";
import { size, type Size, toBytes } from "./units.js";
import * as decode from "./wire/decode.js";
import { assign, fields } from "./wire/fields.js";

/** What is left out, or 0, has no limit. */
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

/** The tenants of a node. For administrators. */
export class Admin {
  readonly #remote: Remote<Admin$Client>;
  readonly #wrap: (tenant: Remote<Tenant$Client>) => Tenant;

  /** @internal */
  constructor(tenant: Remote<Tenant$Client>, wrap: (tenant: Remote<Tenant$Client>) => Tenant) {
    this.#remote = tenant.child((found) => found.getAdmin().getAdmin());
    this.#wrap = wrap;
  }

  /** Makes a tenant, or replaces its quota. */
  async putTenant(name: string, quota: Quota = {}): Promise<TenantInfo> {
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

  listTenants(): AsyncGenerator<TenantInfo, void> {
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
}

/** The node that serves this client. For administrators. */
export class RametNode {
  readonly #remote: Remote<Node$Client>;

  /** @internal */
  constructor(tenant: Remote<Tenant$Client>) {
    this.#remote = tenant.child((found) => found.getNode().getNode());
  }

  async info(): Promise<NodeInfo> {
    const { info } = await this.#remote.call((node) => node.info().promise());
    return decode.nodeInfo(info);
  }

  /** The bytes that the running VMMs take. A shared page counts once. */
  async measureMemory(): Promise<number> {
    const { vmmBytes } = await this.#remote.call((node) => node.measureMemory().promise());
    return Number(vmmBytes);
  }

  /** Reads every record and every stored page, and changes nothing. */
  async checkStore(): Promise<StoreReport> {
    const { report } = await this.#remote.call((node) => node.checkStore().promise());
    return decode.storeReport(report);
  }

  /** Suspends every running VM and ends the node. */
  async shutDown(): Promise<void> {
    // A repeat would end the node's successor.
    await this.#remote.callOnce((node) => node.shutDown().promise());
  }
}
