// An agent that tries three things at once: one VM with a clone is forked, and each fork pushes a branch.

import assert from "node:assert/strict";

import { connect, type Vm } from "ramet";

import { seed } from "./seed.js";

const plans = ["cache", "index", "rewrite"];

/** Where a model would go to work. The fork has inherited the clone and the right to push. */
async function tryPlan(fork: Vm, plan: string): Promise<void> {
  await using vm = fork;
  const work = `
    git switch --create "$PLAN" &&
    echo "Trying to $PLAN, on $HOSTNAME" > "$PLAN.md" &&
    git add . && git commit --message "Try to $PLAN" && git push`;
  await vm.exec(work, { environment: { PLAN: plan }, check: true });
  console.log(`${vm.id} has pushed ${plan}`);
}

await using ramet = await connect();
await using repository = await ramet.createRepository();
await seed(ramet, repository, "main", { "TASK.md": "Make the search faster.\n" });

// The grant is all that these VMs can reach.
await using vm = await ramet.create({
  repositories: [{ repository: repository.name, access: "write" }],
  egress: "none",
});

const forks = await vm.fork({ count: 3 });
console.log(`${vm.id} stood still for ${forks.pauseMillis.toFixed(1)} ms to be forked three ways`);

const outcomes = await Promise.allSettled(forks.map((fork, index) => tryPlan(fork, plans[index])));
assert.deepEqual(
  outcomes.filter(({ status }) => status === "rejected"),
  [],
);

// The results are read with no VM.
for (const plan of plans) {
  const changes = await repository.diff({ revision: `main...${plan}` });
  assert.deepEqual(
    changes.map(({ path }) => path),
    [`${plan}.md`],
  );
  process.stdout.write(`${plan}: ${await repository.readFile(`${plan}.md`, { revision: plan }).text()}`);
}
