// Capabilities that are costly for the node to set up, and so serve a burst of operations together.

import type { Client } from "capnp-es";

import type { Connection } from "./connection.js";
import { Lease } from "./lease.js";

const lingerMillis = 500;

/** A capability that may be yet to arrive. `opened` rejects if it never does. */
export interface Opening {
  client: Client;
  opened: Promise<unknown>;
}

interface Share {
  client: Client;
  owner: Lease;
  users: number;
  expiry?: NodeJS.Timeout;
}

const sharesOf = new WeakMap<Connection, Map<string, Share>>();

/** Lends the capability with this key to `user`. It is released shortly after its last user has ended. */
export function borrowShared(user: Lease, key: string, open: (owner: Lease) => Opening): Client {
  const shares = sharesOf.get(user.connection) ?? new Map<string, Share>();
  sharesOf.set(user.connection, shares);
  const forget = (owner: Lease) => shares.get(key)?.owner === owner && shares.delete(key);
  const begin = (): Share => {
    const owner = new Lease(user.connection);
    const { client, opened } = open(owner);
    opened.catch(() => forget(owner));
    return { client, owner, users: 0 };
  };
  const share = shares.get(key) ?? begin();
  const expire = () => {
    forget(share.owner);
    share.owner.end(new Error("the shared capability has expired"));
  };
  shares.set(key, share);
  share.users++;
  clearTimeout(share.expiry);
  user.whenEnded(() => {
    if (--share.users === 0) {
      share.expiry = setTimeout(expire, lingerMillis).unref();
    }
  });
  return user.borrow(share.client);
}
