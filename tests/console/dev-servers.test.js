// Vite and Next as they come, with no configuration, behind a gateway whose domain is preview.test.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import path from "node:path";
import process from "node:process";
import { after, test } from "node:test";

import { launch, ramet } from "./rig.js";

const installed = path.join(import.meta.dirname, "../dev-servers");
// Next takes the folder with a lock file for the project's root.
writeFileSync(path.join(installed, "package-lock.json"), "{}");
const browser = await launch(["--host-resolver-rules=MAP *.preview.test 127.0.0.1"]);
after(() => browser.close());

/** `files(word)` is an app that shows the word, and marks its page's body once its script runs. */
async function checkHotReload(context, { argv, port, ready, files }) {
  const app = mkdtempSync(path.join(installed, "app-"));
  const write = (word) => {
    for (const [name, text] of Object.entries(files(word))) {
      if (word === "first" || text.includes(word)) {
        mkdirSync(path.dirname(path.join(app, name)), { recursive: true });
        writeFileSync(path.join(app, name), text);
      }
    }
  };
  write("first");
  const server = spawn(path.join(installed, "node_modules/.bin", argv[0]), argv.slice(1), {
    cwd: app,
    env: { ...process.env, NEXT_TELEMETRY_DISABLED: "1" },
    stdio: ["ignore", "pipe", "inherit"],
  });
  context.after(async () => {
    server.kill();
    await once(server, "close");
    rmSync(app, { recursive: true });
  });
  await new Promise((resolve, reject) => {
    server.stdout.on("data", (text) => ready.test(text) && resolve());
    server.on("exit", reject);
  });

  const page = await browser.newPage();
  page.setDefaultTimeout(Number(process.env.RAMET_PATIENCE_MILLIS));
  const connected = page.waitForEvent("websocket").then((socket) => socket.waitForEvent("framereceived"));
  connected.catch(() => {});
  const response = await page.goto(ramet("url", process.argv[2], port));
  assert.equal(response.status(), 200);
  await page.getByText("first").waitFor();
  await page.locator("body[data-live]").waitFor();
  await connected;
  await page.evaluate(() => (globalThis.survivor = true));
  write("second");
  await page.getByText("second").waitFor();
  assert.ok(await page.evaluate(() => globalThis.survivor), "the page was loaded anew");
  return page;
}

test("Vite", async (context) => {
  await checkHotReload(context, {
    argv: ["vite"],
    port: "5173",
    ready: /Local/,
    files: (word) => ({
      "index.html": "<body><script type=module src=main.js></script>",
      "main.js": `document.body.textContent = "${word}";
        document.body.dataset.live = "";
        import.meta.hot.accept();`,
    }),
  });
});

test("Next, with a server action", async (context) => {
  const page = await checkHotReload(context, {
    argv: ["next", "dev"],
    port: "3000",
    ready: /Ready/,
    files: (word) => ({
      "app/layout.js": "export default ({ children }) => <html><body>{children}</body></html>;",
      "app/action.js": `"use server"; export async function act() { return "acted"; }`,
      "app/page.js": `"use client";
        import { useEffect, useState } from "react";
        import { act } from "./action";
        export default function Page() {
          const [said, setSaid] = useState("");
          useEffect(() => { document.body.dataset.live = ""; });
          return <button onClick={async () => setSaid(await act())}>${word} {said}</button>;
        }`,
    }),
  });
  await page.getByText("second").click();
  await page.getByText("acted").waitFor();
});
