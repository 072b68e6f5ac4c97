import "@xterm/xterm/css/xterm.css";
import "./style/base.css";
import "./style/parts.css";
import "./style/forms.css";
import "./style/views.css";

import { render } from "preact";

import { logIn, resumeLogin } from "./connection";
import { takeToken } from "./route";
import { App } from "./views/app";

function logInFromAddress(): boolean {
  const token = takeToken();
  if (token !== null) {
    logIn(token);
  }
  return token !== null;
}

/** A double click's second half may hit another button, such as the Resume that has replaced Suspend. */
function ignoreSecondClick(event: MouseEvent): void {
  if (event.detail > 1 && (event.target as Element).closest("button:not(.pager *)")) {
    event.preventDefault();
    event.stopPropagation();
  }
}

addEventListener("click", ignoreSecondClick, { capture: true });
addEventListener("hashchange", logInFromAddress);
if (!logInFromAddress()) {
  resumeLogin();
}
render(<App />, document.body);
