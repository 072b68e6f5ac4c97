// The sources of a tenant's own images.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { resolve } from "node:path";

import * as check from "./check.js";
import { optional } from "./check.js";
import { RametError } from "./errors.js";
import type * as api from "./generated/api.js";
import { type RegistryLogin, registryLoginFields } from "./generated/inputs.js";
import { type Abortable, abortable } from "./options.js";
import { checkEgress, type Egress } from "./shapes.js";
import { checkContent, type Content } from "./streams.js";
import { size, type Size, toBytes } from "./units.js";
import * as encode from "./wire/encode.js";
import { assign } from "./wire/fields.js";

export type { RegistryLogin };

/** A registry's reference, an archive from `docker save` or skopeo, or a local folder with a Dockerfile. */
export type ImageSource = string | { archive: Content } | { folder: string };

/** How `addImage` gets its image. */
export interface ImageOptions extends Abortable {
  /** Within the folder. Default: Dockerfile. */
  dockerfile?: string;
  /** The stage to build. Default: the last. */
  target?: string;
  buildArgs?: Record<string, string>;
  logins?: readonly RegistryLogin[];
  /** Registries may speak plain HTTP, and their certificates are not checked. */
  insecure?: boolean;
  /** Where the pull and the build may connect to. Default: "open". */
  egress?: Egress;
  /** Of the VM that does the work. */
  cpus?: number;
  memory?: Size;
  /** Gets the progress, as it comes. */
  onOutput?: (text: string) => void;
}

const archiveSource = check.object({ archive: checkContent });
const folderSource = check.object({ folder: check.text });

/** @internal */
export const checkImageSource = (value: unknown, path: string): ImageSource =>
  (check.isPlain(value) ? ("folder" in value ? folderSource : archiveSource) : check.text)(value, path);

/** @internal */
export const checkImageOptions = check.object<ImageOptions>({
  ...abortable,
  dockerfile: optional(check.text),
  target: optional(check.text),
  buildArgs: optional(check.dictionary(check.text)),
  logins: optional(check.list(check.object(registryLoginFields))),
  insecure: optional(check.flag),
  egress: optional(checkEgress),
  cpus: optional(check.uint32),
  memory: optional(size),
  onOutput: optional(check.callback()),
});

/** @internal */
export function writeOrder(to: api.Tenant_AddImage$Params, from: ImageSource, options: ImageOptions): void {
  const source = to._initSource();
  if (typeof from !== "string" && "folder" in from) {
    const dockerfile = source._initDockerfile();
    assign(dockerfile, { path: options.dockerfile, target: options.target });
    encode.variables((length) => dockerfile._initArguments(length), options.buildArgs);
  } else if ((options.dockerfile ?? options.target ?? options.buildArgs) !== undefined) {
    throw check.invalid("dockerfile, target and buildArgs need a folder");
  } else if (typeof from === "string") {
    source.reference = from;
  } else {
    source.archive = true;
  }
  assign(source, {
    insecure: options.insecure,
    cpus: options.cpus,
    memoryBytes: toBytes(options.memory ?? 0),
  });
  encode.structs((length) => source._initLogins(length), options.logins, assign);
  encode.egress(to._initEgress(), options.egress ?? "open");
}

/** @internal What is to be sent to the node. A folder is packed by `tar`. */
export function inputOf(source: ImageSource): Content | undefined {
  return typeof source === "string" ? undefined : "folder" in source ? pack(source.folder) : source.archive;
}

async function* pack(folder: string): AsyncGenerator<Buffer, void> {
  const tar = spawn("tar", ["-c", "-f", "-", "-C", resolve(folder), "."], {
    stdio: ["ignore", "pipe", "ignore"],
  });
  const succeeded = once(tar, "close").then(
    ([status]) => status === 0,
    () => false,
  );
  yield* tar.stdout as AsyncIterable<Buffer>;
  if (!(await succeeded)) {
    throw new RametError("invalidArgument", `tar cannot read all of the folder ${folder}`);
  }
}
