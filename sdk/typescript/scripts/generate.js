// Compiles the public schema into src/generated. Needs `capnp`, its standard imports, and Python.

import { execFileSync } from "node:child_process";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { fileURLToPath, URL } from "node:url";

import { compileAll } from "capnp-es/compiler";

const schema = fileURLToPath(new URL("../../../schema/", import.meta.url));
const generated = new URL("../src/generated/", import.meta.url);
const sources = ["api", "git", "images", "nodes", "recipe", "tenants"].map(
  (name) => `${schema}${name}.capnp`,
);

// For `-> stream`, capnp-es both defines StreamResult and imports it from a module that it doesn't have. It
// also imports the annotations, which it never uses.
const needless = /^import .* from "(capnp-es\/capnp\/stream|\.\/annotations\.js)";\n/gm;

const request = execFileSync("capnp", ["compile", "--output=-", `--src-prefix=${schema}`, ...sources], {
  maxBuffer: Infinity,
});
const { files } = await compileAll(request, { ts: true });

rmSync(generated, { recursive: true, force: true });
mkdirSync(generated);
for (const [name, code] of files) {
  writeFileSync(new URL(name, generated), code.replace(needless, ""));
}
execFileSync("python3", ["-B", `${schema}generate/typescript_sdk.py`, fileURLToPath(generated)], {
  stdio: "inherit",
});
