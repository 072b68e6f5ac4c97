import assert from "node:assert/strict";
import { readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import { bun, compose, node, type Spec } from "ramet";

import { eventually, fails, nodeTest, vmIds } from "./rig.js";

// `compose` checks a spec as `create` does, and starts nothing if it lets one through.
const mistakes: [unknown, string][] = [
  [{ memroy: "1G" }, '.memroy is unknown; did you mean "memory"?'],
  [{ dev_server: {} }, '.dev_server is unknown; did you mean "devServer"?'],
  [
    { devServer: { command: "x", helthPath: "/" } },
    '.devServer.helthPath is unknown; did you mean "healthPath"?',
  ],
  [{ users: [{ name: "a", shell: "sh" }] }, ".users[0].shell is unknown; the keys are name, groups, sudo"],
  [{ devServer: {} }, ".devServer.command must be a string, not undefined"],
  [{ cpus: "2" }, ".cpus must be a whole number from 0 to 4294967295, not '2'"],
  [{ publicPorts: [80, 65616] }, ".publicPorts[1] must be a whole number from 0 to 65535, not 65616"],
  [{ memory: "lots" }, `.memory must be bytes, or a size such as "512M", not 'lots'`],
  [{ idleTimeout: "60" }, `.idleTimeout must be milliseconds, or a duration such as "30s", not '60'`],
  [{ packages: "jq" }, ".packages must be an array, not 'jq'"],
  [{ labels: new Map([["a", "b"]]) }, ".labels must be an object, not [Map]"],
  [{ environment: { PORT: 80 } }, ".environment.PORT must be a string, not 80"],
  [{ egress: "example.com" }, `.egress must be "none", "open" or an array, not 'example.com'`],
  [{ setup: [null] }, ".setup[0] must be a string or an object, not null"],
  [
    { grants: [{ repository: "a", access: "rw" }] },
    `.grants[0].access must be "read" or "write" or "rewrite", not 'rw'`,
  ],
  [
    { repositories: [{ revision: "main" }] },
    ".repositories[0].repository must be a string or an object, not undefined",
  ],
  [{ runtimes: [{ name: "node", version: "22" }] }, ".runtimes[0].version can't be chosen: Node is Debian's"],
];

test("a misspelt key or a wrong type is named", () => {
  for (const [spec, message] of mistakes) {
    assert.throws(() => compose(spec as Spec), { code: "invalidArgument", message: `pieces[0]${message}` });
  }
});

nodeTest("the compiler and the calls refuse the same mistakes", async (ramet) => {
  // @ts-expect-error -- a misspelt key
  await fails(ramet.create({ cpu: 2 }), "invalidArgument", /^spec\.cpu is unknown; did you mean "cpus"/);
  assert.deepEqual(await vmIds(ramet), []);
  const vm = await ramet.create({ cpus: undefined });
  // @ts-expect-error -- a count in the place of the options
  await fails(vm.fork(3), "invalidArgument", /^options must be an object, not 3/);
  // @ts-expect-error -- a number among the arguments
  await fails(vm.exec(["sleep", 1]), "invalidArgument", /^command\[1\] must be a string/);
  // @ts-expect-error -- another library's key
  await fails(vm.exec("true", { cwd: "/" }), "invalidArgument", /^options\.cwd is unknown.*directory/);
  // @ts-expect-error -- an id that is missing
  await fails(ramet.getVm(undefined), "invalidArgument", /^id must be a string/);
});

test("pieces compose, and stay as they were", () => {
  const base: Spec = {
    packages: ["jq"],
    environment: { A: "1", B: "1" },
    egress: ["a.example"],
    memory: "1G",
  };
  const copy = structuredClone(base);
  const more: Spec = {
    packages: ["make"],
    environment: { B: "2" },
    egress: ["b.example"],
    memory: undefined,
  };
  assert.deepEqual(compose(base, node(), bun({ devServer: { port: 8080 } }), bun({ version: "1.2" }), more), {
    packages: ["jq", "make"],
    environment: { A: "1", B: "2" },
    egress: ["b.example"],
    memory: 1 << 30,
    runtimes: [{ name: "node" }, { name: "bun", version: "1.2" }],
    devServer: { install: "bun install", command: "bun run dev", port: 8080 },
  });
  assert.deepEqual(base, copy);
  assert.deepEqual(node({ devServer: { command: "npm start" } }).devServer, {
    install: "npm install",
    command: "npm start",
  });
});

nodeTest(
  "steps run once, with their output streamed, until the cache is cleared",
  async (ramet, { scratch }) => {
    const path = join(scratch, "made/it's $(here)");
    const files = [{ path, content: "from the spec\n", mode: 0o600 }];
    const spec = { files, setup: [`echo ran >> ${scratch}/runs`, { script: `cat ${scratch}/made/*` }] };
    let output = "";
    await ramet.create(spec, { onOutput: (text) => (output += text) });
    assert.match(output, /from the spec\n/);
    assert.equal((await stat(path)).mode & 0o777, 0o600);

    await ramet.create(spec);
    assert.equal(await readFile(join(scratch, "runs"), "utf8"), "ran\n");
    assert.ok((await ramet.clearCache()) >= 2);
    await ramet.create(spec);
    assert.equal(await readFile(join(scratch, "runs"), "utf8"), "ran\nran\n");
  },
);

nodeTest("a step that fails is named, with its output", async (ramet) => {
  await fails(ramet.create({ setup: ["echo $((6 * 7)); exit 3"] }), "stepFailed", /setup.*42/s);
  assert.deepEqual(await vmIds(ramet), []);
});

nodeTest("an abort, or a listener that throws, ends the build", async (ramet) => {
  const spec = { setup: ["echo begun; sleep 600"] };
  const abort = new AbortController();
  await assert.rejects(ramet.create(spec, { signal: abort.signal, onOutput: () => abort.abort() }), {
    name: "AbortError",
  });
  await assert.rejects(ramet.create(spec, { onOutput: () => assert.fail("bad listener") }), /bad listener/);
  await eventually("the build's VM was gone", async () => (await ramet.node.info()).runningVms === 0);
});

nodeTest("a VM without a dev server says so", async (ramet) => {
  const vm = await ramet.create();
  await fails(vm.preview(), "invalidArgument", /dev server/);
});
