// handles COUNT VM: makes and drops COUNT handles on one connection. It prints "ready" after a warm-up and
// "done" at the end, and waits for a line after each, so that its caller can read the node's memory at both
// points.

import assert from "node:assert/strict";
import { createInterface } from "node:readline";

import { connect } from "ramet";

const warmUpHandles = 1000;
const lanes = 8;

const [, , count, id] = process.argv;
assert.match(count, /^\d+$/, "COUNT must be a number");

await using ramet = await connect();

const ways = [
  async () => assert.equal((await ramet.getVm(id)).id, id),
  async () => assert.equal((await (await ramet.getVm(id)).info()).id, id),
  async () => assert.notEqual((await ramet.subscribe()).cursor, ""),
  async () => assert.notEqual((await ramet.node.info()).id, ""),
  // One that is left while it waits.
  async () => {
    const leaving = new AbortController();
    const next = (await ramet.subscribe({ signal: leaving.signal }))[Symbol.asyncIterator]().next();
    await ramet.node.info();
    leaving.abort();
    await Promise.allSettled([next]);
  },
];

// A file operation goes all the way to the guest, which may be a slow one, so it is a rarer case.
const useFiles = async () => assert.equal((await (await ramet.getVm(id)).files.stat("/")).kind, "directory");

async function makeAndDrop(handles: number): Promise<void> {
  let made = 0;
  const lane = async () => {
    while (made < handles) {
      const index = made++;
      await (index % 51 === 0 ? useFiles() : ways[index % ways.length]());
    }
  };
  await Promise.all(Array.from({ length: lanes }, lane));
}

const input = createInterface({ input: process.stdin });
const lines = input[Symbol.asyncIterator]();

await makeAndDrop(warmUpHandles);
console.log("ready");
await lines.next();
await makeAndDrop(Number(count));
console.log("done");
await lines.next();
input.close();
