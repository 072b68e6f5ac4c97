// A new token's secret can't be shown again, so it stays on every view until the user puts it away.

import { useEffect, useRef, useState } from "preact/hooks";

import { sessionStore } from "../connection";
import { useStore } from "../store";

interface Secret {
  title: string;
  label: string;
  text: string;
}

const unread = sessionStore<Secret[]>([]);

addEventListener("beforeunload", (event) => {
  if (unread.value.length > 0) {
    event.preventDefault();
  }
});

export function showSecret(secret: Secret): void {
  unread.value = [...unread.value, secret];
  scrollTo(0, 0);
}

/** A page that came over plain HTTP has no clipboard, and can only select the text. */
export function Copyable({ label, text }: { label: string; text: string }) {
  const field = useRef<HTMLInputElement>(null);
  const [isCopied, setCopied] = useState(false);
  useEffect(() => setCopied(false), [text]);
  const copy = async () => {
    field.current?.select();
    if (isSecureContext) {
      await navigator.clipboard.writeText(text);
      setCopied(true);
    }
  };
  return (
    <div class="copyable">
      <input ref={field} aria-label={label} value={text} readOnly onFocus={() => field.current?.select()} />
      <button type="button" onClick={() => void copy()}>
        {!isSecureContext ? "Select" : isCopied ? "Copied" : "Copy"}
      </button>
    </div>
  );
}

export function Secrets() {
  const putAway = (secret: Secret) => (unread.value = unread.value.filter((other) => other !== secret));
  return (
    <>
      {useStore(unread).map((secret) => (
        <section key={secret.text} class="card secret" aria-label={secret.title}>
          <h2>{secret.title}</h2>
          <Copyable label={secret.label} text={secret.text} />
          <p class="faint">Copy it now. The node keeps only the token's hash, so it can't be shown again.</p>
          <button onClick={() => putAway(secret)}>I have copied it</button>
        </section>
      ))}
    </>
  );
}
