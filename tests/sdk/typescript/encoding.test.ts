// Most steps of a spec would change this host if the stand-in ran them. So this reads what the SDK would
// send, with the reference implementation.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import { Message, type Struct, type StructCtor } from "capnp-es";
import { bun, compose, node, type Spec } from "ramet";

const schema = process.env.RAMET_SCHEMA ?? assert.fail("RAMET_SCHEMA must name the schema's directory");
const index = pathToFileURL(createRequire(import.meta.url).resolve("ramet"));
const internal = (path: string): Promise<unknown> => import(new URL(path, index).href);
const api = (await internal("generated/api.js")) as { VmSpec: StructCtor<Struct> };
const encode = (await internal("wire/encode.js")) as { spec: (to: Struct, from: Spec) => void };

function onTheWire(spec: Spec): Record<string, unknown> {
  const message = new Message();
  encode.spec(message.initRoot(api.VmSpec), spec);
  const input = Buffer.from(message.toArrayBuffer());
  const json = execFileSync("capnp", ["convert", "binary:json", join(schema, "api.capnp"), "VmSpec"], {
    input,
  });
  return JSON.parse(json.toString()) as Record<string, unknown>;
}

test("each step of a spec reaches its field", () => {
  const place = { user: "dev", directory: "/srv" };
  const service = { name: "db", command: "serve", needsSecrets: true, ...place };
  const server = {
    command: "run",
    install: "get",
    port: 81,
    healthPath: "/up",
    needsSecrets: true,
    ...place,
  };
  const remote = { url: "https://git.example/lib.git", username: "me", password: "secret" };
  const checkout = { revision: "v1", path: "/lib", user: "dev" };
  const users = [{ name: "dev", groups: ["adm"], sudo: true }];
  const spec = compose(node(), bun({ version: "1.2" }), {
    users,
    environment: { B: "2", A: "1" },
    directory: "/srv",
    user: "dev",
    entrypoint: true,
    packages: ["jq"],
    repositories: [{ repository: "shop" }, { repository: remote, ...checkout, access: "write" }],
    files: [
      { path: "/a", content: "hi" },
      { path: "/b", content: Uint8Array.of(0, 255), mode: 0, user: "dev" },
    ],
    setup: ["make", { script: "make test", ...place }],
    services: [service],
    devServer: { ...server, healthTimeout: "2m" },
  });
  assert.deepEqual(onTheWire(spec).recipe, {
    users,
    environment: [
      { name: "A", value: "1" },
      { name: "B", value: "2" },
    ],
    directory: "/srv",
    user: "dev",
    entrypoint: true,
    packages: ["jq"],
    runtimes: [{ node: null }, { bun: "1.2" }],
    repositories: [
      { grant: { source: { hosted: "shop" }, access: "read" } },
      { grant: { source: { outside: remote }, access: "write" }, ...checkout },
    ],
    files: [
      { path: "/a", content: [104, 105], mode: 0o644 },
      { path: "/b", content: [0, 255], mode: 0, user: "dev" },
    ],
    setup: [{ script: "make" }, { script: "make test", ...place }],
    services: [service],
    devServer: { ...server, healthTimeoutMillis: "120000" },
  });
});

test("a ready-made piece leaves the port, the health check and the version to the node", () => {
  const { runtimes, devServer } = onTheWire(bun({ devServer: {} })).recipe as Record<string, unknown>;
  assert.deepEqual(runtimes, [{ bun: "" }]);
  const defaults = { port: 3000, needsSecrets: false, healthTimeoutMillis: "0" };
  assert.deepEqual(devServer, { install: "bun install", command: "bun run dev", ...defaults });
});

test("secrets and the build's egress are no part of a recipe", () => {
  const sent = onTheWire({ image: "other", secrets: { KEY: "k" }, buildEgress: ["deb.example"] });
  const expected = {
    secrets: [{ name: "KEY", value: "k" }],
    buildEgress: { value: { allow: ["deb.example"] } },
  };
  assert.equal(sent.recipe, undefined);
  assert.deepEqual(sent, { ...sent, image: "other", ...expected });
});
