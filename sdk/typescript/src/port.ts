import { Duplex } from "node:stream";

import { toError } from "./errors.js";
import type { ByteSink$Client, PortStream$Client, Vm$Client } from "./generated/api.js";
import type { Remote } from "./remote.js";
import { ByteWriter, Inbox } from "./streams.js";

type Dial = (
  vm: Vm$Client,
  output: ByteSink$Client,
) => { promise(): Promise<{ input: ByteSink$Client; stream: PortStream$Client }> };

/** A connection into a guest, as a stream like a socket. */
export async function openPort(remote: Remote<Vm$Client>, dial: Dial, signal?: AbortSignal): Promise<Duplex> {
  const inbox = new Inbox();
  const open = (vm: Vm$Client) => dial(vm, inbox.sink()).promise();
  const { value, release } = await remote.hold(open, signal, () => inbox.isUnused);
  const writer = new ByteWriter(value.input);
  value.stream
    .wait()
    .promise()
    .then(
      () => inbox.end(),
      (error: unknown) => inbox.end(error),
    );
  return new Duplex({
    signal,
    read() {
      inbox.take().then(
        (chunk) => this.push(chunk ?? null),
        (error: unknown) => this.destroy(toError(error)),
      );
    },
    write(chunk: Buffer, _encoding, done) {
      writer.write(chunk).then(() => done(), done);
    },
    final(done) {
      writer.end().then(() => done(), done);
    },
    destroy(error, done) {
      inbox.discard();
      release();
      done(error);
    },
  });
}
