"""A round through a sandbox's life, with either version of E2B's SDK. One base URL is enough for it."""

import asyncio
import os
import unittest

from e2b import (
    AsyncSandbox,
    CommandExitException,
    FilesystemEventType,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxQuery,
    SandboxState,
    TimeoutException,
)

# The emulated host may first have to boot.
PATIENT = {"request_timeout": 900}
CONTENT = os.urandom(300_000)


class Blocking(unittest.TestCase):
    def test_round(self):
        metadata = {"owner": "Doe, Jane & co", "odd key %41": "é"}
        sandbox = Sandbox.create(metadata=metadata, envs={"KEPT": "a", "GIVEN": "b"}, timeout=3600, **PATIENT)
        self.addCleanup(sandbox.kill)
        self.run_commands(sandbox)
        self.move_files(sandbox)

        waiting = sandbox.commands.run("read -r word; echo got $word", background=True, stdin=True, timeout=0)
        waiting.disconnect()
        sandbox.pause()
        self.assertFalse(sandbox.is_running())
        listed = Sandbox.list(query=SandboxQuery(metadata=metadata, state=[SandboxState.PAUSED])).next_items()
        self.assertEqual(
            [(each.sandbox_id, each.metadata) for each in listed], [(sandbox.sandbox_id, metadata)]
        )
        resumed = Sandbox.connect(sandbox.sandbox_id, timeout=3600, **PATIENT)

        # The oldest SDK has no call for that.
        forks = resumed.fork(count=2, timeout=3600, **PATIENT) if hasattr(resumed, "fork") else []
        for each in [resumed, *forks]:
            self.addCleanup(each.kill)
            self.assertIn(waiting.pid, [process.pid for process in each.commands.list()])
            again = each.commands.connect(waiting.pid)
            each.commands.send_stdin(waiting.pid, f"{each.sandbox_id}\n")
            self.assertEqual(again.wait().stdout, f"got {each.sandbox_id}\n")

        self.assertTrue(sandbox.kill())
        self.assertFalse(sandbox.kill())
        self.assertFalse(sandbox.is_running())
        self.assertRaises(NotFoundException, Sandbox.connect, sandbox.sandbox_id)

    def run_commands(self, sandbox):
        pieces = []
        sandbox.commands.run(
            "echo $USER $PWD $KEPT $GIVEN; sudo id -u", envs={"GIVEN": "c"}, on_stdout=pieces.append
        )
        self.assertEqual("".join(pieces), "user /home/user a c\n0\n")
        with self.assertRaises(CommandExitException) as failed:
            sandbox.commands.run("cat; pwd >&2; exit 3", user="root", cwd="/etc")
        self.assertEqual((failed.exception.exit_code, failed.exception.stderr), (3, "/etc\n"))
        self.assertRaises(TimeoutException, sandbox.commands.run, "sleep 100", timeout=1)

        terminal = sandbox.pty.create(PtySize(rows=24, cols=80))
        sandbox.pty.resize(terminal.pid, PtySize(rows=31, cols=101))
        sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
        shown = []
        terminal.wait(on_pty=shown.append)
        self.assertIn(b"31 101", b"".join(shown))

    def move_files(self, sandbox):
        files = sandbox.files
        self.assertTrue(files.make_dir("/srv/app"))
        watch = files.watch_dir("/srv/app", recursive=True)
        files.write("/srv/app/data", CONTENT)
        files.rename("/srv/app/data", "/srv/app/moved")
        events = [(event.type.value, event.name) for event in watch.get_new_events()]
        self.assertEqual(
            list(dict.fromkeys(events)),
            [
                ("create", "data"),
                ("chmod", "data"),
                ("write", "data"),
                ("rename", "data"),
                ("create", "moved"),
            ],
        )
        watch.stop()
        self.assertEqual(files.read("/srv/app/moved", format="bytes"), CONTENT)

        files.write_files([{"path": "a/b; c.txt", "data": "one"}, {"path": "~/a/empty", "data": ""}])
        self.assertEqual(
            [(entry.path, entry.owner, entry.size) for entry in files.list("a")],
            [("/home/user/a/b; c.txt", "user", 3), ("/home/user/a/empty", "user", 0)],
        )
        files.remove("a")
        self.assertRaises(NotFoundException, files.read, "a/empty")


async def kill(sandbox):
    await sandbox.kill()


class Asynchronous(unittest.IsolatedAsyncioTestCase):
    async def test_round(self):
        sandbox = await AsyncSandbox.create(timeout=3600, **PATIENT)
        self.addAsyncCleanup(kill, sandbox)
        events = asyncio.Queue()
        watch = await sandbox.files.watch_dir("/home/user", events.put_nowait, timeout=0)
        await sandbox.files.write("data", CONTENT)
        event = await events.get()
        self.assertEqual((event.type, event.name), (FilesystemEventType.CREATE, "data"))
        await watch.stop()

        # Two clients follow one command.
        first = await sandbox.commands.run("cat", background=True, stdin=True, timeout=0)
        second = await sandbox.commands.connect(first.pid)
        await sandbox.commands.send_stdin(first.pid, "both")
        await first.close_stdin()
        self.assertEqual([(await each.wait()).stdout for each in (first, second)], ["both", "both"])

        await sandbox.pause()
        resumed = await AsyncSandbox.connect(sandbox.sandbox_id, **PATIENT)
        for each in await resumed.fork(**PATIENT) if hasattr(resumed, "fork") else [resumed]:
            self.addAsyncCleanup(kill, each)
            self.assertEqual(await each.files.read("data", format="bytes"), CONTENT)
        self.assertTrue(await sandbox.kill())
