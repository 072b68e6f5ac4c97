"""What the emulated servers are made of: packages from Debian's archive, and builds of Ramet."""

import os
import shutil
import subprocess
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "ramet/hosts"
SOURCE = Path(__file__).resolve().parents[2]
BUILD = SOURCE / "build"
RELEASE = "0c7a2f5"
KERNEL_SUITES = {"6.1": "bookworm", "6.12": "trixie"}


def output_of(*argv, **options):
    return subprocess.run(argv, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


def mirror():
    listed = output_of(
        "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian", "Created-By: Packages"
    )
    return (listed.split() or ["http://deb.debian.org/debian"])[0]


def unpacked(name, suite, packages):
    """A folder with these packages of a Debian release, and all that they need."""
    folder = CACHE / name
    if not folder.exists():
        partial = CACHE / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        include = "--include=" + ",".join(packages)
        output_of(
            "mmdebstrap",
            "--quiet",
            "--mode=chrootless",
            "--variant=extract",
            include,
            suite,
            partial,
            mirror(),
        )
        if not (partial / "lib").exists():
            (partial / "lib").symlink_to("usr/lib")
        partial.rename(folder)
    return folder


def bochs():
    """Debian 12's Bochs 2.7 gets the sizes of XSAVE wrong, so this is Debian 13's."""
    return unpacked("bochs", "trixie", ["bochs", "bochsbios", "vgabios", "bochs-term", "ncurses-base"])


def qemu():
    """Debian 12's QEMU 7.2 doesn't let KVM see a guest's XSETBV, which leaves guests without AVX."""
    return unpacked("qemu", "trixie", ["qemu-system-x86"])


def run_from(root, program):
    """The beginning of a command that runs a program with the libraries of its own release."""
    libraries = root / "usr/lib/x86_64-linux-gnu"
    return [
        libraries / "ld-linux-x86-64.so.2",
        "--library-path",
        f"{libraries}:{libraries}/pulseaudio",
        root / program,
    ]


def busybox():
    return unpacked("busybox", "trixie", ["busybox-static"]) / "usr/bin/busybox"


def fetch_all():
    bochs()
    busybox()
    qemu()
    for series in KERNEL_SUITES:
        Kernel(series)


def guest_image(programs):
    """The directory of the default image, with the agent that is among these programs."""
    images = SOURCE / "config/images"
    return Path(
        output_of(
            images / "build", images / "debian-13", CACHE.parent / "images", programs / "ramet-agent"
        ).strip()
    )


def released_programs():
    """Builds the last release from the repository's history."""
    folder = CACHE / RELEASE
    if not (folder / "ramet").exists():
        source = CACHE / "partial"
        shutil.rmtree(source, ignore_errors=True)
        output_of("git", "clone", "--quiet", "--no-checkout", SOURCE, source)
        output_of("git", "checkout", "--quiet", RELEASE, cwd=source)
        subprocess.run([source / "scripts/build", "ramet"], check=True)
        (source / "build/bin").rename(folder)
        shutil.rmtree(source)
    return folder


class Kernel:
    def __init__(self, series):
        self.root = unpacked(f"linux-{series}", KERNEL_SUITES[series], ["linux-image-cloud-amd64"])
        (modules,) = (self.root / "lib/modules").iterdir()
        self.version = modules.name
        self.image = self.root / f"boot/vmlinuz-{self.version}"
        if not (modules / "modules.dep").exists():
            output_of("/sbin/depmod", "--basedir", self.root, self.version)

    def modules(self, *names):
        """The files of these modules and of what they need, in the order in which they load."""
        lines = output_of(
            "/sbin/modprobe",
            "--dirname",
            self.root,
            "--set-version",
            self.version,
            "--show-depends",
            "--all",
            *names,
        )
        paths = [line.split()[1] for line in lines.splitlines() if line.startswith("insmod ")]
        return [Path(path) for path in dict.fromkeys(paths)]
