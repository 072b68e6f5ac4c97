"""Fetches, builds and unpacks an OCI image with buildah, in a VM that does nothing else.

The node has this text built in, and runs it with `python3 -c` and one of these:

  prepare    Takes the order as JSON, and prints the image's description as JSON.
  pack ID    Prints the image as an ext4 filesystem, in the form that root_layer.cpp reads.
  tidy       Removes all but buildah's layers, which the node then keeps as the cache. Prints whether those have changed.

Progress and errors go to the standard error.
"""

import base64
import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Any, NoReturn

PAGE = 4096
MIB = 2**20
INPUT = Path("/var/tmp/ramet-input")  # The node has put the archive there.
WORK = Path("/var/tmp/ramet-image")
PRIVATE = Path("/run/ramet-image")  # It is in RAM, and the cache is only the disk.

HOSTS = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"

Json = dict[str, Any]


def refuse(cause: str) -> NoReturn:
    sys.exit(cause)


def output_of(*argv: str | Path) -> str:
    finished = subprocess.run(argv, stdout=subprocess.PIPE, text=True)
    if finished.returncode != 0:
        sys.exit(finished.returncode)
    return finished.stdout


def size_limit() -> int:
    return int((PRIVATE / "limit").read_text())


def refuse_size() -> NoReturn:
    refuse(
        f"the image is larger than the {size_limit() // MIB} MiB that its node and its tenant's quota allow"
    )


def run_within(most_bytes: int, *argv: str | Path, stdout: Any = sys.stderr) -> None:
    """Ends the program when it has written too much, so that a small archive can't unpack for hours."""
    ceiling = shutil.disk_usage(WORK).used + most_bytes
    process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=stdout, start_new_session=True)
    while process.poll() is None:
        try:
            process.wait(0.2)
        except subprocess.TimeoutExpired:
            if shutil.disk_usage(WORK).used > ceiling:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                refuse_size()
    if process.returncode != 0:
        sys.exit(process.returncode if process.returncode > 0 else 128 - process.returncode)


def do_without_netavark() -> None:
    """buildah looks for that program at its start, but has no use for it on the VM's own network."""
    (PRIVATE / "netavark").symlink_to("/bin/false")
    (PRIVATE / "containers.conf").write_text(f'[engine]\nhelper_binaries_dir = ["{PRIVATE}"]\n')


def registry_of(reference: str) -> str:
    first, slash, _ = reference.partition("/")
    return first if slash and ("." in first or ":" in first or first == "localhost") else "docker.io"


def registry_options(order: Json) -> list[str]:
    logins = {
        login["registry"] or registry_of(order.get("reference", "")): {
            "auth": base64.b64encode(f"{login['username']}:{login['password']}".encode()).decode()
        }
        for login in order["logins"]
    }
    (PRIVATE / "auth.json").write_text(json.dumps({"auths": logins}))
    (PRIVATE / "authorities").mkdir()
    if order["authorities"]:
        (PRIVATE / "authorities/node.crt").write_text(order["authorities"])
    # A short name means what it means to Docker, and has none of Debian's aliases.
    (PRIVATE / "registries.conf").write_text('unqualified-search-registries = ["docker.io"]\n')
    (PRIVATE / "aliases").mkdir()
    return [
        f"--registries-conf={PRIVATE}/registries.conf",
        f"--registries-conf-dir={PRIVATE}/aliases",
        f"--authfile={PRIVATE}/auth.json",
        f"--cert-dir={PRIVATE}/authorities",
        f"--tls-verify={str(not order['insecure']).lower()}",
    ]


def pull(source: str, options: list[str]) -> str:
    with open(WORK / "id", "w") as printed:
        # The layers are there twice for a while: packed and unpacked.
        run_within(2 * size_limit(), "buildah", "pull", "--policy=always", *options, source, stdout=printed)
    return (WORK / "id").read_text().split()[-1]


