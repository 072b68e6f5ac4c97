"""Emulated servers with real KVM: Intel's on Bochs, which has VT-x, and AMD's on QEMU, which has AMD-V.

A server has no network. Its first disk has the programs, and its second the store, which outlasts a boot.
"""

import lzma
import re
import shutil
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import supplies
from supplies import output_of

HERE = Path(__file__).parent
MEMORY_MIB = 2048

BOCHS_INSTRUCTIONS_PER_SECOND = 400_000_000
INTERRUPTED = threading.Event()

# QEMU hangs with XSAVE unless it has XSAVEOPT too.
QEMU_V2 = "qemu64,+svm,+npt,+ssse3,+sse4.1,+sse4.2,+popcnt"
QEMU_V3 = QEMU_V2 + ",+xsave,+xsaveopt,+avx,+avx2,+fma,+f16c,+bmi1,+bmi2,+abm,+movbe"
CPU_MODELS = {
    "intel": {"v3": "corei7_haswell_4770", "v4": "corei7_skylake_x"},
    "amd": {"v2": QEMU_V2, "v3": QEMU_V3},
}


def copy_into(folder, *files):
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copy(file, folder)


def make_disk(path, mebibytes, *options):
    output_of(
        "/sbin/mke2fs",
        "-q",
        "-t",
        "ext4",
        "-E",
        "lazy_itable_init,lazy_journal_init",
        *options,
        path,
        f"{mebibytes}M",
    )


def make_program_disk(path, programs, image):
    """`programs` maps the names in /bin to files, and `image` is a guest image's directory."""
    tree = path.with_suffix(".tree")
    for folder in ["bin", "dev", "proc", "sys", "tmp", "store", "etc"]:
        (tree / folder).mkdir(parents=True)
    for name, file in programs.items():
        shutil.copy(file, tree / "bin" / name)
    libraries = set(re.findall(r"=> (/\S+)", output_of("ldd", *programs.values())))
    copy_into(tree / "lib", *libraries)
    copy_into(tree / "lib64", "/lib64/ld-linux-x86-64.so.2")
    copy_into(tree / "bin", image / "kit/busybox")
    for applet in output_of(tree / "bin/busybox", "--list").split():
        if not (tree / "bin" / applet).exists():
            (tree / "bin" / applet).symlink_to("busybox")
    copy_into(tree / "guest", image / "vmlinuz", image / "initramfs", image / "root.ext4")
    copy_into(tree / "share/qemu", "/usr/share/seabios/bios-microvm.bin", "/usr/share/qemu/linuxboot_dma.bin")
    copy_into(tree / "share/qemu", "/usr/share/qemu/kvmvapic.bin")
    copy_into(tree, HERE / "steps.sh")

    # In place of the builder of images, which would find this one in its cache.
    images = tree / "share/ramet/images"
    (images / "debian-13").mkdir(parents=True)
    (images / "debian-13/packages").touch()
    (images / "build").write_text("#!/bin/sh\necho /guest\n")
    (images / "build").chmod(0o755)
    (tree / "etc/passwd").write_text("nobody:x:65534:65534::/:\n")
    make_disk(path, 1008, "-L", "programs", "-d", tree)
    shutil.rmtree(tree)


def make_store(path):
    make_disk(path, 8064, "-L", "store")


