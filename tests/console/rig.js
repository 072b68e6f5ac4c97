import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import process from "node:process";
import { URL } from "node:url";

import { chromium } from "playwright-core";

/** If it were taken for HTML, it would make an element that `openPage` looks for. */
export const markup = "<img id=injected src=x onerror=alert(1)><b>bold</b>";

export function ramet(...words) {
  const options = { encoding: "utf8", stdio: ["ignore", "pipe", "pipe"], maxBuffer: 1 << 26 };
  return execFileSync(process.env.RAMET_PROGRAM, words, options).trim();
}

export const json = (...words) => JSON.parse(ramet(...words, "--json"));

export function launch(args = []) {
  return chromium.launch({ executablePath: "/usr/bin/chromium", args });
}

/** `page.finish()` fails if the page has thrown, broken its policy, asked another site or run markup. */
export async function openPage(browser, options = {}) {
  const origin = new URL(ramet("console", "--no-token")).origin;
  const page = await (
    await browser.newContext({ viewport: { width: 1360, height: 850 }, baseURL: origin, ...options })
  ).newPage();
  page.setDefaultTimeout(Number(process.env.RAMET_PATIENCE_MILLIS ?? 60_000));
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`));
  page.on("console", (line) => line.text().includes("Content Security Policy") && faults.push(line.text()));
  page.on("request", (request) => request.url().startsWith(origin) || faults.push(request.url()));

  const button = (name, within = page) => within.getByRole("button", { name, exact: true });
  return Object.assign(page, {
    origin,
    button,
    link: (name) => page.getByRole("link", { name, exact: true }),
    row: (text) => page.getByRole("row").filter({ hasText: text }),
    shows: (text) => page.getByText(text).filter({ visible: true }).first().waitFor(),

    async logIn() {
      await page.goto(ramet("console"));
      await page.getByRole("heading", { name: "Fleet" }).waitFor();
    },

    /** Fills in the open dialog, by its fields' labels, and confirms it. */
    async confirm(verb, fields = {}) {
      const dialog = page.getByRole("dialog");
      for (const [label, value] of Object.entries(fields)) {
        await dialog.getByLabel(label, { exact: true }).and(page.locator("input, textarea")).fill(value);
      }
      await button(verb, dialog).click();
    },

    async finish() {
      assert.equal(await page.locator("#injected").count(), 0);
      assert.deepEqual(faults, []);
      await page.context().close();
    },
  });
}
