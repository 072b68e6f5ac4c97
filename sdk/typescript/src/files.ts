import { posix } from "node:path";

import * as check from "./check.js";
import { optional } from "./check.js";
import { isRametError } from "./errors.js";
import { downloadFolder, uploadFolder } from "./folders.js";
import {
  Files$Client,
  Files_Depth,
  Files_Links,
  type FileWatch$Client,
  type Vm$Client,
} from "./generated/api.js";
import { type Abortable, abortable } from "./options.js";
import type { Held, Remote } from "./remote.js";
import {
  awaitable,
  type ByteStream,
  checkContent,
  type Content,
  download,
  type FileContent,
  upload,
  whenDropped,
} from "./streams.js";
import type { FileChange, FileInfo } from "./types.js";
import { size, type Size, toBytes } from "./units.js";
import * as decode from "./wire/decode.js";
import { fields } from "./wire/fields.js";

/** Which part of a file is read. */
export interface ReadOptions extends Abortable {
  offset?: Size;
  limit?: Size;
}

/** How a file is written. */
export interface WriteOptions extends Abortable {
  /** Default: that of the file that is replaced, or else 0o644. */
  mode?: number;
}

/** What a watch covers. */
export interface WatchOptions extends Abortable {
  recursive?: boolean;
}

const mode = optional(check.mode);
const recursive = optional(check.flag);
const checkRead = check.object<ReadOptions>({ ...abortable, offset: optional(size), limit: optional(size) });
const checkWrite = check.object<WriteOptions>({ ...abortable, mode });
const checkWatch = check.object<WatchOptions>({ ...abortable, recursive });
const checkStat = check.object({ followLinks: optional(check.flag) });
const checkMakeDirectory = check.object({ mode });
const checkRemove = check.object({ recursive });

const depthOf = (recursive = false) => (recursive ? Files_Depth.RECURSIVE : Files_Depth.SHALLOW);

/** A guest's files. A relative path starts where a command would. Each call wakes a suspended VM. */
export class Files {
  readonly #vm: Remote<Vm$Client>;
  readonly #vmId: string;
  readonly #remote: Remote<Files$Client>;

