// Writes checked arguments into the schema's structs.

import type { CommandOptions } from "../command.js";
import type * as api from "../generated/api.js";
import { namesOfAccess } from "../generated/choices.js";
import type * as git from "../generated/git.js";
import { policy } from "../generated/inputs.js";
import type * as steps from "../generated/recipe.js";
import type * as tenants from "../generated/tenants.js";
import * as input from "../spec.js";
import type { Scope } from "../types.js";
import { toBytes, toMillis } from "../units.js";
import { valueOf } from "./enums.js";
import { assign, data, egress, type Init, structs, values } from "./fields.js";

export { data, egress, policy, structs, values };

// In order, so that equal specs share their cached steps, however they were written.
function sorted(entries: Record<string, string> = {}): [string, string][] {
  return Object.entries(entries).sort(([left], [right]) => (left < right ? -1 : 1));
}

export function labels(init: Init<api.Label>, from: input.Labels | undefined): void {
  structs(init, sorted(from), (to, [key, value]) => assign(to, { key, value }));
}

export function variables(
  init: Init<{ name: string; value: string }>,
  from: Record<string, string> | undefined,
): void {
  structs(init, sorted(from), (to, [name, value]) => assign(to, { name, value }));
}

// No hosted repository has "://" in its name.
function spelledOut(source: input.RepositorySource): input.RepositorySource {
  return typeof source === "string" && source.includes("://") ? { url: source } : source;
}

export function source(to: git.RepositorySource, given: input.RepositorySource): void {
  const from = spelledOut(given);
  if (typeof from === "string") {
    to.hosted = from;
  } else {
    assign(to._initOutside(), from);
  }
}

export function origin(to: git.RepositoryOrigin, given: input.RepositorySource): void {
  const from = spelledOut(given);
  if (typeof from === "string") {
    to.fork = from;
  } else {
    assign(to._initRemote(), from);
  }
}

export function grant(to: git.Grant, from: input.Grant): void {
  source(to._initSource(), from.repository);
  to.access = valueOf(namesOfAccess, from.access ?? "read");
}

function checkout(to: steps.Recipe_Checkout, { repository, access, ...same }: input.Checkout): void {
  assign(to, same);
  grant(to._initGrant(), { repository, access });
}

function runtime(to: steps.Recipe_Runtime, from: input.Runtime): void {
  if (from.name === "node") {
    to.node = true;
  } else {
    to.bun = from.version ?? "";
  }
}

function user(to: steps.Recipe_User, { groups, ...same }: input.User): void {
  assign(to, same);
  values((length) => to._initGroups(length), groups);
}

function file(to: steps.Recipe_File, { content, ...same }: input.SpecFile): void {
  assign(to, same);
  data((length) => to._initContent(length), content);
}

function script(to: steps.Recipe_Script, from: string | input.Script): void {
  assign(to, typeof from === "string" ? { script: from } : from);
}

function devServer(to: steps.Recipe_DevServer, { healthTimeout = 0, ...same }: input.DevServer): void {
  assign(to, same);
  to.healthTimeoutMillis = toMillis(healthTimeout);
}

function recipe(to: steps.Recipe, from: input.Recipe): void {
  structs((length) => to._initUsers(length), from.users, user);
  variables((length) => to._initEnvironment(length), from.environment);
  to.directory = from.directory ?? "";
  values((length) => to._initPackages(length), from.packages);
  structs((length) => to._initRuntimes(length), from.runtimes, runtime);
  structs((length) => to._initRepositories(length), from.repositories, checkout);
  structs((length) => to._initFiles(length), from.files, file);
  structs((length) => to._initSetup(length), from.setup, script);
  structs((length) => to._initServices(length), from.services, assign);
  assign(to, { user: from.user, entrypoint: from.entrypoint });
  if (from.devServer) {
    devServer(to._initDevServer(), from.devServer);
  }
}

export function spec(to: api.VmSpec, from: input.Spec): void {
  to.image = from.image ?? "";
  to.snapshot = from.snapshot ?? "";
  assign(to, { name: from.name });
  if (from.cpus !== undefined) {
    to.cpus.count = from.cpus;
  }
  if (from.memory !== undefined) {
    to.memory.bytes = toBytes(from.memory);
  }
  if (from.disk !== undefined) {
    to.disk.bytes = toBytes(from.disk);
  }
  if (from.buildEgress !== undefined) {
    egress(to.buildEgress._initValue(), from.buildEgress);
  }
  if (Object.keys(input.recipeFields).some((key) => key in from)) {
    recipe(to._initRecipe(), from);
  }
  policy(to._initPolicy(), from);
  labels((length) => to._initLabels(length), from.labels);
  variables((length) => to._initSecrets(length), from.secrets);
  structs((length) => to._initGrants(length), from.grants, grant);
  structs((length) => to._initServiceGrants(length), from.serviceGrants, assign);
}

export function command(to: api.Command, argv: readonly string[], options: CommandOptions): void {
  values((length) => to._initArgv(length), argv);
  to.user = options.user ?? "";
  to.directory = options.directory ?? "";
  to.timeoutMillis = toMillis(options.timeout ?? 0);
  variables((length) => to._initEnvironment(length), options.environment);
  if (options.terminal) {
    assign(to.streams._initTerminal(), options.terminal);
  }
}

export function scope(to: tenants.Scope, from: Scope): void {
  if (typeof from === "string") {
    to[from] = true;
  } else if ("vm" in from) {
    to.vm = from.vm;
  } else {
    assign(to._initRepository(), { id: from.repository, access: valueOf(namesOfAccess, from.access) });
  }
}
