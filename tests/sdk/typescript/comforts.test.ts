import assert from "node:assert/strict";
import { mkdir, readFile, readlink, stat, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import ts from "typescript";

import { nodeTest } from "./rig.js";

nodeTest("names, labels, sizes, stats and services' keys", async (ramet) => {
  const vm = await ramet.create({ name: "web", lifetime: "1h" });
  assert.equal((await ramet.getVm("web")).id, vm.id);
  assert.ok((await vm.info()).expires);
  const forks = await vm.fork({ names: ["left", "right"], labels: { run: "1" } });
  assert.deepEqual(await Promise.all(forks.map(async (each) => (await each.info()).name)), ["left", "right"]);
  assert.equal(await ramet.deleteVms({ labels: { run: "1" } }), 2);

  assert.equal((await vm.resize({ cpus: 2 })).nextSize?.cpus, 2);
  assert.ok((await vm.stats()).privateMemoryBytes > 0);

  const granted = await vm.update({ grantServices: [{ name: "a", url: "http://server.test", key: "k" }] });
  assert.equal(granted.grants[0]?.guestUrl, "http://127.0.0.1:702/service/a");
  assert.deepEqual((await vm.update({ revokeServices: ["a"] })).grants, []);
});

nodeTest("a folder goes there and back", async (ramet, node) => {
  const { files } = await ramet.create();
  const at = (path: string) => join(node.scratch, path);
  await mkdir(at("here/deep"), { recursive: true });
  await writeFile(at("here/deep/run"), "text", { mode: 0o750 });
  await symlink("deep/run", at("here/link"));
  await files.uploadFolder(at("here"), at("missing/there"));
  await files.write(at("missing/there/new/parent/file"), "more");
  assert.deepEqual(await files.read(at("missing/there/deep/run")), Buffer.from("text"));

  await files.downloadFolder(at("missing/there"), at("back"));
  assert.equal(await readFile(at("back/new/parent/file"), "utf8"), "more");
  assert.equal((await stat(at("back/deep/run"))).mode & 0o777, 0o750);
  assert.equal(await readlink(at("back/link")), "deep/run");
});

void test("every public name is documented", () => {
  const index = new URL("../../../../node_modules/ramet/dist/index.d.ts", import.meta.url).pathname;
  const program = ts.createProgram([index], { module: ts.ModuleKind.NodeNext });
  const checker = program.getTypeChecker();
  const module = checker.getSymbolAtLocation(program.getSourceFile(index) ?? assert.fail(index));
  const exported = checker
    .getExportsOfModule(module ?? assert.fail(index))
    .map((each) => (each.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(each) : each));
  const methods = exported
    .filter((each) => each.flags & ts.SymbolFlags.Class)
    .flatMap((each) => [...(each.members?.values() ?? [])])
    .filter((each) => each.flags & (ts.SymbolFlags.Method | ts.SymbolFlags.Accessor))
    .filter((each) => !each.name.startsWith("__"));
  assert.ok(methods.length > 50);
  const bare = [...exported, ...methods].filter((each) => each.getDocumentationComment(checker).length === 0);
  assert.deepEqual(
    bare.map((each) => each.name),
    [],
  );
});
