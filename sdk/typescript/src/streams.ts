// Bytes to and from the node, with back-pressure both ways.

import * as check from "./check.js";
import { type Deferred, deferred, optionalResult } from "./deferred.js";
import { RametError, toError } from "./errors.js";
import { type ByteSink$Client, ByteSink$Server } from "./generated/api.js";
import type { Remote } from "./remote.js";
import { data } from "./wire/fields.js";

const chunkBytes = 128 << 10;
const windowBytes = 512 << 10;
const windowWrites = 4;

/** Bytes to send: all at once, or piece by piece from the like of a file's read stream. */
export type Content = string | Uint8Array | AsyncIterable<string | Uint8Array>;

/** @internal */
export const checkContent = check.matching<Content>(
  "a string, a Uint8Array or an async iterable",
  (value) =>
    check.isBytes(value) || (typeof value === "object" && value !== null && Symbol.asyncIterator in value),
);

/**
 * Bytes from the node, to be read once. A slow reader slows their source down. Leaving a loop drops the rest.
 */
export class ByteStream implements AsyncIterable<Buffer> {
  #open: (() => AsyncIterable<Buffer>) | undefined;

  /** @internal */
  constructor(open: () => AsyncIterable<Buffer>) {
    this.#open = open;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Buffer, void> {
    const open = this.#open;
    if (!open) {
      throw new RametError("wrongState", "this stream has been read already");
    }
    this.#open = undefined;
    yield* open();
  }

  /** Reads to the end, and returns it all. */
  async bytes(): Promise<Buffer> {
    const chunks = [];
    for await (const chunk of this) {
      chunks.push(chunk);
    }
    return Buffer.concat(chunks);
  }

  /** All of it, as UTF-8. */
  async text(): Promise<string> {
    return (await this.bytes()).toString();
  }

  /** Its lines as they come, without their endings. */
  async *lines(): AsyncGenerator<string, void> {
    const decoder = new TextDecoder();
    let line = "";
    for await (const chunk of this) {
      const [more = "", ...begun] = decoder.decode(chunk, { stream: true }).split("\n");
      line += more;
      for (const next of begun) {
        yield line.endsWith("\r") ? line.slice(0, -1) : line;
        line = next;
      }
    }
    line += decoder.decode();
    if (line !== "") {
      yield line;
    }
  }
}

/** A file's content. Await it for all of its bytes, or use it as a stream. */
export type FileContent = ByteStream & PromiseLike<Buffer>;

/** @internal */
export function awaitable(stream: ByteStream): FileContent {
  let whole: Promise<Buffer> | undefined;
  const then: PromiseLike<Buffer>["then"] = (done, failed) => (whole ??= stream.bytes()).then(done, failed);
  return Object.assign(stream, { then });
}

/**
 * @internal A sink for the node to write to. The node hears of a write's success when `write` has settled.
 */
export function sinkOf(write: (chunk: Buffer) => Promise<void> | void, end?: () => void): ByteSink$Client {
  return new ByteSink$Server({
    async write(params) {
      const { buffer, byteOffset, length } = params.data.toUint8Array();
      await write(Buffer.from(buffer, byteOffset, length));
    },
    end: () => Promise.resolve(end?.()),
  }).client();
}

/**
 * @internal Holds what the node has written until it is read, and keeps the node waiting while that is much.
 */
export class Inbox {
  readonly #chunks: Buffer[] = [];
  #bytes = 0;
  #state: "open" | "ended" | "discarded" | Error = "open";
  #change: Deferred<void> | undefined;
  #used = false;

  get isUnused(): boolean {
    return !this.#used;
  }

  sink(): ByteSink$Client {
    return sinkOf(
      (chunk) => this.#put(chunk),
      () => this.end(),
    );
  }

  /** The reader gets the error after all that came before it. Only the first end counts. */
  end(error?: unknown): void {
    if (this.#state === "open") {
      this.#state = error === undefined ? "ended" : toError(error);
      this.#changed();
    }
  }

  discard(): void {
    this.#state = "discarded";
    this.#chunks.length = 0;
    this.#changed();
  }

