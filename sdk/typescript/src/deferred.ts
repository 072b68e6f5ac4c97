export interface Deferred<T> {
  promise: Promise<T>;
  resolve: (value: T) => void;
  reject: (reason: unknown) => void;
}

/** A promise with its two ends. Nobody has to wait for it. */
export function deferred<T = void>(): Deferred<T> {
  const ends = {} as Deferred<T>;
  ends.promise = optionalResult(
    new Promise<T>((resolve, reject) => Object.assign(ends, { resolve, reject })),
  );
  return ends;
}

/** Keeps a rejection from counting as unhandled. Whoever does wait for the promise still gets it. */
export function optionalResult<T>(promise: Promise<T>): Promise<T> {
  promise.catch(() => undefined);
  return promise;
}

/** Stops waiting for the promise when the signal aborts. */
export async function unlessAborted<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) {
    return promise;
  }
  const aborted = deferred<never>();
  const abort = () => aborted.reject(signal.reason);
  signal.addEventListener("abort", abort);
  if (signal.aborted) {
    abort();
  }
  try {
    return await Promise.race([aborted.promise, promise]);
  } finally {
    signal.removeEventListener("abort", abort);
  }
}
