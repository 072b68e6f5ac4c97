import * as check from "./check.js";
import { ignoreNotFound } from "./errors.js";
import type { Repository$Client, Tenant$Client } from "./generated/api.js";
import type { Remote } from "./remote.js";
import { awaitable, type ByteStream, download, type FileContent } from "./streams.js";
import type { Branch, ChangedFile, Commit, OverwrittenRef, RepositoryInfo, TreeEntry } from "./types.js";
import * as decode from "./wire/decode.js";
import { fields } from "./wire/fields.js";

/** Names a branch, a tag or a commit. */
export interface AtRevision {
  /** A branch, a tag, a commit or the like of "main~2". Default: the default branch. */
  revision?: string;
}

/** Names a path at a revision. */
export interface AtPath extends AtRevision {
  /** From the repository's root, which is the default. */
  path?: string;
}

/** What a comparison of two revisions covers. */
export interface DiffOptions extends AtRevision {
  /** Default: the revision's first parent. The revision "main...fix" is compared with where it left main. */
  base?: string;
}

const filesPerPage = 1000;
const optionalText = check.optional(check.text);
const checkAtRevision = check.object<AtRevision>({ revision: optionalText });
const checkAtPath = check.object<AtPath>({ revision: optionalText, path: optionalText });
const checkDiff = check.object<DiffOptions>({ revision: optionalText, base: optionalText });

/**
 * A git repository on the node, which is read without a VM. It lives until it is deleted, as by `await
 * using`.
 */
export class Repository implements AsyncDisposable {
  readonly id: string;
  readonly name: string;
  /** For git over HTTP, with a token as the password and any user name. */
  readonly url: string;
  readonly #remote: Remote<Repository$Client>;

  /** @internal */
  constructor(tenant: Remote<Tenant$Client>, { id, name, url }: RepositoryInfo) {
    this.id = id;
    this.name = name;
    this.url = url;
    this.#remote = tenant.child((found) => found.getRepository(fields({ idOrName: id })).getRepository());
  }

  /** The repository as it is now. */
  async info(): Promise<RepositoryInfo> {
    const { info } = await this.#remote.call((repository) => repository.info().promise());
    return decode.repositoryInfo(info);
  }

  /** Every branch, with its commit. */
  listBranches(): AsyncGenerator<Branch, void> {
    return this.#remote.pages(
      (repository, cursor) => repository.listBranches(fields({ cursor })),
      (page) => page.branches,
      decode.branch,
    );
  }

  /** The newest first. With a path, only those that changed it. */
  listCommits(options: AtPath = {}): AsyncGenerator<Commit, void> {
    const request = checkAtPath(options, "options");
    return this.#remote.pages(
      (repository, cursor) => repository.listCommits(fields({ ...request, cursor })),
      (page) => page.commits,
      decode.commit,
    );
  }

  /** One directory. */
  listTree(options: AtPath = {}): AsyncGenerator<TreeEntry, void> {
    const request = checkAtPath(options, "options");
    return this.#remote.pages(
      (repository, cursor) => repository.listTree(fields({ ...request, cursor })),
      (page) => page.entries,
      decode.treeEntry,
    );
  }

  /** A file's content at a revision. */
  readFile(path: string, options: AtRevision = {}): FileContent {
    return awaitable(this.streamFile(path, options));
  }

  /** The same as UTF-8. */
  readText(path: string, options: AtRevision = {}): Promise<string> {
    return this.streamFile(path, options).text();
  }

  /** The same, only as a stream. */
  streamFile(path: string, options: AtRevision = {}): ByteStream {
    const request = { path: check.text(path, "path"), ...checkAtRevision(options, "options") };
    return download(this.#remote, (repository, content) =>
      repository.readFile(fields({ ...request, content })),
    );
  }

  /** The files that differ. */
  async diff(options: DiffOptions = {}): Promise<ChangedFile[]> {
    const request = checkDiff(options, "options");
    const pages = this.#remote.pages(
      (repository, cursor) => repository.diff(fields({ ...request, cursor, limit: filesPerPage })),
      (page) => page.files,
      decode.changedFile,
    );
    const files: ChangedFile[] = [];
    for await (const file of pages) {
      files.push(file);
    }
    return files;
  }

  /** How they differ, as `git diff` prints it. */
  patch(options: DiffOptions = {}): ByteStream {
    const request = checkDiff(options, "options");
    return download(this.#remote, (repository, patch) =>
      repository.diff(fields({ ...request, patch, limit: 1 })),
    );
  }

  /** What pushes have deleted or rewound in the last 30 days, the oldest first. */
  listOverwritten(): AsyncGenerator<OverwrittenRef, void> {
    return this.#remote.pages(
      (repository, cursor) => repository.listOverwritten(fields({ cursor })),
      (page) => page.refs,
      decode.overwrittenRef,
    );
  }

  /** Puts one of those back. What it replaces is kept in turn. */
  async restore(id: string): Promise<OverwrittenRef> {
    check.text(id, "id");
    const { ref } = await this.#remote.call((repository) => repository.restore(fields({ id })).promise());
    return decode.overwrittenRef(ref);
  }

  /** Resolves when the node's bucket has it as it is now, so that it outlives the node. */
  async sync(): Promise<void> {
    await this.#remote.call((repository) => repository.sync().promise());
  }

  /** Its forks and clones live on. */
  delete(): Promise<void> {
    return this.#remote.callToRemove((repository) => repository.delete().promise());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.delete().catch(ignoreNotFound);
  }
}
