// timing.js COUNT: prints how long a new page takes over a fleet of so many VMs, as one JSON object a round.

/* global document, performance */

import process from "node:process";

import { launch, openPage, ramet } from "./rig.js";

const rounds = 7;
const count = Number(process.argv[2]).toLocaleString("en");
const token = ramet("token", "create", "--admin");
const last = ramet("ls").split("\n").at(-1);
const browser = await launch();

// The console's actor ends with its last page, so each round lists the fleet anew.
for (let round = 0; round < rounds; round++) {
  const page = await openPage(browser);
  const timeOf = async (selector, text) => {
    const look = ([selector, text]) =>
      document.querySelector(selector)?.textContent.endsWith(text) && performance.now();
    return (await page.waitForFunction(look, [selector, text])).jsonValue();
  };
  await page.addInitScript(`sessionStorage.setItem("ramet-token", ${JSON.stringify(token)})`);
  await page.goto("/#/vms", { waitUntil: "commit" });
  const firstTable = await timeOf("tbody tr:nth-child(50)", "");
  const wholeFleet = await timeOf(".filters [role=status]", `${count} VMs`);
  const typed = await page.evaluate(() => performance.now());
  await page.getByLabel("Search").fill(last);
  const search = (await timeOf(".filters [role=status]", "1 VM")) - typed;
  process.stdout.write(`${JSON.stringify({ first_table: firstTable, whole_fleet: wholeFleet, search })}\n`);
  await page.finish();
}
await browser.close();
