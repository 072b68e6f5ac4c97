// A code review: a throwaway VM with a repository at one revision runs lint and tests, and gives a verdict.

import assert from "node:assert/strict";

import { connect, type Repository, type Tenant } from "ramet";

import { seed } from "./seed.js";

const checks = {
  lint: "python3 -W error -m compileall -q . && git show --check --format= HEAD",
  tests: "python3 -m unittest",
};

const prices = (total: string) => `def total(price, count):\n    return ${total}\n`;

const tests = `import unittest

from prices import total


class TotalTest(unittest.TestCase):
    def test_three_cost_thrice_as_much(self):
        self.assertEqual(total(5, 3), 15)
`;

/** The code under review is a stranger's, so its VM has no network, and may only read the repository. */
async function review(ramet: Tenant, repository: Repository, revision: string) {
  await using vm = await ramet.create({
    repositories: [{ repository: repository.name, revision }],
    egress: "none",
  });
  const failed = [];
  for (const [name, command] of Object.entries(checks)) {
    const { exitCode, stdout, stderr } = await vm.exec(command, { timeout: "10m" });
    if (exitCode !== 0) {
      console.log(`${name} failed:\n${stdout}${stderr}`);
      failed.push(name);
    }
  }
  console.log(`${revision.slice(0, 8)}: ${failed.length === 0 ? "approved" : "changes requested"}`);
  return { approved: failed.length === 0, failed };
}

await using ramet = await connect();
await using repository = await ramet.createRepository();
const good = await seed(ramet, repository, "main", {
  "prices.py": prices("price * count"),
  "test_prices.py": tests,
});
const bad = await seed(ramet, repository, "proposal", { "prices.py": prices("price + count") });

assert.deepEqual(await review(ramet, repository, good), { approved: true, failed: [] });
assert.deepEqual(await review(ramet, repository, bad), { approved: false, failed: ["tests"] });
