import type { ComponentChildren } from "preact";

import { showDialog } from "../parts/dialog";

type Act = () => Promise<unknown>;
type Words = [verb: string, doing: string, done: string];

/** Asks before an action that loses work. */
export function confirmLoss([verb, doing, done]: Words, name: string, loss: ComponentChildren, act: Act) {
  const work = () => () => act().then(() => `${done} ${name}`);
  const action = { verb, doing: `${doing} ${name}`, losesWork: true, work };
  showDialog({ title: `${verb} ${name}?`, body: <p>{loss}</p>, action });
}

export function confirmDeletion(name: string, loss: ComponentChildren, remove: Act): void {
  confirmLoss(["Delete", "Deleting", "Deleted"], name, loss, remove);
}