  /** The next chunk, or undefined at the end. */
  async take(): Promise<Buffer | undefined> {
    while (this.#chunks.length === 0 && this.#state === "open") {
      await this.#nextChange();
    }
    const chunk = this.#chunks.shift();
    if (!chunk && this.#state instanceof Error) {
      throw this.#state;
    }
    this.#bytes -= chunk?.length ?? 0;
    this.#changed();
    return chunk;
  }

  async *read(): AsyncGenerator<Buffer, void> {
    try {
      for (let chunk; (chunk = await this.take()); ) {
        yield chunk;
      }
    } finally {
      this.discard();
    }
  }

  async #put(chunk: Buffer): Promise<void> {
    this.#used = true;
    if (this.#state === "open" && chunk.length > 0) {
      this.#chunks.push(chunk);
      this.#bytes += chunk.length;
      this.#changed();
    }
    while (this.#bytes > windowBytes && this.#state === "open") {
      await this.#nextChange();
    }
  }

  #nextChange(): Promise<void> {
    return (this.#change ??= deferred()).promise;
  }

  #changed(): void {
    this.#change?.resolve();
    this.#change = undefined;
  }
}

/** @internal Lets go of what a handle holds, if its user has dropped it unfinished. */
export const whenDropped = new FinalizationRegistry<() => void>((release) => release());

/**
 * @internal What a call writes to its sink. It is made at the first read, and repeated only before the first
 * byte.
 */
export function download<Capability>(
  remote: Remote<Capability>,
  start: (capability: Capability, sink: ByteSink$Client) => { promise(): Promise<unknown> },
  signal?: AbortSignal,
): ByteStream {
  return new ByteStream(async function* () {
    const inbox = new Inbox();
    const left = deferred();
    const use = (capability: Capability) =>
      Promise.race([start(capability, inbox.sink()).promise(), left.promise]);
    const outcome = remote.call(use, signal, () => inbox.isUnused);
    outcome.then(
      () => inbox.end(),
      (error: unknown) => inbox.end(error),
    );
    const chunks = inbox.read();
    whenDropped.register(chunks, left.resolve);
    try {
      yield* chunks;
      await outcome;
    } finally {
      left.resolve();
    }
  });
}

/** Bytes to the node, in the order of the calls. */
export class ByteWriter {
  readonly #sink: ByteSink$Client;
  readonly #isObsolete: () => boolean;
  readonly #unanswered: Promise<unknown>[] = [];
  #turn: Promise<unknown> = Promise.resolve();
  #ended: Promise<void> | undefined;

  /** @internal Failures are dropped once `isObsolete` says that nobody reads any more. */
  constructor(sink: ByteSink$Client, isObsolete = () => false) {
    this.#sink = sink;
    this.#isObsolete = isObsolete;
  }

  /**
   * Returns when there is room for more, and the data may be changed. A later call may be the one to fail.
   */
  async write(content: Content): Promise<void> {
    checkContent(content, "content");
    if (this.#ended) {
      throw new RametError("wrongState", "this stream has been ended");
    }
    return this.#inTurn(async () => {
      for await (const piece of check.isBytes(content) ? [content] : content) {
        await this.#send(check.bytes(piece, "each piece of the content"));
      }
    });
  }

  /** Returns when all has arrived. */
  end(): Promise<void> {
    return (this.#ended ??= this.#inTurn(() =>
      Promise.all([...this.#unanswered, this.#sink.end().promise()]),
    ));
  }

  async #inTurn(step: () => Promise<unknown>): Promise<void> {
    try {
      await (this.#turn = this.#turn.then(step));
    } catch (error) {
      if (!this.#isObsolete()) {
        throw error;
      }
    }
  }

  async #send(piece: string | Uint8Array): Promise<void> {
    const bytes = typeof piece === "string" ? Buffer.from(piece) : piece;
    for (let offset = 0; offset < bytes.length; offset += chunkBytes) {
      if (this.#unanswered.length >= windowWrites) {
        await this.#unanswered.shift();
      }
      const chunk = bytes.subarray(offset, offset + chunkBytes);
      const write = this.#sink.write((params) => data((length) => params._initData(length), chunk));
      this.#unanswered.push(optionalResult(write.promise()));
    }
  }
}

/** @internal */
export async function upload(sink: ByteSink$Client, content: Content): Promise<void> {
  const writer = new ByteWriter(sink);
  await writer.write(content);
  await writer.end();
}
