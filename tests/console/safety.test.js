// Nothing is destroyed, undone or leaked unless the operator means it. Needs what actions.test.js does.

import assert from "node:assert/strict";
import process from "node:process";
import { test } from "node:test";

import { copyFrom, counts, dialog, dialogIsGone, dropAnswerTo, hasState, page, refuses } from "./fixture.js";
import { json, ramet } from "./rig.js";

const offered = () => dialog().getByRole("radio");
const snapshot = (name) => dialog().getByRole("radio", { name: new RegExp(`^${name} snap`) });
const quotaOf = (name) => json("tenant", "ls").find((tenant) => tenant.name === name)?.quota;
const secrets = () => page.locator(".secret");

async function openRollback(vm) {
  await page.goto(`/#/vms/${vm}/events`);
  await page.button("Roll back").click();
}

async function makeToken(description) {
  await page.button("New token").click();
  await page.confirm("Create", { Description: description });
  await dialogIsGone();
}

test("A rollback goes only to a snapshot that the user has chosen, and its event names that", async () => {
  const vm = ramet("create", "--name", "web");
  const release = ramet("snapshot", vm, "--name", "release");
  ramet("snapshot", vm, "--name", "release-broken");
  await openRollback(vm);
  await dialog().getByLabel("Search").pressSequentially("release\n");
  await snapshot("release-broken").waitFor();
  await page.confirm("Roll back");
  await refuses("Choose a snapshot");

  await snapshot("release").check();
  await page.confirm("Roll back");
  await page.shows("Rolled back web");
  await page.row("rolled back").getByTitle(release).getByText("to release", { exact: true }).waitFor();
  assert.equal(await page.row("rolled back").count(), 1);
});

test("The choice of a snapshot is cleared when that is deleted", async () => {
  const vm = ramet("create");
  ramet("snapshot", vm, "--name", "first");
  ramet("snapshot", vm, "--name", "second");
  await openRollback(vm);
  await snapshot("second").check();
  ramet("rm", "second");
  await snapshot("second").waitFor({ state: "detached" });
  assert.equal(await snapshot("first").isChecked(), false);
  await page.confirm("Roll back");
  await refuses("Choose a snapshot");
});

test("A rollback offers only the snapshots of the VM's own tenant", async () => {
  ramet("tenant", "set", "default2");
  ramet("snapshot", ramet("create", "--tenant", "default2"), "--name", "good-theirs");
  ramet("snapshot", ramet("create"), "--name", "good-ours");
  await openRollback(ramet("create"));
  await page.shows("This VM has no snapshot");
  await dialog().getByLabel("Search").fill("good");
  await snapshot("good-ours").waitFor();
  assert.equal(await offered().count(), 1);
});

test("A quota's dialog sends only what was edited, and brings no tenant back", async () => {
  ramet("tenant", "set", "acme", "--vms", "5", "--cpus", "5");
  await page.link("Tenants").click();
  await page.button("Quota", page.row("acme")).click();
  ramet("tenant", "set", "acme", "--cpus", "9");
  await page.confirm("Save", { VMs: "7" });
  await page.shows("Saved acme");
  assert.deepEqual([quotaOf("acme").vms, quotaOf("acme").cpus], [7, 9]);

  await dialogIsGone();
  await page.button("Quota", page.row("acme")).click();
  ramet("tenant", "rm", "acme");
  await page.confirm("Save", { VMs: "8" });
  await refuses("acme");
  assert.equal(quotaOf("acme"), undefined);
});

test("No limit is a choice of its own, and 0 is not taken for it", async () => {
  ramet("tenant", "set", "bounded", "--vms", "5");
  await page.link("Tenants").click();
  await page.button("Quota", page.row("bounded")).click();
  await page.confirm("Save", { VMs: "0" });
  const complaint = () =>
    dialog()
      .locator("input:invalid")
      .evaluate((input) => input.validationMessage);
  assert.equal(await complaint(), 'Give more than 0, or choose "No limit".');
  await page.confirm("Save", { VMs: "1e30" });
  assert.match(await complaint(), /less than or equal to 1000000000/);
  assert.equal(quotaOf("bounded").vms, 5);

  await dialog().getByRole("group", { name: "VMs" }).getByLabel("No limit").check();
  await page.confirm("Save");
  await page.shows("Saved bounded");
  assert.ok(!quotaOf("bounded").vms);
});

