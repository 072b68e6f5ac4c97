// An app builder: a repository, a VM that serves it with Bun, an edit that shows in the preview, and a push.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { bun, compose, connect, type Preview } from "ramet";

import { seed } from "./seed.js";

const server = (greeting: string) =>
  `Bun.serve({ fetch: () => new Response(${JSON.stringify(greeting)}) });\n`;

/** The dev server reloads by itself, a moment after the edit. */
async function pageOtherThan(before: string, preview: Preview): Promise<string> {
  const signal = AbortSignal.timeout(5 * 60_000);
  for (;;) {
    const response = await preview.fetch("/", { signal });
    const page = await response.text();
    if (response.ok && page !== before) {
      return page;
    }
    await sleep(250);
  }
}

// `await using` removes each of these at the end, whatever happens.
await using ramet = await connect();
await using repository = await ramet.createRepository();
await seed(ramet, repository, "main", {
  "package.json": JSON.stringify({ name: "app", scripts: { dev: "bun --hot server.ts" } }),
  "server.ts": server("Hello"),
});
console.log(`The repository is at ${repository.url}`);

const spec = compose(bun({ devServer: {} }), {
  repositories: [{ repository: repository.name, access: "write" }],
});
await using vm = await ramet.create(spec, { onOutput: (text) => process.stderr.write(text) });

const preview = await vm.preview();
const before = await (await preview.fetch()).text();
console.log(`${preview.origin} says: ${before}`);
assert.equal(before, "Hello");

await vm.files.write("server.ts", server("Hello again"));
const after = await pageOtherThan(before, preview);
console.log(`After the edit, it says: ${after}`);
assert.equal(after, "Hello again");

await vm.exec("git commit --all --message 'Greet again' && git push", { check: true });
console.log(`Pushed:\n${await repository.patch().text()}`);
assert.equal(await repository.readFile("server.ts").text(), server("Hello again"));
