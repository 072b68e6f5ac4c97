import asyncio
import signal
from collections.abc import AsyncIterator

from rig import NodeTest, eventually, is_alive, listed

import ramet


class CommandTest(NodeTest):
    async def asyncSetUp(self) -> None:
        await super().asyncSetUp()
        self.vm = await self.create()

    async def test_a_string_goes_to_bash_and_a_list_stays_text(self) -> None:
        result = await self.vm.exec("echo {a,b}; echo oops >&2; exit 3")
        self.assertEqual((result.stdout, result.stderr, result.exit_code), ("a b\n", "oops\n", 3))
        self.assertEqual((await self.vm.exec(["echo", "$(id) {a,b}"])).stdout, "$(id) {a,b}\n")

    async def test_options_reach_the_command(self) -> None:
        result = await self.vm.exec(
            'echo "$PWD $WORD"; cat', directory=str(self.directory), environment={"WORD": "é"}, stdin="in"
        )
        self.assertEqual(result.stdout, f"{self.directory} é\nin")

    async def test_each_ending_is_told_apart(self) -> None:
        killed = await self.vm.exec("kill -TERM $$")
        self.assertEqual((killed.exit_code, killed.signal, killed.timed_out), (143, signal.SIGTERM, False))
        late = await self.vm.exec("sleep 60", timeout="50ms")
        self.assertEqual((late.exit_code, late.signal, late.timed_out), (124, None, True))
        with self.assertRaisesRegex(ramet.CommandFailed, "exited with 2:\nwhy") as raised:
            await self.vm.exec("echo why >&2; exit 2", check=True)
        self.assertEqual(raised.exception.result.stderr, "why\n")

    async def test_what_is_missing_has_its_own_error(self) -> None:
        with self.assertRaises(ramet.ProgramNotFound):
            await self.vm.exec(["no-such-program"])
        with self.assertRaises(ramet.DirectoryNotFound):
            await self.vm.exec("true", directory=str(self.directory / "none"))
        with self.assertRaises(ramet.UserNotFound):
            await self.vm.exec("true", user="no-such-user")

    async def test_large_streams_arrive_whole_beside_other_commands(self) -> None:
        data = bytes(range(256)) * 40_000
        large, *small = await asyncio.gather(
            self.vm.exec("tee >(cat >&2); wait $!", stdin=data),
            *(self.vm.exec(["echo", str(number)], stdin="unread") for number in range(20)),
        )
        self.assertTrue(large.stdout_bytes == data and large.stderr_bytes == data)
        self.assertEqual([int(result.stdout) for result in small], list(range(20)))

    async def test_a_process_is_talked_to_line_by_line(self) -> None:
        async with await self.vm.open_process('while read -r line; do echo "<$line>" >&2; done') as process:
            lines = process.stdout.lines()
            await process.stdin.write("one\n")
            self.assertEqual(await anext(lines), "<one>")
            await process.stdin.write("é".encode()[:1])
            await process.stdin.write("é\n".encode()[1:])
            await process.stdin.end()
            self.assertEqual(await listed(lines), ["<é>"])
            self.assertTrue((await process.wait()).ok)

    async def test_output_that_is_not_read_holds_the_command_back(self) -> None:
        size, ended = 64 << 20, self.directory / "ended"
        async with await self.vm.open_process(f"head -c {size} /dev/zero; touch {ended}") as process:
            # Unhindered, it would end well before this does.
            await self.vm.exec(f"head -c {2 * size} /dev/zero", max_output=2 * size)
            self.assertFalse(ended.exists())
            self.assertEqual(sum([len(chunk) async for chunk in process.stdout]), size)
        self.assertTrue(ended.exists())

    async def test_the_end_of_the_output_waits_for_a_late_reader(self) -> None:
        for size in range(200_000, 600_000, 25_000):
            script = f"head -c {size} /dev/zero; for n in 1 2 3 4 5; do /bin/echo; done"
            async with await self.vm.open_process(script) as process:
                await self.vm.exec(script)  # This lets the first one get as far as it can.
                self.assertEqual(len(await process.stdout.read()), size + 5)

    async def test_input_is_taken_no_faster_than_it_is_read(self) -> None:
        taken = 0

        async def endless() -> AsyncIterator[bytes]:
            nonlocal taken
            while True:
                taken += 1 << 16
                yield bytes(1 << 16)

        self.assertTrue((await self.vm.exec("sleep 60", stdin=endless(), timeout="500ms")).timed_out)
        self.assertLess(taken, 16 << 20)

    async def test_an_input_that_fails_is_raised(self) -> None:
        with self.assertRaises(FileNotFoundError):
            await self.vm.exec("cat", stdin=self.directory / "none")

    async def test_a_terminal_is_resized(self) -> None:
        script = "stty -echo; stty size; read -r; stty size"
        async with await self.vm.open_process(script, terminal={"columns": 100}) as process:
            lines = process.stdout.lines()
            self.assertEqual(await anext(lines), "24 100")
            await process.resize(columns=90, rows=30)
            await process.stdin.write("\n")
            self.assertEqual(await anext(lines), "30 90")

    async def test_a_signal_reaches_a_process(self) -> None:
        async with await self.vm.open_process(["sleep", "60"]) as process:
            await process.signal(signal.SIGINT)
            self.assertEqual((await process.wait()).signal, signal.SIGINT)

    async def test_a_spawned_command_is_listed_attached_and_signalled(self) -> None:
        id = await self.vm.spawn("echo early; exec sleep 60")
        self.assertEqual([(each.id, each.running) for each in await self.vm.list_commands()], [(id, True)])
        async with await self.vm.attach(id) as process:
            self.assertEqual((await anext(process.stdout), process.lost_bytes), (b"early\n", 0))
            await self.vm.signal_command(id, signal.SIGKILL)
            self.assertEqual((await process.wait()).signal, signal.SIGKILL)

    async def test_cancelling_exec_kills_the_command(self) -> None:
        pid = self.directory / "pid"
        running = asyncio.create_task(self.vm.exec(f"echo $$ > {pid}.new; mv {pid}.new {pid}; exec sleep 60"))
        await eventually("the command began", pid.exists)
        running.cancel()
        await eventually("the command ended", lambda: not is_alive(int(pid.read_text())))

    async def test_a_closed_process_says_so(self) -> None:
        process = await self.vm.open_process(["sleep", "60"])
        waiting = asyncio.create_task(process.wait())
        process.close()
        for use in (waiting, process.stdout.read(), process.stdin.write("late")):
            with self.assertRaisesRegex(ramet.WrongState, "closed"):
                await use
