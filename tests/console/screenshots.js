// screenshots.js DIRECTORY: saves a picture of each view, as the node's fleet fills it, in both themes.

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
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${directory}/${name}-${colorScheme}.png` });
  }
}

async function visit(name, path) {
  await page.goto(`/#/${path}`);
  await save(name);
}

await page.goto("/");
await save("login");
await page.logIn();
for (const link of await page.getByRole("navigation", { name: "Sections" }).getByRole("link").all()) {
  const list = (await link.getAttribute("href")).slice(2);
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
const dialogs = [
  ["vms", "New VM"],
  ["tenants", "Quota"],
  ["images", "Pull an image"],
  ...(vm ? ["Settings", "Roll back"].map((button) => [`vms/${vm}`, button]) : []),
];
for (const [path, button] of dialogs) {
  await page.goto(`/#/${path}`);
  await page.button(button).first().click();
  await save(`dialog-${button.toLowerCase().replaceAll(" ", "-")}`);
  await page.button("Cancel").click();
}
await page.setViewportSize({ width: 420, height: 850 });
await visit("narrow", "vms");
await page.finish();
await browser.close();
