import asyncio
import os
import subprocess

from rig import NodeTest, listed

import ramet

PUSH = "git -c credential.helper='!f() { echo username=git; echo password=$TOKEN; }; f' push --quiet $URL"
HISTORY = f"""
git init --quiet --initial-branch=main
git config user.name Ann
git config user.email ann@example.com
mkdir src
echo one > src/a.txt
head -c 3000000 /dev/urandom > large
git add .
git commit --quiet --message=First
git branch old
echo two > src/a.txt
git mv large moved
git commit --quiet --all --message=Second
{PUSH} main old
"""


class RepositoryTest(NodeTest):
    async def asyncSetUp(self) -> None:
        await super().asyncSetUp()
        self.repository = await self.enterAsyncContext(await self.client.create_repository("app"))
        self.events = await self.client.subscribe()
        token = await self.client.create_token(self.repository, access="write")
        self.assertEqual(token.info.scope, ramet.Scope("repository", self.repository.id, "write"))
        variables = {
            "URL": (await self.repository.info()).url or "",
            "TOKEN": token.secret,
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_SYSTEM": os.devnull,
        }
        self.environment = {"PATH": os.environ["PATH"], **variables}
        await self.run_git(HISTORY)

    async def run_git(self, script: str) -> None:
        await asyncio.to_thread(
            subprocess.run, ["sh", "-ec", script], cwd=self.directory, env=self.environment, check=True
        )

    async def test_history_is_read_without_a_vm(self) -> None:
        second, first = await listed(self.repository.list_commits())
        self.assertEqual((second.message.strip(), second.parents), ("Second", [first.id]))
        self.assertEqual((first.author.name, first.author.email), ("Ann", "ann@example.com"))
        self.assertEqual(await listed(self.repository.list_commits("old", path="src")), [first])
        branches = await listed(self.repository.list_branches())
        self.assertEqual(branches, [ramet.Branch("main", second.id), ramet.Branch("old", first.id)])

    async def test_a_deleted_branch_is_restored(self) -> None:
        branches = await listed(self.repository.list_branches())
        await self.run_git(f"{PUSH} :old")
        [kept] = await listed(self.repository.list_overwritten())
        self.assertEqual((kept.name, kept.object), ("refs/heads/old", branches[1].commit))
        self.assertEqual(await self.repository.restore(kept.id), kept)
        self.assertEqual(await listed(self.repository.list_branches()), branches)

    async def test_a_diff_of_many_pages_comes_whole(self) -> None:
        await self.run_git(f"touch $(seq 2500); git add .; git commit -qm Many; {PUSH} HEAD:refs/heads/many")
        self.assertEqual(len(await self.repository.diff("main...many")), 2500)

    async def test_trees_files_and_diffs_are_read(self) -> None:
        root = [(entry.name, entry.kind) async for entry in self.repository.list_tree()]
        self.assertEqual(root, [("moved", "file"), ("src", "directory")])
        self.assertEqual(await self.repository.read_text("src/a.txt", revision="main~1"), "one\n")
        large = (self.directory / "moved").read_bytes()
        self.assertTrue(await self.repository.stream_file("moved").read() == large)
        self.assertEqual(
            await self.repository.diff(base="old"),
            [
                ramet.ChangedFile("renamed", "moved", "large"),
                ramet.ChangedFile("modified", "src/a.txt", None),
            ],
        )
        self.assertEqual((await listed(self.repository.patch().lines()))[-2:], ["-one", "+two"])
        with self.assertRaisesRegex(ramet.NotFound, "nowhere"):
            await self.repository.read_file("moved", revision="nowhere")
        with self.assertRaises(ramet.FileNotFound):
            await self.repository.read_file("large")

    async def test_a_push_is_an_event(self) -> None:
        event = await anext(self.events)
        self.assertEqual(
            (event.kind, event.subject, event.vm), ("repository_pushed", self.repository.id, None)
        )
        changes = [(change.name, change.before) for change in event.push.changes] if event.push else None
        self.assertEqual(changes, [("refs/heads/main", None), ("refs/heads/old", None)])

    async def test_a_repository_is_found_listed_and_forked(self) -> None:
        self.assertEqual(await self.client.get_repository("app"), self.repository)
        with self.assertRaises(ramet.AlreadyExists):
            await self.client.create_repository("app")
        async with await self.client.create_repository("copy", origin="app") as copy:
            self.assertEqual(await copy.read_text("src/a.txt"), "two\n")
            self.assertEqual([info.name async for info in self.client.list_repositories()], ["app", "copy"])

    async def test_grants_are_given_and_revoked(self) -> None:
        vm = await self.create({"grants": [{"repository": "app"}]})
        [grant] = (await vm.info()).grants
        self.assertEqual((grant.repository, grant.access), (self.repository.id, "read"))
        [grant] = (await vm.update(grant=[{"repository": "app", "access": "write"}])).grants
        self.assertEqual(grant.access, "write")
        self.assertEqual((await vm.update(revoke=["app"])).grants, [])
