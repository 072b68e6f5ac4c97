// Needs a node with the Debian guest, and no VM.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { json, launch, markup, openPage, ramet } from "./rig.js";

const browser = await launch();
after(() => browser.close());

test("An operator makes a VM, types in it, forks it, and suspends and deletes a fork", async () => {
  const page = await openPage(browser);
  await page.goto("/");
  await page.getByLabel("Administrator's token").fill(ramet("token", "create", "--admin"));
  await page.keyboard.press("Enter");
  let loads = 0;
  page.on("load", () => loads++);

  await page.button("New VM").click();
  for (const key of ["name", "note"]) {
    await page.button("Add a label").click();
    await page.getByLabel("Key", { exact: true }).last().fill(key);
    await page.getByLabel("Value", { exact: true }).last().fill(markup);
  }
  await page.confirm("Create");
  await page.getByRole("heading", { name: markup }).waitFor();
  await page.shows(`note=${markup}`);
  const [parent] = json("ls");

  await page.button("Open terminal").click();
  await page.shows(`root@${parent.id}`);
  await page.keyboard.type(`echo $((6 * 7))é | tee /dev/shm/typed; echo '${markup}' > /dev/console\n`);
  await page.shows("42é");
  ramet("suspend", parent.id);
  await page.shows("Typing wakes it");
  await page.keyboard.type("echo $((6 * 8))th\n");
  await page.shows("48th");
  await page.setViewportSize({ width: 900, height: 700 });
  await page.keyboard.type("until [ $(stty size | cut -d' ' -f2) -lt 90 ]; do :; done; echo nar''row\n");
  await page.shows("narrow");
  await page.keyboard.press("Control+]");
  assert.equal(await page.locator(":focus").textContent(), "New shell");

  await page.link("Logs").click();
  await page.getByLabel("Log", { exact: true }).getByText(markup).waitFor();

  await page.link("Fork tree").click();
  const members = page.getByRole("list", { name: "Fork tree" }).getByRole("listitem");
  await members.first().waitFor();
  assert.equal(await members.count(), 1);
  await page.button("Fork").click();
  await page.confirm("Fork", { "Number of forks": "2" });
  await members.nth(2).getByText("shared").waitFor();
  const fork = json("ls").find(({ id }) => id !== parent.id).id;
  assert.equal(ramet("exec", fork, "--", "cat", "/dev/shm/typed"), "42é");

  await page.getByTitle(fork).click();
  await page.locator(".facts").getByText(fork).waitFor();
  await page.button("Suspend").click();
  await page.getByTitle(fork).getByText("suspended").waitFor();
  assert.equal(json("inspect", fork).state, "suspended");

  await page.button("Delete").click();
  await page.confirm("Delete");
  await page.getByRole("status").getByText("2 VMs").waitFor();
  assert.ok(!ramet("ls").includes(fork));
  assert.equal(loads, 0);
  await page.finish();
});
