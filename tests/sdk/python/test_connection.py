import asyncio
import gc
import os
import subprocess
from pathlib import Path
from typing import ClassVar
from unittest import mock

from rig import NodeTest, eventually, free_port, listed

import ramet


class FindingTest(NodeTest):
    async def assert_finds_the_node(self, **variables: str) -> None:
        with mock.patch.dict(os.environ, variables):
            async with ramet.connect() as client:
                self.assertEqual((await client.node.info()).id, (await self.client.node.info()).id)

    async def test_the_node_is_found_where_the_command_line_looks(self) -> None:
        await self.assert_finds_the_node(RAMET_HOME=str(self.node.home))
        state = self.directory / ".local/state"
        state.mkdir(parents=True)
        (state / "ramet").symlink_to(self.node.home)
        await self.assert_finds_the_node(XDG_STATE_HOME=str(state))
        await self.assert_finds_the_node(XDG_STATE_HOME="", HOME=str(self.directory))

    async def test_a_home_may_be_longer_than_a_sockets_name(self) -> None:
        (self.directory / ("long" * 30)).symlink_to(self.node.home)
        await self.assert_finds_the_node(RAMET_HOME=str(self.directory / ("long" * 30)))

    async def test_no_node_is_told_at_once(self) -> None:
        with self.assertRaisesRegex(ramet.Unavailable, f"no node runs in {self.directory}; start one"):
            await ramet.connect(home=self.directory, reconnect_timeout="1h")

    async def test_an_empty_token_does_not_become_the_administrators(self) -> None:
        with self.assertRaisesRegex(ramet.InvalidArgument, "token is empty"):
            await self.connect(token="")

    async def test_a_client_that_is_never_closed_ends_with_its_loop(self) -> None:
        vm = await self.create()

        async def leave_open() -> ramet.Process:
            client = await ramet.connect(home=self.node.home)
            process = await (await client.get_vm(vm.id)).open_process(["yes"])
            await anext(process.stdout)
            return process

        def run_twice() -> None:
            processes = [asyncio.run(leave_open()) for _ in range(2)]
            processes.clear()
            gc.collect()

        async def none_runs() -> bool:
            return not any(command.running for command in await vm.list_commands())

        await asyncio.to_thread(run_twice)
        await eventually("the commands ended", none_runs)


class TlsTest(NodeTest):
    port: ClassVar[int]

    @classmethod
    def configure(cls, home: Path) -> str:
        make = "openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost"
        names = ["-addext", "subjectAltName=DNS:localhost"]
        subprocess.run([*make.split(), *names], cwd=home, capture_output=True, check=True)
        cls.port = free_port()
        return f"[api]\nlisten = '127.0.0.1:{cls.port}'\ncertificate = 'cert.pem'\nprivate_key = 'key.pem'\n"

    async def asyncSetUp(self) -> None:
        await super().asyncSetUp()
        variables = {
            "RAMET_ADDRESS": f"localhost:{self.port}",
            "RAMET_CA_FILE": str(self.node.home / "cert.pem"),
            "RAMET_TOKEN": (self.node.home / "admin.token").read_text() + "\r\n",
        }
        self.enterContext(mock.patch.dict(os.environ, variables))

    async def test_streams_pass_and_a_killed_node_is_noticed(self) -> None:
        async with ramet.connect() as client, await client.create() as vm:
            data = os.urandom(8 << 20)
            self.assertTrue((await vm.exec(["cat"], stdin=data)).stdout_bytes == data)
            process = await vm.open_process(["yes"])
            reading = asyncio.create_task(process.stdout.save(self.directory / "output"))
            await self.node.kill()
            with self.assertRaises(ramet.ConnectionLost):
                await reading
            await self.node.ramet("up")
            self.assertEqual((await vm.exec("echo back")).stdout, "back\n")

    async def test_a_wrong_token_name_or_authority_is_refused(self) -> None:
        with self.assertRaises(ramet.Unauthenticated):
            await ramet.connect(token="wrong")
        with self.assertRaisesRegex(ramet.Unavailable, "mismatch(?!.*RAMET_CA_FILE)"):
            await ramet.connect(address=f"127.0.0.1:{self.port}")
        with self.assertRaisesRegex(ramet.InvalidArgument, "HOST:PORT"):
            await ramet.connect(address="localhost")
        del os.environ["RAMET_CA_FILE"]
        with self.assertRaisesRegex(ramet.Unavailable, "set RAMET_CA_FILE"):
            await ramet.connect()


