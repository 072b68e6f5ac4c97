import { once } from "node:events";
import * as http from "node:http";
import * as https from "node:https";
import type { LookupFunction } from "node:net";
import { Readable } from "node:stream";

import * as check from "./check.js";

const statusesWithoutBody = [204, 205, 304];

// Browsers and curl take every name below localhost for the loopback. The system's resolver may not.
const loopback: LookupFunction = (_name, _options, found) => {
  found(null, [
    { address: "127.0.0.1", family: 4 },
    { address: "::1", family: 6 },
  ]);
};

/** The address of a VM's port on the node's HTTP gateway. */
export class Preview {
  /** For a browser or curl. Unless the port is public, it carries the token. */
  readonly url: string;
  /** The same, without the path and the token. */
  readonly origin: string;
  /**
   * Opens this port of this VM, as the query parameter or the cookie `ramet_token`, or the header
   * `X-Ramet-Token`.
   */
  readonly token: string;

  /** @internal */
  constructor(url: string, origin: string, token: string) {
    this.url = url;
    this.origin = origin;
    this.token = token;
  }

  /**
   * Like the global `fetch`, but it sends the token, finds names below `localhost`, and follows no redirect.
   */
  async fetch(path = "/", init?: RequestInit): Promise<Response> {
    const url = new URL(check.text(path, "path"), this.origin);
    if (url.origin !== new URL(this.origin).origin) {
      throw check.mismatch("path", `a path on ${this.origin}`, path);
    }
    const request = new Request(url, init);
    const body = request.body ? Buffer.from(await request.arrayBuffer()) : undefined;
    const options = {
      method: request.method,
      headers: { ...Object.fromEntries(request.headers), "x-ramet-token": this.token },
      signal: init?.signal ?? undefined,
      agent: false,
      autoSelectFamily: true,
      lookup: url.hostname.endsWith(".localhost") ? loopback : undefined,
    };
    const sent = (url.protocol === "https:" ? https : http).request(url, options).end(body);
    const [answer] = (await once(sent, "response")) as [http.IncomingMessage];
    sent.on("error", (error) => answer.destroy(error));
    return toResponse(answer);
  }
}

function toResponse(answer: http.IncomingMessage): Response {
  const { statusCode: status = 0, statusMessage: statusText } = answer;
  const headers = Object.entries(answer.headersDistinct).flatMap(([name, values = []]) =>
    values.map((value) => [name, value]),
  );
  if (statusesWithoutBody.includes(status)) {
    answer.resume();
    return new Response(null, { status, statusText, headers });
  }
  return new Response(Readable.toWeb(answer), { status, statusText, headers });
}
