import type { ComponentChildren, TargetedSubmitEvent } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { sessionStore } from "../connection";
import { useStore } from "../store";
import { Form } from "./form";
import { type Attempt, runTask } from "./tasks";
import { Problem } from "./widgets";

// Bad input is refused within this time, and can then be mended in the dialog.
const refusalMillis = 500;

interface Question {
  title: string;
  body: ComponentChildren;
  isWide?: boolean;
  action: {
    verb: string;
    doing: string;
    losesWork?: boolean;
    work: (form: Form, attempt: Attempt) => Promise<string>;
  };
}

const open = sessionStore<(Question & { key: number }) | undefined>(undefined);
let lastKey = 0;

// A dialog belongs to the view that opened it, so Back and Forward close it.
addEventListener("popstate", () => (open.value = undefined));

export function showDialog(question: Question): void {
  open.value = { ...question, key: ++lastKey };
}

/** Whether a dialog waits for the user, who would lose what they have typed if the view changed. */
export function isAsking(): boolean {
  return document.querySelector("dialog[open]:not(:has([aria-busy=true]))") !== null;
}

export function Dialogs() {
  const question = useStore(open);
  return question ? <Dialog key={question.key} question={question} /> : null;
}

/** The browser can't point at a field that is folded away. */
function revealField({ target }: Event): void {
  (target as Element).closest("details")?.setAttribute("open", "");
}

function Dialog({ question }: { question: Question }) {
  const { title, body, isWide, action } = question;
  const fields = useRef<HTMLFormElement>(null);
  const initial = useRef(new FormData());
  const dialog = useRef<HTMLDialogElement>(null);
  const [problem, setProblem] = useState("");
  const [isBusy, setBusy] = useState(false);
  const close = () => dialog.current?.close();
  useLayoutEffect(() => {
    initial.current = new FormData(fields.current ?? undefined);
    dialog.current?.showModal();
  }, []);

  const submit = async (event: TargetedSubmitEvent<HTMLFormElement>) => {
    event.preventDefault();
    if (isBusy) {
      return;
    }
    const form = new Form(new FormData(event.currentTarget), initial.current);
    const outcome = { isRefused: false };
    const timer = setTimeout(close, refusalMillis);
    setBusy(true);
    const takesFailure = (message: string) => {
      clearTimeout(timer);
      setProblem(message);
      setBusy(false);
      return (outcome.isRefused = dialog.current?.open ?? false);
    };
    await runTask(action.doing, (attempt) => action.work(form, attempt), { takesFailure });
    if (!outcome.isRefused) {
      close();
    }
  };

  const forget = () => {
    if (open.value === question) {
      open.value = undefined;
    }
  };

  return (
    <dialog ref={dialog} class={isWide ? "wide" : undefined} aria-labelledby="dialog-title" onClose={forget}>
      <form ref={fields} onSubmit={(event) => void submit(event)} onInvalidCapture={revealField}>
        <h2 id="dialog-title">{title}</h2>
        {body}
        <footer>
          {problem && <Problem>{problem}</Problem>}
          <button type="button" onClick={close}>
            Cancel
          </button>
          <button class={action.losesWork ? "danger" : "primary"} aria-busy={isBusy}>
            {action.verb}
          </button>
        </footer>
      </form>
    </dialog>
  );
}
