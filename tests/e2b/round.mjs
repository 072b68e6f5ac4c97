// A round through a sandbox's life, with E2B's SDK for JavaScript.

import assert from "node:assert/strict";
import { Blob, Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";
import { CommandExitError, Sandbox } from "e2b";

// The emulated host may first have to boot.
const patient = { requestTimeoutMs: 900_000, timeoutMs: 3_600_000 };
const content = randomBytes(300_000);

const sandbox = await Sandbox.create({ envs: { WORD: "hello" }, ...patient });
let printed = "";
await sandbox.commands.run("echo $WORD $USER", { onStdout: (text) => void (printed += text) });
assert.equal(printed, "hello user\n");
await assert.rejects(sandbox.commands.run("exit 3"), CommandExitError);

let notice;
const noticed = new Promise((resolve) => (notice = resolve));
const watch = await sandbox.files.watchDir("/home/user", notice);
await sandbox.files.write("data", new Blob([content]));
assert.equal((await noticed).name, "data");
await watch.stop();

const waiting = await sandbox.commands.run("head -n1", { background: true, stdin: true, timeoutMs: 0 });
await waiting.disconnect();
assert.ok(await sandbox.pause());
assert.equal(await sandbox.isRunning(), false);
const resumed = await Sandbox.connect(sandbox.sandboxId, patient);

for (const each of [resumed, ...(await resumed.fork({ count: 2, ...patient }))]) {
  assert.deepEqual(Buffer.from(await each.files.read("data", { format: "bytes" })), content);
  const again = await each.commands.connect(waiting.pid);
  await each.commands.sendStdin(waiting.pid, `${each.sandboxId}\n`);
  assert.equal((await again.wait()).stdout, `${each.sandboxId}\n`);
  await each.kill();
  assert.equal(await each.isRunning(), false);
}
