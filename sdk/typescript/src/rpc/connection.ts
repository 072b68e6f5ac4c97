// The client's side of Cap'n Proto's two-party protocol, under the stubs that capnp-es generates.
//
// It stands in for that library's `Conn`, which never releases a capability, can't cancel a call, ignores
// `Release` and `Resolve`, and leaves calls waiting when the connection ends.

import type { Socket } from "node:net";

import { type Client, Message, Registry, utils } from "capnp-es";
import * as rpc from "capnp-es/capnp/rpc";

import { RametError, toError } from "../errors.js";
import { failure } from "../wire/decode.js";
import { FrameReader } from "./frames.js";

const maxMessageBytes = 4 << 20;

/** The caller's end of a question. It hears one of these, once. */
export interface Asker {
  returned(results: rpc.Payload): void;
  failed(error: Error): void;
}

/** Entries by ids that are used again once they are free, as the protocol prefers. */
class Table<T> extends Map<number, T> {
  readonly #free: number[] = [];

  get nextId(): number {
    return this.#free.at(-1) ?? this.size;
  }

  add(entry: T): number {
    const id = this.#free.pop() ?? this.size;
    this.set(id, entry);
    return id;
  }

  remove(id: number): void {
    if (this.delete(id)) {
      this.#free.push(id);
    }
  }
}

export class Connection {
  readonly #socket: Socket;
  readonly #questions = new Table<{ asker: Asker; state: "asked" | "returned" | "cancelled" }>();
  readonly #exports = new Table<Client>();
  #ended: Error | undefined;

  constructor(socket: Socket) {
    this.#socket = socket;
    const frames = new FrameReader();
    const lost = (why: string, cause?: unknown) => {
      this.end(new RametError("unavailable", `the connection to the node was lost: ${why}`, { cause }));
    };
    socket.on("data", (chunk: Buffer) => {
      try {
        for (const message of frames.read(chunk)) {
          this.#receive(message.getRoot(rpc.Message));
        }
      } catch (error) {
        lost(toError(error).message, error);
      }
    });
    socket.on("error", (error) => lost(error.message, error));
    socket.on("close", () => lost("the node closed it"));
  }

  get isOpen(): boolean {
    return this.#ended === undefined;
  }

  /** Fails all open questions. The node counts all capabilities as dropped. */
  end(reason: Error): void {
    if (this.#ended) {
      return;
    }
    this.#ended = reason;
    this.#socket.destroy();
    for (const { asker, state } of this.#questions.values()) {
      if (state === "asked") {
        asker.failed(reason);
      }
    }
    this.#questions.clear();
    this.#exports.clear();
  }

  bootstrap(asker: Asker): number {
    this.#send((message) => (message._initBootstrap().questionId = this.#questions.nextId));
    return this.#questions.add({ asker, state: "asked" });
  }

  /** Sends a call, and returns its question's id. The capabilities in it must be our own. */
  call(asker: Asker, write: (call: rpc.Call) => void): number {
    if (this.#ended) {
      throw this.#ended;
    }
    const exported: number[] = [];
    try {
      this.#send((message) => {
        const call = message._initCall();
        call.questionId = this.#questions.nextId;
        write(call);
        const servers = call.segment.message._capnp.capTable?.filter((server) => server !== null) ?? [];
        exported.push(...servers.map((server) => this.#exports.add(server)));
        const table = call.params._initCapTable(exported.length);
        exported.forEach((id, index) => (table.get(index).senderHosted = id));
      });
    } catch (error) {
      exported.forEach((id) => this.#exports.remove(id));
      throw error;
    }
    return this.#questions.add({ asker, state: "asked" });
  }

  /** Releases the capabilities in a question's results, or cancels it if it has yet to return. */
  finish(id: number): void {
    const question = this.#questions.get(id);
    if (!question) {
      return;
    }
    this.#send((message) =>
      Object.assign(message._initFinish(), { questionId: id, releaseResultCaps: true }),
    );
    if (question.state === "returned") {
      this.#questions.remove(id);
    } else {
      question.state = "cancelled";
    }
  }

  #send(write: (message: rpc.Message) => void): void {
    const message = new Message();
    write(message.initRoot(rpc.Message));
    const frame = new Uint8Array(message.toArrayBuffer());
    if (frame.length > maxMessageBytes) {
      throw new RametError(
        "invalidArgument",
        `a request may take 4 MiB, and this one has ${frame.length} bytes`,
      );
    }
    if (this.#ended) {
      return;
    }
    // What is sent in one turn of the event loop goes in one system call.
    if (this.#socket.writableCorked === 0) {
      this.#socket.cork();
      process.nextTick(() => this.#socket.uncork());
    }
    this.#socket.write(frame);
  }

  #receive(message: rpc.Message): void {
    switch (message.which()) {
      case rpc.Message.RETURN:
        return this.#takeReturn(message.return);
      case rpc.Message.CALL:
        return void this.#serve(message.call);
      case rpc.Message.RESOLVE:
        return this.#declineResolution(message.resolve);
      case rpc.Message.RELEASE:
        // Each export was sent just once.
        return this.#exports.remove(message.release.id);
      case rpc.Message.FINISH:
        // Our answers hold no capabilities, and each call is answered, cancelled or not.
        return;
      case rpc.Message.ABORT:
        throw failure(message.abort.reason, "unavailable");
      default:
        throw new Error(`the node sent a message of the unexpected type ${message.which()}`);
    }
  }

  #takeReturn(answer: rpc.Return): void {
    const question = this.#questions.get(answer.answerId);
    if (!question) {
      throw new Error("the node answered a question that was not asked");
    }
    if (question.state === "cancelled") {
      return this.#questions.remove(answer.answerId);
    }
    const outcome = answer._isResults ? answer.results : toFailure(answer.exception);
    question.state = "returned";
    if (outcome instanceof Error) {
      question.asker.failed(outcome);
    } else {
      question.asker.returned(outcome);
    }
  }

  // The node forwards the calls to a promise that it has resolved. Staying with the promise needs no embargo.
  #declineResolution(resolve: rpc.Resolve): void {
    const id = resolve._isCap ? importId(resolve.cap) : undefined;
    if (id !== undefined) {
      this.#send((message) => Object.assign(message._initRelease(), { id, referenceCount: 1 }));
    }
  }

  async #serve(call: rpc.Call): Promise<void> {
    let refusal: Error | undefined;
    try {
      const server = this.#exports.get(call.target.importedCap);
      const method = Registry.lookup(call.interfaceId)?.methods[call.methodId];
      if (!server || !method) {
        throw new Error("the client has no such method");
      }
      await server.call({ method, params: utils.getStruct(0, method.ParamsClass, call.params) }).struct();
    } catch (error) {
      refusal = toError(error);
    }
    this.#send((message) => {
      const answer = message._initReturn();
      answer.answerId = call.questionId;
      if (refusal) {
        answer._initException().reason = refusal.message;
      } else {
        // Sinks and watchers, which are all that a client serves, have no results.
        answer._initResults();
      }
    });
  }
}

export function importId(descriptor: rpc.CapDescriptor): number | undefined {
  if (descriptor._isSenderHosted) {
    return descriptor.senderHosted;
  }
  return descriptor._isSenderPromise ? descriptor.senderPromise : undefined;
}

function toFailure({ type, reason }: rpc.Exception): RametError {
  if (type === rpc.Exception_Type.UNIMPLEMENTED) {
    return failure(reason, "incompatible");
  }
  return failure(reason, type === rpc.Exception_Type.FAILED ? "internal" : "unavailable");
}
