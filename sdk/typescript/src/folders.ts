// Copies whole folders, by the calls for single files. Devices, pipes and sockets are left out.

import { randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import * as fs from "node:fs/promises";
import { join, posix, sep } from "node:path";

import { RametError } from "./errors.js";
import type { Files } from "./files.js";
import type { FileInfo } from "./types.js";

const filesAtOnce = 16;
const maxDepth = 256;

async function forEach<T>(items: readonly T[], copy: (item: T) => Promise<void>): Promise<void> {
  for (let first = 0; first < items.length; first += filesAtOnce) {
    const copies = items.slice(first, first + filesAtOnce).map(copy);
    await Promise.allSettled(copies);
    await Promise.all(copies);
  }
}

function requireDepth(depth: number, path: string): void {
  if (depth > maxDepth) {
    throw new RametError("invalidArgument", `folders are nested more than ${maxDepth} deep, at ${path}`);
  }
}

export async function uploadFolder(files: Files, local: string, path: string, depth = 0): Promise<void> {
  requireDepth(depth, path);
  const entries = await fs.readdir(local, { withFileTypes: true });
  const modeOf = async (name: string) => (await fs.lstat(join(local, name))).mode & 0o777;
  await files.makeDirectory(path);
  await forEach(entries, async (entry) => {
    const [from, to] = [join(local, entry.name), posix.join(path, entry.name)];
    if (entry.isSymbolicLink()) {
      await files.makeLink(to, await fs.readlink(from));
    } else if (entry.isFile()) {
      await files.write(to, contentOf(from), { mode: await modeOf(entry.name) });
    }
  });
  for (const { name } of entries.filter((entry) => entry.isDirectory())) {
    await uploadFolder(files, join(local, name), posix.join(path, name), depth + 1);
    await files.setMode(posix.join(path, name), await modeOf(name));
  }
}

// It opens the file only when it is read, so that a failure to do so has a listener.
async function* contentOf(path: string): AsyncGenerator<Buffer, void> {
  yield* createReadStream(path) as AsyncIterable<Buffer>;
}

// The guest chose the name, and may have put a link there before.
async function placeFor({ name, kind }: FileInfo, local: string): Promise<string> {
  if (["", ".", ".."].includes(name) || ["/", sep, "\0"].some((sign) => name.includes(sign))) {
    throw new RametError("guestFailed", `the guest lists an impossible name, ${JSON.stringify(name)}`);
  }
  const place = join(local, name);
  const present = await fs.lstat(place).catch(() => undefined);
  if (present && (present.isSymbolicLink() || kind === "link")) {
    await fs.unlink(place);
  }
  return place;
}

export async function downloadFolder(files: Files, path: string, local: string, depth = 0): Promise<void> {
  requireDepth(depth, path);
  const entries: FileInfo[] = [];
  for await (const entry of files.list(path)) {
    entries.push(entry);
  }
  const ofKind = (kind: FileInfo["kind"]) => entries.filter((entry) => entry.kind === kind);
  await fs.mkdir(local, { recursive: true });
  await forEach(ofKind("file"), async (entry) => {
    const place = await placeFor(entry, local);
    // A local file is replaced only by a whole one.
    const partial = join(local, `.ramet-${randomUUID()}`);
    try {
      await fs.writeFile(partial, files.stream(posix.join(path, entry.name)), { flag: "wx", mode: 0o600 });
      await fs.chmod(partial, entry.mode & 0o777);
      await fs.rename(partial, place);
    } finally {
      await fs.rm(partial, { force: true });
    }
  });
  for (const entry of ofKind("directory")) {
    const place = await placeFor(entry, local);
    await downloadFolder(files, posix.join(path, entry.name), place, depth + 1);
    await fs.chmod(place, (entry.mode & 0o777) | 0o700);
  }
  // Links come last, so that nothing is written through one.
  for (const entry of ofKind("link")) {
    await fs.symlink(entry.linkTarget ?? ".", await placeFor(entry, local));
  }
}
