// The views show, and the forms take, what an operator means. Needs what actions.test.js does, and a bucket.

/* global document */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import http from "node:http";
import { tmpdir } from "node:os";
import { test } from "node:test";
import { URL } from "node:url";

import { addRow, copyFrom, counts, dialog, dialogIsGone, hasState, page, refuses } from "./fixture.js";
import { json, ramet } from "./rig.js";

async function openTerminal(vm) {
  await page.goto(`/#/vms/${vm}`);
  await page.button("Open terminal").click();
  await page.getByLabel("Terminal input").pressSequentially("echo $((6 * 7))th\n");
  await page.shows("42th");
}

test("What a terminal prints behind another tab can all be reached", async () => {
  const vm = ramet("create");
  const folder = ramet("exec", vm, "--", "mktemp", "--directory");
  ramet("exec", vm, "--", "mkfifo", `${folder}/go`, `${folder}/done`);
  await openTerminal(vm);
  await page.keyboard.type(`cat ${folder}/go; seq -f line-%g 200; echo > ${folder}/done\n`);
  await page.link("Events").last().click();
  await page.row("created").waitFor();
  ramet("exec", vm, "--", "sh", "-c", 'echo > "$0/go"; cat "$0/done"; rm -r "$0"', folder);
  await page.link("Terminal").click();
  await page.shows("line-200");

  await page.locator(".xterm-screen").hover();
  await page.mouse.wheel(0, -10_000);
  await page.shows("42th");
  await page.mouse.wheel(0, 10_000);
  await page.shows("line-200");
});

test("Typing wakes a suspended VM, and a stopped one says so", async () => {
  const vm = ramet("create");
  await openTerminal(vm);
  ramet("suspend", vm);
  await page.shows("Typing wakes it");
  await page.keyboard.type("x");
  await hasState("running");
  ramet("stop", vm, "--timeout", "0");
  await page.shows("The VM is stopped");
});

test("A new VM takes every trait, and its settings change only what was edited", async () => {
  ramet("repo", "create", "granted");
  await page.button("New VM").click();
  await page.getByText("Persistence, network and notes").click();
  await page.getByText("User, secrets and grants").click();
  await addRow("a repository", { "Name or URL": "granted" });
  await addRow("a service", { "Service's name": "llm", URL: "https://llm.example.com/v1", "API key": "k" });
  await dialog().getByLabel("Persistence", { exact: true }).selectOption("sticky");
  await dialog().getByLabel("After its lifetime").selectOption("suspend");
  await page.confirm("Create", {
    Name: "full",
    vCPUs: "2",
    "Memory in MiB": "256",
    "Suspend when idle for": "15m",
    "Lifetime, from now": "2H",
    "Priority; the lowest is evicted first": "7",
    "May connect to": "example.com, 192.0.2.0/24",
    "Public ports": "80, 8080",
    Notes: "one\ntwo",
  });
  await page.getByRole("heading", { name: "full" }).waitFor();
  const made = json("inspect", "full");
  ramet(
    ...["create", "--name", "twin", "--cpus", "2", "--memory", "256M", "--idle-timeout", "15m"],
    ...["--lifetime", "2h", "--after-lifetime", "suspend", "--persistence", "sticky", "--priority", "7"],
    ...["--egress", "example.com,192.0.2.0/24", "--public-ports", "80,8080", "--notes", "one\ntwo"],
  );
  assert.deepEqual(traitsOf(made), traitsOf(json("inspect", "twin")));
  assert.equal(made.grants.length, 2);

  await dialogIsGone();
  await page.button("Settings").click();
  ramet("set", "full", "--priority", "2", "--label", "set=elsewhere");
  await page.getByText("Grants", { exact: true }).click();
  await dialog().getByLabel("Revoke llm").check();
  await addRow("a label", { Key: "set", Value: "elsewhere" });
  await page.confirm("Save", { "Suspend when idle for": "never", vCPUs: "3" });
  await page.shows("Saved full");
  await page.shows("3 vCPUs");
  ramet("set", "twin", "--priority", "2", "--label", "set=elsewhere", "--idle-timeout", "0", "--cpus", "3");
  const edited = json("inspect", "full");
  assert.deepEqual(traitsOf(edited), traitsOf(json("inspect", "twin")));
  assert.equal(edited.expires, made.expires);
  assert.equal(edited.grants.length, 1);
  ramet("rm", "granted");
});

