import type { Socket } from "node:net";

import { deferred, unlessAborted } from "./deferred.js";
import type { Endpoint } from "./endpoint.js";
import { RametError, toError } from "./errors.js";
import { Gateway$Client, type Tenant$Client } from "./generated/api.js";
import { Connection } from "./rpc/connection.js";
import { Lease } from "./rpc/lease.js";
import { fields } from "./wire/fields.js";

const loginMillis = 15_000;

// Each operation has a few calls open, and the node ends a connection that has more than 65,536.
const maxOperations = 8192;

export interface Login {
  connection: Connection;
  tenant: Tenant$Client;
}

/** The way to one node: a logged-in connection, which is made anew when it is needed and lost. */
export class Link {
  readonly #closing = new AbortController();
  readonly #waiting = new Set<() => void>();
  #operations = 0;
  #socket: Socket | undefined;
  #current: Login | undefined;
  #next: Promise<Login> | undefined;

  constructor(readonly endpoint: Endpoint) {}

  get isConnected(): boolean {
    return this.#current?.connection.isOpen ?? false;
  }

  /**
   * Runs an operation when there is room for it. Only while one runs does the link keep the process alive.
   */
  async admit<T>(signal: AbortSignal | undefined, operation: () => Promise<T>): Promise<T> {
    if (this.#operations < maxOperations) {
      this.#operations++;
      this.#socket?.ref();
    } else {
      await this.#takeOverPlace(signal);
    }
    try {
      return await operation();
    } finally {
      this.#leave();
    }
  }

  async login(): Promise<Login> {
    this.#closing.signal.throwIfAborted();
    if (this.#current?.connection.isOpen) {
      return this.#current;
    }
    return (this.#next ??= this.#connect().finally(() => (this.#next = undefined)));
  }

  close(): void {
    const reason = new RametError("wrongState", "this client has been closed");
    this.#closing.abort(reason);
    this.#current?.connection.end(reason);
  }

  async #connect(): Promise<Login> {
    const attempt = new AbortController();
    const giveUp = () => attempt.abort(this.#closing.signal.reason);
    const timer = setTimeout(
      () => attempt.abort(new RametError("unavailable", "the node doesn't answer")),
      loginMillis,
    );
    this.#closing.signal.addEventListener("abort", giveUp);
    let connection: Connection | undefined;
    try {
      this.#socket = await this.endpoint.dial(attempt.signal);
      connection = new Connection(this.#socket);
      const gateway = new Gateway$Client(new Lease(connection).bootstrap());
      const login = gateway.login(fields({ token: this.endpoint.token }));
      const { tenant } = await unlessAborted(login.promise(), attempt.signal);
      this.#closing.signal.throwIfAborted();
      return (this.#current = { connection, tenant });
    } catch (error) {
      connection?.end(toError(error));
      throw error;
    } finally {
      clearTimeout(timer);
      this.#closing.signal.removeEventListener("abort", giveUp);
      if (this.#operations === 0) {
        this.#socket?.unref();
      }
    }
  }

  async #takeOverPlace(signal: AbortSignal | undefined): Promise<void> {
    const turn = deferred();
    this.#waiting.add(turn.resolve);
    try {
      await unlessAborted(turn.promise, signal);
    } catch (error) {
      if (!this.#waiting.delete(turn.resolve)) {
        this.#leave();
      }
      throw error;
    }
  }

  #leave(): void {
    const [next] = this.#waiting;
    if (next) {
      this.#waiting.delete(next);
      next();
    } else if (--this.#operations === 0) {
      this.#socket?.unref();
    }
  }
}
