import assert from "node:assert/strict";
import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { text } from "node:stream/consumers";

import { connect } from "ramet";

import { seed } from "../../../examples/typescript/seed.js";
import { all, fails, first, nodeTest } from "./rig.js";

nodeTest("a repository is made, found, forked and deleted", async (ramet) => {
  const shop = await ramet.createRepository({ name: "shop" });
  assert.deepEqual(await all(shop.listBranches()), []);
  await fails(ramet.createRepository({ name: "shop" }), "alreadyExists");
  assert.deepEqual(await ramet.getRepository("shop"), shop);
  const commit = await seed(ramet, shop, "main", { README: "A shop\n" });

  const fork = await ramet.createRepository({ from: "shop" });
  await shop.delete();
  await fails(shop.info(), "notFound");
  assert.deepEqual(await all(fork.listBranches()), [{ name: "main", commit }]);
  const [info] = await all(ramet.listRepositories());
  assert.deepEqual(info, { ...info, id: fork.id, name: fork.id, url: fork.url, defaultBranch: "main" });
});

nodeTest("a diff of many pages comes whole, and a deleted branch is restored", async (ramet) => {
  const repository = await ramet.createRepository();
  await seed(ramet, repository, "main", { README: "" });
  const files = Object.fromEntries(Array.from({ length: 2500 }, (_, name) => [name, ""]));
  const commit = await seed(ramet, repository, "many", files);
  assert.equal((await repository.diff({ revision: "main...many" })).length, 2500);

  const { secret } = await ramet.createToken({ repository: repository.id, access: "write" });
  const body = `${commit} ${"0".repeat(40)} refs/heads/many\0report-status`;
  const { host, port, pathname } = new URL(repository.url);
  const push = request(`http://127.0.0.1:${port}${pathname}/git-receive-pack`, {
    method: "POST",
    headers: { host, authorization: `Bearer ${secret}` },
  }).end(`00${(body.length + 4).toString(16)}${body}0000`);
  const [response] = (await once(push, "response")) as [IncomingMessage];
  assert.match(await text(response), /ok refs\/heads\/many/);

  const [kept] = await all(repository.listOverwritten());
  assert.deepEqual(kept, { ...kept, name: "refs/heads/many", object: commit });
  assert.deepEqual(await repository.restore(kept.id), kept);
  assert.equal((await all(repository.listBranches())).length, 2);
});

nodeTest("what stock git has pushed is an event, and is read without a VM", async (ramet) => {
  const repository = await ramet.createRepository();
  const large = "0123456789abcde\n".repeat(200_000);
  const base = await seed(ramet, repository, "main", { "a.txt": "one\n", large });
  const events = await ramet.subscribe();
  const tip = await seed(ramet, repository, "topic", { "a.txt": "two\n", "b.txt": "new\n" });

  const pushed = await first(events);
  const changes = [{ name: "refs/heads/topic", before: undefined, after: tip }];
  assert.deepEqual(pushed, {
    ...pushed,
    kind: "repositoryPushed",
    subject: repository.id,
    changes,
    changeCount: 1,
  });

  const revision = "topic";
  const [newest, oldest] = await all(repository.listCommits({ revision }));
  assert.deepEqual(
    [newest.id, newest.parents, newest.author.name, oldest.id],
    [tip, [base], "Example", base],
  );
  assert.match(newest.message, /^Seed topic/);
  assert.deepEqual(await all(repository.listCommits({ revision, path: "large" })), [oldest]);

  const tree = (await all(repository.listTree())).map(({ name, kind, sizeBytes }) => [name, kind, sizeBytes]);
  assert.deepEqual(tree, [
    ["a.txt", "file", 4],
    ["large", "file", large.length],
  ]);
  assert.equal(await repository.readFile("a.txt", { revision }).text(), "two\n");
  assert.ok((await repository.readFile("large").text()) === large);

  const diff = await repository.diff({ base, revision });
  assert.deepEqual(
    diff.map(({ kind, path }) => `${kind} ${path}`),
    ["modified a.txt", "added b.txt"],
  );
  assert.match(await repository.patch({ revision }).text(), /^-one\n\+two$/m);

  await fails(repository.readFile("b.txt").text(), "fileNotFound", /b\.txt/);
  await fails(all(repository.listCommits({ revision: "nowhere" })), "notFound", /nowhere/);
});

nodeTest("a repository's token reads that one, and no other", async (ramet, { home }) => {
  const [open, closed] = [await ramet.createRepository({ name: "open" }), await ramet.createRepository()];
  const token = await ramet.createToken({ repository: "open", access: "read" });
  assert.deepEqual(token.scope, { repository: open.id, access: "read" });
  await using reader = await connect({ home, token: token.secret });
  const same = await reader.getRepository("open");
  assert.equal(same.id, open.id);
  await fails(same.delete(), "permissionDenied");
  await fails(reader.getRepository(closed.id), "notFound");
});

nodeTest("grants are given, replaced and revoked", async (ramet) => {
  const { id } = await ramet.createRepository({ name: "shop" });
  const url = "https://git.example/lib.git";
  const vm = await ramet.create({
    grants: [{ repository: "shop" }, { repository: { url, password: "secret" }, access: "write" }],
  });
  const grants = async () =>
    Object.fromEntries((await vm.info()).grants.map(({ repository, access }) => [repository, access]));
  assert.deepEqual(await grants(), { [id]: "read", [url]: "write" });
  await vm.update({ grant: [{ repository: "shop", access: "write" }], revoke: [url] });
  assert.deepEqual(await grants(), { [id]: "write" });
});
