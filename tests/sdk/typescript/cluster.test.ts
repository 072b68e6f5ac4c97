import assert from "node:assert/strict";
import { test } from "node:test";

import { connect, type DrainProgress, type MemberInfo, type MigrationProgress, type Ramet } from "ramet";

import { all, clusterTest, eventually, fails, first, nodeTest, TestNode } from "./rig.js";

async function nodeBesides(ramet: Ramet, id: string): Promise<MemberInfo> {
  return (await ramet.admin.listNodes()).find((node) => node.id !== id) ?? assert.fail("it is alone");
}

test("a call waits until its result is in the bucket", async () => {
  await using node = new TestNode();
  await node.start(`\n[bucket]\nurl = 'file://${node.home}/bucket'\nkey_file = 'bucket.key'\n`);
  await using ramet = await connect({ home: node.home });
  const vm = await ramet.create();
  for (const thing of [await vm.snapshot(), await ramet.createRepository(), vm]) {
    await thing.sync();
  }
  assert.equal((await vm.info()).bucket?.unsent, false);
  await ramet.admin.sync({ thorough: true });
  assert.equal((await ramet.node.info()).bucket?.unsent, 0);
});

clusterTest("the nodes are listed, and what is in the wrong state is refused", async (ramet) => {
  const nodes = await ramet.admin.listNodes();
  const ids = nodes.map(({ id }) => id);
  assert.deepEqual(ids, [...ids].sort());
  assert.ok(ids.includes((await ramet.node.info()).id));
  for (const { id, address, draining, info } of nodes) {
    assert.match(address ?? "", /^127\.0\.0\.1:\d+$/);
    assert.deepEqual([draining, info?.id], [false, id]);
    await fails(ramet.admin.removeNode(id), "wrongState", /is up/);
  }
  const vm = await ramet.create();
  await fails(ramet.admin.cancelMigration(vm.id), "wrongState", /not migrating/);
});

clusterTest("a VM migrates, with progress and an event", async (ramet) => {
  const vm = await ramet.create();
  const source = (await vm.info()).node;
  const target = (await nodeBesides(ramet, source)).id;
  const events = await ramet.subscribe();
  const updates: MigrationProgress[] = [];
  const onProgress = (update: MigrationProgress) => updates.push(update);
  const { info, progress } = await ramet.admin.migrate(vm.id, { node: target, onProgress });
  assert.deepEqual([info.id, info.node, info.state], [vm.id, target, "running"]);
  assert.deepEqual([progress.phase, progress.target], ["done", target]);
  assert.ok(progress.rounds > 0 && progress.pauseMillis > 0 && progress.slowdown >= 1);
  assert.deepEqual(new Set(updates.map((update) => update.target)), new Set([target]));

  assert.equal((await first(events, ({ kind }) => kind === "vmMigrated")).subject, vm.id);
  assert.equal((await vm.exec("echo here")).stdout, "here\n");
  assert.equal((await ramet.admin.migrate(vm.id)).info.node, source);

  const badListener = () => assert.fail("the listener's own");
  await assert.rejects(ramet.admin.migrate(vm.id, { onProgress: badListener }), /the listener's own/);
  await eventually("the migration ended", async () => (await vm.info()).state === "running");
});

clusterTest("a node is drained and undrained", async (ramet) => {
  const vm = await ramet.create();
  const source = (await vm.info()).node;
  const target = (await nodeBesides(ramet, source)).id;
  const updates: DrainProgress[] = [];
  const drained = await ramet.admin.drain(source, { onProgress: (update) => updates.push(update) });
  assert.ok(updates.every(({ moved, left }) => moved + left === 1));
  assert.deepEqual([drained.moved, drained.left, drained.problem], [1, 0, undefined]);
  assert.equal((await vm.info()).node, target);
  assert.equal((await nodeBesides(ramet, target)).draining, true);

  await ramet.admin.undrain(source);
  assert.equal((await nodeBesides(ramet, target)).draining, false);
  assert.equal((await ramet.admin.migrate(vm.id, { node: source })).info.node, source);
});

clusterTest("a node that is down is removed with its VM", async (ramet, { secondHome }) => {
  const own = (await ramet.node.info()).id;
  const lost = (await nodeBesides(ramet, own)).id;
  const vm = await ramet.create();
  await ramet.admin.migrate(vm.id, { node: lost });
  await using second = await connect({ home: secondHome });
  await second.node.shutDown();

  await eventually("the node was missed", async () => !(await nodeBesides(ramet, own)).reachable);
  assert.equal((await nodeBesides(ramet, own)).info, undefined);
  const [info] = await all(ramet.listVms({ states: ["unreachable"] }));
  assert.deepEqual([info.id, info.state], [vm.id, "unreachable"]);
  await fails(ramet.admin.removeNode(lost), "wrongState", /still has/);
  const abandoned = await ramet.admin.removeNode(lost, { abandon: true });
  assert.deepEqual(
    abandoned.map(({ node }) => node),
    [undefined],
  );
  assert.equal((await ramet.admin.listNodes()).length, 1);
});

nodeTest("a single node lists itself, and refuses the rest", async (ramet) => {
  const [{ id, address }, ...others] = await ramet.admin.listNodes();
  assert.deepEqual([id, address, others], [(await ramet.node.info()).id, undefined, []]);
  await fails(ramet.admin.drain(id), "wrongState", /no cluster/);
});
