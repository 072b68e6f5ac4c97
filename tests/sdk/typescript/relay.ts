import { once } from "node:events";
import { mkdirSync } from "node:fs";
import * as net from "node:net";
import { join } from "node:path";

import type { TestNode } from "./rig.js";

/** Stands between a client and its node, as a home of its own, to count what passes and to lose answers. */
export class Relay implements AsyncDisposable {
  connections = 0;
  bytesToClient = 0;
  bytesToNode = 0;
  readonly home: string;
  readonly #server = net.createServer((client) => this.#join(client)).unref();
  readonly #sockets = new Set<net.Socket>();
  #deaf = false;

  private constructor(private readonly node: TestNode) {
    this.home = join(node.scratch, "relay");
  }

  static async to(node: TestNode): Promise<Relay> {
    const relay = new Relay(node);
    mkdirSync(relay.home);
    await once(relay.#server.listen(join(relay.home, "ramet.sock")), "listening");
    return relay;
  }

  /** Makes a call, drops what the node sends, and cuts the connection once the call has had its effect. */
  async loseAnswer<T>(call: () => Promise<T>, effect: () => Promise<unknown>): Promise<T> {
    this.#deaf = true;
    const [result] = await Promise.all([call(), effect().then(() => this.cut())]);
    return result;
  }

  cut(): void {
    this.#sockets.forEach((socket) => socket.destroy());
    this.#sockets.clear();
    this.#deaf = false;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.cut();
    await once(this.#server.close(), "close");
  }

  #join(client: net.Socket): void {
    const node = net.connect(join(this.node.home, "ramet.sock"));
    this.connections++;
    for (const socket of [client, node]) {
      this.#sockets.add(socket.on("error", () => this.cut()));
    }
    client.on("data", (chunk) => (this.bytesToNode += chunk.length)).pipe(node);
    node.on("data", (chunk) => {
      this.bytesToClient += chunk.length;
      if (!this.#deaf) {
        client.write(chunk);
      }
    });
  }
}
