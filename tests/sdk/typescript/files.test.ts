import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { createReadStream, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

import { all, eventually, fails, first, nodeTest } from "./rig.js";

setFlagsFromString("--expose-gc");
const collectGarbage = runInNewContext("gc") as () => void;

/** What the processes below this one have open. The stand-in's guest is on this host. */
function openBelow(pid: number | string): string[] {
  const unlessGone = (read: () => string[]) => {
    try {
      return read();
    } catch (error) {
      assert.match(String(error), /ENOENT|ESRCH/);
      return [];
    }
  };
  const children = unlessGone(
    () => readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").match(/\d+/g) ?? [],
  );
  return children.flatMap((child) => [
    ...unlessGone(() =>
      readdirSync(`/proc/${child}/fd`).map((fd) => readlinkSync(`/proc/${child}/fd/${fd}`)),
    ),
    ...openBelow(child),
  ]);
}

nodeTest("files are written and read, whole or in part", async (ramet, node) => {
  const { files } = await ramet.create();
  const [path, copy] = [join(node.scratch, "a 'b'\n$(c)"), join(node.scratch, "copy")];
  const content = randomBytes(6 << 20);
  await files.write(path, content, { mode: 0o600 });
  await files.write(copy, createReadStream(path));
  assert.ok((await files.read(copy).bytes()).equals(content));
  assert.deepEqual(
    await files.read(path, { offset: "1M", limit: 3 }).bytes(),
    content.subarray(1 << 20, (1 << 20) + 3),
  );

  const { modified, ...info } = await files.stat(path);
  const owner = { uid: process.getuid?.(), gid: process.getgid?.() };
  const expected = {
    name: "a 'b'\n$(c)",
    kind: "file",
    mode: 0o600,
    sizeBytes: 6 << 20,
    linkTarget: undefined,
  };
  assert.deepEqual(info, { ...expected, ...owner });
  assert.ok(Math.abs(Date.now() - modified.getTime()) < 600_000);

  await files.write(copy, "");
  assert.equal(await files.read(copy).text(), "");
  await fails(files.read(join(node.scratch, "none")).text(), "fileNotFound");
  await fails(files.as("no-such-user").stat(path), "userNotFound");
});

nodeTest("a write whose source fails changes nothing", async (ramet, node) => {
  const { files } = await ramet.create();
  const path = join(node.scratch, "file");
  await files.write(path, "old");
  async function* halfway() {
    yield "new";
    yield await readFile(join(node.scratch, "none"));
  }
  await assert.rejects(files.write(path, halfway()), /ENOENT/);
  assert.equal(await files.read(path).text(), "old");
});

nodeTest("directories are made, listed across pages, changed and removed", async (ramet, node) => {
  const vm = await ramet.create();
  const at = (...names: string[]) => join(node.scratch, "a", ...names);
  await vm.files.makeDirectory(at("b"), { mode: 0o700 });
  // More at once than a guest may have commands.
  const names = Array.from({ length: 1100 }, (_, index) => String(1000 + index));
  await Promise.all(names.map((name) => vm.files.makeLink(at("b", name), "..")));
  assert.deepEqual(
    (await all(vm.files.list(at("b")))).map(({ name }) => name),
    names,
  );
  assert.equal((await vm.files.stat(at("b", "1000"))).kind, "directory");
  assert.equal((await vm.files.stat(at("b", "1000"), { followLinks: false })).linkTarget, "..");

  await vm.files.rename(at("b"), at("c"));
  assert.equal((await vm.files.stat(at("c"))).mode, 0o700);
  await vm.files.setMode(at("c"), 0o750);
  assert.equal((await vm.files.stat(at("c"))).mode, 0o750);
  await assert.rejects(vm.files.remove(at()), /not empty/);
  await vm.files.remove(at(), { recursive: true });
  await fails(vm.files.remove(at()), "fileNotFound");
});

nodeTest("a watch can be polled for what a detached command writes", async (ramet, node) => {
  const vm = await ramet.create();
  const watch = await vm.files.watch(node.scratch);
  assert.deepEqual(await watch.poll(), []);
  const id = await vm.spawn('mkdir "$(cat)"', { directory: node.scratch });
  await vm.sendToCommand(id, "made", { end: true });
  await (await vm.attach(id)).wait();
  assert.deepEqual(await watch.poll(), [{ kind: "created", path: "made" }]);
});

nodeTest("a watch gives changes until it is closed or aborted", async (ramet, node) => {
  const { files } = await ramet.create();
  await files.makeDirectory(join(node.scratch, "deep"));
  const deep = await files.watch(node.scratch, { recursive: true });
  await writeFile(join(node.scratch, "deep/new"), "");
  assert.deepEqual(await first(deep), { kind: "created", path: "deep/new" });

  const abort = new AbortController();
  const [closed, aborted] = [
    await files.watch(node.scratch),
    await files.watch(node.scratch, { signal: abort.signal }),
  ];
  const loops = Promise.all([all(closed), assert.rejects(all(aborted), { name: "AbortError" })]);
  closed.close();
  abort.abort();
  assert.deepEqual((await loops)[0], []);
});

nodeTest(
  "a watch and a download that are dropped unfinished are let go of in the guest",
  async (ramet, node) => {
    const vm = await ramet.create();
    const { vmmPid = assert.fail("the VM has no process") } = await vm.info();
    const path = join(node.scratch, "large");
    await writeFile(path, Buffer.alloc(16 << 20));
    const held = () => openBelow(vmmPid).filter((target) => target === path || target.includes("inotify"));

    const handles = [
      await vm.files.watch(node.scratch),
      vm.files.read(path)[Symbol.asyncIterator](),
    ] as const;
    await handles[1].next();
    collectGarbage();
    assert.equal(held().length, 2);
    Reflect.set(handles, "length", 0);
    await eventually("the guest had nothing open", () => {
      collectGarbage();
      return openBelow(vmmPid).length === 0;
    });
  },
);
