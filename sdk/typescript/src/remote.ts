import { setTimeout as sleep } from "node:timers/promises";

import type { Client, List } from "capnp-es";

import { deferred, unlessAborted } from "./deferred.js";
import { type ErrorCode, isRametError, RametError, toError } from "./errors.js";
import { Tenant$Client } from "./generated/api.js";
import type { Link } from "./link.js";
import { Lease } from "./rpc/lease.js";
import { borrowShared, type Opening } from "./rpc/shared.js";

const firstPauseMillis = 20;
const longestPauseMillis = 1000;

// After an attempt that has lasted this long, a failure is a new outage rather than more of the last.
const steadyMillis = 2000;

const operationEnded = new RametError("wrongState", "it has ended, or has been closed");

/** What an operation does with its object. The capabilities that it gets are released when it ends. */
type Use<Capability, T> = (capability: Capability) => Promise<T>;

/** Capabilities that stay until they are released, their signal aborts or their connection ends. */
export interface Held<T> {
  value: T;
  release: () => void;
}

interface Page {
  nextCursor: string;
}

/**
 * An object on the node, held as the way to find it rather than as a capability. So it costs the node
 * nothing, and outlasts a connection. The calls that find it are pipelined with the operation, and add no
 * round trip.
 */
export class Remote<Capability> {
  private constructor(
    private readonly link: Link,
    private readonly find: (login: Tenant$Client, lease: Lease) => Capability,
  ) {}

  static root(link: Link): Remote<Tenant$Client> {
    return new Remote(link, (login, lease) => new Tenant$Client(lease.borrow(login.client)));
  }

  child<Child>(find: (parent: Capability) => Child): Remote<Child> {
    return new Remote(this.link, (login, lease) => find(this.find(login, lease)));
  }

  /** A child whose capability is kept between operations that follow each other closely, under any handle. */
  sharedChild<Child>(
    key: string,
    Stub: new (client: Client) => Child,
    open: (parent: Capability) => Opening,
  ): Remote<Child> {
    return new Remote(
      this.link,
      (login, lease) => new Stub(borrowShared(lease, key, (owner) => open(this.find(login, owner)))),
    );
  }

  /**
   * For an operation that is safe to repeat. It is, while the node is `unavailable` and `mayRepeat` agrees.
   */
  call<T>(use: Use<Capability, T>, signal?: AbortSignal, mayRepeat = () => true): Promise<T> {
    return this.link.admit(signal, () => this.#persist(use, signal, mayRepeat));
  }

  /** For an operation that is not. It waits for a connection, but is sent only once. */
  callOnce<T>(use: Use<Capability, T>, signal?: AbortSignal): Promise<T> {
    return this.call(use, signal, () => false);
  }

  /** For a deletion, whose repeat finds nothing if only the first answer was lost. */
  async callToRemove(use: Use<Capability, unknown>, missing: ErrorCode = "notFound"): Promise<void> {
    let attempts = 0;
    try {
      await this.call((capability) => {
        attempts++;
        return use(capability);
      });
    } catch (error) {
      if (attempts < 2 || !isRametError(error, missing)) {
        throw error;
      }
    }
  }

  /** For what outlasts the call that opens it. `mayRepeat` is asked only until it is open. */
  hold<T>(open: Use<Capability, T>, signal?: AbortSignal, mayRepeat = () => true): Promise<Held<T>> {
    const opened = deferred<Held<T>>();
    const released = deferred();
    const release = () => released.resolve();
    const use = async (capability: Capability) => {
      opened.resolve({ value: await open(capability), release });
      await released.promise;
    };
    this.call(use, signal, mayRepeat).catch(opened.reject);
    return opened.promise;
  }

  /** The items of a paged list. A page is fetched when it is needed. */
  async *pages<Results extends Page, Wire, Item>(
    fetch: (capability: Capability, cursor: string) => { promise(): Promise<Results> },
    items: (page: Results) => List<Wire>,
    decode: (item: Wire) => Item,
  ): AsyncGenerator<Item, void> {
    let cursor = "";
    do {
      const page = await this.call((capability) => fetch(capability, cursor).promise());
      yield* items(page).map(decode);
      cursor = page.nextCursor;
    } while (cursor !== "");
  }

  async #persist<T>(
    use: Use<Capability, T>,
    signal: AbortSignal | undefined,
    mayRepeat: () => boolean,
  ): Promise<T> {
    let outage: { deadline: number; pause: number } | undefined;
    for (;;) {
      let sentAt: number | undefined;
      try {
        signal?.throwIfAborted();
        const { connection, tenant } = await unlessAborted(this.link.login(), signal);
        sentAt = performance.now();
        return await this.#attempt(new Lease(connection), tenant, use, signal);
      } catch (error) {
        const now = performance.now();
        if (!outage || (sentAt !== undefined && now - sentAt > steadyMillis && !this.link.isConnected)) {
          outage = { deadline: now + this.link.endpoint.reconnectMillis, pause: firstPauseMillis };
        }
        if (
          !isRametError(error, "unavailable") ||
          now >= outage.deadline ||
          (sentAt !== undefined && !mayRepeat())
        ) {
          throw error;
        }
        await unlessAborted(sleep(Math.min(outage.pause, outage.deadline - now)), signal);
        outage.pause = Math.min(2 * outage.pause, longestPauseMillis);
      }
    }
  }

  async #attempt<T>(
    lease: Lease,
    tenant: Tenant$Client,
    use: Use<Capability, T>,
    signal?: AbortSignal,
  ): Promise<T> {
    let reason: Error = operationEnded;
    try {
      signal?.throwIfAborted();
      return await unlessAborted(use(this.find(tenant, lease)), signal);
    } catch (error) {
      reason = toError(error);
      throw error;
    } finally {
      lease.end(reason);
    }
  }
}
