import asyncio
import gc
from collections import Counter
from pathlib import Path

import capnp  # type: ignore[import-untyped]
from rig import NodeTest, Tap, eventually, is_alive

import ramet

PYCAPNP = Path(capnp.__file__).parent
RPC = capnp.SchemaParser().load(str(PYCAPNP / "rpc.capnp"), imports=[str(PYCAPNP.parent)])


def messages_in(tap: Tap) -> Counter[str]:
    return Counter(str(message.which()) for message in RPC.Message.read_multiple_bytes(bytes(tap.sent)))


class HandleTest(NodeTest):
    async def asyncSetUp(self) -> None:
        await super().asyncSetUp()
        self.vm = await self.create()
        gc.disable()  # No release may wait for the collector.
        self.addCleanup(gc.enable)

    async def test_a_handle_holds_one_capability_and_no_call_until_it_is_dropped(self) -> None:
        tap, client = await self.through_tap()

        async def sent() -> Counter[str]:
            for _ in range(2):  # The second one's answer comes after all that the first set off.
                await client.node.info()
            return messages_in(tap)

        before = await sent()
        handles: list[object] = [await client.get_vm(self.vm.id) for _ in range(100)]
        handles += [await client.subscribe() for _ in range(100)]
        held = await sent() - before
        self.assertEqual(held["release"], 0)
        # Since Cap'n Proto 1.0, only the calls that return a capability need finishing.
        self.assertGreaterEqual(held["finish"], len(handles))
        handles.clear()
        self.assertEqual((await sent() - before)["release"], 200)

    async def test_a_dropped_process_is_killed_when_its_streams_are_dropped_too(self) -> None:
        process = await self.vm.open_process("echo $$; exec cat")
        stdin, stdout = process.stdin, process.stdout
        del process
        pid = int(await anext(stdout))
        await stdin.write("alive")
        self.assertEqual(await anext(stdout), b"alive")
        del stdin, stdout
        await eventually("the command ended", lambda: not is_alive(pid))

    async def test_a_process_may_be_dropped_on_another_thread(self) -> None:
        held = [await self.vm.open_process("echo $$; exec sleep 60")]
        pid = int(await anext(held[0].stdout))
        await asyncio.to_thread(held.clear)
        await eventually("the command ended", lambda: not is_alive(pid))

    async def test_a_dropped_attachment_leaves_the_command_running(self) -> None:
        id = await self.vm.spawn(["cat"])
        await self.vm.attach(id)

        async def is_detached() -> bool:
            return not (await self.vm.list_commands())[0].attached

        await eventually("the command was detached", is_detached)
        self.assertEqual((await (await self.vm.attach(id)).communicate("still here")).stdout, "still here")

    async def test_a_dropped_download_closes_the_guests_file(self) -> None:
        large = self.directory / "large"
        with large.open("wb") as file:
            file.truncate(1 << 30)
        download = self.vm.files.stream(str(large))
        await anext(download)

        async def is_open() -> bool:
            script = 'ls -l /proc/[0-9]*/fd | grep --quiet --fixed-strings "$FILE"'
            return (await self.vm.exec(script, environment={"FILE": str(large)})).ok

        async def is_closed() -> bool:
            return not await is_open()

        self.assertTrue(await is_open())
        del download
        await eventually("the file was closed", is_closed)

    async def test_closing_a_client_ends_what_it_has_open_and_no_other_client(self) -> None:
        client = await ramet.connect(home=self.node.home)
        vm = await client.get_vm(self.vm.id)
        process = await vm.open_process("echo $$; exec yes")
        pid = int(await anext(process.stdout.lines()))
        waiting = asyncio.create_task(anext(await client.subscribe()))
        await client.close()
        for use in (waiting, process.wait(), vm.info()):
            with self.assertRaises(ramet.Unavailable):
                await use
        await eventually("the command ended", lambda: not is_alive(pid))
        self.assertEqual((await self.vm.info()).state, "running")
