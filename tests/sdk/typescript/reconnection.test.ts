import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";

import { connect, type RametEvent } from "ramet";

import { Relay } from "./relay.js";
import { all, eventually, fails, first, nodeTest, vmIds } from "./rig.js";

for (const ending of ["crash", "shutDown"] as const) {
  nodeTest(`handles and events outlast a node's ${ending}`, async (ramet, node) => {
    const events = (await ramet.subscribe())[Symbol.asyncIterator]();
    const vm = await ramet.create();
    const seen = [(await events.next()).value];
    const awaited = events.next();
    await vm.files.write(join(node.scratch, "note"), "kept");

    await node[ending]();
    const [forks] = await Promise.all([vm.fork({ count: 2 }), node.start()]);
    assert.equal((await vm.exec("echo back")).stdout, "back\n");
    assert.equal(await vm.files.read(join(node.scratch, "note")).text(), "kept");
    await forks[1].delete();

    const isLast = ({ kind }: RametEvent) => kind === "vmDeleted";
    for (seen.push((await awaited).value); !seen.some(isLast); ) {
      seen.push((await events.next()).value);
    }
    const stored: RametEvent[] = [];
    await first(
      await ramet.subscribe({ from: "oldest" }),
      (event) => stored.push(event) > 0 && isLast(event),
    );
    assert.deepEqual(seen, stored);
  });
}

nodeTest("a call whose answer is lost takes effect once", async (ramet, node) => {
  await using relay = await Relay.to(node);
  await using client = await connect({ home: relay.home });
  const events = await ramet.subscribe();
  const losing = <T>(kind: RametEvent["kind"], call: () => Promise<T>) =>
    relay.loseAnswer(call, () => first(events, (event) => event.kind === kind));

  const vm = await losing("vmCreated", () => client.create());
  const [fork] = await losing("vmCreated", () => vm.fork());
  assert.deepEqual(await vmIds(ramet), [vm.id, fork.id]);

  const snapshot = await losing("snapshotCreated", () => vm.snapshot());
  assert.deepEqual(await all(ramet.listSnapshots()), [await snapshot.info()]);

  const repository = await losing("repositoryCreated", () => client.createRepository());
  assert.deepEqual(await all(ramet.listRepositories()), [await repository.info()]);

  await losing("vmDeleted", () => fork.delete());
  assert.deepEqual(await vmIds(ramet), [vm.id]);
  assert.equal(relay.connections, 6);
});

nodeTest("a command whose answer is lost is not run again", async (ramet, node) => {
  await using relay = await Relay.to(node);
  await using client = await connect({ home: relay.home });
  const vm = await client.getVm((await ramet.create()).id);
  const runs = join(node.scratch, "runs");
  const hasRun = () =>
    eventually("it ran", async () => existsSync(runs) && (await readFile(runs)).length > 0);
  const exec = () => vm.exec('echo ran >> "$RUNS"', { environment: { RUNS: runs } });
  await fails(relay.loseAnswer(exec, hasRun), "unavailable", /connection to the node was lost/);
  assert.equal((await vm.exec(["cat", runs])).stdout, "ran\n");
});

nodeTest("a download that is cut fails rather than begin again", async (ramet, node) => {
  await using relay = await Relay.to(node);
  await using client = await connect({ home: relay.home });
  const vm = await client.getVm((await ramet.create()).id);
  await writeFile(join(node.scratch, "large"), Buffer.alloc(16 << 20));
  const chunks = vm.files.read(join(node.scratch, "large"))[Symbol.asyncIterator]();
  await chunks.next();
  relay.cut();
  await fails(all(chunks), "unavailable");
});

nodeTest("a command that has lost its node can be attached to", async (ramet, node) => {
  const vm = await ramet.create();
  const cat = await vm.openProcess(["cat"]);
  await node.crash();
  await fails(cat.wait(), "unavailable");
  await fails(cat.stdout.text(), "unavailable");
  await node.start();
  const again = await vm.attach(cat.id);
  await again.stdin.write("found");
  await again.stdin.end();
  assert.equal(await again.stdout.text(), "found");
});

nodeTest("a watch tells of the gap, and goes on", async (ramet, node) => {
  const vm = await ramet.create();
  await using watch = await vm.files.watch(node.scratch);
  const changes = watch[Symbol.asyncIterator]();
  await node.crash();
  await node.start();
  assert.deepEqual((await changes.next()).value, { kind: "overflow", path: "" });
  await writeFile(join(node.scratch, "new"), "");
  assert.deepEqual((await changes.next()).value, { kind: "created", path: "new" });
});

nodeTest("a call waits for its node no longer than it is told to", async (ramet, node) => {
  await using impatient = await connect({ home: node.home, reconnectTimeout: "100ms" });
  await node.crash();
  await fails(impatient.create(), "unavailable", /no node runs in/);
  await assert.rejects(ramet.create({}, { signal: AbortSignal.timeout(100) }), { name: "TimeoutError" });
  await node.start();
  assert.deepEqual(await vmIds(impatient), []);
});
