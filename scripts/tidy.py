"""Runs clang-tidy on every source file, except those that passed before and have not changed.

usage: tidy.py BUILD_DIRECTORY CACHE_DIRECTORY
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The first version that skips system headers, which halves its time. Debian 12 and 13 both have it.
TIDY, CLANG = "clang-tidy-22", "clang++-22"
# Cap'n Proto 0.9 expects the compiler to derive these, which C++20 has since ruled out.
PRELUDE = """
#include <capnp/common.h>
#if CAPNP_VERSION < 10000
namespace kj {
bool operator==(const char*, const StringPtr&);
bool operator!=(const char*, const StringPtr&);
}
#endif
"""

Flags = tuple[str, ...]


def flags_of(command: str) -> Flags:
    """A compiler's flags, without its files, warnings, optimization and GCC's precompiled header."""
    flags = ["-w"]
    words = iter(shlex.split(command)[1:])
    for word in words:
        if word in ("-o", "-c", "-include"):
            next(words)
        elif not word.startswith(("-W", "-O")):
            flags.append(word)
    return tuple(flags)


@functools.cache
def headers_of(file: Path) -> frozenset[str]:
    """The project's headers that a file includes, at any depth. A schema stands for its generated header."""
    names = set(re.findall(r'^#include ["<]ramet/([^">]+)', file.read_text(), re.MULTILINE))
    return frozenset(names.union(*(headers_of(path_of(name)) for name in names)))


def path_of(header: str) -> Path:
    return ROOT / header.replace(".capnp.h", ".capnp")


def identity_of(source: Path, flags: Flags, checks: bytes) -> str:
    texts = [file.read_bytes() for file in [source, *map(path_of, sorted(headers_of(source)))]]
    return hashlib.sha256(repr([checks, flags, texts]).replace(str(ROOT), "").encode()).hexdigest()


def precompile(sources: list[Path], flags: Flags, folder: Path) -> Path:
    """Parses once the headers that most of the sources include. Parsing is most of clang-tidy's time."""
    uses = Counter(header for source in sources for header in headers_of(source))
    common = sorted(header for header, count in uses.items() if count >= max(3, len(sources) / 2))
    header, compiled = folder / "common.h", folder / "common.pch"
    header.write_text(PRELUDE + "".join(f'#include "ramet/{name}"\n' for name in common))
    command = [CLANG, *flags, "-fpch-instantiate-templates", "-xc++-header", str(header), "-o", str(compiled)]
    subprocess.run(command, check=True)
    return compiled


def check(marks: dict[Path, Path], flags: Flags) -> bool:
    """Checks sources that share their flags, and touches the mark of each one that passes."""
    with tempfile.TemporaryDirectory() as folder:
        compiled = precompile(list(marks), flags, Path(folder))
        for source, mark in marks.items():
            command = [TIDY, "--quiet", str(source), "--", *flags, "-include-pch", str(compiled)]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode == 0:
                mark.touch()
            else:
                print(result.stdout or result.stderr, file=sys.stderr, flush=True)
    return all(mark.exists() for mark in marks.values())


def main(build: Path, cache: Path) -> int:
    cache.mkdir(parents=True, exist_ok=True)
    checks = subprocess.check_output([TIDY, "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    unchecked: dict[Flags, dict[Path, Path]] = defaultdict(dict)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source, flags = Path(entry["file"]), flags_of(entry["command"])
        if source.suffix == ".cpp" and not (mark := cache / identity_of(source, flags, checks)).exists():
            unchecked[flags][source] = mark
    largest_first = sorted(unchecked, key=lambda flags: -len(unchecked[flags]))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = [pool.submit(check, unchecked[flags], flags) for flags in largest_first]
    return 0 if all(result.result() for result in results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
