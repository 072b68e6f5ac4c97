"""An agent: one VM with a clone is forked three ways, and the forks push three branches in parallel."""

import asyncio
import sys

import ramet

TASKS = {
    "add": "def add(a, b):\n    return a + b\n",
    "subtract": "def subtract(a, b):\n    return a - b\n",
    "multiply": "def multiply(a, b):\n    return a * b\n",
}

FIRST_PUSH = """
set -e
cd "$(mktemp --directory)"
git init --initial-branch=main
echo '# Calculator' > README.md
git add .
git -c user.name=Owner -c user.email=owner@example.com commit --message='Start the calculator'
git push "$URL" main
"""

PUSH_BRANCH = 'git switch --create "$TASK" && git add . && git commit --message="Write $TASK" && git push'


async def push_first_commit(client: ramet.Client, repository: ramet.Repository) -> None:
    async with await client.create(grants=[{"repository": repository.id, "access": "write"}]) as vm:
        [grant] = (await vm.info()).grants
        await vm.exec(FIRST_PUSH, environment={"URL": grant.guest_url}, check=True)


async def work(vm: ramet.Vm, task: str) -> None:
    """This is where a model would think."""
    await vm.files.write(f"{task}.py", TASKS[task])
    await vm.exec(PUSH_BRANCH, environment={"TASK": task}, check=True)
    print(f"{vm.id} pushed {task}")


async def main() -> None:
    async with ramet.connect() as client, await client.create_repository() as repository:
        await push_first_commit(client, repository)

        # The VMs have no network and no credential. Git reaches this one repository, and nothing else.
        spec: ramet.Spec = {
            "repositories": [{"repository": repository.id, "access": "write"}],
            "egress": "none",
        }
        async with await client.create(spec, on_output=print) as vm, await vm.fork(count=3) as forks:
            print(f"{vm.id} paused for {forks.pause.total_seconds() * 1000:.0f} ms to fork")
            await asyncio.gather(*(work(fork, task) for fork, task in zip(forks, TASKS, strict=True)))

        for task in TASKS:
            changed = [file.path for file in await repository.diff(f"main...{task}")]
            print(f"branch {task} changes {', '.join(changed)}")
            if changed != [f"{task}.py"]:
                sys.exit(f"expected only {task}.py")


if __name__ == "__main__":
    asyncio.run(main())
