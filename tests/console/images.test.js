// images.test.js REFERENCE: needs a node with the Debian guest, and a registry that has the image.

import assert from "node:assert/strict";
import process from "node:process";
import { after, test } from "node:test";

import { json, launch, openPage, ramet } from "./rig.js";

const browser = await launch();
after(() => browser.close());

test("An operator pulls an image, starts a VM from it, and deletes it", async () => {
  const page = await openPage(browser);
  await page.logIn();
  await page.link("Images").click();
  await page.button("Pull an image").click();
  await page.getByText("A private registry").click();
  await page.confirm("Pull", {
    Reference: process.argv[2],
    Name: "pulled",
    User: "alice",
    "Password or token": process.env.REGISTRY_PASSWORD,
  });
  await page.button("New VM", page.row("pulled")).click();
  await page.confirm("Create", { Name: "from-image" });
  await page.getByRole("heading", { name: "from-image" }).waitFor();
  assert.equal(ramet("exec", "from-image", "--", "id", "-u"), "1234");

  await page.link("Images").click();
  await page.button("Delete", page.row("pulled")).click();
  await page.confirm("Delete");
  await page.shows("Deleted pulled");
  assert.ok(!json("image", "ls").some(({ name }) => name === "pulled"));
  await page.finish();
});
