// A logged-in page for each test, on a fleet that has no VM or snapshot.

import { after, afterEach, beforeEach } from "node:test";

import { json, launch, openPage, ramet } from "./rig.js";

export let page;

const browser = await launch();
after(() => browser.close());

beforeEach(async () => {
  page = await openPage(browser, { permissions: ["clipboard-read", "clipboard-write"] });
  await page.logIn();
});

afterEach(async () => {
  await page.finish();
  const ids = [...json("ls"), ...json("ls", "--snapshots")].map(({ id }) => id);
  if (ids.length > 0) {
    ramet("rm", ...ids);
  }
});

export const counts = (text) => page.getByRole("status").getByText(text, { exact: true }).waitFor();
export const hasState = (state) => page.locator(".heading").getByText(state, { exact: true }).waitFor();
export const dialog = () => page.getByRole("dialog");
export const dialogIsGone = () => dialog().waitFor({ state: "detached" });

/** In the dialog, or among the tasks if the dialog has closed by then. */
export function refuses(text) {
  return page.getByRole("alert").or(page.locator(".task.failed")).getByText(text).waitFor();
}

/** Adds a row to a list in the open dialog, and fills it by its fields' labels. */
export async function addRow(noun, fields) {
  await page.button(`Add ${noun}`).click();
  for (const [label, value] of Object.entries(fields)) {
    await dialog().getByLabel(label, { exact: true }).last().fill(value);
  }
}

/** Presses a "Copy" button, and returns what the clipboard then has. */
export async function copyFrom(within) {
  await page.button("Copy", within).click();
  await page.button("Copied", within).waitFor();
  return page.evaluate("navigator.clipboard.readText()");
}

/** The node carries out the next call of this method, but the connection breaks in place of the answer. */
export async function dropAnswerTo(method) {
  let isArmed = true;
  await page.routeWebSocket(/socket/, (socket) => {
    const node = socket.connectToServer();
    let doomed;
    socket.onMessage((text) => {
      const { id, call } = JSON.parse(text);
      if (isArmed && call?.steps.at(-1).method === method) {
        [doomed, isArmed] = [id, false];
      }
      node.send(text);
    });
    node.onMessage((bytes) => (JSON.parse(bytes).id === doomed ? socket.close() : socket.send(bytes)));
  });
  await page.reload();
}
