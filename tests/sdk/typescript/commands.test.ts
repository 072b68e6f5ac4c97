import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { Readable } from "node:stream";

import { CommandError, connect, type Process } from "ramet";

import { Relay } from "./relay.js";
import { all, eventually, fails, first, nodeTest } from "./rig.js";

const sleeper = "echo $$; exec sleep 600";
const pidOf = (process: Process) => first(process.stdout.lines());
const hasEnded = (pid: string) => eventually("the command ended", () => !existsSync(`/proc/${pid}`));

nodeTest("exec runs a string in bash and an array as it is", async (ramet, node) => {
  const vm = await ramet.create();
  const result = await vm.exec("echo {a,b}; echo é >&2; exit 3");
  assert.deepEqual(result, {
    exitCode: 3,
    signal: undefined,
    timedOut: false,
    stdout: "a b\n",
    stderr: "é\n",
  });
  assert.equal((await vm.exec(["printf", "%s", "$(id) 'x'\n"])).stdout, "$(id) 'x'\n");
  const options = { directory: node.scratch, environment: { WORD: "$HOME" }, stdin: "typed" };
  assert.equal((await vm.exec('echo "$PWD $WORD $(cat)"', options)).stdout, `${node.scratch} $HOME typed\n`);
});

nodeTest("exec tells how a command failed", async (ramet) => {
  const vm = await ramet.create();
  const killed = await vm.exec("kill -9 $$");
  assert.deepEqual([killed.exitCode, killed.signal], [137, 9]);
  const late = await vm.exec("sleep 600", { timeout: "50ms" });
  assert.deepEqual([late.exitCode, late.timedOut], [124, true]);
  await assert.rejects(vm.exec("echo why >&2; false", { check: true }), (error) => {
    assert.ok(error instanceof CommandError);
    assert.equal(error.message, "`echo why >&2; false` exited with 1\nwhy");
    return error.result.exitCode === 1;
  });
  await fails(vm.exec(["no-such-program"]), "programNotFound", /no-such-program/);
  await fails(vm.exec("true", { directory: "/no/such/place" }), "directoryNotFound");
  await fails(vm.exec("true", { user: "no-such-user" }), "userNotFound");
  await fails(vm.exec(["yes"], { maxOutput: "1M" }), "noCapacity", /maxOutput/);
});

nodeTest("bytes pass both ways whole and in order", async (ramet) => {
  const vm = await ramet.create();
  const pieces = [1, 3 << 20, 0, 70_001, 5 << 20].map((size) => randomBytes(size));
  const cat = await vm.openProcess(["cat"]);
  const [echoed] = await Promise.all([
    cat.stdout.bytes(),
    ...pieces.map((piece) => cat.stdin.write(piece)),
    cat.stdin.end(),
  ]);
  assert.ok(echoed.equals(Buffer.concat(pieces)));
  await fails(cat.stdout.bytes(), "wrongState", /read already/);

  const { stdout } = await vm.exec(["sha256sum"], { stdin: Readable.from(pieces) });
  assert.equal(stdout, `${createHash("sha256").update(echoed).digest("hex")}  -\n`);
});

nodeTest("a command may end before its input, but not lose its input silently", async (ramet) => {
  const vm = await ramet.create();
  assert.equal((await vm.exec("head -c 3", { stdin: "x".repeat(8 << 20) })).stdout, "xxx");
  const broken: Readable = new Readable({ read: () => broken.destroy(new Error("bad source")) });
  await assert.rejects(vm.exec(["cat"], { stdin: broken }), /bad source/);
});

nodeTest("lines come whole, however their bytes are cut", async (ramet) => {
  const vm = await ramet.create();
  const process = await vm.openProcess(String.raw`printf 'one\r\n\nt\303'; read -r; printf '\251\nlast'`);
  const lines = process.stdout.lines();
  assert.equal((await lines.next()).value, "one");
  await process.stdin.write("\n");
  assert.deepEqual(await all(lines), ["", "té", "last"]);
});

nodeTest("a stream that nobody reads stands still, and holds up no other", async (ramet, node) => {
  await using relay = await Relay.to(node);
  await using client = await connect({ home: relay.home });
  const vm = await client.getVm((await ramet.create()).id);
  const size = 16 << 20;
  const flood = ["head", "-c", String(size), "/dev/zero"];
  const unread = await vm.openProcess(flood);
  const deaf = await vm.openProcess(["sleep", "600"]);
  const refused = fails(deaf.stdin.write(Buffer.alloc(size)), "wrongState");

  // In the time that this takes, the other two would have got far.
  assert.equal((await vm.exec(flood)).stdout.length, size);
  assert.ok(relay.bytesToClient < 1.2 * size, `${relay.bytesToClient} bytes came`);
  assert.ok(relay.bytesToNode < 0.2 * size, `${relay.bytesToNode} bytes went`);

  assert.equal((await unread.stdout.bytes()).length, size);
  deaf.close();
  await refused;
});

nodeTest("leaving a loop over the output lets the command finish", async (ramet) => {
  const vm = await ramet.create();
  const process = await vm.openProcess(["seq", "1000000"]);
  assert.equal(await first(process.stdout.lines()), "1");
  assert.equal((await process.wait()).exitCode, 0);
});

nodeTest("a signal, an abort and a close each end a command", async (ramet) => {
  const vm = await ramet.create();
  const signalled = await vm.openProcess(["sleep", "600"]);
  await signalled.signal("SIGVTALRM");
  assert.equal((await signalled.wait()).signal, 26);
  await signalled.signal();

  const abort = new AbortController();
  const aborted = await vm.openProcess(sleeper, { signal: abort.signal });
  const closed = await vm.openProcess(sleeper);
  const pids = await Promise.all([aborted, closed].map(pidOf));
  abort.abort(new Error("enough"));
  closed.close();
  await assert.rejects(aborted.wait(), /enough/);
  await fails(closed.wait(), "wrongState");
  await Promise.all(pids.map(hasEnded));
});

nodeTest("a terminal has a size, which can change", async (ramet) => {
  const vm = await ramet.create();
  const shell = await vm.openProcess("stty size; read -r; stty size", { terminal: { columns: 100 } });
  const lines = shell.stdout.lines();
  assert.equal((await lines.next()).value, "24 100");
  await shell.resize({ columns: 50, rows: 10 });
  await shell.stdin.write("\n");
  assert.deepEqual(await all(lines), ["", "10 50"]);
});

nodeTest("a detached command is listed, attached to, left and signalled", async (ramet) => {
  const vm = await ramet.create();
  const id = await vm.spawn(sleeper);
  const attached = await vm.attach(id);
  assert.deepEqual([attached.id, attached.info.running, attached.lostBytes], [id, true, 0]);
  const pid = await pidOf(attached);
  attached.close();
  const isDetached = async () =>
    (await vm.listCommands()).some((it) => it.id === id && it.running && !it.attached);
  await eventually("it was detached", isDetached);
  await vm.signalCommand(id, "SIGKILL");
  await hasEnded(pid);
});
