// A platform's page, on a site of its own, shows a private preview and calls it.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import process from "node:process";
import { after, test } from "node:test";

import { json, launch } from "./rig.js";

async function serve(pages) {
  const server = createServer((request, response) => {
    const [type, body] = pages[request.url] ?? ["text/plain", `${request.method} ${request.url}`];
    response.writeHead(200, { "Content-Type": type }).end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  after(() => server.close());
  return String(server.address().port);
}

const appPort = await serve({
  "/": ["text/html", "<p>loading</p><script type=module src=app.js></script>"],
  "/app.js": ["text/javascript", "document.querySelector('p').append(await (await fetch('api')).text())"],
});
const preview = json("url", process.argv[2], appPort);
const platform = `http://127.0.0.1:${await serve({
  "/": ["text/html", "<h1>Platform</h1>"],
  "/framed": ["text/html", `<iframe src="${preview.url}"></iframe>`],
})}`;
const browser = await launch();
after(() => browser.close());

test("a frame loads the preview with its scripts and their requests", async () => {
  const page = await browser.newPage();
  await page.goto(`${platform}/framed`);
  await page.frameLocator("iframe").getByText("GET /api").waitFor();
});

test("a script reads the preview with its token, and not without", async () => {
  const page = await browser.newPage();
  await page.goto(platform);
  const call = (headers) =>
    page.evaluate(
      async ([url, headers]) => {
        const response = await globalThis.fetch(url, { method: "PUT", headers }).catch(() => undefined);
        return response?.ok ? response.text() : (response?.status ?? "blocked");
      },
      [`${preview.origin}/api`, headers],
    );
  assert.equal(await call({ "X-Ramet-Token": preview.token }), "PUT /api");
  assert.equal(await call({ "X-Ramet-Token": "wrong" }), 401);
  assert.equal(await call({}), "blocked");
});
