// Who may use the console. Needs a node with a VM whose label holds "classified".

/* global WebSocket, TextDecoder, sessionStorage */

import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { after, test } from "node:test";

import { json, launch, openPage, ramet } from "./rig.js";

const browser = await launch();
after(() => browser.close());

const listVms = { id: 2, call: { model: null, steps: [{ method: "vms", params: '{"limit":10}' }] } };

/** All that the node answers on a new socket, until it closes that or has answered the last request. */
function converse(page, requests) {
  return page.evaluate(
    ([url, requests]) =>
      new Promise((resolve) => {
        const frames = [];
        const socket = Object.assign(new WebSocket(url), { binaryType: "arraybuffer" });
        socket.onopen = () => requests.forEach((request) => socket.send(JSON.stringify(request)));
        socket.onclose = () => resolve(frames);
        socket.onmessage = ({ data }) => {
          frames.push(JSON.parse(new TextDecoder().decode(data)));
          if (frames.at(-1).id === (requests.at(-1) ?? { id: 0 }).id) {
            resolve(frames);
          }
        };
      }),
    [`${page.origin.replace("http", "ws")}/socket`, requests],
  );
}

test("Without an administrator's token, nothing is readable", async () => {
  const page = await openPage(browser);
  await page.goto("/#/vms");
  await page.button("Log in").waitFor();
  assert.doesNotMatch(await page.content(), /classified|vm-\w{18}/);

  const silent = converse(page, []);
  const tenantToken = ramet("token", "create");
  for (const [first, code] of [
    [{ ...listVms, id: 1 }, "unauthenticated"],
    [{ id: 1, login: "" }, "unauthenticated"],
    [{ id: 1, login: "\0" }, "unauthenticated"],
    [{ id: 1, login: "a guess" }, "unauthenticated"],
    [{ id: 1, login: tenantToken }, "permissionDenied"],
    ["no request", "invalidArgument"],
  ]) {
    const frames = await converse(page, [first, listVms]);
    assert.deepEqual(
      frames.map(({ id, error }) => [id, error?.code]),
      [[0, code]],
    );
  }
  assert.equal((await silent)[0].error.code, "unauthenticated");
  const login = { id: 1, login: ramet("token", "create", "--admin") };
  assert.match(JSON.stringify(await converse(page, [login, listVms])), /classified/);

  await page.getByLabel("Administrator's token").fill(tenantToken);
  await page.button("Log in").click();
  await page.shows("needs an administrator's token");
  for (const path of ["/metrics", "/admin.token", "/main.js/../../admin.token"]) {
    assert.equal((await page.request.get(path)).status(), 404);
  }
  await page.finish();
});

test("A call that makes no sense is refused, and the connection goes on", async () => {
  const page = await openPage(browser);
  await page.goto("/");
  const login = { id: 1, login: ramet("token", "create", "--admin") };
  const step = (method, more) => ({ method, params: "{}", ...more });
  for (const call of [
    { tenant: null, steps: [] },
    { tenant: null, steps: [step("noSuchMethod")] },
    { tenant: null, steps: [step("listVms", { params: '{"colour":1}' })] },
    { tenant: null, steps: [step("listVms", { listen: ["cursor"] })] },
    { tenant: null, steps: [step("info", { take: "token" }), step("info")] },
    { kept: { call: 7, field: "vm" }, steps: [step("info")] },
  ]) {
    const frames = await converse(page, [login, { id: 3, call }, listVms]);
    assert.ok(frames.find(({ id }) => id === 3).error, JSON.stringify(call));
    assert.equal(frames.at(-1).results.matches, 1);
  }
  await page.finish();
});

test("Another site can't open the socket or frame the page, and previews have other origins", async () => {
  const page = await openPage(browser);
  const statusFor = async (origin) => {
    const headers = {
      Connection: "Upgrade",
      Upgrade: "websocket",
      "Sec-WebSocket-Version": "13",
      "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
      ...(origin && { Origin: origin }),
    };
    const request = http.get(`${page.origin}/socket`, { headers });
    const [response] = await Promise.race([once(request, "response"), once(request, "upgrade")]);
    response.socket.destroy();
    return response.statusCode;
  };
  const preview = json("url", ramet("ls"), "80").origin;
  assert.equal(await statusFor(page.origin), 101);
  for (const origin of [preview, "http://127.0.0.1:1", "null", undefined]) {
    assert.equal(await statusFor(origin), 403);
  }
  assert.match((await page.request.get("/")).headers()["content-security-policy"], /frame-ancestors 'none'/);

  await page.logIn();
  assert.doesNotMatch(page.url(), /token/);
  assert.deepEqual(await page.context().cookies(), []);
  await page.finish();
});

test("A login outlasts a reload, and ends with its token or at the user's wish", async () => {
  const page = await openPage(browser);
  await page.logIn();
  await page.goto("/#/vms");
  await page.reload();
  await page.shows("classified");
  ramet("token", "revoke", json("token", "ls").at(-1).id);
  await page.button("Log in").waitFor();
  assert.doesNotMatch(await page.content(), /classified/);

  await page.logIn();
  await page.button("Log out").click();
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  await page.finish();
});

test("The page says that its connection is lost, and catches up when the node is back", async () => {
  const page = await openPage(browser);
  await page.logIn();
  await page.goto("/#/vms");
  await page.row("running").waitFor();
  ramet("down");
  await page.shows("The connection to the node is lost");
  ramet("up");
  await page.getByRole("alert").waitFor({ state: "detached" });
  await page.row("suspended").waitFor();
  await page.finish();
});
