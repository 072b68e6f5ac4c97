import type { ComponentChildren, InputHTMLAttributes, TargetedSubmitEvent } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { Store, useStore } from "../store";
import { runTask, type Work } from "./tasks";
import { Problem } from "./widgets";

// Bad input is refused within this time, and can then be mended in the dialog.
const refusalMillis = 500;

/** The trimmed text of the field with this name. */
export type Form = (name: string) => string;

interface Question {
  title: string;
  body: ComponentChildren;
  action?: { verb: string; doing: string; losesWork?: boolean; work: (form: Form) => Work };
}

const open = new Store<(Question & { key: number }) | undefined>(undefined);
let lastKey = 0;

export function showDialog(question: Question): void {
  open.value = { ...question, key: ++lastKey };
}

export function Dialogs() {
  const question = useStore(open);
  return question ? <Dialog key={question.key} question={question} /> : null;
}

function Dialog({ question }: { question: Question }) {
  const { title, body, action } = question;
  const dialog = useRef<HTMLDialogElement>(null);
  const [problem, setProblem] = useState("");
  const [isBusy, setBusy] = useState(false);
  const close = () => dialog.current?.close();
  useLayoutEffect(() => dialog.current?.showModal(), []);

  const submit = async (event: TargetedSubmitEvent<HTMLFormElement>) => {
    event.preventDefault();
    if (!action || isBusy) {
      return;
    }
    const data = new FormData(event.currentTarget);
    const form = (name: string) => ((data.get(name) as string | null) ?? "").trim();
    const outcome = { isRefused: false };
    const timer = setTimeout(close, refusalMillis);
    setBusy(true);
    await runTask(action.doing, action.work(form), (message) => {
      clearTimeout(timer);
      setProblem(message);
      setBusy(false);
      return (outcome.isRefused = dialog.current?.open ?? false);
    });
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
    <dialog ref={dialog} aria-labelledby="dialog-title" onClose={forget}>
      <form onSubmit={(event) => void submit(event)}>
        <h2 id="dialog-title">{title}</h2>
        {body}
        {problem && <Problem>{problem}</Problem>}
        <footer>
          <button type="button" onClick={close}>
            {action ? "Cancel" : "Close"}
          </button>
          {action && (
            <button class={action.losesWork ? "danger" : "primary"} aria-busy={isBusy}>
              {action.verb}
            </button>
          )}
        </footer>
      </form>
    </dialog>
  );
}

export function Field({ label, ...input }: { label: string } & InputHTMLAttributes) {
  return (
    <label class="field">
      <span>{label}</span>
      <input autocomplete="off" spellcheck={false} {...input} />
    </label>
  );
}

/** Each option is a value and its text. */
export function Choice({
  label,
  name,
  options,
}: {
  label: string;
  name: string;
  options: [string, string][];
}) {
  return (
    <label class="field">
      <span>{label}</span>
      <select name={name} required={options.length === 0}>
        {options.map(([value, text]) => (
          <option key={value} value={value}>
            {text}
          </option>
        ))}
      </select>
    </label>
  );
}
