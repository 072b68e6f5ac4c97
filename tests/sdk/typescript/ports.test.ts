import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import * as http from "node:http";
import * as net from "node:net";
import { buffer, text } from "node:stream/consumers";

import { fails, nodeTest } from "./rig.js";

/** The stand-in's guest has this host's loopback. */
async function listening(server: net.Server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as net.AddressInfo;
  return { port, [Symbol.asyncDispose]: () => Promise.resolve(void server.close()) };
}

nodeTest("a port is a duplex stream whose directions end apart", async (ramet) => {
  const vm = await ramet.create();
  await using echo = await listening(
    net.createServer({ allowHalfOpen: true }, (socket) => socket.pipe(socket)),
  );
  const content = randomBytes(4 << 20);
  assert.ok((await buffer((await vm.connect(echo.port)).end(content))).equals(content));
  // The stand-in's SSH server is cat.
  assert.equal(await text((await vm.connect("ssh")).end("hello")), "hello");
});

nodeTest("destroying a port's stream closes the guest's side", async (ramet) => {
  const vm = await ramet.create();
  const server = net.createServer();
  await using open = await listening(server);
  const [[socket], stream] = await Promise.all([
    once(server, "connection") as Promise<[net.Socket]>,
    vm.connect(open.port),
  ]);
  stream.destroy();
  assert.equal(await text(socket), "");
  await once(server.close(), "close");
  await fails(vm.connect(open.port), "portClosed");
});

nodeTest("a preview is fetched with its token, whatever the resolver knows", async (ramet) => {
  const vm = await ramet.create();
  await using web = await listening(
    http.createServer((request, response) => {
      response.writeHead(request.url === "/empty" ? 204 : 201, { "x-seen": request.headers["x-sent"] ?? "" });
      void text(request).then((body) => response.end(`${request.method ?? ""} ${request.url ?? ""} ${body}`));
    }),
  );
  const preview = await vm.preview({ port: web.port, lifetime: "1h" });
  assert.equal(new URL(preview.url).hostname, `${web.port}-${vm.id}.localhost`);
  assert.equal(new URL(preview.url).searchParams.get("ramet_token"), preview.token);

  const response = await preview.fetch("/a?b", { method: "PUT", headers: { "x-sent": "yes" }, body: "c" });
  assert.deepEqual(
    [response.status, response.headers.get("x-seen"), await response.text()],
    [201, "yes", "PUT /a?b c"],
  );
  assert.equal((await preview.fetch("/empty")).status, 204);
  await fails(preview.fetch(`//other.localhost:${web.port}/`), "invalidArgument", /path must be a path on/);
  await vm.stop({ grace: 0 });
  assert.equal((await preview.fetch()).status, 503);

  await vm.revokePreviews();
  assert.equal((await preview.fetch()).status, 401);
});
