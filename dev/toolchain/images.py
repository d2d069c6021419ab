"""The images that a local cluster runs, as archives that need no registry."""

import functools
import hashlib
import json
import os
import platform
import re
import shutil
import tarfile
import time
from pathlib import Path

from dev import REPO
from dev.host.processes import CONTAINED, run
from dev.toolchain import builder, cache, debian, tools

BASE = "localhost/base:dev"  # Debian with a shell and Python 3.11
BARE = "localhost/bare:dev"  # one static program, /pause, which waits
OPERATOR = "localhost/trainwarden:dev"  # the Dockerfile on BASE, from the working tree
SPIRALS = "localhost/spirals:dev"  # the program of examples/rust, and nothing else
PATH = "/usr/local/bin:/usr/bin:/bin"

_BASE_PACKAGES = "apt,ca-certificates,python3,python3-venv,python-is-python3"
_RUST_SOURCES = [REPO / "examples/rust" / name for name in ("Dockerfile", "train.rs")]


@functools.cache
def archive(image: str) -> Path:
    if image == OPERATOR:
        return (
            cache.entry("operator-image", (base(), builder.sources_digest()), _build_operator) / "image.tar"
        )
    if image == BARE:
        return cache.entry("bare-image", BARE, _build_bare) / "image.tar"
    if image == SPIRALS:
        sources = [path.read_text() for path in _RUST_SOURCES]
        return cache.entry("spirals-image", sources, _build_spirals) / "image.tar"
    return cache.entry("base-image", _BASE_PACKAGES, _build_base) / "image.tar"


def base() -> str:
    """BASE, as a Dockerfile's FROM can name it."""
    path = archive(BASE)
    return BASE if builder.docker_runs() else f"docker-archive:{path}"


def _build_operator(folder: Path) -> None:
    # Every edit makes a new one of these, so those that no run can still be waiting for are dropped.
    for older in folder.parent.glob("operator-image-*"):
        if older.stat().st_mtime < time.time() - 3600:
            shutil.rmtree(older)
    builder.build_archive(OPERATOR, base(), folder / "image.tar", cache.root() / "buildah")


def _build_bare(folder: Path) -> None:
    with tarfile.open(folder / "layer.tar", "w", dereference=True) as layer:
        layer.add(tools.program("catatonit"), "pause")
    _pack(folder, BARE, entrypoint=["/pause", "-P"])


def _build_spirals(folder: Path) -> None:
    """By the Dockerfile's own command, since its compiler's image would need a registry."""
    for path in _RUST_SOURCES:
        shutil.copy(path, folder)
    [command] = re.findall(r"^RUN (.+)", (folder / "Dockerfile").read_text(), re.MULTILINE)
    compiler = {"PATH": f"{tools.environment('rust')}/bin:{os.environ['PATH']}"}
    run(["sh", "-ec", command], cwd=folder, env=compiler, timeout=300)
    with tarfile.open(folder / "layer.tar", "w") as layer:
        layer.add(folder / "train", "train")
    _pack(folder, SPIRALS, entrypoint=[])


def _build_base(folder: Path) -> None:
    if builder.docker_runs():
        run(["docker", "pull", "python:3.11-slim-bookworm"], timeout=900)
        run(["docker", "tag", "python:3.11-slim-bookworm", BASE])
        run(["docker", "save", f"--output={folder / 'image.tar'}", BASE])
        return
    unpacked = debian.unpacked("mmdebstrap", "debian-archive-keyring")
    run(
        [
            *CONTAINED,
            *("mmdebstrap", "--quiet", "--variant=essential", f"--include={_BASE_PACKAGES}"),
            f"--keyring={unpacked}/usr/share/keyrings/debian-archive-keyring.gpg",
            *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale", "man")),
            "--dpkgopt=force-unsafe-io",
            *("bookworm", folder / "layer.tar"),
        ],
        env=debian.variables(unpacked) | {"TMPDIR": str(folder)},
        timeout=900,
    )
    _pack(folder, BASE, entrypoint=[])


def _pack(folder: Path, name: str, entrypoint: list[str]) -> None:
    """Turn a folder's layer.tar into an image.tar as `docker save` writes it."""
    layer = folder / "layer.tar"
    with layer.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    documents = {
        "manifest.json": [{"Config": "config.json", "RepoTags": [name], "Layers": [layer.name]}],
        "config.json": {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Entrypoint": entrypoint, "Env": [f"PATH={PATH}"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
            "history": [{"created_by": "dev.images"}],
        },
    }
    for file, document in documents.items():
        (folder / file).write_text(json.dumps(document))
    with tarfile.open(folder / "image.tar", "w") as image:
        for file in (*documents, layer.name):
            image.add(folder / file, file)
    layer.unlink()
