"""Plays a model that fixes a failing test in one of three forks, through the official MCP client.

It runs against the node in RAMET_HOME, which needs a real guest.
"""

import asyncio
import os
import sys
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters

import ramet

TOOLS = {
    "create_vm",
    "run_command",
    "read_file",
    "write_file",
    "fork_vm",
    "snapshot_vm",
    "roll_back",
    "preview_port",
}
TEST = "from calc import mean\nassert mean([1, 2]) == 1.5\n"
MEAN = "def mean(numbers):\n    return {}\n"
FIXES = ["sum(numbers) // len(numbers)", "sum(numbers) / len(numbers)", "max(numbers)"]


async def play(client: Client, foreign_vm: str) -> None:
    async def call(tool: str, **arguments: object) -> Any:
        result = await client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        assert result.structured_content is not None
        return result.structured_content.get("result", result.structured_content)

    async def passes(vm: str) -> bool:
        ran = await call("run_command", vm=vm, command="python3 -B test_calc.py", directory="/calc")
        return bool(ran["exit_code"] == 0)

    assert {tool.name for tool in (await client.list_tools()).tools} >= TOOLS
    vm = await call("create_vm")
    await call("write_file", vm=vm, path="/calc/test_calc.py", text=TEST)
    await call("write_file", vm=vm, path="/calc/calc.py", text=MEAN.format("sum(numbers)"))
    assert not await passes(vm)

    forks = await call("fork_vm", vm=vm, count=3)
    for fork, fix in zip(forks, FIXES, strict=True):
        await call("write_file", vm=fork, path="/calc/calc.py", text=MEAN.format(fix))
    assert [await passes(fork) for fork in forks] == [False, True, False]

    winner = forks[1]
    snapshot = await call("snapshot_vm", vm=winner)
    await call("run_command", vm=winner, command="rm -r /calc")
    await call("roll_back", vm=winner, snapshot=snapshot)
    assert (await call("read_file", vm=winner, path="/calc/calc.py"))["text"] == MEAN.format(FIXES[1])
    assert f"8000-{winner}." in await call("preview_port", vm=winner, port=8000)

    flood = (await call("run_command", vm=vm, command="seq 500000 | tee /flood"))["output"]
    assert (
        len(flood) < 17_000 and flood.startswith("1\n") and flood.endswith("500000\n") and "left out" in flood
    )
    assert (await call("read_file", vm=vm, path="/flood"))["next_offset"] == 65536

    for arguments, cause in [
        ({"vm": foreign_vm}, "not made with these tools"),
        ({"vm": vm}, "No such file"),
        ({"vm": vm, "path": "~/notes"}, "without a ~"),
        ({"vm": vm, "path": "/bin/true"}, "is no text"),
    ]:
        refused = await client.call_tool("read_file", {"path": "/missing", **arguments})
        assert refused.is_error and cause in str(refused.content), refused.content
    for each in [vm, *forks]:
        await call("delete_vm", vm=each)
    assert await call("list_vms") == []


async def main() -> None:
    server = StdioServerParameters(
        command=str(Path(sys.executable).with_name("ramet-mcp")), env=dict(os.environ)
    )
    async with ramet.connect() as node, await node.create() as foreign, Client(server) as client:
        await play(client, foreign.id)
        assert [snapshot async for snapshot in node.list_snapshots(labels={"ramet/api": "mcp"})] == []
    print("fixed")


asyncio.run(main())
