import { ignoreNotFound } from "./errors.js";
import type { Snapshot$Client, Tenant$Client } from "./generated/api.js";
import { type Abortable, checkAbortable } from "./options.js";
import type { Remote } from "./remote.js";
import { type ByteStream, download } from "./streams.js";
import type { SnapshotInfo } from "./types.js";
import * as decode from "./wire/decode.js";
import { fields } from "./wire/fields.js";

/**
 * A stored VM, which `Spec.snapshot` starts others from. It lives until it is deleted, as by `await using`.
 */
export class Snapshot implements AsyncDisposable {
  readonly id: string;
  readonly #remote: Remote<Snapshot$Client>;

  /** @internal */
  constructor(tenant: Remote<Tenant$Client>, id: string) {
    this.id = id;
    this.#remote = tenant.child((found) => found.getSnapshot(fields({ idOrName: id })).getSnapshot());
  }

  /** The snapshot as it is now. */
  async info(): Promise<SnapshotInfo> {
    const { info } = await this.#remote.call((snapshot) => snapshot.info().promise());
    return decode.snapshotInfo(info);
  }

  /** An archive for `importArchive`. */
  export(options: Abortable = {}): ByteStream {
    const { signal } = checkAbortable(options, "options");
    return download(this.#remote, (snapshot, sink) => snapshot.exportTo(fields({ archive: sink })), signal);
  }

  /** Resolves when the node's bucket has it, so that it outlives the node. */
  async sync(): Promise<void> {
    await this.#remote.call((snapshot) => snapshot.sync().promise());
  }

  /** VMs that came from it live on. */
  delete(): Promise<void> {
    return this.#remote.callToRemove((snapshot) => snapshot.delete().promise());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.delete().catch(ignoreNotFound);
  }
}