/** All but what tells two VMs of the same settings apart. */
function traitsOf(vm) {
  const own = ["id", "name", "node", "tree", "created", "expires", "vmm_pid", "grants", "bucket"];
  return Object.fromEntries(Object.entries(vm).filter(([key]) => !own.includes(key)));
}

test("A label's value is taken as it is typed, and a repeated key is refused", async () => {
  await page.button("New VM").click();
  await addRow("a label", { Key: "owner", Value: "Doe, Jane" });
  await addRow("a label", { Key: "x", Value: "1, x=2" });
  await addRow("a label", { Key: "x", Value: "2" });
  await page.confirm("Create", { Name: "labelled" });
  await refuses('The labels have "x" twice');
  await page.button("Remove").last().click();
  await page.confirm("Create");
  await page.getByRole("heading", { name: "labelled" }).waitFor();
  assert.deepEqual(json("inspect", "labelled").labels, { owner: "Doe, Jane", x: "1, x=2" });
});

test("An error keeps the letter case of what it quotes", async () => {
  await page.button("New VM").click();
  await page.confirm("Create", { "Suspend when idle for": "soon" });
  await refuses('"soon"');
  const transform = (problem) => globalThis.getComputedStyle(problem, "::first-letter").textTransform;
  assert.equal(await page.getByRole("alert").evaluate(transform), "none");
});

test("A preview's link is copied with its token, and is still there after another tab", async (context) => {
  const server = http.createServer((_, response) => response.end("from the VM")).listen(0, "127.0.0.1");
  context.after(() => server.close());
  await once(server, "listening");
  // A stand-in VM has its node's loopback, and this program has the first node's.
  const vm = json("create");
  if (vm.node !== json("up").id) {
    ramet("migrate", vm.id);
  }
  await page.goto(`/#/vms/${vm.id}/previews`);
  await page.getByLabel("Port").fill(String(server.address().port));
  await page.button("Get link").click();
  await page.link("Usage").click();
  await page.link("Previews").click();

  const link = new URL(await copyFrom(page.row("whoever has it")));
  const visit = await page.context().newPage();
  await visit.goto(link.href);
  assert.equal(await visit.locator("body").textContent(), "from the VM");
  await visit.close();
});

test("A search finds what a person means", async () => {
  const elan = ramet("create", "--label", "owner=Élan");
  const { tree } = json("inspect", elan);
  ramet("create", "--name", "tree-planter");
  ramet("create", "--label", "job=other");
  await page.goto("/#/vms");
  const shown = await page.row("Élan").locator(".id").textContent();
  const cases = [shown, shown.replace("…", "..."), elan, elan.slice(-6), tree, "élan", "e\u0301lan", "ELAN"];
  for (const [words, found] of [...cases.map((each) => [each, "Élan"]), ["tree", "tree-planter"]]) {
    await page.getByLabel("Search").clear();
    await counts("3 VMs");
    await page.getByLabel("Search").fill(words);
    await counts("1 VM");
    await page.row(found).waitFor();
  }
});