def transport_of_input() -> str:
    names = set()
    try:
        with tarfile.open(INPUT) as archive:
            for member in archive:
                if member.offset_data + member.size > size_limit():
                    refuse_size()
                names.add(os.path.normpath(member.name))
    except (tarfile.TarError, EOFError, OSError) as error:
        refuse(
            f"this is no whole tar archive, plain or packed with gzip, bzip2 or xz: {str(error).splitlines()[0]}"
        )
    if not names & {"manifest.json", "oci-layout"}:
        refuse("this archive holds no image: make it with `docker save`, and not with `docker export`")
    return "docker-archive" if "manifest.json" in names else "oci-archive"


def build(order: Json, options: list[str]) -> str:
    context = WORK / "context"
    context.mkdir()
    run_within(size_limit(), "tar", "--extract", "--no-same-owner", "--file", INPUT, "--directory", context)
    INPUT.unlink()
    names = [order["path"]] if order["path"] else ["Dockerfile", "dockerfile", "Containerfile"]
    recipe = next((context / name for name in names if (context / name).is_file()), None)
    if recipe is None or not recipe.resolve().is_relative_to(context):
        refuse(f"the folder has no {names[0]}")
    options += [f"--build-arg={name}={value}" for name, value in order["arguments"]]
    options += [f"--target={order['target']}"] if order["target"] else []
    # An archive may have left any name in the cache, so each is looked up anew.
    options += ["--pull=always", "--layers", "--force-rm", "--format=docker", "--network=host"]
    run_within(
        3 * size_limit(), "buildah", "build", *options, f"--iidfile={WORK}/id", f"--file={recipe}", context
    )
    return (WORK / "id").read_text().strip().removeprefix("sha256:")


def inspect(image: str) -> Json:
    described: Json = json.loads(output_of("buildah", "inspect", "--type=image", image))
    return described


def entrypoint_in(config: Json) -> list[str]:
    return [*(config.get("Entrypoint") or []), *(config.get("Cmd") or [])]


def list_cached() -> str:
    return output_of("buildah", "images", "--all", "--quiet", "--no-trunc")


def prepare() -> None:
    order = json.load(sys.stdin)
    if not shutil.which("buildah"):
        refuse("the node's default image has no buildah, with which images are added")
    PRIVATE.mkdir(mode=0o700)
    WORK.mkdir()
    do_without_netavark()
    (PRIVATE / "limit").write_text(str(order["limit"]))
    (PRIVATE / "cached").write_text(list_cached())
    options = registry_options(order)
    if order["kind"] == "reference":
        image = pull(f"docker://{order['reference']}", options)
    elif order["kind"] == "archive":
        image = pull(f"{transport_of_input()}:{INPUT}", options)
    else:
        image = build(order, options)

    described = inspect(image)
    platform = f"{described['OCIv1'].get('os')}/{described['OCIv1'].get('architecture')}"
    if platform != "linux/amd64":
        refuse(f"the image is for {platform}, and Ramet runs only linux/amd64")
    config = described["OCIv1"].get("config") or {}
    description = {
        "id": image,
        "digest": described["FromImageDigest"] if order["kind"] == "reference" else f"sha256:{image}",
        "user": config.get("User") or "",
        "directory": config.get("WorkingDir") or "/",
        "entrypoint": entrypoint_in(config),
    }
    json.dump(description, sys.stdout)


def clear(path: Path) -> Path:
    """The image may have anything there, such as a device or a link."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    return path


def user_for_agent(user: str) -> str:
    """A number that has no account has group 0, as under Docker."""
    accounts = Path("/etc/passwd")
    lines = accounts.read_bytes().splitlines() if accounts.is_file() else []
    is_known = any(line.split(b":")[2:3] == [user.encode()] for line in lines)
    return f"{user}:0" if user.isdigit() and not is_known else user


def furnish(config: Json, resolvers: str) -> None:
    """Adds what a container's runtime would. The image is the root by now."""
    for mount_point in ["/dev", "/proc", "/sys"]:
        clear(Path(mount_point)).mkdir()
    if not os.path.lexists("/tmp"):
        os.mkdir("/tmp")
        os.chmod("/tmp", 0o1777)
    directory = os.path.join("/", config.get("WorkingDir") or "")
    for path in ["/etc", "/var/lib", directory]:
        os.makedirs(os.path.realpath(path), exist_ok=True)
    clear(Path("/etc/ramet"))
    os.makedirs("/etc/ramet/services")

    variables = [each for each in config.get("Env") or [] if "=" in each]
    variables += [f"RAMET_WORKDIR={directory}", f"RAMET_USER={user_for_agent(config.get('User') or '')}"]
    files = {
        "hosts": HOSTS,
        "hostname": "",
        "resolv.conf": resolvers,
        "ramet/environment": "".join(f"{each}\0" for each in variables),
        "ramet/entrypoint": "".join(f"{each}\0" for each in entrypoint_in(config)),
    }
    for name, content in files.items():
        clear(Path("/etc", name)).write_bytes(content.encode(errors="replace"))


