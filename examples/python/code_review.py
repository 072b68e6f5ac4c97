"""A code review: a throwaway VM checks out a revision, runs its lint and tests, and gives a verdict."""

import asyncio
import sys

import ramet

CHECKS = {
    "lint": "python3 -W error -m compileall -q . && git show --check --oneline",
    "tests": "python3 -m unittest",
}

# A project whose main branch is sound, and a proposal that breaks it.
PUSH_PROJECT = """
set -e
cd "$(mktemp --directory)"
git init --initial-branch=main
git config user.name Author
git config user.email author@example.com
cat > prices.py <<END
def total(prices):
    return sum(prices)
END
cat > test_prices.py <<END
import unittest
from prices import total

class TotalTest(unittest.TestCase):
    def test_equal_prices_all_count(self):
        self.assertEqual(total([5, 5]), 10)
END
git add .
git commit --message='Add up prices'
git switch --create proposal
sed --in-place 's/sum(prices)/sum(set(prices))/' prices.py
git commit --all --message='Add up prices faster'
git push "$URL" main proposal
"""


async def push_project(client: ramet.Client, repository: ramet.Repository) -> None:
    async with await client.create(grants=[{"repository": repository.id, "access": "write"}]) as vm:
        [grant] = (await vm.info()).grants
        await vm.exec(PUSH_PROJECT, environment={"URL": grant.guest_url}, check=True)


async def review(client: ramet.Client, repository: ramet.Repository, revision: str) -> dict[str, str]:
    """The output of each check that fails. The code under review can neither push nor reach the network."""
    checkout: ramet.Checkout = {"repository": repository.id, "revision": revision, "access": "read"}
    async with await client.create(repositories=[checkout], egress="none", on_output=print) as vm:
        results = {name: await vm.exec(command) for name, command in CHECKS.items()}
    return {name: result.stdout + result.stderr for name, result in results.items() if not result.ok}


async def main() -> None:
    async with ramet.connect() as client, await client.create_repository() as repository:
        await push_project(client, repository)
        commit = await anext(repository.list_commits("proposal"))
        print(f"reviewing {commit.id[:12]}: {commit.message.strip()}")
        failures = await review(client, repository, commit.id)

    for name in CHECKS:
        print(f"{name}: failed\n{failures[name]}" if name in failures else f"{name}: passed")
    print("verdict:", "request changes" if failures else "approve")
    if list(failures) != ["tests"] or "FAIL: test_equal_prices_all_count" not in failures["tests"]:
        sys.exit("expected the lint to pass, and the tests to find the bug")


if __name__ == "__main__":
    asyncio.run(main())
