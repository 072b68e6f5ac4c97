// The page's one WebSocket. console.capnp describes what it sends.

import { Store } from "./store";

const tokenKey = "ramet-token";
const retryMillis = 2000;
const silenceMillis = 20000; // The node speaks every 5 seconds.

export class CallError extends Error {
  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

/** Besides the API's codes, there are "cancelled", and "lost" for a call that may have taken effect. */
export function hasCode(error: unknown, code: string): boolean {
  return error instanceof CallError && error.code === code;
}

export type Status = { is: "loggedOut"; reason?: string } | { is: "connecting" | "open" | "lost" };

export interface Call {
  tenant?: null;
  model?: null;
  kept?: { call: number; field: string };
  steps: { method: string; params: string; listen?: string[]; take?: string }[];
  keep?: boolean;
}

/** The next push waits until this one is dealt with. */
export type Listener = (method: string, params: unknown) => void | Promise<void>;

interface Frame {
  id: number;
  results?: unknown;
  error?: { code: string; message: string };
  push?: string;
  params?: unknown;
  ticks?: number;
}

interface OpenCall {
  resolve: (results: unknown) => void;
  reject: (error: CallError) => void;
  listener: Listener | undefined;
  isKept: boolean;
}

export const status = new Store<Status>({ is: "loggedOut" });

/** Is set whenever the fleet may have changed. */
export const changes = new Store(0);

/** Is set every few seconds, for what no event tells of. */
export const ticks = new Store(0);

const calls = new Map<number, OpenCall>();
let socket: WebSocket | undefined;
let timer: number | undefined;
let lastId = 0;
let lastTick = 0;

/** A store that is emptied when the login ends, so that the next user sees nothing of the last one's. */
export function sessionStore<Value>(empty: Value): Store<Value> {
  const store = new Store(empty);
  status.follow(({ is }) => {
    if (is === "loggedOut" || is === "connecting") {
      store.value = empty;
    }
  });
  return store;
}

/** Waits until a lost connection is back. It fails if the login ends first. */
export async function reconnected(): Promise<void> {
  while (status.value.is === "lost") {
    await status.next();
  }
  if (status.value.is !== "open") {
    throw new CallError("cancelled", "the login has ended");
  }
}

/** The token stays with this tab and origin. It is in no cookie, so no other site or preview can use it. */
export function logIn(token: string): void {
  sessionStorage.setItem(tokenKey, token);
  status.value = { is: "connecting" };
  connect(token);
}

export function resumeLogin(): void {
  const token = sessionStorage.getItem(tokenKey);
  if (token !== null) {
    logIn(token);
  }
}

export function logOut(reason?: string): void {
  sessionStorage.removeItem(tokenKey);
  disconnect();
  status.value = { is: "loggedOut", reason };
}

export function start(call: Call, listener?: Listener): { id: number; results: Promise<unknown> } {
  const id = ++lastId;
  const results = new Promise((resolve, reject) => {
    if (status.value.is !== "open") {
      reject(new CallError("unavailable", "there is no connection to the node"));
      return;
    }
    calls.set(id, { resolve, reject, listener, isKept: call.keep ?? false });
    send({ id, call });
  });
  return { id, results };
}

/** Cancels a call, or drops the results that it kept. */
export function release(id: number): void {
  calls.get(id)?.reject(new CallError("cancelled", "cancelled"));
  if (calls.delete(id)) {
    send({ id, release: null });
  }
}

export function refresh(): void {
  ticks.value++;
  changes.value++;
}

function send(request: object): void {
  socket?.send(JSON.stringify(request));
}

function connect(token: string): void {
  disconnect();
  const url = new URL("socket", location.href);
  url.protocol = url.protocol === "https:" ? "wss:" : "ws:";
  const loginId = ++lastId;
  const lose = () => {
    disconnect();
    status.value = { is: "lost" };
    timer = setTimeout(() => connect(token), retryMillis);
  };

  socket = new WebSocket(url);
  socket.binaryType = "arraybuffer";
  socket.onopen = () => send({ id: loginId, login: token });
  socket.onclose = lose;
  socket.onmessage = (message: MessageEvent<ArrayBuffer>) => {
    clearTimeout(timer);
    timer = setTimeout(lose, silenceMillis);
    const frame = JSON.parse(new TextDecoder().decode(message.data)) as Frame;
    if (frame.id === loginId) {
      status.value = { is: "open" };
      refresh();
    } else if (frame.id === 0) {
      hearOfSession(frame);
    } else {
      hearOfCall(frame);
    }
  };
  timer = setTimeout(lose, silenceMillis);
}

function disconnect(): void {
  clearTimeout(timer);
  if (socket) {
    socket.onopen = socket.onclose = socket.onmessage = null;
    socket.close();
    socket = undefined;
  }
  for (const call of calls.values()) {
    call.reject(new CallError("lost", "the connection to the node was lost"));
  }
  calls.clear();
}

function hearOfSession({ error, ticks: count }: Frame): void {
  if (error && ["unauthenticated", "permissionDenied", "invalidArgument"].includes(error.code)) {
    logOut(error.message);
  } else if (count !== undefined) {
    if (count !== lastTick) {
      lastTick = count;
      ticks.value++;
    }
    changes.value++;
  }
}

function hearOfCall(frame: Frame): void {
  const call = calls.get(frame.id);
  if (!call) {
    return;
  }
  if (frame.push !== undefined) {
    void Promise.resolve(call.listener?.(frame.push, frame.params)).then(() => {
      if (calls.has(frame.id)) {
        send({ id: frame.id, acknowledge: null });
      }
    });
  } else if (frame.error) {
    calls.delete(frame.id);
    call.reject(new CallError(frame.error.code, frame.error.message));
  } else {
    if (!call.isKept) {
      calls.delete(frame.id);
    }
    call.resolve(frame.results);
  }
}
