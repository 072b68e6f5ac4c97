import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable

from rig import NodeTest, free_port, listed

import ramet


class FilesTest(NodeTest):
    async def asyncSetUp(self) -> None:
        await super().asyncSetUp()
        self.files = (await self.create()).files
        self.path = str(self.directory / "file")

    async def test_each_kind_of_content_is_written(self) -> None:
        await self.files.write(self.path, "é")
        self.assertEqual(await self.files.read_text(self.path), "é")
        await self.files.write(self.path, b"")
        self.assertEqual(await self.files.read(self.path), b"")
        data = os.urandom(9 << 20)
        (self.directory / "local").write_bytes(data)
        await self.files.write(self.path, self.directory / "local")
        await self.files.write(f"{self.path}.copy", self.files.stream(self.path))
        self.assertTrue(await self.files.read(f"{self.path}.copy") == data)
        self.assertEqual(await self.files.read(self.path, offset=5, limit=3), data[5:8])

    async def test_a_broken_transfer_leaves_no_half_file(self) -> None:
        async def breaking() -> AsyncIterator[bytes]:
            yield b"half"
            raise EOFError

        await self.files.write(self.path, "whole")
        with self.assertRaises(EOFError):
            await self.files.write(self.path, breaking())
        with self.assertRaises(ramet.FileNotFound):
            await self.files.stream(f"{self.path}.none").save(self.directory / "saved")
        self.assertEqual(await self.files.read(self.path), b"whole")
        self.assertEqual(os.listdir(self.directory), ["file"])

    async def test_files_are_arranged(self) -> None:
        folder = f"{self.directory}/a/b"
        await self.files.make_directory(folder, mode=0o700)
        await self.files.write(self.path, "abc", mode=0o600)
        await self.files.rename(self.path, f"{folder}/moved")
        await self.files.set_mode(f"{folder}/moved", 0o640)
        await self.files.make_link(f"{folder}/link", "moved")
        target = await self.files.stat(f"{folder}/link")
        self.assertEqual((target.kind, target.mode, target.size_bytes), ("file", 0o640, 3))
        self.assertEqual((await self.files.stat(f"{folder}/link", follow_links=False)).link_target, "moved")
        await self.files.remove(f"{self.directory}/a", recursive=True)
        self.assertEqual(os.listdir(self.directory), [])
        with self.assertRaises(ramet.FileNotFound):
            await self.files.remove(folder)

    async def test_a_list_goes_over_pages(self) -> None:
        names = [f"{number:03}" for number in range(250)]
        for name in names:
            (self.directory / name).touch()
        self.assertEqual([entry.name async for entry in self.files.list(str(self.directory))], names)

    async def test_a_name_that_is_not_utf8_can_be_passed_back(self) -> None:
        (self.directory / os.fsdecode(b"caf\xe9")).write_text("latin")
        [entry] = await listed(self.files.list(str(self.directory)))
        self.assertEqual(await self.files.read(f"{self.directory}/{entry.name}"), b"latin")
        with self.assertRaisesRegex(ramet.FileNotFound, "caf"):
            await self.files.read(f"{self.directory}/{entry.name}.none")

    async def test_a_watch_tells_of_changes(self) -> None:
        (self.directory / "inner").mkdir()
        async with await self.files.watch(str(self.directory), recursive=True) as changes:
            (self.directory / "inner/new").mkdir()
            self.assertEqual(await anext(changes), ramet.FileChange("created", "inner/new"))


Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class PortTest(NodeTest):
    """The stand-in's loopback is this host's."""

    async def listen(self, serve: Serve) -> int:
        async def serve_and_close(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with contextlib.closing(writer):
                await serve(reader, writer)

        server = await self.enterAsyncContext(await asyncio.start_server(serve_and_close, "127.0.0.1", 0))
        port: int = server.sockets[0].getsockname()[1]
        return port

    async def test_a_port_stream_closes_one_direction_at_a_time(self) -> None:
        async def shout(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            writer.write((await reader.read()).upper())

        vm = await self.create()
        async with await vm.connect(await self.listen(shout)) as stream:
            await stream.write("hello")
            await stream.end()
            self.assertEqual(await stream.read(), b"HELLO")
        with self.assertRaises(ramet.PortClosed):
            await vm.connect(free_port())

    async def test_a_dropped_port_stream_is_closed(self) -> None:
        closed = asyncio.Event()

        async def await_end(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            await reader.read()
            closed.set()

        stream = await (await self.create()).connect(await self.listen(await_end))
        await stream.write("open")
        self.assertFalse(closed.is_set())
        del stream
        await closed.wait()

    async def test_a_preview_is_fetched_though_its_name_is_not_resolved(self) -> None:
        async def echo_first_line(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            line = (await reader.readuntil(b"\r\n\r\n")).split(b"\r\n")[0]
            writer.write(b"HTTP/1.1 201 Made\r\nX-Own: a\r\nContent-Length: %d\r\n\r\n%s" % (len(line), line))

        vm = await self.create()
        port = await self.listen(echo_first_line)
        preview = await vm.preview(port, lifetime="1h")
        self.assertRegex(preview.url, rf"^http://{port}-{vm.id}\.localhost:\d+/\?ramet_token=")
        self.assertNotIn(preview.token, repr(preview))
        response = await preview.fetch("/a?b=c", method="DELETE")
        self.assertEqual((response.status, response.text), (201, "DELETE /a?b=c HTTP/1.1"))
        self.assertEqual(response.headers["x-own"], "a")
        self.assertEqual((await preview.fetch(headers={"X-Ramet-Token": "wrong"})).status, 401)

        await vm.revoke_previews()
        self.assertEqual((await preview.fetch()).status, 401)
