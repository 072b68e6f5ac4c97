// Ready-made parts of a spec, and the way to join them.

import * as check from "./check.js";
import { devServerFields } from "./generated/inputs.js";
import { checkSpec, type DevServer, type Spec } from "./spec.js";

/** The options of the piece that installs Node. */
export interface NodeOptions {
  /** Also run the project's dev server: with `{}`, its "dev" script, after installing its dependencies. */
  devServer?: Partial<DevServer>;
}

/** The options of the piece that installs Bun. */
export interface BunOptions extends NodeOptions {
  /** As npm takes it, such as "1.2". Default: the newest 1.x. */
  version?: string;
}

const devServer = check.optional(
  check.object<Partial<DevServer>>({ ...devServerFields, command: check.optional(check.text) }),
);
const checkNodeOptions = check.object<NodeOptions>({ devServer });
const checkBunOptions = check.object<BunOptions>({ devServer, version: check.optional(check.text) });

/** Bun, from its makers' npm package. */
export function bun(options: BunOptions = {}): Spec {
  const { devServer, ...version } = checkBunOptions(options, "options");
  return { runtimes: [{ name: "bun", ...version }], ...servedBy("bun", devServer) };
}

/** Debian's Node, with npm. */
export function node(options: NodeOptions = {}): Spec {
  const { devServer } = checkNodeOptions(options, "options");
  return { runtimes: [{ name: "node" }], ...servedBy("npm", devServer) };
}

function servedBy(tool: string, devServer: Partial<DevServer> | undefined): Spec {
  return devServer
    ? { devServer: { install: `${tool} install`, command: `${tool} run dev`, ...devServer } }
    : {};
}

const lists = new Set([
  "users",
  "packages",
  "runtimes",
  "repositories",
  "files",
  "setup",
  "services",
  "grants",
  "serviceGrants",
]);

/**
 * Joins specs. Steps and grants add up, in order. `labels`, `environment`, `secrets` and `devServer` merge by
 * key. Of anything else the last counts, as it does of two versions of one runtime.
 */
export function compose(...pieces: Spec[]): Spec {
  const joined: Record<string, unknown> = {};
  for (const piece of check.list(checkSpec)(pieces, "pieces")) {
    for (const [key, value] of Object.entries(piece) as [string, unknown][]) {
      const earlier = joined[key];
      if (lists.has(key)) {
        joined[key] = [earlier ?? [], value].flat();
      } else {
        joined[key] = check.isPlain(earlier) && check.isPlain(value) ? { ...earlier, ...value } : value;
      }
    }
  }
  const spec: Spec = joined;
  if (spec.runtimes) {
    spec.runtimes = [...new Map(spec.runtimes.map((runtime) => [runtime.name, runtime])).values()];
  }
  return spec;
}
