"""Makes and drops handles on one connection, for whoever watches the node's memory meanwhile.

Usage: RAMET_HOME=... handles.py COUNT VM

It prints "ready" after a warm-up and "done" after COUNT more handles, and waits for a line after each.
"""

import asyncio
import sys

import ramet

WARM_UP_HANDLES = 1000


async def make_and_drop(client: ramet.Client, vm_id: str, count: int) -> None:
    vm = await client.get_vm(vm_id)
    for number in range(count):
        match number % 4:
            case 0:
                vm = await client.get_vm(vm_id)
                await vm.info()
            case 1:
                # Any call would start a process in the guest, so this only fetches the capability.
                await vm.files_as("root")._handle.find()
            case 2:
                await client.subscribe()
            case 3:
                await client.admin.act_as("default")


async def report(client: ramet.Client, word: str) -> None:
    await client.node.info()  # The releases go out before this is answered.
    print(word, flush=True)
    await asyncio.to_thread(sys.stdin.readline)


async def main(count: int, vm_id: str) -> None:
    async with ramet.connect(reconnect_timeout=0) as client:
        await make_and_drop(client, vm_id, WARM_UP_HANDLES)
        await report(client, "ready")
        await make_and_drop(client, vm_id, count)
        await report(client, "done")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(int(sys.argv[1]), sys.argv[2]))
