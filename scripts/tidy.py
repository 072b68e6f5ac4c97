"""Runs clang-tidy on every source file, except those that passed before and have not changed.

usage: tidy.py BUILD_DIRECTORY CACHE_DIRECTORY
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def flags_of(command: str) -> list[str]:
    """A compiler's flags, without its files and GCC's precompiled header."""
    flags = []
    words = iter(shlex.split(command)[1:])
    for word in words:
        if word in ("-o", "-c", "-include"):
            next(words)
        elif word not in ("-Winvalid-pch", "-Wno-maybe-uninitialized"):
            flags.append(word)
    return flags


def check(source: str, flags: list[str], checks: bytes, cache: Path) -> bool:
    # With its comments, since they may switch a check off.
    text = subprocess.run(["g++", "-E", "-C", "-P", *flags, source], capture_output=True, check=True).stdout
    identity = checks + repr(flags).encode() + text
    passed = cache / hashlib.sha256(identity.replace(bytes(ROOT), b"")).hexdigest()
    if passed.exists():
        return True
    result = subprocess.run(["clang-tidy", "--quiet", source, "--", *flags], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, file=sys.stderr, flush=True)
        return False
    passed.touch()
    return True


def main(build: Path, cache: Path) -> int:
    cache.mkdir(parents=True, exist_ok=True)
    checks = subprocess.check_output(["clang-tidy", "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    entries = json.loads((build / "compile_commands.json").read_text())
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = [
            pool.submit(check, entry["file"], flags_of(entry["command"]), checks, cache)
            for entry in entries
            if entry["file"].endswith(".cpp")
        ]
    return 0 if all(result.result() for result in results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
