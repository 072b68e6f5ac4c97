import { type ConnectOptions, findEndpoint } from "./endpoint.js";
import { Link } from "./link.js";
import { Remote } from "./remote.js";
import { Tenant } from "./tenant.js";

/**
 * A client of one node. It reconnects when it has to, and repeats the calls that are safe to repeat. The
 * others fail with `unavailable` if the connection is lost under them. While it is idle, it doesn't keep the
 * process alive.
 */
export class Ramet extends Tenant implements AsyncDisposable {
  readonly #link: Link;

  /** @internal */
  constructor(link: Link) {
    super(Remote.root(link));
    this.#link = link;
  }

  /** Fails the calls that still run, and so kills the commands that they run. VMs live on. */
  close(): void {
    this.#link.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return Promise.resolve(this.close());
  }
}

/** Logs in to the node that the command line would use, or to another. It fails at once if none is there. */
export async function connect(options: ConnectOptions = {}): Promise<Ramet> {
  const link = new Link(await findEndpoint(options));
  await link.login();
  return new Ramet(link);
}
