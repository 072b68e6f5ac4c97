// Actions that are never sent twice. When a lost connection is back, which may be hours later, a second
// request could undo somebody's work. So the page only looks at what has become of the first.

import * as api from "../api";
import { ticks } from "../connection";
import { type Attempt, UnknownOutcome } from "../parts/tasks";
import type { FleetEvent } from "../schema";

// The action may still be under way, and a node that has restarted takes a moment to read its history.
const looks = 3;

export async function once(
  attempt: Attempt,
  act: () => Promise<unknown>,
  hasHappened: () => Promise<boolean>,
) {
  if (!attempt.isRepeat) {
    await act();
    return;
  }
  for (let look = 1; !(await hasHappened()); look++) {
    if (look === looks) {
      throw new UnknownOutcome("The connection was lost, and there is no sign of the change so far.");
    }
    await ticks.next();
  }
}

export async function lastEvent(subject: string, matches: (event: FleetEvent) => boolean) {
  const { events } = await api.model.call<{ events: FleetEvent[] }>("history", { subject, limit: 200 });
  return events.find(matches);
}

/** For each task that has sent its request, the time of the last such event before that. */
const earlier = new WeakMap<Attempt, bigint>();

/** The same, for an action that an event of its subject tells of. */
export function onceByEvent(
  attempt: Attempt,
  subject: string,
  matches: (event: FleetEvent) => boolean,
  act: () => Promise<unknown>,
): Promise<void> {
  const lastTime = async () => BigInt((await lastEvent(subject, matches))?.unixNanos ?? 0);
  const send = async () => {
    earlier.set(attempt, await lastTime());
    await act();
  };
  return once(attempt, send, async () => {
    const before = earlier.get(attempt);
    if (before === undefined) {
      throw new Error("The connection was lost before the request was sent");
    }
    return (await lastTime()) > before;
  });
}
