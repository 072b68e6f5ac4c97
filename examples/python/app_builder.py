"""An app builder: a repository becomes a running Bun app, which is edited, previewed and pushed."""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import ramet

APP = {
    "server.ts": 'Bun.serve({ fetch: () => new Response(Bun.file("index.html")) });\n',
    "index.html": "<h1>Hello</h1>\n",
}
EDITED = "<h1>Hello from the builder</h1>\n"

FIRST_PUSH = """
git init --quiet --initial-branch=main
git add .
git -c user.name=Builder -c user.email=builder@example.com commit --quiet --message='Start the app'
git -c credential.helper= -c credential.helper='!f() { echo username=git; echo password=$TOKEN; }; f' \
    push --quiet "$URL" main
"""


def push_first_commit(url: str, token: str) -> None:
    """With this machine's own git. The token is the password."""
    with tempfile.TemporaryDirectory() as directory:
        for name, text in APP.items():
            Path(directory, name).write_text(text)
        environment = os.environ | {"URL": url, "TOKEN": token}
        subprocess.run(["sh", "-ec", FIRST_PUSH], cwd=directory, env=environment, check=True)


def expect(what: str, actual: str, expected: str) -> None:
    print(f"{what}: {actual.strip()}")
    if actual != expected:
        sys.exit(f"expected {expected.strip()}")


async def main() -> None:
    async with ramet.connect() as client, await client.create_repository() as repository:
        url = (await repository.info()).url or sys.exit("the node has no HTTP gateway")
        token = await client.create_token(repository, access="write", lifetime="1h")
        await asyncio.to_thread(push_first_commit, url, token.secret)

        async with await client.create(
            ramet.bun(),
            repositories=[{"repository": repository.id, "access": "write"}],
            dev_server={"command": "bun --hot server.ts"},
            on_output=print,
        ) as vm:
            preview = await vm.preview()
            print(f"{vm.id} serves {preview.origin}")
            expect("the preview", (await preview.fetch()).text, APP["index.html"])

            await vm.files.write("index.html", EDITED)
            expect("after the edit", (await preview.fetch()).text, EDITED)

            await vm.exec("git commit --all --message='Change the greeting' && git push", check=True)

        expect("in the repository", await repository.read_text("index.html"), EDITED)


if __name__ == "__main__":
    asyncio.run(main())
