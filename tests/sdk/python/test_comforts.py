import ast
import asyncio
import inspect
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import NodeTest

import ramet
import ramet.sync


class ComfortsTest(NodeTest):
    async def test_names_labels_sizes_and_stats(self) -> None:
        vm = await self.create({"name": "web", "lifetime": "1h"})
        self.assertEqual((await self.client.get_vm("web")).id, vm.id)
        self.assertIsNotNone((await vm.info()).expires)
        forks = await vm.fork(names=["left", "right"], labels={"run": "1"})
        self.assertEqual([(await each.info()).name for each in forks], ["left", "right"])
        self.assertEqual(await self.client.delete_vms(labels={"run": "1"}), 2)

        next_size = (await vm.resize(cpus=2)).next_size
        self.assertEqual(next_size and next_size.cpus, 2)
        self.assertGreater((await vm.stats()).private_memory_bytes, 0)

        granted = await vm.update(grant_services=[{"name": "a", "url": "http://server.test", "key": "k"}])
        self.assertEqual(granted.grants[0].guest_url, "http://127.0.0.1:702/service/a")
        self.assertFalse((await vm.update(revoke_services=["a"])).grants)

    async def test_a_folder_goes_there_and_back(self) -> None:
        vm = await self.create()
        (self.directory / "here/deep").mkdir(parents=True)
        (self.directory / "here/deep/run").write_text("text")
        (self.directory / "here/deep/run").chmod(0o750)
        (self.directory / "here/link").symlink_to("deep/run")
        there = f"{self.directory}/missing/there"
        await vm.files.upload_folder(self.directory / "here", there)
        await vm.files.write(f"{there}/new/parent/file", "more")
        self.assertEqual(await vm.files.stream(f"{there}/new/parent/file").text(), "more")

        back = self.directory / "back"
        await vm.files.download_folder(there, back)
        self.assertEqual((back / "new/parent/file").read_text(), "more")
        self.assertEqual((back / "deep/run").stat().st_mode & 0o777, 0o750)
        self.assertEqual(os.readlink(back / "link"), "deep/run")

    async def test_collected_output_has_a_cap(self) -> None:
        vm = await self.create()
        with self.assertRaisesRegex(ramet.NoCapacity, "max_output"):
            await vm.exec("yes", max_output="1M")

    async def test_an_ended_command_can_be_read_again(self) -> None:
        vm = await self.create()
        command = await vm.spawn("echo done; exit 3")
        for _ in range(2):
            result = await (await vm.attach(command)).communicate()
            self.assertEqual((result.stdout, result.exit_code), ("done\n", 3))

    async def test_the_blocking_client_works_from_any_thread(self) -> None:
        def work() -> None:
            with ramet.sync.connect(home=self.node.home) as client, client.create() as vm:
                with vm.fork(4) as forks, ThreadPoolExecutor() as pool:
                    printed = pool.map(lambda fork: fork.exec(["echo", fork.id]).stdout.strip(), forks)
                    self.assertEqual(list(printed), [fork.id for fork in forks])
                self.assertEqual([info.id for info in client.list_vms()], [vm.id])
                vm.files.write(f"{self.directory}/file", iter([b"one\n", b"two\n"]))
                self.assertEqual(vm.files.stream(f"{self.directory}/file").text(), "one\ntwo\n")
                with self.assertRaises(ramet.NotFound):
                    client.get_vm("nobody")

        await asyncio.to_thread(work)

    async def test_a_watch_can_be_polled_for_what_a_detached_command_writes(self) -> None:
        vm = await self.create()
        watch = await vm.files.watch(str(self.directory))
        self.assertEqual(await watch.poll(), [])
        id = await vm.spawn('mkdir "$(cat)"', directory=str(self.directory))
        await vm.send_to_command(id, "made", end=True)
        await (await vm.attach(id)).wait()
        self.assertEqual(await watch.poll(), [ramet.FileChange("created", "made")])

    def test_every_public_name_is_documented(self) -> None:
        bare = []
        for file in Path(ramet.__file__).parent.glob("*.py"):
            for node in ast.parse(file.read_text()).body:
                if isinstance(node, ast.ClassDef | ast.FunctionDef) and hasattr(ramet, node.name):
                    bare += [] if ast.get_docstring(node) else [node.name]
        for name, value in inspect.getmembers(ramet, inspect.isclass):
            for member, held in vars(value).items():
                is_callable = inspect.isfunction(held) or isinstance(held, property)
                if is_callable and not member.startswith("_") and not held.__doc__:
                    bare.append(f"{name}.{member}")
        self.assertEqual(bare, [])
