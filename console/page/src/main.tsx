import "@xterm/xterm/css/xterm.css";
import "./style/base.css";
import "./style/parts.css";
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

addEventListener("hashchange", logInFromAddress);
if (!logInFromAddress()) {
  resumeLogin();
}
render(<App />, document.body);
