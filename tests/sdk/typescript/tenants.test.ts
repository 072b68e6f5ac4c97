import assert from "node:assert/strict";

import { connect } from "ramet";

import { all, fails, first, nodeTest, vmIds } from "./rig.js";

nodeTest("a token names its maker, unless it is standalone", async (ramet, { home }) => {
  const maker = await ramet.createToken("admin");
  await using admin = await connect({ home, token: maker.secret });
  assert.equal((await admin.createToken("tenant")).maker, maker.id);
  assert.equal((await admin.createToken("tenant", { standalone: true })).maker, undefined);
});

nodeTest("a tenant has a quota, and sees only its own", async (ramet, { home }) => {
  const made = await ramet.admin.putTenant("acme", { vms: 1, cpus: 2, memory: "1G", storage: "2G" });
  assert.deepEqual(made.quota, { vms: 1, cpus: 2, memoryBytes: 2 ** 30, storedBytes: 2 ** 31 });
  assert.deepEqual(
    (await all(ramet.admin.listTenants())).map(({ name }) => name),
    ["acme", "default"],
  );
  const acting = await ramet.admin.actAs("acme");
  await using acme = await connect({ home, token: (await acting.createToken("tenant")).secret });
  assert.deepEqual((await acme.info()).tenant, made);

  const [ours, theirs] = [await ramet.create(), await acme.create()];
  await fails(theirs.fork(), "quotaExceeded");
  assert.deepEqual([await vmIds(acme), await vmIds(acting)], [[theirs.id], [theirs.id]]);
  await fails(acme.getVm(ours.id), "notFound");
  await fails(acme.admin.putTenant("acme"), "permissionDenied");
  await fails(acme.node.info(), "permissionDenied");

  const updated = await ramet.admin.updateTenant("acme", { cpus: 3, storage: "3G" });
  assert.deepEqual(updated.quota, { ...made.quota, cpus: 3, storedBytes: 3 * 2 ** 30 });
  await fails(ramet.admin.updateTenant("nobody", { vms: 1 }), "notFound");

  await fails(ramet.admin.deleteTenant("acme"), "wrongState");
  await theirs.delete();
  await ramet.admin.deleteTenant("acme");
  await fails(ramet.admin.actAs("acme"), "notFound");
});

nodeTest("a token has a scope and a lifetime", async (ramet, { home }) => {
  const vm = await ramet.create();
  const { secret, ...info } = await ramet.createToken(
    { vm: vm.id },
    { lifetime: "1h", description: "a user's" },
  );
  assert.deepEqual(info, { ...info, scope: { vm: vm.id }, description: "a user's", tenant: "default" });
  assert.equal(Number(info.expires) - Number(info.created), 3_600_000);
  assert.deepEqual(await all(ramet.listTokens()), [info]);

  await using user = await connect({ home, token: secret });
  assert.deepEqual((await user.info()).token, info);
  const same = await user.getVm(vm.id);
  assert.equal((await same.exec("echo mine")).stdout, "mine\n");
  await fails(same.fork(), "permissionDenied");

  const lasting = await ramet.createToken("admin", { lifetime: 0 });
  assert.deepEqual([lasting.scope, lasting.expires], ["admin", undefined]);
});

nodeTest("a revoked token ends what is open, and logs in no more", async (ramet, { home }) => {
  const token = await ramet.createToken("tenant");
  await using user = await connect({ home, token: token.secret });
  const vm = await user.create();
  const sleeper = await vm.openProcess(["sleep", "600"]);
  const waiting = fails(all(await user.subscribe()), "unauthenticated");
  await ramet.revokeToken(token.id);
  await waiting;
  await fails(sleeper.wait(), "unauthenticated");
  await fails(vm.info(), "unauthenticated");
  await fails(connect({ home, token: token.secret }), "unauthenticated");
  await fails(ramet.revokeToken(token.id), "notFound");
});

nodeTest("usage is told for each VM, in all, and at a VM's end", async (ramet) => {
  const vm = await ramet.create({ cpus: 2 });
  const running = await ramet.usage();
  assert.deepEqual([running.vms, running.cpus, running.memoryBytes], [1, 2, 128 << 20]);
  await vm.suspend();
  const [used] = await all(ramet.listVmUsage());
  assert.equal(used.id, vm.id);
  assert.ok(used.cpuSeconds > 0 && used.memoryByteSeconds > used.cpuSeconds);

  const events = await ramet.subscribe();
  await vm.delete();
  const deleted = await first(events);
  assert.ok(deleted.kind === "vmDeleted");
  assert.equal(deleted.usage?.cpuSeconds, used.cpuSeconds);
});
