import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";

import { Snapshot, Vm } from "ramet";

import { all, fails, first, nodeTest, vmIds } from "./rig.js";

nodeTest("a VM has the size, policy and labels that it was given", async (ramet) => {
  const policy = {
    persistence: "sticky",
    priority: 0,
    egress: ["example.com"],
    publicPorts: [80, 8080],
  } as const;
  const vm = await ramet.create({
    cpus: 2,
    memory: "256M",
    disk: "1.5G",
    idleTimeout: "2h",
    labels: { a: "é" },
    ...policy,
  });
  const info = await vm.info();
  const size = { cpus: 2, memoryBytes: 256 << 20, diskBytes: 1536 << 20 };
  const rest = { id: vm.id, state: "running", parent: undefined, idleTimeout: 7_200_000, labels: { a: "é" } };
  assert.deepEqual(info, { ...info, ...size, ...policy, ...rest });
  assert.ok(Math.abs(Date.now() - info.created.getTime()) < 600_000);

  const updated = await vm.update({
    egress: "none",
    publicPorts: [],
    setLabels: { b: "" },
    removeLabels: ["a"],
  });
  assert.deepEqual(updated, { ...info, egress: "none", publicPorts: [], labels: { b: "" } });
});

nodeTest("a VM goes through its states, and its errors have codes", async (ramet) => {
  const vm = await ramet.create();
  assert.equal((await vm.suspend()).state, "suspended");
  assert.equal((await vm.resume()).state, "running");
  assert.equal((await vm.stop()).state, "stopped");
  await fails(vm.exec("true"), "wrongState", new RegExp(vm.id));
  assert.equal((await vm.start()).state, "running");
  const before = await vm.info();
  assert.notEqual((await vm.reboot({ grace: "1m" })).vmmPid ?? before.vmmPid, before.vmmPid);
  await vm.delete();
  await fails(vm.delete(), "notFound");
  await fails(vm.files.stat("/"), "notFound");
  await fails(ramet.getVm(vm.id), "notFound", new RegExp(`^(?!ramet:).*${vm.id}`));
  await fails(ramet.create({ cpus: 99 }), "invalidArgument", /99/);
});

nodeTest("forks are made, filtered and listed across pages", async (ramet) => {
  const vm = await ramet.create({ labels: { family: "one" } });
  const other = await ramet.create();
  await vm.suspend();
  const forks = await vm.fork({ count: 101 });
  const family = [vm, ...forks].map(({ id }) => id).sort();
  assert.deepEqual((await vmIds(ramet, { labels: { family: "one" } })).sort(), family);
  assert.deepEqual(await vmIds(ramet, { states: ["suspended", "failed"] }), [vm.id]);
  await vm.delete();
  const tree = await all(forks[0].tree());
  assert.deepEqual(tree.map(({ id }) => id).sort(), family);
  assert.deepEqual([tree[0].state, tree[1].state, tree[1].parent], ["deleted", "running", vm.id]);
  assert.ok((await other.fork()).pauseMillis > 0);
});

nodeTest("a caller's own key makes a call repeatable, and `await using` deletes", async (ramet) => {
  {
    await using vm = await ramet.create({}, { idempotencyKey: "once" });
    await using same = await ramet.create({}, { idempotencyKey: "once" });
    assert.equal(same.id, vm.id);
    await fails(ramet.create({ cpus: 2 }, { idempotencyKey: "once" }), "invalidArgument");
  }
  assert.deepEqual(await vmIds(ramet), []);
});

