// Compiles the public schema into src/generated. Needs `capnp` and its standard imports.

import { execFileSync } from "node:child_process";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { URL } from "node:url";

import { compileAll } from "capnp-es/compiler";

const schema = new URL("../../../schema/", import.meta.url);
const generated = new URL("../src/generated/", import.meta.url);
const sources = ["api.capnp", "git.capnp", "recipe.capnp", "tenants.capnp"];

// For `-> stream`, capnp-es both defines StreamResult and imports it from a module that it doesn't have.
const missingModule = /^import .* from "capnp-es\/capnp\/stream";\n/m;

const request = execFileSync("capnp", ["compile", "--output=-", ...sources], { cwd: schema, maxBuffer: Infinity });
const { files } = await compileAll(request, { ts: true });

rmSync(generated, { recursive: true, force: true });
mkdirSync(generated);
for (const [name, code] of files) {
  writeFileSync(new URL(name, generated), code.replace(missingModule, ""));
}
