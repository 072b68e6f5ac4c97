import { Administration, RametNode } from "./admin.js";
import * as check from "./check.js";
import { optional } from "./check.js";
import { deferred } from "./deferred.js";
import { type SubscribeOptions, Subscription } from "./events.js";
import type * as api from "./generated/api.js";
import { namesOfVmState } from "./generated/choices.js";
import {
  checkImageOptions,
  checkImageSource,
  type ImageOptions,
  type ImageSource,
  inputOf,
  writeOrder,
} from "./images.js";
import { type Idempotent, idempotent, keyOf } from "./options.js";
import type { Remote } from "./remote.js";
import { Repository } from "./repository.js";
import { Snapshot } from "./snapshot.js";
import {
  checkAccess,
  checkSource,
  checkSpec,
  type Labels,
  type RepositorySource,
  type Spec,
} from "./spec.js";
import { checkContent, type Content, sinkOf, upload } from "./streams.js";
import type * as plain from "./types.js";
import { duration, type Duration, toMillis } from "./units.js";
import { Vm } from "./vm.js";
import * as decode from "./wire/decode.js";
import * as encode from "./wire/encode.js";
import { valueOf } from "./wire/enums.js";
import { assign, fields } from "./wire/fields.js";

/** How a VM is created, apart from its spec. */
export interface CreateOptions extends Idempotent {
  /** Gets the names and the output of the steps that have to run, as they come. */
  onOutput?: (text: string) => void;
  /** If the guest has to boot first, `onOutput` also gets its console. */
  showBoot?: boolean;
}

/** Which VMs are listed. */
export interface VmFilter {
  /** One of these. */
  states?: readonly plain.VmState[];
  /** All of these. */
  labels?: Labels;
}

/** How an archive is imported. */
export interface ImportOptions extends Idempotent {
  /** For a VM, or for a snapshot in place of its own. */
  name?: string;
}

/** What a new repository begins with. */
export interface RepositoryOptions extends Idempotent {
  /** Default: its id. */
  name?: string;
  /** A hosted or outside repository, whose branches and tags are copied. Default: it is empty. */
  from?: RepositorySource;
}

/** What a new token may do, and for how long. */
export interface TokenOptions {
  /** Up to 365 days, or 0 for ever. Default: 30 days. */
  lifetime?: Duration;
  description?: string;
  /** For administrators: the token doesn't end with the one that makes it. */
  standalone?: boolean;
}

const name = optional(check.text);
const labels = optional(check.dictionary(check.text));
const state = check.oneOf(...namesOfVmState);
const wideScope = check.oneOf("tenant", "admin");
const vmScope = check.object({ vm: check.text });
const repositoryScope = check.object({ repository: check.text, access: checkAccess });

const checks = {
  create: check.object<CreateOptions>({
    ...idempotent,
    onOutput: optional(check.callback()),
    showBoot: optional(check.flag),
  }),
  vmFilter: check.object<VmFilter>({ states: optional(check.list(state)), labels }),
  snapshotFilter: check.object({ labels }),
  import: check.object<ImportOptions>({ ...idempotent, name }),
  repository: check.object<RepositoryOptions>({ ...idempotent, name, from: optional(checkSource) }),
  token: check.object<TokenOptions>({
    lifetime: optional(duration),
    description: optional(check.text),
    standalone: optional(check.flag),
  }),
  scope: (value: unknown, path: string): plain.Scope =>
    (check.isPlain(value) ? ("vm" in value ? vmScope : repositoryScope) : wideScope)(value, path),
};

/** What an administrator can do besides acting as a tenant. */
export type Admin = Administration<Tenant>;

/** Everything that one token may do. */
export class Tenant {
  readonly #remote: Remote<api.Tenant$Client>;

  /** @internal */
  constructor(remote: Remote<api.Tenant$Client>) {
    this.#remote = remote;
  }

