// What the user has asked for, while it runs and just after.

import { messageOf } from "../api";
import { hasCode, reconnected, refresh, sessionStore } from "../connection";
import { useStore } from "../store";

const lingerMillis = 6000;

export interface Progress {
  detail?: string;
  share?: number;
  cancel?: () => void;
}

export interface Attempt {
  report: (progress: Progress) => void;

  /** An idempotency key, which all attempts at one task share. */
  key: string;

  /** The connection was lost during an earlier attempt, which may have taken effect. */
  isRepeat: boolean;
}

/** Returns what to say when it is done. It is called again after a lost connection is back. */
export type Work = (attempt: Attempt) => Promise<string>;

/** For work that is not safe to repeat, and can't find out whether it has taken effect. */
export class UnknownOutcome extends Error {}

interface Task extends Progress {
  id: number;
  title: string;
  subject: string | undefined;
  state: "working" | "done" | "failed" | "unknown";
}

interface TaskOptions {
  /** The id of what the task changes. */
  subject?: string;

  /** Returns true if it has shown the failure. Otherwise that stays here until it is dismissed. */
  takesFailure?: (message: string) => boolean;
}

const tasks = sessionStore<Task[]>([]);
let lastId = 0;

function dismiss(id: number): void {
  tasks.value = tasks.value.filter((task) => task.id !== id);
}

async function runUntilAnswered(work: Work, report: Attempt["report"]): Promise<string> {
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  for (const attempt = { report, key, isRepeat: false }; ; attempt.isRepeat = true) {
    try {
      return await work(attempt);
    } catch (error) {
      if (!hasCode(error, "lost")) {
        throw attempt.isRepeat && hasCode(error, "unavailable")
          ? new UnknownOutcome(messageOf(error))
          : error;
      }
    }
    report({ detail: "The connection is lost. The outcome will show here when it is back." });
    await reconnected();
    report({});
  }
}

export async function runTask(title: string, work: Work, { subject, takesFailure }: TaskOptions = {}) {
  const id = ++lastId;
  const replace = (next: Omit<Task, "id" | "subject">) => {
    tasks.value = tasks.value.map((task) => (task.id === id ? { id, subject, ...next } : task));
  };
  tasks.value = [...tasks.value, { id, title, subject, state: "working" }];
  try {
    const outcome = await runUntilAnswered(work, (now) => replace({ title, state: "working", ...now }));
    replace({ title: outcome, state: "done" });
    setTimeout(() => dismiss(id), lingerMillis);
  } catch (error) {
    if (error instanceof UnknownOutcome) {
      replace({ title: `${title} may have succeeded`, detail: error.message, state: "unknown" });
    } else if (hasCode(error, "cancelled") || takesFailure?.(messageOf(error))) {
      dismiss(id);
    } else {
      replace({ title: `${title} failed`, detail: messageOf(error), state: "failed" });
    }
  }
  refresh();
}

/** Awaits a removal by id. If a repeat finds the thing gone, an earlier attempt has succeeded. */
export async function removed(removal: Promise<unknown>, { isRepeat }: Attempt): Promise<void> {
  await removal.catch((error: unknown) => {
    if (!isRepeat || !hasCode(error, "notFound")) {
      throw error;
    }
  });
}

/** A button that runs a task, and takes no other click until its subject's tasks have ended. */
export function TaskButton(props: { verb: string; doing: string; subject: string; work: Work }) {
  const { verb, doing, subject, work } = props;
  const isBusy = useStore(tasks).some((task) => task.subject === subject && task.state === "working");
  return (
    <button aria-busy={isBusy} onClick={() => isBusy || void runTask(doing, work, { subject })}>
      {verb}
    </button>
  );
}

export function Tasks() {
  return (
    <div class="tasks" role="log" aria-label="Progress">
      {useStore(tasks).map(({ id, title, state, detail, share, cancel }) => (
        <div key={id} class={`task ${state}`}>
          <div>
            <strong>{title}</strong>
            {detail && <p>{detail}</p>}
          </div>
          {cancel && <button onClick={cancel}>Cancel</button>}
          {(state === "failed" || state === "unknown") && (
            <button onClick={() => dismiss(id)}>Dismiss</button>
          )}
          {state === "working" && <progress aria-label={title} value={share} />}
        </div>
      ))}
    </div>
  );
}