  /** @internal */
  constructor(vm: Remote<Vm$Client>, vmId: string, user = "") {
    this.#vm = vm;
    this.#vmId = vmId;
    // Each `Files` capability has a process in the guest.
    this.#remote = vm.sharedChild(`files of ${vmId} as ${user}`, Files$Client, (found) => {
      const answer = found.files(fields({ user }));
      return { client: answer.getFiles().client, opened: answer.promise() };
    });
  }

  /** The same files, with the rights of this user. */
  as(user: string): Files {
    return new Files(this.#vm, this.#vmId, check.text(user, "user"));
  }

  /** Await it for the file's bytes, or use it as a stream. */
  read(path: string, options: ReadOptions = {}): FileContent {
    return awaitable(this.stream(path, options));
  }

  /** The whole file, as UTF-8. */
  readText(path: string): Promise<string> {
    return this.stream(path).text();
  }

  /** Like `read`, but only as a stream. */
  stream(path: string, options: ReadOptions = {}): ByteStream {
    check.text(path, "path");
    const { offset = 0, limit, signal } = checkRead(options, "options");
    const range = { offset: toBytes(offset), limit: limit === undefined ? undefined : toBytes(limit) };
    return download(
      this.#remote,
      (files, content) => files.read(fields({ path, content, ...range })),
      signal,
    );
  }

  /** Makes or replaces a file at once, with its missing parents. Content that fails changes nothing. */
  async write(path: string, content: Content, options: WriteOptions = {}): Promise<void> {
    check.text(path, "path");
    checkContent(content, "content");
    const { signal, mode } = checkWrite(options, "options");
    let begun = false;
    const use = async (files: Files$Client) => {
      const open = () => files.write(fields({ path, mode })).promise();
      const opened = await open().catch(async (error: unknown) => {
        if (!isRametError(error, "fileNotFound")) {
          throw error;
        }
        await files.makeDirectory(fields({ path: posix.dirname(path) })).promise();
        return open();
      });
      begun = true;
      await upload(opened.content, content);
    };
    await this.#remote.call(use, signal, () => !begun || check.isBytes(content));
  }

  /** Copies what a local folder holds into this one, which is made, with modes and symbolic links. */
  async uploadFolder(local: string, path: string): Promise<void> {
    await uploadFolder(this, check.text(local, "local"), check.text(path, "path"));
  }

  /** The same from the guest. No link is followed here, so nothing outside of `local` changes. */
  async downloadFolder(path: string, local: string): Promise<void> {
    await downloadFolder(this, check.text(path, "path"), check.text(local, "local"));
  }

  /** What is at this path. */
  async stat(path: string, options: { followLinks?: boolean } = {}): Promise<FileInfo> {
    check.text(path, "path");
    const { followLinks = true } = checkStat(options, "options");
    const links = followLinks ? Files_Links.FOLLOW : Files_Links.KEEP;
    const { info } = await this.#remote.call((files) => files.stat(fields({ path, links })).promise());
    return decode.fileInfo(info);
  }

  /** A directory's entries, by name. */
  list(path: string): AsyncGenerator<FileInfo, void> {
    check.text(path, "path");
    return this.#remote.pages(
      (files, cursor) => files.list(fields({ path, cursor })),
      (page) => page.entries,
      decode.fileInfo,
    );
  }

  /** With its missing parents. One that exists is left as it is. */
  async makeDirectory(path: string, options: { mode?: number } = {}): Promise<void> {
    const request = { path: check.text(path, "path"), ...checkMakeDirectory(options, "options") };
    await this.#remote.call((files) => files.makeDirectory(fields(request)).promise());
  }

  /** Makes a symbolic link, in the place of any link or file that is there. */
  async makeLink(path: string, target: string): Promise<void> {
    const request = { path: check.text(path, "path"), target: check.text(target, "target") };
    await this.#remote.call((files) => files.makeLink(fields(request)).promise());
  }

  /** Changes a file's permissions. */
  async setMode(path: string, mode: number): Promise<void> {
    const request = { path: check.text(path, "path"), mode: check.mode(mode, "mode") };
    await this.#remote.call((files) => files.setMode(fields(request)).promise());
  }

  /** Moves a file or a folder within the guest. */
  async rename(from: string, to: string): Promise<void> {
    const request = { from: check.text(from, "from"), to: check.text(to, "to") };
    await this.#remote.callOnce((files) => files.rename(fields(request)).promise());
  }

  /** A directory that holds anything needs `recursive`. */
  async remove(path: string, options: { recursive?: boolean } = {}): Promise<void> {
    const request = {
      path: check.text(path, "path"),
      depth: depthOf(checkRemove(options, "options").recursive),
    };
    const use = (files: Files$Client) => files.remove(fields(request)).promise();
    await this.#remote.callToRemove(use, "fileNotFound");
  }

  /** Follows the changes in a directory, from when this returns. */
  async watch(path: string, options: WatchOptions = {}): Promise<FileWatch> {
    const { recursive, signal } = checkWatch(options, "options");
    const request = { path: check.text(path, "path"), depth: depthOf(recursive) };
    const use = (files: Files$Client) => files.watch(fields(request)).promise();
    const open = () => this.#remote.hold(use, signal);
    return new FileWatch(await open(), open);
  }
}

type HeldWatch = Held<{ watch: FileWatch$Client }>;

/** The changes in a directory. Leaving the loop ends the watch. A lost connection shows as an "overflow". */
export class FileWatch implements AsyncIterable<FileChange>, AsyncDisposable {
  readonly #reopen: () => Promise<HeldWatch>;
  #held: HeldWatch | undefined;

  /** @internal */
  constructor(held: HeldWatch, reopen: () => Promise<HeldWatch>) {
    this.#reopen = reopen;
    this.#keep(held);
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<FileChange, void> {
    try {
      while (this.#held) {
        yield* await this.#next(this.#held);
      }
    } finally {
      this.close();
    }
  }

  /** The changes that are there now, without waiting for any. Use either this or a loop. */
  async poll(): Promise<FileChange[]> {
    const polled = await this.#held?.value.watch.poll().promise();
    return polled?.changes.map(decode.fileChange) ?? [];
  }

  /** Also ends a loop that waits for a change. */
  close(): void {
    whenDropped.unregister(this);
    this.#held?.release();
    this.#held = undefined;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return Promise.resolve(this.close());
  }

  async #next(held: HeldWatch): Promise<FileChange[]> {
    try {
      const { changes } = await held.value.watch.next().promise();
      return changes.map(decode.fileChange);
    } catch (error) {
      if (this.#held && !isRametError(error, "unavailable")) {
        throw error;
      }
    }
    held.release();
    const reopened = this.#held && (await this.#reopen());
    if (!reopened || !this.#held) {
      reopened?.release();
      return [];
    }
    this.#keep(reopened);
    return [{ kind: "overflow", path: "" }];
  }

  #keep(held: HeldWatch): void {
    this.#held = held;
    whenDropped.register(this, held.release, this);
  }
}