test("Each new secret stays until it is put away, and none outlasts the login", async () => {
  const login = json("token", "ls").at(-1).id;
  await page.link("Tokens").click();
  await makeToken("one");
  await makeToken("two");
  await page.link("Fleet").click();
  const [one, two] = [await copyFrom(secrets().first()), await copyFrom(secrets().last())];
  assert.notEqual(one, two);
  await page.button("I have copied it", secrets().first()).click();
  assert.equal(await secrets().getByRole("textbox").inputValue(), two);

  await page.button("New VM").click();
  ramet("token", "revoke", login);
  await page.button("Log in").waitFor();
  await page.logIn();
  assert.equal(await secrets().or(dialog()).or(page.locator(".task")).count(), 0);
});

test("A snapshot whose answer is lost is shown as stored, and is taken once", async () => {
  await page.goto(`/#/vms/${ramet("create")}`);
  await dropAnswerTo("snapshot");
  await page.button("Snapshot").click();
  await page.confirm("Take snapshot");
  await page.shows("The outcome will show here");
  await page.shows(/^Stored snap/);
  assert.equal(json("ls", "--snapshots").length, 1);
});

test("A deletion whose answer is lost is shown as done", async () => {
  await page.goto(`/#/vms/${ramet("create", "--name", "doomed")}`);
  await dropAnswerTo("delete");
  await page.button("Delete").click();
  await page.confirm("Delete");
  await page.shows("Deleted doomed");
});

test("A rollback whose answer is lost is shown as done, and is not repeated", async () => {
  const vm = ramet("create", "--name", "web");
  ramet("snapshot", vm, "--name", "clean");
  await dropAnswerTo("rollback");
  await openRollback(vm);
  await snapshot("clean").check();
  await page.confirm("Roll back");
  await page.shows("Rolled back web");
  await page.row("rolled back").waitFor();
  assert.equal(await page.row("rolled back").count(), 1);
});

test("A stop whose answer is lost is shown as done, and spares a VM that was started since", async () => {
  const vm = ramet("create", "--name", "web");
  await page.goto(`/#/vms/${vm}`);
  await dropAnswerTo("stop");
  await page.button("Stop").click();
  await page.confirm("Stop");
  await page.shows("The outcome will show here");
  ramet("start", vm);
  await page.shows("Stopped web");
  assert.equal(json("inspect", vm).state, "running");
});

test("A token whose answer is lost is not said to have failed", async () => {
  await dropAnswerTo("createToken");
  await page.link("Tokens").click();
  await page.button("New token").click();
  await page.confirm("Create", { Description: "unseen" });
  await page.shows("may have succeeded");
  assert.equal(json("token", "ls").filter(({ description }) => description === "unseen").length, 1);
});

test("Suspend is busy while it works, and a double click doesn't resume the VM", async (context) => {
  const vm = ramet("create");
  await page.goto(`/#/vms/${vm}/events`);
  const vmm = json("inspect", vm).vmm_pid;
  process.kill(vmm, "SIGSTOP");
  context.after(() => json("ls").some(({ vmm_pid }) => vmm_pid === vmm) && process.kill(vmm, "SIGCONT"));
  await page.button("Suspend").click();
  await page.locator(".heading button[aria-busy=true]").click();
  assert.equal(await page.locator(".task").count(), 1);
  process.kill(vmm, "SIGCONT");
  await hasState("suspended");

  await page.locator(".heading button[aria-busy=false]").waitFor();
  await page.button("Resume").dispatchEvent("click", { detail: 2 });
  assert.equal(await page.getByText(/^Resum(ing|ed) /).count(), 0);
  assert.equal(json("inspect", vm).state, "suspended");
});

test("A drain goes on after a reload, and shows its progress there", async () => {
  const vm = ramet("create");
  const { node, vmm_pid: vmm } = json("inspect", vm);
  process.kill(vmm, "SIGSTOP");
  try {
    await page.goto(`/#/nodes/${node}`);
    await page.button("Drain").click();
    await page.confirm("Drain");
    await hasState("draining");
    await page.goto("/#/nodes");
    await page.reload();
    await page.shows("0 moved, 1 left");
  } finally {
    process.kill(vmm, "SIGCONT");
  }
  await page.row("drained").waitFor();
  assert.notEqual(json("inspect", vm).node, node);
  await page.button("Undrain").click();
  await page.row("drained").waitFor({ state: "detached" });
});

test("Back closes a dialog, and a deletion returns to the list as it was filtered", async () => {
  ramet("create", "--name", "other");
  ramet("fork", ramet("create", "--name", "web"), "--name", "web-2");
  await page.link(/^VMs/).click();
  await page.getByLabel("Search").fill("web");
  await page.getByRole("link", { name: "web-2" }).click();
  await page.button("Delete").click();
  await page.goBack();
  await dialogIsGone();
  await counts("2 VMs");

  await page.getByRole("link", { name: "web-2" }).click();
  await page.button("Delete").click();
  await page.confirm("Delete");
  await counts("1 VM");
  assert.equal(await page.getByLabel("Search").inputValue(), "web");
});
