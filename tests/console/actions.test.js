// Each thing that an operator can do. Needs two nodes with the tests' VMM, and no VM.

/* global document, getComputedStyle */

import assert from "node:assert/strict";
import { test } from "node:test";

import { addRow, counts, dialog, hasState, page, refuses } from "./fixture.js";
import { json, markup, ramet } from "./rig.js";

test("The table follows the fleet, and can be searched, filtered and paged", async () => {
  await page.goto("/#/vms");
  await page.shows("No VMs");
  const parent = ramet("create", "--label", `name=${markup}`);
  await page.row(markup).waitFor();
  ramet("fork", parent, "--count", "54");
  ramet("set", parent, "--label", "team=Search");
  ramet("suspend", parent);
  await counts("55 VMs");
  await page.button("Next").click();
  await page.shows("51–55 of 55");

  await page.keyboard.press("/");
  await page.keyboard.type("TEAM=s");
  await counts("1 VM");
  await page.row("suspended").waitFor();
  await page.getByLabel("state", { exact: true }).selectOption("running");
  await page.shows("No VM matches");
  await page.getByLabel("Search").clear();
  await counts("54 VMs");

  await page.goto(`/#/vms/${parent}/tree`);
  await page.button("42 more forks").click();
  await page.button("30 more forks").waitFor();
});

test("Bad input is refused in its dialog, which keeps what was typed", async () => {
  await page.button("New VM").click();
  await addRow("a label", { Key: "no spaces", Value: "here" });
  await page.confirm("Create", { Name: "mine" });
  await refuses("no spaces");
  assert.deepEqual(json("ls"), []);
});

test("A VM is snapshotted, rolled back, stopped and started, and asks before it loses work", async () => {
  const vm = ramet("create");
  await page.goto(`/#/vms/${vm}/events`);
  await page.button("Snapshot").click();
  await page.confirm("Take snapshot", { Name: "clean" });
  await page.shows("Stored clean");
  await page.button("Roll back").click();
  await page.getByRole("radio", { name: /^clean/ }).check();
  await page.confirm("Roll back");
  await page.row("rolled back").waitFor();

  await page.button("Delete").click();
  await page.keyboard.press("Enter");
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await page.button("Stop").click();
  await page.confirm("Stop");
  await hasState("stopped");
  await page.button("Start").click();
  await hasState("running");
  await page.button("Reboot").click();
  await page.confirm("Reboot");
  await page.getByText("Rebooted").waitFor();
  await page.button("Suspend").click();
  await page.button("Resume").click();
  await hasState("running");

  await page.link("Usage").click();
  await page.getByRole("region", { name: "Private memory" }).getByText("iB").waitFor();

  await page.goto("/#/snapshots");
  await page.button("New VM", page.row("clean")).click();
  await page.confirm("Create", { Name: "copy" });
  await page.getByRole("heading", { name: "copy", exact: true }).waitFor();
  await page.goBack();
  await page.button("Delete", page.row("clean")).click();
  await page.confirm("Delete");
  await page.shows("No snapshots");
});

test("Forks take the names that they are given, one for each", async () => {
  await page.goto(`/#/vms/${ramet("create")}/events`);
  await page.button("Fork").click();
  await page.confirm("Fork", { "Number of forks": "3", Names: "try-1, try-2" });
  await refuses("a name for each of the 3");
  await page.confirm("Fork", { "Number of forks": "" });
  await page.shows("Made 2 forks");
  const names = json("ls").map((vm) => vm.name);
  assert.deepEqual(names.filter(Boolean).sort(), ["try-1", "try-2"]);
});

test("A terminal's shell ends when its page is left", async () => {
  const vm = ramet("create");
  await page.goto(`/#/vms/${vm}`);
  await page.button("Open terminal").click();
  await page.getByLabel("Terminal input").pressSequentially("echo shell=$$.\n");
  const [, shell] = /=(\d+)/.exec(await page.getByText(/shell=\d+\./).textContent());
  await page.link("Tenants").click();
  ramet("exec", vm, "--", "timeout", "60", "tail", `--pid=${shell}`, "--follow", "/dev/null");
});

test("A VM migrates with its terminal open, and a node is drained", async () => {
  const vm = ramet("create");
  const first = json("inspect", vm).node;
  await page.goto(`/#/vms/${vm}`);
  await page.button("Open terminal").click();
  await page.getByLabel("Terminal input").pressSequentially("echo $((6 * 7))th\n");
  await page.shows("42th");
  await page.button("Migrate").click();
  await page.confirm("Migrate");
  await page.shows(/^Migrated/);
  const second = json("inspect", vm).node;
  assert.notEqual(second, first);

  await page.goto(`/#/nodes/${second}`);
  await page.getByRole("region", { name: "Actors by kind" }).getByText("VM", { exact: true }).waitFor();
  await page.button("Drain").click();
  await page.confirm("Drain");
  await hasState("drained");
  assert.equal(json("inspect", vm).node, first);
  await page.button("Undrain").click();
  await hasState("ready");
});

test("Tenants, tokens and repositories are made and removed", async () => {
  await page.link("Tenants").click();
  await page.button("New tenant").click();
  for (const name of ["VMs", "Storage in GiB"]) {
    await dialog().getByRole("group", { name }).getByLabel("No limit").uncheck();
  }
  await page.confirm("Create", { Name: "acme", VMs: "3", "Storage in GiB": "1.5" });
  await page.row("acme").getByText("of 1.5 GiB").waitFor();
  assert.equal(json("tenant", "ls")[0].quota.vms, 3);

  await page.link("Tokens").click();
  await page.button("New token").click();
  await page.confirm("Create", { Description: markup, Tenant: "acme" });
  assert.ok((await page.getByLabel("Token", { exact: true }).inputValue()).length > 30);
  await page.button("I have copied it").click();
  await page.button("Revoke", page.row(markup).filter({ hasText: "acme" })).click();
  await page.confirm("Revoke");
  await page.row(markup).waitFor({ state: "detached" });

  await page.link("Repositories").click();
  await page.button("New repository").click();
  await page.confirm("Create", { Name: "app", Tenant: "acme" });
  await page.link("app").click();
  await page.shows("No commits");
  await page.button("Delete").click();
  await page.confirm("Delete");
  await page.shows("No repositories");

  await page.link("Tenants").click();
  await page.button("Delete", page.row("acme")).click();
  await page.confirm("Delete");
  await page.row("acme").waitFor({ state: "detached" });
});

test("The keyboard alone makes a VM, and the fleet plots its fork", async () => {
  await page.locator("main:focus").waitFor();
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await page.getByRole("dialog").waitFor();
  await page.keyboard.type("by-hand\n");
  await page.getByRole("heading", { name: "by-hand" }).waitFor();
  await page.getByRole("dialog").waitFor({ state: "detached" });

  ramet("fork", ramet("ls"));
  await page.link("Fleet").press("Enter");
  await page.getByRole("img", { name: "How long recent forks took" }).waitFor();
  await page.getByRole("link", { name: "running 2" }).waitFor();
});

test("The theme is the system's until the user chooses one", async () => {
  const isDark = (dark) =>
    page.waitForFunction(
      (dark) => getComputedStyle(document.body).color.match(/\d+/)[0] > 128 === dark,
      dark,
    );
  await page.emulateMedia({ colorScheme: "dark" });
  await isDark(true);
  await page.getByLabel("Theme").selectOption("Light");
  await isDark(false);
  await page.reload();
  await page.getByLabel("Theme").waitFor();
  await isDark(false);
});
