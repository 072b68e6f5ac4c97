import type { ErrorCode } from "./generated/choices.js";

export type { ErrorCode };

/** A failure of the node or of the way to it, or an argument that the SDK refuses. */
export class RametError extends Error {
  override readonly name = "RametError";

  constructor(
    readonly code: ErrorCode,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** Whether this is a `RametError` with one of these codes, or with any if none is given. */
export function isRametError(error: unknown, ...codes: ErrorCode[]): error is RametError {
  return error instanceof RametError && (codes.length === 0 || codes.includes(error.code));
}

/** @internal */
export function toError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error(String(thrown), { cause: thrown });
}

/** @internal For a disposal, whose object may be gone already. */
export function ignoreNotFound(error: unknown): void {
  if (!isRametError(error, "notFound")) {
    throw error;
  }
}
