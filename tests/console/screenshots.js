// screenshots.js DIRECTORY: saves a picture of each view, as the node's fleet fills it.

import { mkdirSync } from "node:fs";
import process from "node:process";

import { json, launch, openPage, ramet } from "./rig.js";

const directory = process.argv[2];
mkdirSync(directory, { recursive: true });
const browser = await launch();
const page = await openPage(browser);

async function save(name) {
  await page.locator(".loading").first().waitFor({ state: "detached" });
  // For what a view asks once it has its first answer.
  await page.waitForTimeout(1000);
  await page.screenshot({ path: `${directory}/${name}.png` });
}

async function visit(name, path) {
  await page.goto(`/#/${path}`);
  await save(name);
}

await page.goto("/");
await save("login");
await page.logIn();
for (const list of ["nodes", "vms", "trees", "snapshots", "repositories", "tenants", "tokens", "events"]) {
  await visit(list, list);
}
await visit("node", `nodes/${json("nodes")[0].id}`);
const [repository] = json("repo", "ls");
if (repository) {
  await visit("repository", `repositories/${repository.id}`);
}
const [vm] = ramet("ls").split("\n");
if (vm) {
  await page.goto("/#/trees");
  await page.getByRole("table").getByRole("link").first().click();
  await page.getByRole("list", { name: "Fork tree" }).getByRole("listitem").first().waitFor();
  await save("tree");
  for (const tab of ["terminal", "tree", "logs", "events", "previews", "usage"]) {
    await visit(`vm-${tab}`, `vms/${vm}/${tab}`);
  }
}
await page.emulateMedia({ colorScheme: "dark" });
await visit("dark", "nodes");
await page.button("New VM").click();
await save("dialog");
await page.button("Cancel").click();
await page.setViewportSize({ width: 420, height: 850 });
await visit("narrow", "vms");
await page.finish();
await browser.close();