class RestartTest(NodeTest):
    async def test_handles_and_events_go_on_after_a_restart(self) -> None:
        events = await self.client.subscribe()
        vm = await self.create()
        path = str(self.directory / "file")
        await vm.files.write(path, "kept")
        self.assertEqual((await anext(events)).kind, "vm_created")

        link = await self.client._session.link()
        await self.client.node.shut_down()
        # A command that is sent before then may have begun, so the client would not send it again.
        await eventually("the client lost its connection", lambda: not link.alive)
        waiting = asyncio.create_task(vm.exec("echo waited"))
        await self.node.ramet("up")

        self.assertEqual((await waiting).stdout, "waited\n")
        self.assertEqual(await vm.files.read(path), b"kept")
        await vm.delete()
        seen = [await anext(events)]
        while seen[-1].kind != "vm_deleted":
            seen.append(await anext(events))
        self.assertIn("node_shut_down", [event.cause for event in seen])
        stored = await self.client.subscribe(seen[0].cursor)
        self.assertEqual(seen[1:], [await anext(stored) for _ in seen[1:]])

    async def test_a_command_and_a_watch_are_found_again_after_a_crash(self) -> None:
        vm = await self.create()
        process = await vm.open_process(["cat"])
        changes = await vm.files.watch(str(self.directory))

        await self.node.kill()
        with self.assertRaises(ramet.ConnectionLost):
            await process.wait()
        await self.node.ramet("up")

        self.assertEqual((await (await vm.attach(process.id)).communicate("again")).stdout, "again")
        self.assertEqual(await anext(changes), ramet.FileChange("overflow", ""))
        (self.directory / "new").mkdir()
        self.assertEqual(await anext(changes), ramet.FileChange("created", "new"))

    async def test_a_client_gives_up_on_a_node_that_stays_away_and_works_when_it_is_back(self) -> None:
        async with ramet.connect(home=self.node.home, reconnect_timeout="100ms") as client:
            await self.node.kill()
            with self.assertRaisesRegex(ramet.Unavailable, "no node runs"):
                await client.node.info()
            await self.node.ramet("up")
            self.assertEqual((await client.node.info()).running_vms, 0)


class LostAnswerTest(NodeTest):
    async def test_a_call_that_creates_is_repeated_and_creates_once(self) -> None:
        tap, client = await self.through_tap()
        tap.lose_answer_to("doomed")
        async with await client.create(labels={"answer": "doomed"}) as vm:
            self.assertEqual([info.id for info in await listed(client.list_vms())], [vm.id])
            tap.lose_answer_to("doomed")
            async with await vm.snapshot("doomed") as snapshot:
                self.assertEqual([info.id for info in await listed(client.list_snapshots())], [snapshot.id])
        self.assertEqual(tap.connections, 3)

    async def test_a_removal_that_is_repeated_succeeds(self) -> None:
        tap, client = await self.through_tap()
        vm = await client.get_vm((await self.create()).id)
        (self.directory / "doomed").touch()
        tap.lose_answer_to("doomed")
        await vm.files.remove(str(self.directory / "doomed"))
        self.assertEqual((tap.connections, (self.directory / "doomed").exists()), (2, False))

    async def test_a_command_is_not_repeated(self) -> None:
        tap, client = await self.through_tap()
        vm = await client.get_vm((await self.create()).id)
        tap.lose_answer_to("doomed")
        with self.assertRaises(ramet.ConnectionLost):
            await vm.spawn(["echo", "doomed"])
        self.assertEqual(len(await vm.list_commands()), 1)
