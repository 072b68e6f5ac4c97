// Where a node is, and how to reach it.

import { once } from "node:events";
import { open, readFile } from "node:fs/promises";
import * as net from "node:net";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import * as tls from "node:tls";

import * as check from "./check.js";
import { RametError, toError } from "./errors.js";
import { duration, type Duration } from "./units.js";

/**
 * What is left out comes from the command line's variables. A `home` that is given overrides RAMET_ADDRESS.
 */
export interface ConnectOptions {
  /** A local node's state directory. Default: RAMET_HOME, or else ~/.local/state/ramet. */
  home?: string;
  /** A remote node's HOST:PORT, for TCP with TLS. Default: RAMET_ADDRESS. */
  address?: string;
  /** A local node needs none. Default: RAMET_TOKEN. */
  token?: string;
  /** A PEM file with the authority to trust, in place of the usual ones. Default: RAMET_CA_FILE. */
  caFile?: string;
  /** How long a call waits for a node that is away. Default: 60 seconds. */
  reconnectTimeout?: Duration;
}

/** @internal */
export interface Endpoint {
  token: string;
  reconnectMillis: number;
  dial: (signal: AbortSignal) => Promise<net.Socket>;
}

const checkOptions = check.object<ConnectOptions>({
  home: check.optional(check.text),
  address: check.optional(check.text),
  token: check.optional(check.text),
  caFile: check.optional(check.text),
  reconnectTimeout: check.optional(duration),
});

const keepAliveMillis = 30_000;
const maxSocketPathBytes = 107;

/** @internal */
export async function findEndpoint(given: ConnectOptions): Promise<Endpoint> {
  const options = checkOptions(given, "options");
  const address = options.address ?? (options.home === undefined ? variable("RAMET_ADDRESS") : undefined);
  return {
    // A token that was read from a file may have kept its line ending.
    token: (options.token ?? variable("RAMET_TOKEN") ?? "").trim(),
    reconnectMillis: duration(options.reconnectTimeout ?? "60s", "options.reconnectTimeout"),
    dial: address
      ? await remote(address, options.caFile ?? variable("RAMET_CA_FILE"))
      : local(resolve(options.home ?? variable("RAMET_HOME") ?? defaultHome())),
  };
}

function variable(name: string): string | undefined {
  return process.env[name] === "" ? undefined : process.env[name];
}

function defaultHome(): string {
  return join(variable("XDG_STATE_HOME") ?? join(homedir(), ".local/state"), "ramet");
}

function local(home: string): Endpoint["dial"] {
  return async (signal) => {
    try {
      return await connectWithin(home, signal);
    } catch (cause) {
      const { code, message } = cause as NodeJS.ErrnoException;
      const absent = code === "ENOENT" || code === "ECONNREFUSED";
      const text = absent
        ? `no node runs in ${home}; start one with \`ramet up\``
        : `cannot reach ${home}: ${message}`;
      throw new RametError("unavailable", text, { cause });
    }
  };
}

async function connectWithin(home: string, signal: AbortSignal): Promise<net.Socket> {
  const path = join(home, "ramet.sock");
  if (Buffer.byteLength(path) <= maxSocketPathBytes) {
    return established(net.connect(path), "connect", signal);
  }
  // A socket's address has no room for this path, but it has for the directory's descriptor.
  const directory = await open(home);
  try {
    return await established(net.connect(`/proc/self/fd/${directory.fd}/ramet.sock`), "connect", signal);
  } finally {
    await directory.close();
  }
}

async function remote(address: string, caFile: string | undefined): Promise<Endpoint["dial"]> {
  const [, bracketed, plain, digits] = /^(?:\[(.+)\]|([^:/]+)):(\d+)$/.exec(address) ?? [];
  const host = bracketed ?? plain;
  if (host === undefined) {
    throw check.mismatch("the node's address", "HOST:PORT", address);
  }
  const options = {
    host,
    port: check.integer(1, 0xffff)(Number(digits), "the node's port"),
    servername: net.isIP(host) ? undefined : host,
    ca: caFile === undefined ? undefined : await readAuthority(caFile),
    autoSelectFamily: true,
  };
  return async (signal) => {
    try {
      const socket = await established(tls.connect(options), "secureConnect", signal);
      return socket.setNoDelay().setKeepAlive(true, keepAliveMillis);
    } catch (cause) {
      const reasons = cause instanceof AggregateError ? cause.errors : [cause];
      const why = reasons.map((reason) => toError(reason).message).join(", ");
      const { code = "" } = cause as NodeJS.ErrnoException;
      const lacksAuthority = caFile === undefined && /SELF_SIGNED|ISSUER|LEAF_SIGNATURE/.test(code);
      const hint = lacksAuthority ? " (for an authority of your own, set RAMET_CA_FILE)" : "";
      throw new RametError("unavailable", `cannot connect to ${address}: ${why}${hint}`, { cause });
    }
  };
}

async function readAuthority(path: string): Promise<Buffer> {
  try {
    return await readFile(path);
  } catch (cause) {
    throw new RametError("invalidArgument", `cannot read the authority: ${toError(cause).message}`, {
      cause,
    });
  }
}

async function established(socket: net.Socket, event: string, signal: AbortSignal): Promise<net.Socket> {
  try {
    await once(socket, event, { signal });
    return socket;
  } catch (error) {
    socket.destroy();
    throw signal.aborted ? signal.reason : error;
  }
}
