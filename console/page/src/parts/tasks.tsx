// What the user has asked for, while it runs and just after.

import { messageOf } from "../api";
import { CallError, refresh } from "../connection";
import { Store, useStore } from "../store";

const lingerMillis = 6000;

export interface Progress {
  detail?: string;
  share?: number;
  cancel?: () => void;
}

/** Returns what to say when it is done. */
export type Work = (report: (progress: Progress) => void) => Promise<string>;

interface Task extends Progress {
  id: number;
  title: string;
  state: "working" | "done" | "failed";
}

const tasks = new Store<Task[]>([]);
let lastId = 0;

function dismiss(id: number): void {
  tasks.value = tasks.value.filter((task) => task.id !== id);
}

/** A failure stays until it is dismissed, unless `takesFailure` shows it elsewhere. */
export async function runTask(title: string, work: Work, takesFailure?: (message: string) => boolean) {
  const id = ++lastId;
  const replace = (next: Omit<Task, "id">) => {
    tasks.value = tasks.value.map((task) => (task.id === id ? { id, ...next } : task));
  };
  tasks.value = [...tasks.value, { id, title, state: "working" }];
  try {
    replace({
      title: await work((progress) => replace({ title, state: "working", ...progress })),
      state: "done",
    });
    setTimeout(() => dismiss(id), lingerMillis);
  } catch (error) {
    if ((error instanceof CallError && error.code === "cancelled") || takesFailure?.(messageOf(error))) {
      dismiss(id);
    } else {
      replace({ title: `${title} failed`, detail: messageOf(error), state: "failed" });
    }
  }
  refresh();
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
          {state === "failed" && <button onClick={() => dismiss(id)}>Dismiss</button>}
          {state === "working" && <progress aria-label={title} value={share} />}
        </div>
      ))}
    </div>
  );
}