  /** For administrators. */
  get admin(): Admin {
    return new Administration(this.#remote, (remote) => new Tenant(remote));
  }

  /** For administrators. */
  get node(): RametNode {
    return new RametNode(this.#remote.child((found) => found.getNode().getNode()));
  }

  /** The tenant, with its quota. */
  async info(): Promise<{ tenant: plain.TenantInfo; token: plain.TokenInfo }> {
    const { tenant, token } = await this.#remote.call((tenant) => tenant.info().promise());
    return { tenant: decode.tenantInfo(tenant), token: decode.tokenInfo(token) };
  }

  /** Returns when the VM takes commands. Steps of the spec that are not cached run first. */
  async create(spec: Spec = {}, options: CreateOptions = {}): Promise<Vm> {
    const wanted = checkSpec(spec, "spec");
    const { onOutput, showBoot = false, ...checked } = checks.create(options, "options");
    const idempotencyKey = keyOf(checked);
    const badListener = deferred<never>();
    const write = (params: api.Tenant_Create$Params) => {
      encode.spec(params._initSpec(), wanted);
      params.spec.showsBoot = showBoot;
      params.idempotencyKey = idempotencyKey;
      if (onOutput) {
        params.output = textSink(onOutput, badListener.reject);
      }
    };
    const use = (tenant: api.Tenant$Client) =>
      Promise.race([tenant.create(write).promise(), badListener.promise]);
    const { info } = await this.#remote.call(use, checked.signal);
    return new Vm(this.#remote, info.id);
  }

  /** By its id or its name. */
  async getVm(id: string): Promise<Vm> {
    if (!check.text(id, "id").startsWith("vm-")) {
      // A name may pass to another VM, so a handle goes by the id.
      return new Vm(this.#remote, (await new Vm(this.#remote, id).info()).id);
    }
    await this.#remote.call((tenant) => tenant.getVm(fields({ id })).promise());
    return new Vm(this.#remote, id);
  }

  /** The oldest first. */
  listVms(filter: VmFilter = {}): AsyncGenerator<plain.VmInfo, void> {
    const { states = [], labels } = checks.vmFilter(filter, "filter");
    const numbers = states.map((state) => valueOf(namesOfVmState, state));
    return this.#remote.pages(
      (tenant, cursor) =>
        tenant.listVms((params) => {
          params.cursor = cursor;
          encode.values((length) => params._initStates(length), numbers);
          encode.labels((length) => params._initLabels(length), labels);
        }),
      (page) => page.vms,
      decode.vmInfo,
    );
  }

  /** Deletes this tenant's VMs that have all of the labels. Returns how many there were. */
  async deleteVms(filter: { labels: Labels }): Promise<number> {
    const { labels } = checks.snapshotFilter(filter, "filter");
    const { count } = await this.#remote.call((tenant) =>
      tenant.deleteVms((params) => encode.labels((length) => params._initLabels(length), labels)).promise(),
    );
    return Number(count);
  }

  /** Makes an OCI image one that a spec's `image` can name, in the place of any that has this name. */
  async addImage(name: string, source: ImageSource, options: ImageOptions = {}): Promise<plain.ImageInfo> {
    check.text(name, "name");
    const wanted = checkImageSource(source, "source");
    const checked = checkImageOptions(options, "options");
    const badListener = deferred<never>();
    const write = (params: api.Tenant_AddImage$Params) => {
      params.name = name;
      writeOrder(params, wanted, checked);
      if (checked.onOutput) {
        params.output = textSink(checked.onOutput, badListener.reject);
      }
    };
    const add = async (tenant: api.Tenant$Client) => {
      const begun = await tenant.addImage(write).promise();
      const input = inputOf(wanted);
      const [{ info }] = await Promise.all([
        begun.addition.wait().promise(),
        input === undefined || upload(begun.input, input),
      ]);
      return decode.imageInfo(info);
    };
    const canRepeat = typeof wanted === "string" || "folder" in wanted || check.isBytes(wanted.archive);
    return this.#remote.call(
      (tenant) => Promise.race([add(tenant), badListener.promise]),
      checked.signal,
      () => canRepeat,
    );
  }

  /** The tenant's own, the oldest first. */
  listImages(): AsyncGenerator<plain.ImageInfo, void> {
    return this.#remote.pages(
      (tenant, cursor) => tenant.listImages(fields({ cursor })),
      (page) => page.images,
      decode.imageInfo,
    );
  }

  /** VMs that came from it live on. */
  async deleteImage(name: string): Promise<void> {
    check.text(name, "name");
    await this.#remote.callToRemove((tenant) => tenant.deleteImage(fields({ name })).promise());
  }

  /** The snapshot with this id or name. */
  async getSnapshot(idOrName: string): Promise<Snapshot> {
    const { id } = await new Snapshot(this.#remote, check.text(idOrName, "idOrName")).info();
    return new Snapshot(this.#remote, id);
  }

  /** The tenant's snapshots. */
  listSnapshots(filter: { labels?: Labels } = {}): AsyncGenerator<plain.SnapshotInfo, void> {
    const { labels } = checks.snapshotFilter(filter, "filter");
    return this.#remote.pages(
      (tenant, cursor) =>
        tenant.listSnapshots((params) => {
          params.cursor = cursor;
          encode.labels((length) => params._initLabels(length), labels);
        }),
      (page) => page.snapshots,
      decode.snapshotInfo,
    );
  }

  /** Takes what `export` gave. What is imported has a new id. */
  async importArchive(archive: Content, options: ImportOptions = {}): Promise<Vm | Snapshot> {
    checkContent(archive, "archive");
    const checked = checks.import(options, "options");
    const request = { name: checked.name, idempotencyKey: keyOf(checked) };
    let begun = false;
    const use = async (tenant: api.Tenant$Client) => {
      const opened = await tenant.beginImport(fields(request)).promise();
      begun = true;
      const [{ imported }] = await Promise.all([
        opened.import.wait().promise(),
        upload(opened.archive, archive),
      ]);
      return imported;
    };
    const imported = await this.#remote.call(use, checked.signal, () => !begun || check.isBytes(archive));
    return imported._isVm
      ? new Vm(this.#remote, imported.vm.id)
      : new Snapshot(this.#remote, imported.snapshot.id);
  }

  /** To follow all VMs, subscribe first and list them afterwards. */
  subscribe(options: SubscribeOptions = {}): Promise<Subscription> {
    return Subscription.begin(this.#remote, options);
  }

  /** Makes a hosted git repository. */
  async createRepository(options: RepositoryOptions = {}): Promise<Repository> {
    const checked = checks.repository(options, "options");
    const idempotencyKey = keyOf(checked);
    const write = (params: api.Tenant_CreateRepository$Params) => {
      assign(params, { name: checked.name, idempotencyKey });
      if (checked.from !== undefined) {
        encode.origin(params._initOrigin(), checked.from);
      }
    };
    const { info } = await this.#remote.call(
      (tenant) => tenant.createRepository(write).promise(),
      checked.signal,
    );
    return new Repository(this.#remote, decode.repositoryInfo(info));
  }

  /** The repository with this id or name. */
  async getRepository(idOrName: string): Promise<Repository> {
    check.text(idOrName, "idOrName");
    const { info } = await this.#remote.call((tenant) => {
      const repository = tenant.getRepository(fields({ idOrName })).getRepository();
      return repository.info().promise();
    });
    return new Repository(this.#remote, decode.repositoryInfo(info));
  }

  /** The tenant's repositories. */
  listRepositories(): AsyncGenerator<plain.RepositoryInfo, void> {
    return this.#remote.pages(
      (tenant, cursor) => tenant.listRepositories(fields({ cursor })),
      (page) => page.repositories,
      decode.repositoryInfo,
    );
  }

  /** The secret is for `connect` and for git. The node keeps only its hash. */
  async createToken(
    scope: plain.Scope,
    options: TokenOptions = {},
  ): Promise<plain.TokenInfo & { secret: string }> {
    const wanted = checks.scope(scope, "scope");
    const { lifetime, description = "", standalone = false } = checks.token(options, "options");
    const write = (params: api.Tenant_CreateToken$Params) => {
      encode.scope(params._initScope(), wanted);
      params.description = description;
      params.standalone = standalone;
      if (lifetime !== undefined) {
        params.lifetimeMillis = toMillis(lifetime);
      }
    };
    const { secret, info } = await this.#remote.callOnce((tenant) => tenant.createToken(write).promise());
    return { ...decode.tokenInfo(info), secret };
  }

  /** Those that have not expired. */
  listTokens(): AsyncGenerator<plain.TokenInfo, void> {
    return this.#remote.pages(
      (tenant, cursor) => tenant.listTokens(fields({ cursor })),
      (page) => page.tokens,
      decode.tokenInfo,
    );
  }

  /** When it returns, the token works nowhere, open connections included. */
  async revokeToken(id: string): Promise<void> {
    check.text(id, "id");
    await this.#remote.callToRemove((tenant) => tenant.revokeToken(fields({ id })).promise());
  }

  /** This tenant's in all. */
  async usage(): Promise<plain.TenantUsage> {
    const { total } = await this.#remote.call((tenant) => tenant.usage(fields({ limit: 1 })).promise());
    return decode.tenantUsage(total);
  }

  /** That of each of its VMs. A deleted VM's last figures are in its event. */
  listVmUsage(): AsyncGenerator<plain.VmUsage, void> {
    return this.#remote.pages(
      (tenant, cursor) => tenant.usage(fields({ cursor })),
      (page) => page.vms,
      decode.vmUsage,
    );
  }

  /** Forgets this tenant's cached steps, so that they run again. Returns how many there were. */
  async clearCache(): Promise<number> {
    const { steps } = await this.#remote.call((tenant) => tenant.clearCache().promise());
    return Number(steps);
  }
}

function textSink(listener: (text: string) => void, failed: (error: unknown) => void): api.ByteSink$Client {
  const decoder = new TextDecoder();
  return sinkOf((chunk) => {
    try {
      listener(decoder.decode(chunk, { stream: true }));
    } catch (error) {
      failed(error);
    }
  });
}
