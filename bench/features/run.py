"""Tries out what programs expect of a Debian machine, in Ramet or in any other sandbox.

Without a PREFIX, it starts a node with the image debian-13-features, runs the checks in a VM, forks that,
and checks the services again in the fork.

A PREFIX is a command that runs its arguments as root in a sandbox and passes its standard input on, such as
`ssh root@host` or `docker exec -i NAME`. The sandbox needs the packages of that image.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

CHECKS = Path(__file__).resolve().parent / "checks"
RAMET = CHECKS.parents[2] / "build/bin/ramet"
CONFIG = '[guest]\nimage = "debian-13-features"\n[emulated_host]\nmemory = "8G"\n'

# A check's file defines `check`, and `again` if that leaves a service running.
PRELUDE = """set -euo pipefail
mkdir -p /var/tmp/features/{name} && cd /var/tmp/features/{name}
same() {{ [[ $1 == "$2" ]] || {{ echo "got '$1', not '$2'" >&2; return 1; }}; }}
"""


@dataclass
class Outcome:
    name: str
    step: str
    passed: bool
    seconds: float
    output: str


@dataclass
class Runner:
    names: list[str]
    timeout: float
    as_json: bool
    failures: int = 0

    def run_all(self, prefix: list[str], step: str) -> None:
        for name in self.names:
            script = (CHECKS / name).read_text()
            if f"\n{step}()" in script:
                self.report(self.run(prefix, name, step, script))

    def run(self, prefix: list[str], name: str, step: str, script: str) -> Outcome:
        whole = f"{PRELUDE.format(name=name)}{script}\n{step} < /dev/null\necho passed {name}\n"
        start = time.monotonic()
        try:
            ended = subprocess.run(
                [*prefix, "bash", "-s"],
                input=whole.encode(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=self.timeout,
            )
            output = ended.stdout.decode(errors="replace")
            # Some prefixes lose the exit code.
            passed = ended.returncode == 0 and f"passed {name}" in output
        except subprocess.TimeoutExpired:
            passed, output = False, f"no end within {self.timeout:g} s"
        return Outcome(name, step, passed, round(time.monotonic() - start, 1), "" if passed else output[-2000:])

    def report(self, outcome: Outcome) -> None:
        self.failures += not outcome.passed
        if self.as_json:
            print(json.dumps(asdict(outcome)), flush=True)
            return
        label = outcome.name + (", again" if outcome.step == "again" else "")
        print(f"{label:24}{'pass' if outcome.passed else 'FAIL':6}{outcome.seconds:7.1f} s", flush=True)
        for line in outcome.output.splitlines():
            print("    " + "".join(letter if letter.isprintable() else "?" for letter in line), flush=True)


def ramet(*arguments: str) -> str:
    return subprocess.check_output([str(RAMET), *arguments], text=True).strip()


@contextmanager
def own_node() -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="ramet-features.") as home:
        os.environ["RAMET_HOME"] = home
        os.environ.pop("RAMET_ADDRESS", None)
        Path(home, "ramet.toml").write_text(CONFIG)
        print("on", json.loads(ramet("up", "--json"))["host"], file=sys.stderr)
        try:
            yield
        finally:
            for vm in ramet("ls").split():
                ramet("rm", vm)
            ramet("down")


def main() -> int:
    known = sorted(path.name for path in CHECKS.iterdir())
    parser = argparse.ArgumentParser(
        "scripts/bench features", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", action="append", choices=known, metavar="NAME", help=", ".join(known))
    parser.add_argument("--again", action="store_true", help="with a PREFIX: check what an earlier run left")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for each check (default: 900)")
    parser.add_argument("--json", action="store_true", help="print one object a line")
    parser.add_argument("prefix", nargs="*", metavar="PREFIX", help="after --")
    options = parser.parse_args()

    runner = Runner(options.only or known, options.timeout, options.json)
    if options.prefix:
        runner.run_all(options.prefix, "again" if options.again else "check")
    else:
        with own_node():
            vm = ramet("create", "--memory", "2G", "--egress", "none")
            runner.run_all([str(RAMET), "exec", vm, "--"], "check")
            runner.run_all([str(RAMET), "exec", ramet("fork", vm), "--"], "again")
    return 1 if runner.failures else 0


if __name__ == "__main__":
    sys.exit(main())
