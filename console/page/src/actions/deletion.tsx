import type { ComponentChildren } from "preact";

import { showDialog } from "../parts/dialog";
import { type Attempt, removed } from "../parts/tasks";
import { leave } from "../route";

type Act = (attempt: Attempt) => Promise<unknown>;
type Words = [verb: string, doing: string, done: string];

/** Asks before an action that loses work. */
export function confirmLoss([verb, doing, done]: Words, name: string, loss: ComponentChildren, act: Act) {
  showDialog({
    title: `${verb} ${name}?`,
    body: <p>{loss}</p>,
    action: {
      verb,
      doing: `${doing} ${name}`,
      losesWork: true,
      work: (_, attempt) => act(attempt).then(() => `${done} ${name}`),
    },
  });
}

export function confirmDeletion(id: string, name: string, loss: ComponentChildren, remove: Act): void {
  confirmLoss(["Delete", "Deleting", "Deleted"], name, loss, async (attempt) => {
    await removed(remove(attempt), attempt);
    leave(id);
  });
}
