"""Runs Debian guests on Ramet on emulated Intel and AMD servers. docs/hosts.md describes the rows."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import servers
import supplies
from servers import Server

PASSED = "the steps have ended with status 0"
MINUTES_PER_BOOT = 120
NEWEST = {"intel": "v4", "amd": "v3"}
OLDER = {"intel": "v3", "amd": "v2"}
VECTORS = {"v2": "SSE", "v3": "AVX", "v4": "AVX-512"}
LIFE = "boot {0} {1} {2} {3}; fork {0}; suspend {0}; wake {0}"


@dataclass(frozen=True)
class Boot:
    server: Server
    steps: str
    programs: str = "current"


def kernels_row(vendor, cpus):
    """A VM lives under each kernel, and wakes under the other. The second has two vCPUs on any host."""
    old, new = (Server(vendor, NEWEST[vendor], kernel, cpus) for kernel in ["6.1", "6.12"])
    vectors = VECTORS[old.level]
    return [
        Boot(old, f"test_vcpus; up home; {LIFE.format('a', '256M', cpus, vectors)}; down"),
        Boot(
            new,
            f"test_vcpus; up home; wake a; fork a; remove a; {LIFE.format('b', '258M', 2, vectors)}; down",
        ),
        Boot(old, "up home; wake b; fork b; remove b; down"),
    ]


def export_row():
    """A VM with a baseline moves to an older CPU and back, and one with the host's CPU is refused there."""
    newer, older = (Server("amd", level["amd"], "6.12", 1) for level in [NEWEST, OLDER])
    make = "up newer {1}; boot {0} 256M 1 {2}; export_vm {0}; remove {0}; down"
    make_base = make.format("base", "x86-64-v2", "SSE")
    make_own = make.format("own", "host", "AVX")
    return [
        Boot(newer, f"{make_base}; {make_own}"),
        Boot(
            older,
            "up older; expect_refusal own AVX2; import_vm base; fork base; export_vm base; remove base; down",
        ),
        Boot(newer, "up newer; import_vm base; fork base; remove base; down"),
    ]


def older_cpu_row():
    """The same with a store that outlasts its CPU, since Bochs is too slow for an export."""
    newer, older = (Server("intel", level["intel"], "6.12", 1) for level in [NEWEST, OLDER])
    return [
        Boot(newer, "up home x86-64-v3; boot base 256M 1 AVX; down; up home; boot own 256M 1 AVX-512; down"),
        Boot(older, "up home; expect_no_wake own AVX-512F; wake base; fork base; down"),
        Boot(newer, "up home; wake base; remove base; wake own; remove own; down"),
    ]


def upgrade_row():
    """A VM that the last release suspended wakes after an upgrade of both Ramet and the kernel."""
    return [
        Boot(Server("intel", "v4", "6.1", 1), "up home; boot a 256M 1 AVX-512; down", "released"),
        Boot(Server("intel", "v4", "6.12", 1), "up home; wake a; fork a; suspend a; wake a; remove a; down"),
    ]


# The slowest comes first.
ROWS = {
    "intel-2": kernels_row("intel", 2),
    "amd-2": kernels_row("amd", 2),
    "intel-older": older_cpu_row(),
    "intel-1": kernels_row("intel", 1),
    "amd-export": export_row(),
    "amd-1": kernels_row("amd", 1),
    "intel-upgrade": upgrade_row(),
    "amd-selftest": [Boot(Server("amd", "v3", "6.12", 1), "selftest")],
}

# These run only by name. If a control fails too, a row's failure is the emulator's.
EXTRAS = {
    f"control-{vendor}-{kernel}-{cpus}": [Boot(Server(vendor, NEWEST[vendor], kernel, cpus), "control")]
    for vendor in NEWEST
    for kernel in supplies.KERNEL_SUITES
    for cpus in [1, 2]
}


def pack_programs(disk, folder):
    programs = {name: folder / name for name in ["ramet", "ramet-vmm"]}
    programs |= {name: supplies.BUILD / "bin" / name for name in ["ramet-probe", "ramet-tests"]}
    programs["qemu-system-x86_64"] = Path(shutil.which("qemu-system-x86_64"))
    servers.make_program_disk(disk, programs, supplies.guest_image(folder))


def run_row(name, boots, work, logs):
    folder = work / name
    folder.mkdir()
    servers.make_store(folder / "store")
    try:
        for number, boot in enumerate(boots, 1):
            if servers.INTERRUPTED.is_set():
                return False
            start = time.monotonic()
            log = logs / f"{name}.{number}.log"
            passed = PASSED in boot.server.run(
                folder / str(number),
                work / boot.programs,
                folder / "store",
                boot.steps,
                log,
                MINUTES_PER_BOOT,
            )
            minutes = (time.monotonic() - start) / 60
            print(
                f"{'pass' if passed else 'FAIL'}  {name:14} {boot.server}: {minutes:.0f} min; {log}",
                flush=True,
            )
            if not passed:
                return False
        return True
    finally:
        shutil.rmtree(folder)


def main():
    parser = argparse.ArgumentParser(prog="scripts/hosts", description=__doc__)
    known = ROWS | EXTRAS
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help=f"any of {', '.join(known)} (default: the first {len(ROWS)})"
    )
    parser.add_argument(
        "--jobs", type=int, default=2, help="how many rows run at once, each on one core (default: 2)"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in known]:
        parser.error(f"there is no row {unknown[0]}")
    rows = {name: known[name] for name in options.rows or ROWS}

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logs = supplies.BUILD / "hosts"
    logs.mkdir(exist_ok=True)
    supplies.fetch_all()
    with tempfile.TemporaryDirectory(prefix="ramet-hosts.", dir="/var/tmp") as name:
        work = Path(name)
        pack_programs(work / "current", supplies.BUILD / "bin")
        if any(boot.programs == "released" for boots in rows.values() for boot in boots):
            pack_programs(work / "released", supplies.released_programs())
        with ThreadPoolExecutor(options.jobs) as pool:
            try:
                return 0 if all(list(pool.map(lambda row: run_row(*row, work, logs), rows.items()))) else 1
            finally:
                servers.INTERRUPTED.set()


if __name__ == "__main__":
    sys.exit(main())