@dataclass(frozen=True)
class Server:
    vendor: str
    level: str
    kernel: str
    cpus: int

    def __str__(self):
        return f"{self.vendor} {self.level}, Linux {self.kernel}, {self.cpus} CPU"

    def run(self, folder, programs, store, steps, console, minutes):
        """Boots, runs these lines of shell with steps.sh, and powers off. Returns what the console showed."""
        folder.mkdir()
        kernel = supplies.Kernel(self.kernel)
        self._pack_initramfs(folder, kernel, steps)
        arguments = "console=ttyS0,115200 loglevel=5 panic=-1 mitigations=off init_on_alloc=0 no_timer_check tsc=reliable"
        prepare = self._prepare_bochs if self.vendor == "intel" else self._prepare_qemu
        argv, environment = prepare(folder, kernel, arguments, programs, store)
        console.write_text("")
        (folder / "console").symlink_to(console)
        with (folder / "emulator.log").open("w") as log:
            emulator = subprocess.Popen(
                argv, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            # A panic makes Bochs boot again, and a second run would find what the first has left.
            deadline = time.monotonic() + minutes * 60
            while emulator.poll() is None and time.monotonic() < deadline and not INTERRUPTED.wait(1):
                if re.search(rb"^\[[ 0-9.]+\] Kernel panic", console.read_bytes(), re.MULTILINE):
                    break
        finally:
            emulator.kill()
            emulator.wait()
        if not console.stat().st_size:
            shutil.copy(folder / "emulator.log", console)
        shutil.rmtree(folder)
        return console.read_text(errors="replace")

    def _pack_initramfs(self, folder, kernel, steps):
        tree = folder / "initramfs.tree"
        for name in ["modules", "dev", "root"]:
            (tree / name).mkdir(parents=True)
        for number, module in enumerate(kernel.modules("ata_piix", "sd_mod", f"kvm_{self.vendor}"), 10):
            code = module.read_bytes()
            (tree / f"modules/{number}.ko").write_bytes(
                lzma.decompress(code) if module.suffix == ".xz" else code
            )
        copy_into(tree / "bin", supplies.busybox())
        copy_into(tree, HERE / "init")
        (tree / "script").write_text(steps)
        names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
        output_of(
            "cpio", "--quiet", "--create", "--format=newc", "--file", folder / "initrd", cwd=tree, input=names
        )
        shutil.rmtree(tree)

    def _prepare_qemu(self, folder, kernel, arguments, programs, store):
        # With a thread for each CPU, kernels panic under QEMU's own KVM guests too.
        options = {
            "-machine": "pc",
            "-accel": "tcg,thread=single",
            "-icount": "shift=0",  # Time is counted in instructions, so a busy machine breaks no deadline.
            "-cpu": CPU_MODELS["amd"][self.level],
            "-smp": self.cpus,
            "-m": MEMORY_MIB,
            "-display": "none",
            "-serial": "file:console",
            "-kernel": kernel.image,
            "-initrd": "initrd",
            # Every boot is told one rate for its TSC, since QEMU can't scale it for a VM from another boot.
            "-append": f"{arguments} tsc_early_khz=1000000",
            "-plugin": supplies.BUILD / "lib/ramet/qemu-plugin.so",
        }
        root = supplies.qemu()
        argv = [
            *supplies.run_from(root, "usr/bin/qemu-system-x86_64"),
            "-nodefaults",
            "-no-user-config",
            "-no-reboot",
        ]
        argv += ["-L", root / "usr/share/qemu", "-L", root / "usr/share/seabios"]
        argv += [str(word) for option in options.items() for word in option]
        argv += [
            "-drive",
            f"file={programs},format=raw,snapshot=on",
            "-drive",
            f"file={store},format=raw,cache=unsafe",
        ]
        return argv, None

    def _prepare_bochs(self, folder, kernel, arguments, programs, store):
        disc = folder / "disc"
        copy_into(
            disc,
            "/usr/lib/ISOLINUX/isolinux.bin",
            "/usr/lib/syslinux/modules/bios/ldlinux.c32",
            folder / "initrd",
        )
        shutil.copy(kernel.image, disc / "vmlinuz")
        # Bochs refuses KVM's descriptor of posted interrupts.
        arguments += f" tsc_early_khz={BOCHS_INSTRUCTIONS_PER_SECOND // 1000} KVM_OPTIONS=enable_apicv=0"
        (disc / "isolinux.cfg").write_text(f"default /vmlinuz initrd=/initrd {arguments}\n")
        bootable = ["-b", "isolinux.bin", "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table"]
        output_of(
            "xorriso",
            "-as",
            "mkisofs",
            "-quiet",
            "-o",
            folder / "boot.iso",
            *bootable,
            disc,
            stderr=subprocess.DEVNULL,
        )
        shutil.rmtree(disc)
        # Bochs locks a disk's file, so each server has a copy.
        output_of("cp", "--reflink=auto", programs, folder / "programs")

        root = supplies.bochs()
        settings = {
            "cpu": f"model={CPU_MODELS['intel'][self.level]}, count={self.cpus}, "
            f"ips={BOCHS_INSTRUCTIONS_PER_SECOND}, ignore_bad_msrs=1, quantum=32",
            "memory": f"guest={MEMORY_MIB}, host={MEMORY_MIB}",
            "clock": "sync=none, time0=utc",  # Time is counted in instructions, so a busy machine breaks no deadline.
            "romimage": f"file={root}/usr/share/bochs/BIOS-bochs-latest",
            "vgaromimage": f"file={root}/usr/share/vgabios/vgabios.bin",
            "pci": "enabled=1, chipset=i440fx",
            "ata0-master": "type=disk, mode=flat, path=programs",
            "ata0-slave": f"type=disk, mode=flat, path={store}",
            "ata1-master": "type=cdrom, status=inserted, path=boot.iso",
            "boot": "cdrom",
            "com1": "enabled=1, mode=file, dev=console",
            "display_library": "term",
            "speaker": "enabled=0",
            "sound": "driver=dummy",
            "log": "bochs.log",
            "info": "action=ignore",
        }
        (folder / "bochsrc").write_text("".join(f"{key}: {value}\n" for key, value in settings.items()))
        Path(f"{store}.lock").unlink(missing_ok=True)
        environment = {
            "TERM": "vt100",
            "LD_PRELOAD": str(supplies.BUILD / "bin/libramet-bochs-shim.so"),
            "LTDL_LIBRARY_PATH": str(root / "usr/lib/x86_64-linux-gnu/bochs/plugins"),
        }
        return [*supplies.run_from(root, "usr/bin/bochs-bin"), "-q", "-f", "bochsrc"], environment
