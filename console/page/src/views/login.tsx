import type { TargetedSubmitEvent } from "preact";
import { useEffect, useRef } from "preact/hooks";

import { logIn, type Status } from "../connection";
import { Problem } from "../parts/widgets";

export function Login({ status }: { status: Status }) {
  const token = useRef<HTMLInputElement>(null);
  useEffect(() => {
    document.title = "Ramet";
    token.current?.select();
  }, [status]);

  const submit = (event: TargetedSubmitEvent<HTMLFormElement>) => {
    event.preventDefault();
    logIn(token.current?.value.trim() ?? "");
  };

  return (
    <main class="login">
      <form class="card" onSubmit={submit}>
        <h1 class="brand">
          <img src="icon.svg" alt="" /> Ramet
        </h1>
        <label class="field">
          <span>Administrator's token</span>
          <input ref={token} type="password" maxLength={1000} autocomplete="off" required />
        </label>
        {status.is === "loggedOut" && status.reason && <Problem>{status.reason}</Problem>}
        <button class="primary" aria-busy={status.is === "connecting"}>
          Log in
        </button>
        <p class="faint">
          On the node, <code>ramet console</code> prints an address that logs you in.
        </p>
      </form>
    </main>
  );
}
