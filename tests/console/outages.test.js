// outages.test.js TOKEN node|etcd|both: the console says what it knows and what is missing, while
// that is down. The second of two nodes has the VM "far" of the tenant "acme", and the first has "near".

import assert from "node:assert/strict";
import process from "node:process";
import { after, test } from "node:test";

import { launch, openPage } from "./rig.js";

const [token, outage] = process.argv.slice(2);
const browser = await launch();
after(() => browser.close());
const page = await openPage(browser);
await page.goto(`/#token=${token}`);
const notice = (text) => page.getByRole("note").filter({ hasText: text }).waitFor();

const checks = {
  async etcd() {
    await notice("No etcd");
    await page.row("no etcd").nth(1).waitFor();
    assert.equal(await page.row("ready").count(), 0);
    await page.goto("/#/vms");
    await page.row("far").getByText("running").waitFor();
  },

  async node() {
    await notice("Unreachable");
    await page.goto("/#/vms");
    await page.row("far").getByText("unreachable").waitFor();
    await page.row("near").getByText("running").waitFor();
    await page.link("Tenants").click();
    await page.row("acme").getByText("1 of 3").waitFor();
    await page.row("acme").getByText("unknown of 4").waitFor();
    await page.link("Events").click();
    await notice("Events, usage and capacity");
  },

  async both() {
    await notice("Unreachable");
    await notice("No etcd");
    await page.goto("/#/vms");
    await notice("The lists may be incomplete");
    await page.row("near").getByText("running").waitFor();
  },
};

test(`What is missing is said, with this down: ${outage}`, async () => {
  await checks[outage]();
  await page.finish();
});