nodeTest("a snapshot is found by name, started from and rolled back to", async (ramet) => {
  const vm = await ramet.create({ memory: "256M" });
  const snapshot = await vm.snapshot({ name: "base", labels: { kept: "yes" } });
  await vm.snapshot();
  await fails(vm.snapshot({ name: "base" }), "alreadyExists");
  const info = await (await ramet.getSnapshot("base")).info();
  assert.deepEqual(info, { ...info, id: snapshot.id, name: "base", vm: vm.id, hasMemory: true });
  assert.deepEqual(await all(ramet.listSnapshots({ labels: { kept: "yes" } })), [info]);
  assert.equal((await (await ramet.create({ snapshot: "base" })).info()).memoryBytes, 256 << 20);
  assert.equal((await (await ramet.create()).rollback(snapshot)).memoryBytes, 256 << 20);
  await snapshot.delete();
  await fails(ramet.getSnapshot("base"), "notFound");
});

nodeTest("an export is imported, as a stream or whole", async (ramet) => {
  const vm = await ramet.create({ labels: { from: "here" } });
  const copy = await ramet.importArchive(vm.export());
  assert.ok(copy instanceof Vm);
  assert.deepEqual((await copy.info()).labels, { from: "here" });

  const archive = await (await vm.snapshot()).export().bytes();
  const snapshot = await ramet.importArchive(archive, { name: "imported" });
  assert.ok(snapshot instanceof Snapshot);
  assert.equal((await snapshot.info()).name, "imported");
  await fails(ramet.importArchive(archive.subarray(0, -8)), "corrupt");
});

nodeTest("events come from a cursor on, until they are aborted", async (ramet) => {
  const abort = new AbortController();
  const events = await ramet.subscribe({ signal: abort.signal });
  const vm = await ramet.create({ labels: { a: "b" } });
  await vm.suspend();
  const created = await first(events);
  assert.deepEqual(created, {
    ...created,
    kind: "vmCreated",
    subject: vm.id,
    labels: { a: "b" },
    state: "running",
  });
  assert.equal(events.cursor, created.cursor);
  const next = await first(await ramet.subscribe({ from: { after: created.cursor } }));
  assert.equal(next.kind, "vmChangedState");
  assert.deepEqual(await first(events), next);

  const waiting = all(events);
  await vm.info();
  abort.abort();
  await assert.rejects(waiting, { name: "AbortError" });
  await fails(ramet.subscribe({ from: { after: "nonsense" } }), "invalidArgument", /nonsense/);
});

nodeTest("the console is read and typed on", async (ramet, node) => {
  const vm = await ramet.create();
  // The stand-in prints nothing by itself, and takes "fill" for an order to write 8 MiB.
  await writeFile(join(node.home, "run", `${vm.id}.console`), "one two");
  assert.deepEqual(await vm.readConsole(4), { data: Buffer.from("two"), nextOffset: 7 });
  await vm.writeConsole("fill");
  await vm.suspend();
  assert.ok((await ramet.node.info()).storedBytes >= 8 << 20);
});

nodeTest("the node describes itself", async (ramet) => {
  await ramet.create();
  const info = await ramet.node.info();
  assert.deepEqual([info.runningVms, info.committedMemoryBytes], [1, 128 << 20]);
  assert.ok((await ramet.node.measureMemory()) > 0);
  const report = await ramet.node.checkStore();
  assert.deepEqual([report.vms, report.problems], [1, []]);
});

nodeTest("a node is found by its id, and tells its vitals", async (ramet) => {
  const vm = await ramet.create();
  const node = await ramet.admin.getNode((await vm.info()).node);
  assert.match((await node.info()).consoleUrl ?? "", /^http:/);
  const measured = await node.measureVms([vm.id]);
  assert.deepEqual(
    measured.map(({ id, privateBytes }) => [id, privateBytes > 0]),
    [[vm.id, true]],
  );
  const { actors, timings } = await node.vitals();
  assert.equal(actors.find(({ kind }) => kind === "node")?.count, 1);
  assert.equal(timings.at(-1)?.operation, "create");
  assert.match(await node.metrics(), /ramet_vms\{state="running"\} 1/);
  assert.ok((await vm.usage()).cpuSeconds > 0);
  await assert.rejects(ramet.admin.getNode("node-0000000000000000"), { code: "notFound" });
});
