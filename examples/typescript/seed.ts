// Gives the examples something to work on, with the stock git of this host.

import { execFile } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

import type { Repository, Tenant } from "ramet";

/** Pushes these files to `branch`, as one commit on top of the default branch. Returns the commit's id. */
export async function seed(
  ramet: Tenant,
  repository: Repository,
  branch: string,
  files: Record<string, string>,
) {
  const token = await ramet.createToken({ repository: repository.id, access: "write" }, { lifetime: "10m" });
  const cwd = await mkdtemp(join(tmpdir(), "ramet-example-"));
  const env = {
    PATH: process.env.PATH,
    GIT_CONFIG_COUNT: "1",
    GIT_CONFIG_KEY_0: "http.extraHeader",
    GIT_CONFIG_VALUE_0: `Authorization: Basic ${btoa(`git:${token.secret}`)}`,
  };
  const git = async (...args: string[]) =>
    (await promisify(execFile)("git", args, { cwd, env })).stdout.trim();
  try {
    await git("clone", repository.url, ".");
    await git("checkout", "-B", branch);
    for (const [name, content] of Object.entries(files)) {
      await writeFile(join(cwd, name), content);
    }
    await git("add", ".");
    await git(
      "-c",
      "user.name=Example",
      "-c",
      "user.email=example@example.com",
      "commit",
      "-m",
      `Seed ${branch}`,
    );
    await git("push", "origin", branch);
    return await git("rev-parse", "HEAD");
  } finally {
    await rm(cwd, { recursive: true });
    await ramet.revokeToken(token.id);
  }
}
