import * as check from "./check.js";
import type { Tenant$Client } from "./generated/api.js";
import { type Abortable, abortable } from "./options.js";
import type { Remote } from "./remote.js";
import type { RametEvent } from "./types.js";
import * as decode from "./wire/decode.js";

/** Where a subscription to events begins. */
export interface SubscribeOptions extends Abortable {
  /**
   * Default: "now". A cursor stays good across connections and restarts, for 100,000 of the node's events.
   */
  from?: "now" | "oldest" | { after: string };
}

type Position = Required<SubscribeOptions>["from"];

const named = check.oneOf("now", "oldest");
const after = check.object({ after: check.text });
const checkOptions = check.object<SubscribeOptions>({
  ...abortable,
  from: check.optional((value, path) => (check.isPlain(value) ? after : named)(value, path)),
});

function subscribe(tenant: Tenant$Client, position: Position) {
  return tenant.subscribe((params) => {
    if (typeof position === "string") {
      params.from[position] = true;
    } else {
      params.from.after = position.after;
    }
  });
}

/**
 * Events, each once and in order, across lost connections too. It holds only its cursor, so it needs no
 * closing, and a second loop goes on where the first was left.
 */
export class Subscription implements AsyncIterable<RametEvent> {
  readonly #remote: Remote<Tenant$Client>;
  readonly #signal: AbortSignal | undefined;
  #cursor: string;
  // On a busy node, the oldest event is soon another, and its cursor expired.
  #atOldest: boolean;

  private constructor(remote: Remote<Tenant$Client>, cursor: string, { from, signal }: SubscribeOptions) {
    this.#remote = remote;
    this.#signal = signal;
    this.#cursor = cursor;
    this.#atOldest = from === "oldest";
  }

  /** @internal */
  static async begin(remote: Remote<Tenant$Client>, given: SubscribeOptions): Promise<Subscription> {
    const options = checkOptions(given, "options");
    const use = (tenant: Tenant$Client) => subscribe(tenant, options.from ?? "now").promise();
    const { cursor } = await remote.call(use, options.signal);
    return new Subscription(remote, cursor, options);
  }

  /** That of the last event that was given out, or where the subscription began. */
  get cursor(): string {
    return this.#cursor;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<RametEvent, never> {
    for (;;) {
      const position = this.#atOldest ? "oldest" : { after: this.#cursor };
      const use = (tenant: Tenant$Client) => subscribe(tenant, position).getSubscription().next().promise();
      const { events } = await this.#remote.call(use, this.#signal);
      for (const received of events) {
        const event = decode.event(received);
        this.#cursor = received.cursor;
        this.#atOldest = false;
        if (event) {
          yield event;
        }
      }
    }
  }
}
