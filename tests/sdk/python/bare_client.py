"""Creates a VM, runs a command and forks, with nothing but pycapnp and the schema.

Usage: RAMET_HOME=... bare_client.py SCHEMA_DIR
"""

import asyncio
import os
import secrets
import sys
from pathlib import Path
from typing import Any

import capnp  # type: ignore[import-untyped]


async def run(api: Any, vm: Any, *argv: str) -> str:
    output = bytearray()

    class Sink(api.ByteSink.Server):  # type: ignore[misc]
        async def write(self, data: bytes, **_: object) -> None:
            output.extend(data)

        async def end(self, **_: object) -> None:
            pass

    started = await vm.exec(command={"argv": list(argv)}, stdout=Sink(), stderr=Sink())
    ending = (await started.process.wait()).exit.to_dict()
    if ending != {"code": 0}:
        sys.exit(f"{argv} ended with {ending}: {output.decode()}")
    return output.decode()


async def main(schema: Path) -> None:
    api = capnp.load(str(schema / "api.capnp"), imports=[str(Path(capnp.__file__).parents[1])])
    stream = await capnp.AsyncIoStream.create_unix_connection(f"{os.environ['RAMET_HOME']}/ramet.sock")
    tenant = capnp.TwoPartyClient(stream).bootstrap().cast_as(api.Gateway).login(token="").tenant
    word = secrets.token_hex(8)
    path = f"/dev/shm/{word}"

    parent = await tenant.create()
    vms = [parent.vm]
    try:
        print("created", parent.info.id)
        await run(api, parent.vm, "sh", "-c", f"printf {word} > {path}")
        [fork] = (await parent.vm.fork(count=1)).forks
        vms.append(fork.vm)
        print("forked", fork.info.id)
        found = await run(api, fork.vm, "sh", "-c", f"cat {path} && rm {path}")
        if found != word:
            sys.exit(f"the fork has {found!r} in {path}, and its parent wrote {word!r}")
        print("the fork has its parent's file")
    finally:
        for vm in vms:
            await vm.delete()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    asyncio.run(capnp.run(main(Path(sys.argv[1]))))
