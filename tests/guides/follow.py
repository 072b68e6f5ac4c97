"""follow.py PAGE: does what a page of the manual tells its reader to, in the current folder.

All `sh` blocks run as one script, with each `python` block as a program at its place. Each line of a `text`
block must be in what the block before it has printed, in order. "…" stands for any text.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

END_OF_BLOCK = "\x1e"

# These are the README's first two commands, which build and test all this.
OUTSIDE_OF_TESTS = "scripts/quickstart"


def read_steps(page):
    """Each is a script, and the lines that it must print."""
    steps = []
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        if language == "sh" and OUTSIDE_OF_TESTS not in code:
            steps.append((code, []))
        elif language == "python":
            steps.append((f"python3 -c {shlex.quote(code)}\n", []))
        elif language == "text":
            steps[-1][1].extend(code.splitlines())
    return steps


def check_output(script, expected, output):
    lines = iter(output.splitlines())
    for wanted in expected:
        pattern = ".*".join(map(re.escape, wanted.split("…")))
        if not any(re.fullmatch(pattern, line) for line in lines):
            sys.exit(f"This block:\n{script}\nshould print {wanted!r}, but has printed:\n{output}")


def main():
    steps = read_steps(Path(sys.argv[1]))
    script = "".join(f"{code}printf '{END_OF_BLOCK}'\n" for code, _ in steps)
    result = subprocess.run(
        ["bash", "-e", "-c", script], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=False
    )
    outputs = result.stdout.split(END_OF_BLOCK)
    if result.returncode != 0:
        sys.exit(f"This block has failed:\n{steps[len(outputs) - 1][0]}\nIt has printed:\n{outputs[-1]}")
    for (code, expected), output in zip(steps, outputs):
        check_output(code, expected, output)
    print(f"followed {len(steps)} blocks")


main()
