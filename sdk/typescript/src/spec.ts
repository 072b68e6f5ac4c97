// What a new VM is to be. schema/api.capnp and schema/recipe.capnp are the reference.

import * as check from "./check.js";
import { optional } from "./check.js";
import { duration, type Duration, size, type Size } from "./units.js";

export type Labels = Record<string, string>;
/** Only with "rewrite" may a VM delete or rewind a hosted repository's default branch. */
export type Access = "read" | "write" | "rewrite";
export type Persistence = "persistent" | "sticky" | "ephemeral";

/** Where a guest may connect to. A list allows addresses, ranges and names, such as "*.example.com". */
export type Egress = "none" | "open" | readonly string[];

export interface Policy {
  /** After so long without activity, the VM is suspended. 0: never. */
  idleTimeout?: Duration;
  /** A sticky VM may be evicted while it doesn't run. An ephemeral one is deleted when it idles or stops. */
  persistence?: Persistence;
  /** From 0 to 10. Of sticky VMs, the lowest is evicted first. */
  priority?: number;
  egress?: Egress;
  /** Their previews need no token. */
  publicPorts?: readonly number[];
}

/** A repository on another server, over HTTP or HTTPS. No guest gets its password. */
export interface Remote {
  url: string;
  username?: string;
  password?: string;
}

/** A hosted repository's id or name, or an outside repository or its URL. */
export type RepositorySource = string | Remote;

/** Lets git in a VM use a repository, with no credential and whatever its egress policy. */
export interface Grant {
  repository: RepositorySource;
  /** Default: "read". */
  access?: Access;
}

/** A grant, and a clone in the VM. */
export interface Checkout extends Grant {
  /** A branch, a tag or a commit, which each request looks up anew. Default: the default branch. */
  revision?: string;
  /** Default: /workspace/NAME. */
  path?: string;
  /** Its owner. */
  user?: string;
}

export interface User {
  name: string;
  groups?: readonly string[];
  /** Without a password. */
  sudo?: boolean;
}

/** See `bun` and `node`. */
export type Runtime = { name: "node" } | { name: "bun"; version?: string };

export interface SpecFile {
  /** Missing directories are made. */
  path: string;
  content: string | Uint8Array;
  /** Default: 0o644. */
  mode?: number;
  user?: string;
}

export interface Script {
  /** It is run by `bash -e`. */
  script: string;
  user?: string;
  directory?: string;
}

/** A systemd service, which starts at each boot, and again if it fails. */
export interface Service {
  name: string;
  command: string;
  user?: string;
  directory?: string;
  /** It starts in each new VM, once that has its secrets, rather than in the cached state. */
  needsSecrets?: boolean;
}

/**
 * A service that has answered before the state is cached, so a new VM's first request meets a warm process.
 */
export interface DevServer extends Omit<Service, "name"> {
  /** A script that runs first, as a step of its own. */
  install?: string;
  /** The command gets it in PORT. Default: 3000. */
  port?: number;
  /** It is healthy when a GET of this has a status below 400. Default: "/". */
  healthPath?: string;
  /** Default: the node's. */
  healthTimeout?: Duration;
}

/** The steps that run on top of the image, in this order. The state after each is cached for the tenant. */
export interface Recipe {
  users?: readonly User[];
  /** For every step, command, service and SSH session. */
  environment?: Record<string, string>;
  /**
   * Where steps, commands and relative paths start. Default: the first repository's path, or the user's home.
   */
  directory?: string;
  /** Debian's, as NAME or NAME=VERSION. */
  packages?: readonly string[];
  runtimes?: readonly Runtime[];
  repositories?: readonly Checkout[];
  files?: readonly SpecFile[];
  setup?: readonly (string | Script)[];
  services?: readonly Service[];
  devServer?: DevServer;
}

/** The node's configuration decides what is left out. */
export interface Spec extends Policy, Recipe {
  image?: string;
  /** A snapshot's id or name, to carry on from in place of an image. */
  snapshot?: string;
  cpus?: number;
  memory?: Size;
  disk?: Size;
  labels?: Labels;
  /** Where the steps may connect to. Default: the same as `egress`. */
  buildEgress?: Egress;
  /** Like `environment`, but given to this VM alone, after the steps, and never cached. */
  secrets?: Record<string, string>;
  /** Besides those of `repositories`. */
  grants?: readonly Grant[];
}

const optionalText = optional(check.text);
const texts = optional(check.list(check.text));
const variables = optional(check.dictionary(check.text));
const listOf = <T>(fields: check.Fields<T>) => optional(check.list(check.object(fields)));

const egressName = check.matching<Egress>(
  '"none", "open" or an array',
  (value) => value === "none" || value === "open",
);
const egress: check.Check<Egress> = (value, path) =>
  (Array.isArray(value) ? check.list(check.text) : egressName)(value, path);

const runtimeKeys = check.object({ name: check.oneOf("node", "bun"), version: optionalText });
const runtime: check.Check<Runtime> = (value, path) => {
  const checked = runtimeKeys(value, path);
  if (checked.name === "node" && checked.version !== undefined) {
    throw check.invalid(`${path}.version can't be chosen: Node is Debian's`);
  }
  return checked;
};

const place = { user: optionalText, directory: optionalText };
const serviceFields = { command: check.text, ...place, needsSecrets: optional(check.flag) };

/** @internal */
export const checkAccess = check.oneOf("read", "write", "rewrite");

/** @internal */
export const checkSource = check.textOr(
  check.object<Remote>({ url: check.text, username: optionalText, password: optionalText }),
);

const grantFields: check.Fields<Grant> = { repository: checkSource, access: optional(checkAccess) };

/** @internal */
export const checkGrant = check.object(grantFields);

/** @internal */
export const policyFields: check.Fields<Policy> = {
  idleTimeout: optional(duration),
  persistence: optional(check.oneOf("persistent", "sticky", "ephemeral")),
  priority: optional(check.uint8),
  egress: optional(egress),
  publicPorts: optional(check.list(check.uint16)),
};

/** @internal */
export const devServerFields: check.Fields<DevServer> = {
  ...serviceFields,
  install: optionalText,
  port: optional(check.uint16),
  healthPath: optionalText,
  healthTimeout: optional(duration),
};

/** @internal */
export const recipeFields: check.Fields<Recipe> = {
  users: listOf<User>({ name: check.text, groups: texts, sudo: optional(check.flag) }),
  environment: variables,
  directory: optionalText,
  packages: texts,
  runtimes: optional(check.list(runtime)),
  repositories: listOf<Checkout>({
    ...grantFields,
    revision: optionalText,
    path: optionalText,
    user: optionalText,
  }),
  files: listOf<SpecFile>({
    path: check.text,
    content: check.bytes,
    mode: optional(check.mode),
    user: optionalText,
  }),
  setup: optional(check.list(check.textOr(check.object<Script>({ script: check.text, ...place })))),
  services: listOf<Service>({ name: check.text, ...serviceFields }),
  devServer: optional(check.object(devServerFields)),
};

/** @internal */
export const checkSpec = check.object<Spec>({
  image: optionalText,
  snapshot: optionalText,
  cpus: optional(check.uint32),
  memory: optional(size),
  disk: optional(size),
  labels: variables,
  ...policyFields,
  ...recipeFields,
  buildEgress: optional(egress),
  secrets: variables,
  grants: optional(check.list(checkGrant)),
});