test("A repository's page gives a command that pushes, and pages its lists", async (context) => {
  const folder = mkdtempSync(`${tmpdir()}/ramet-test.`);
  context.after(() => rmSync(folder, { recursive: true }));
  const run = (script) => execFileSync("bash", ["-ec", script], { cwd: folder, stdio: "pipe" });
  run(`git init; for n in {1..55}; do
    git -c user.name=T -c user.email=t@example.com commit --allow-empty --message "change $n."
    git branch topic-$((100 + n))
  done`);
  await page.goto(`/#/repositories/${json("repo", "create", "paged").id}`);
  await page.shows("No commits");
  await page.button("Push").click();
  await page.confirm("Make the command");
  const command = await copyFrom(page.locator(".secret"));
  run(`${command} 'refs/heads/topic-*'`);

  const [branches, commits] = [/^Branches/, /^Commits/].map((name) => page.getByRole("region", { name }));
  await page.row("change 55.").waitFor();
  await page.button("Next", commits).click();
  await page.row("change 1.").waitFor();
  await page.button("Next", branches).click();
  await page.link("topic-152").click();
  await page.row("change 52.").waitFor();
  assert.equal(await page.row("change 53.").count(), 0);
  ramet("rm", "paged");
});

test("Events name their subjects and nodes", async () => {
  const { node } = json("inspect", ramet("create", "--name", "short-lived"));
  ramet("snapshot", "short-lived", "--name", "its-snapshot");
  ramet("rm", "short-lived");
  await page.link("Events").click();
  const { address } = json("nodes").find(({ id }) => id === node);
  await page.row("short-lived").filter({ hasText: "deleted" }).getByText(address).waitFor();
  await page.row("its-snapshot").waitFor();
});

test("Lifetimes, live use, images and the bucket have views", async () => {
  ramet("create", "--name", "later", "--lifetime", "2h");
  ramet("create", "--name", "sooner", "--lifetime", "1h", "--after-lifetime", "suspend");
  ramet("suspend", ramet("create", "--name", "lasting"));
  await page.link("Lifetimes").click();
  await page.row("later").waitFor();
  assert.match(
    (await page.locator("tbody tr").allTextContents()).join("|"),
    /^sooner.*suspended.*\|later[^|]*$/,
  );

  await page.button("Settings", page.row("sooner")).click();
  await page.confirm("Save", { "Lifetime, from now": "3h" });
  await page.locator("tbody tr:first-child").getByText("later").waitFor();
  await dialogIsGone();

  await page.link("Live use").click();
  await page
    .row("sooner")
    .getByText(/^\d+%$/)
    .waitFor();
  assert.equal(await page.row("lasting").count(), 0);

  await page.link("Images").click();
  await page.shows("No images");
  await page.button("Pull an image").click();
  await page.confirm("Pull", { Reference: "Not A Reference" });
  await refuses("Not A Reference");

  await page.goto("/#/bucket");
  await page.button("Sync now").click();
  await page.shows("Everything is in the bucket");
  await page.row("up to date").nth(1).waitFor();
  await page.goto(`/#/vms/${json("inspect", "lasting").id}`);
  await page.shows("as it was");
});

test("Long names make no view wider than the window", async () => {
  const long = "w".repeat(63);
  ramet("tenant", "set", long);
  const vm = ramet(
    "create",
    "--tenant",
    long,
    "--name",
    long,
    "--lifetime",
    "1h",
    "--label",
    `${long}=${long}`,
  );
  ramet("snapshot", vm, "--name", long);
  const repository = json("repo", "create", long, "--tenant", long).id;
  const lists = ["vms", "use", "lifetimes", "trees", "snapshots", "repositories", "tenants", "events"];
  const tooWide = {};
  for (const path of [...lists, `vms/${vm}/tree`, `repositories/${repository}`]) {
    await page.goto(`/#/${path}`);
    await page.reload();
    await page.shows(long);
    const excess = await page.evaluate(() =>
      [...document.querySelectorAll("html, .table, .heading")].map(
        (box) => box.scrollWidth - box.clientWidth,
      ),
    );
    if (Math.max(...excess) > 0) {
      tooWide[path] = excess;
    }
  }
  assert.deepEqual(tooWide, {});
  ramet("rm", repository);
});
