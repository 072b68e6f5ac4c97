"""Writes OCI archives for the tests: usual ones from Debian's parts, and ones that no tool would write.

usage: make_images.py PARTS FOLDER NAME...
"""

import gzip
import hashlib
import io
import json
import os
import sys
import tarfile
from pathlib import Path

PARTS = Path(sys.argv[1])
CONFIG = {"Env": ["PATH=/usr/bin:/bin", "GREETING=two words"], "User": "1234", "WorkingDir": "/srv/app"}
OCI = "application/vnd.oci.image."


class Zeros(io.RawIOBase):
    def read(self, size):
        return bytes(size)


def entry(name, content=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for field, value in {"mode": 0o755, **fields}.items():
        setattr(info, field, value)
    return info, io.BytesIO(content) if content or not info.size else Zeros()


def folder(name):
    return entry(name, type=tarfile.DIRTYPE)


def link(name, target, kind=tarfile.SYMTYPE, **fields):
    return entry(name, type=kind, linkname=target, **fields)


def tar(*entries, mode="w"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode, format=tarfile.PAX_FORMAT) as archive:
        for info, content in entries:
            archive.addfile(info, content)
    return packed.getvalue()


def programs(*names):
    first, *others = (f"bin/{name}" for name in names)
    links = (link(name, first, tarfile.LNKTYPE) for name in others)
    return tar(folder("bin"), entry(first, (PARTS / "busybox").read_bytes()), *links)


def busybox():
    return programs(*"busybox sh env id cat ls sleep stat httpd wget touch".split())


def digest(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def image(*layers, architecture="amd64", config=CONFIG, damage=lambda blob: blob):
    blobs = {}

    def describe(kind, content, stored=None):
        blobs[digest(content).replace(":", "/")] = stored or content
        return {"mediaType": OCI + kind, "digest": digest(content), "size": len(content)}

    def describe_layer(layer):
        is_packed = layer.startswith(b"\x1f\x8b")
        return describe("layer.v1.tar" + "+gzip" * is_packed, layer, damage(layer))

    def unpacked_digest(layer):
        unpacked = gzip.open(io.BytesIO(layer)) if layer.startswith(b"\x1f\x8b") else io.BytesIO(layer)
        return "sha256:" + hashlib.file_digest(unpacked, "sha256").hexdigest()

    rootfs = {"type": "layers", "diff_ids": [unpacked_digest(layer) for layer in layers]}
    settings = {"architecture": architecture, "os": "linux", "config": config, "rootfs": rootfs}
    settings["history"] = [{"created": "2026-01-01T00:00:00Z"} for _ in layers]
    settings["created"] = "2026-01-01T00:00:00Z"
    manifest = {
        "schemaVersion": 2,
        "config": describe("config.v1+json", json.dumps(settings).encode()),
        "layers": [describe_layer(layer) for layer in layers],
    }
    index = {"schemaVersion": 2, "manifests": [describe("manifest.v1+json", json.dumps(manifest).encode())]}
    return tar(
        entry("oci-layout", b'{"imageLayoutVersion": "1.0.0"}'),
        entry("index.json", json.dumps(index).encode()),
        *(entry("blobs/" + name, content) for name, content in blobs.items()),
    )


def layered():
    lower = tar(
        *(folder(name) for name in ["data", "data/opaque"]),
        *(entry(f"data/{name}", b"lower\n") for name in ["removed", "opaque/old"]),
        entry("data/owned", b"owned\n", uid=70001, gid=70002, mode=0o4750),
        link("data/twin", "data/owned", tarfile.LNKTYPE, uid=70001, gid=70002, mode=0o4750),
        entry("data/marked", pax_headers={"SCHILY.xattr.user.colour": "green"}),
    )
    upper = tar(*(entry(f"data/{name}") for name in [".wh.removed", "opaque/.wh..wh..opq", "opaque/new"]))
    return image(busybox(), lower, upper)


def treacherous():
    """Where Ramet writes into an image, this one has links that lead out of it, and devices."""
    return image(
        busybox(),
        tar(
            folder("etc"),
            link("etc/hosts", "/../../../../../../../../../../usr/bin/mke2fs"),
            entry("../../escaped", b"inside"),
            link("etc/ramet", "/usr/bin"),
            entry("etc/resolv.conf", type=tarfile.BLKTYPE, devmajor=254),
        ),
    )


IMAGES = {
    "debian": lambda: image((PARTS / "debian.tar").read_bytes()),
    "busybox": lambda: image(busybox(), config={**CONFIG, "Cmd": ["httpd", "-f", "-p", "80", "-h", "/etc"]}),
    "bare": lambda: image(programs("env", "id", "cat", "sleep")),
    "layered": layered,
    "treacherous": treacherous,
    "huge": lambda: image(tar(entry("zeros", size=1536 << 20), mode="w:gz")),
    # Its layer is in no other image. One that the cache has would not be read at all.
    "damaged": lambda: image(programs("damaged"), damage=lambda blob: blob[:5000] + b"damage" + blob[5006:]),
    "arm": lambda: image(busybox(), architecture="arm64"),
    "noise-32": lambda: image(busybox(), tar(entry("noise", os.urandom(32 << 20)))),
    "noise-320": lambda: image(busybox(), tar(entry("noise", os.urandom(320 << 20)))),
}

for wanted in sys.argv[3:]:
    Path(sys.argv[2], wanted + ".tar").write_bytes(IMAGES[wanted]())
