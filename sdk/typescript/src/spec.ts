// What a new VM is to be. schema/api.capnp and schema/recipe.capnp are the reference.

import * as check from "./check.js";
import { optional } from "./check.js";
import { type Access, namesOfAccess } from "./generated/choices.js";
import type {
  DevServer,
  Policy,
  Remote,
  Script,
  Service,
  ServiceGrant,
  SpecFile,
  User,
} from "./generated/inputs.js";
import * as inputs from "./generated/inputs.js";
import { checkEgress, type Egress, type Labels } from "./shapes.js";
import { size, type Size } from "./units.js";

export type {
  Access,
  DevServer,
  Egress,
  Labels,
  Policy,
  Remote,
  Script,
  Service,
  ServiceGrant,
  SpecFile,
  User,
};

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

/** See `bun` and `node`. */
export type Runtime = { name: "node" } | { name: "bun"; version?: string };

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
  /** The default for commands and files, in place of the image's USER or root. */
  user?: string;
  /** Runs an OCI image's ENTRYPOINT and CMD as the service "entrypoint". */
  entrypoint?: boolean;
  services?: readonly Service[];
  devServer?: DevServer;
}

/** The node's configuration decides what is left out. */
export interface Spec extends Policy, Recipe {
  /** Unique in its tenant. It works wherever the id does. */
  name?: string;
  /** One from `addImage`, a reference such as "python:3.13", or another of the node's. */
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
  serviceGrants?: readonly ServiceGrant[];
}

const optionalText = optional(check.text);
const texts = optional(check.list(check.text));
const variables = optional(check.dictionary(check.text));
const listOf = <T>(fields: check.Fields<T>) => optional(check.list(check.object(fields)));

const runtimeKeys = check.object({ name: check.oneOf("node", "bun"), version: optionalText });
const runtime: check.Check<Runtime> = (value, path) => {
  const checked = runtimeKeys(value, path);
  if (checked.name === "node" && checked.version !== undefined) {
    throw check.invalid(`${path}.version can't be chosen: Node is Debian's`);
  }
  return checked;
};

/** @internal */
export const checkAccess = check.oneOf(...namesOfAccess);

/** @internal */
export const checkSource = check.textOr(check.object(inputs.remoteFields));

const grantFields: check.Fields<Grant> = { repository: checkSource, access: optional(checkAccess) };

/** @internal */
export const checkGrant = check.object(grantFields);

/** @internal */
export const recipeFields: check.Fields<Recipe> = {
  users: listOf(inputs.userFields),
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
  files: listOf(inputs.specFileFields),
  setup: optional(check.list(check.textOr(check.object(inputs.scriptFields)))),
  user: optionalText,
  entrypoint: optional(check.flag),
  services: listOf(inputs.serviceFields),
  devServer: optional(check.object(inputs.devServerFields)),
};

/** @internal */
export const checkSpec = check.object<Spec>({
  name: optionalText,
  image: optionalText,
  snapshot: optionalText,
  cpus: optional(check.uint32),
  memory: optional(size),
  disk: optional(size),
  labels: variables,
  ...inputs.policyFields,
  ...recipeFields,
  buildEgress: optional(checkEgress),
  secrets: variables,
  grants: optional(check.list(checkGrant)),
  serviceGrants: listOf(inputs.serviceGrantFields),
});