def furnish_inside(root: str, config: Json) -> None:
    """No link of the image's leads out of a chroot."""
    resolvers = Path("/etc/resolv.conf").read_text()
    outside = os.open("/", os.O_RDONLY)
    os.chroot(root)
    os.chdir("/")
    try:
        furnish(config, resolvers)
    except (OSError, ValueError) as error:
        refuse(f"the image can't be made ready to run: {error}")
    finally:
        os.fchdir(outside)
        os.chroot(".")


def send_sparse(path: Path) -> None:
    size = path.stat().st_size
    output = sys.stdout.buffer
    output.write(struct.pack("<Q", size))
    with open(path, "rb", buffering=0) as file:
        # SEEK_DATA fails beyond the last data, so there is some at the very end.
        end = 0
        while end < size:
            offset = os.lseek(file.fileno(), end, os.SEEK_DATA)
            end = min(os.lseek(file.fileno(), offset, os.SEEK_HOLE), offset + MIB)
            output.write(struct.pack("<II", offset // PAGE, (end - offset) // PAGE))
            output.write(os.pread(file.fileno(), end - offset, offset))
    output.write(struct.pack("<II", 0, 0))
    output.flush()


def pack(image: str) -> None:
    container = output_of("buildah", "from", "--pull=never", "--quiet", image).strip()
    root = output_of("buildah", "mount", container).strip()
    furnish_inside(root, inspect(image)["OCIv1"].get("config") or {})
    used_bytes = int(output_of("du", "--summarize", "--block-size=1", root).split()[0])
    files = int(output_of("du", "--summarize", "--inodes", root).split()[0])
    if used_bytes > size_limit():
        refuse_size()

    # Each VM grows it to the size of its disk. A whole group of blocks gives the later ones their usual share of inodes.
    size = max(128, (used_bytes * 11 // 10 + files * PAGE) // MIB + 64) * MIB
    inodes = max(size // 16384, files * 11 // 10)
    disk = WORK / "root.ext4"
    options = [
        "-q",
        "-t",
        "ext4",
        "-T",
        "default",
        "-b",
        str(PAGE),
        "-m",
        "1",
        "-J",
        "size=32",
        "-N",
        str(inodes),
    ]
    disk.touch()
    os.truncate(disk, size)
    output_of(
        "mke2fs", *options, "-E", "assume_storage_prezeroed=1,nodiscard", "-L", "root", "-d", root, disk
    )
    with open(disk, "r+b") as file:
        os.pwrite(file.fileno(), os.pread(file.fileno(), PAGE, size - PAGE), size - PAGE)
    send_sparse(disk)


def tidy() -> None:
    output_of("buildah", "rm", "--all")
    for leftover in Path("/var/tmp").iterdir():
        if leftover.name.startswith(("ramet-", "container_images_")):
            clear(leftover)
    if shutil.disk_usage("/").used > 2 * size_limit() + 1024 * MIB:
        output_of("buildah", "rmi", "--all", "--force")
    if list_cached() != (PRIVATE / "cached").read_text():
        os.sync()
        print("changed")


if __name__ == "__main__":
    os.environ["CONTAINERS_CONF_OVERRIDE"] = str(PRIVATE / "containers.conf")
    if sys.argv[1] == "prepare":
        prepare()
    elif sys.argv[1] == "pack":
        pack(sys.argv[2])
    else:
        tidy()
