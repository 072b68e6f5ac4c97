import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import * as net from "node:net";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { connect } from "ramet";

import { Relay } from "./relay.js";
import { fails, nodeTest, TestNode } from "./rig.js";

const run = promisify(execFile);
const here = dirname(fileURLToPath(import.meta.url));

/** The node that a program finds with these variables. The program must end without closing its client. */
async function nodeFoundBy(env: Record<string, string>): Promise<string> {
  const program = `
    const ramet = await (await import("ramet")).connect();
    process.stdout.write((await ramet.node.info()).id);`;
  return (await run(process.execPath, ["--input-type=module", "--eval", program], { cwd: here, env })).stdout;
}

async function freePort(): Promise<number> {
  const server = net.createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as net.AddressInfo;
  await once(server.close(), "close");
  return port;
}

nodeTest(
  "a program finds its node as the command line does, and ends when it is idle",
  async (ramet, node) => {
    const { id } = await ramet.node.info();
    assert.equal(await nodeFoundBy({ RAMET_HOME: node.home }), id);
    assert.equal(await nodeFoundBy({ XDG_STATE_HOME: dirname(node.home), RAMET_HOME: "" }), id);
    await assert.rejects(
      nodeFoundBy({ HOME: node.scratch }),
      /no node runs in .*scratch\/\.local\/state\/ramet/,
    );
  },
);

test("a home may have a path that is too long for a socket's address", async () => {
  await using node = new TestNode("long".repeat(40));
  await node.start();
  await using ramet = await connect({ home: node.home });
  assert.equal((await ramet.node.info()).runningVms, 0);
});

test("over TCP, the node must have a trusted certificate and the client a token", async () => {
  await using node = new TestNode();
  const subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"];
  const files = ["-keyout", "key.pem", "-out", "cert.pem"];
  await run("openssl", ["req", "-x509", "-newkey", "ed25519", "-nodes", ...subject, ...files], {
    cwd: node.home,
  });
  const port = await freePort();
  await node.start(
    `[api]\nlisten = '127.0.0.1:${port}'\ncertificate = 'cert.pem'\nprivate_key = 'key.pem'\n`,
  );
  const [address, caFile] = [`localhost:${port}`, join(node.home, "cert.pem")];
  const token = await readFile(join(node.home, "admin.token"), "utf8");

  await using ramet = await connect({ address, caFile, token });
  const vm = await ramet.create();
  assert.equal((await vm.exec("wc -c", { stdin: Buffer.alloc(3 << 20) })).stdout, `${3 << 20}\n`);
  const variables = { RAMET_ADDRESS: address, RAMET_CA_FILE: caFile, RAMET_TOKEN: `${token}\n` };
  assert.equal(await nodeFoundBy(variables), (await ramet.node.info()).id);

  await fails(connect({ address, caFile }), "unauthenticated");
  await fails(connect({ address, caFile, token: "wrong" }), "unauthenticated");
  await fails(connect({ address, token }), "unavailable", /self.signed certificate.*RAMET_CA_FILE/);
  await fails(connect({ address: `127.0.0.1:${port}`, caFile, token }), "unavailable", /does not match/);
  await fails(connect({ address: "127.0.0.1:1", token }), "unavailable", /ECONNREFUSED(?!.*RAMET_CA_FILE)/);
  await fails(connect({ address: "localhost" }), "invalidArgument", /HOST:PORT/);
});

nodeTest("one connection takes more calls than may be open on it, even all at once", async (ramet, node) => {
  const { id } = await ramet.create();
  await using relay = await Relay.to(node);
  await using client = await connect({ home: relay.home });
  const handles = await Promise.all(Array.from({ length: 66_000 }, () => client.getVm(id)));
  assert.equal((await handles[65_999].info()).state, "running");
  assert.equal(relay.connections, 1);
});

nodeTest("a request that is too large is refused, and the connection lives on", async (ramet, node) => {
  const vm = await ramet.create();
  const cat = await vm.openProcess(["cat"]);
  const files = [{ path: join(node.scratch, "large"), content: Buffer.alloc(5 << 20) }];
  await fails(ramet.create({ files }, { onOutput: (text) => assert.fail(text) }), "invalidArgument", /4 MiB/);
  await cat.stdin.write("still here");
  await cat.stdin.end();
  assert.equal(await cat.stdout.text(), "still here");
});

nodeTest("closing a client fails the calls that run, and those to come", async (ramet) => {
  const vm = await ramet.create();
  const sleeper = await vm.openProcess(["sleep", "600"]);
  ramet.close();
  await fails(sleeper.wait(), "wrongState", /closed/);
  await fails(vm.info(), "wrongState", /closed/);
});

nodeTest("the benchmark's program makes its handles between two prompts", async (ramet, node) => {
  const vm = await ramet.create();
  const program = run(process.execPath, [join(here, "handles.js"), "200", vm.id], {
    env: { RAMET_HOME: node.home },
  });
  program.child.stdin?.end("\n\n");
  assert.equal((await program).stdout, "ready\ndone\n");
});
