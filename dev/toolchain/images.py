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
from collections.abc import Callable
from pathlib import Path

from dev import REPO, SetupError
from dev.host import backend
from dev.host.processes import CONTAINED, run
from dev.toolchain import builder, cache, debian, history, tools

BASE = "localhost/base:dev"  # the Dockerfile's base: Debian with a shell and Python
BARE = "localhost/bare:dev"  # one static program, /pause, which waits
OPERATOR = "localhost/trainwarden:dev"  # the Dockerfile, built from the working tree
TRACER = builder.tracer_image(OPERATOR)  # its stage for the node agent
PREVIOUS_OPERATOR = "localhost/trainwarden:previous"  # the same, from the release that upgrades start at
SPIRALS = "localhost/spirals:dev"  # the program of examples/rust, and nothing else
PATH = "/usr/local/bin:/usr/bin:/bin"

_BASE_PACKAGES = "apt,ca-certificates,python3,python3-venv,python-is-python3"
_RUST_SOURCES = [REPO / "examples/rust" / name for name in ("Dockerfile", "train.rs")]


@functools.cache
def archive(image: str) -> Path:
    name, recipe, build = _recipe(image)
    return cache.entry(name, recipe, build) / "image.tar"


def base_for_buildah() -> str:
    return f"docker-archive:{archive(BASE)}"


def _recipe(image: str) -> tuple[str, object, Callable[[Path], None]]:
    """The image's name in the cache, what its content depends on, and what builds it."""
    if image == BARE:
        return "bare-image", BARE, _build_bare
    if image == SPIRALS:
        return "spirals-image", [path.read_text() for path in _RUST_SOURCES], _build_spirals
    base = (backend.chosen(), builder.default_base(), _BASE_PACKAGES)
    if image == BASE:
        return "base-image", base, _pull_base if backend.chosen() == "kind" else _bootstrap_base
    if image == OPERATOR:
        return "operator-image", (base, builder.sources_digest()), _build_operator
    if image == TRACER:
        return "tracer-image", (base, builder.sources_digest()), _build_tracer
    if image == PREVIOUS_OPERATOR:
        return "previous-operator-image", (base, history.PREVIOUS_RELEASE), _build_previous_operator
    raise SetupError(f"there is no recipe for the image {image}")


def _drop_older(folder: Path) -> None:
    """Every edit makes a new image, so those that no run can still be waiting for are dropped."""
    for older in folder.parent.glob(f"{folder.name.rpartition('-')[0]}-*"):
        if older.stat().st_mtime < time.time() - 3600:
            shutil.rmtree(older)


def _build_operator(folder: Path) -> None:
    _drop_older(folder)
    _build_dockerfile(OPERATOR, REPO, folder)


def _build_tracer(folder: Path) -> None:
    _drop_older(folder)
    _build_dockerfile(TRACER, REPO, folder, builder.TRACER_STAGE)


def _build_previous_operator(folder: Path) -> None:
    _build_dockerfile(PREVIOUS_OPERATOR, history.previous_release(), folder)


def _build_dockerfile(image: str, source: Path, folder: Path, stage: str | None = None) -> None:
    target = folder / "image.tar"
    if backend.chosen() == "kind":
        builder.build_with_docker(image, source, target, stage)
    else:
        builder.build_with_buildah(image, source, target, base_for_buildah(), cache.root() / "buildah", stage)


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


def _pull_base(folder: Path) -> None:
    run(["docker", "pull", builder.default_base()], timeout=900)
    run(["docker", "tag", builder.default_base(), BASE])
    builder.save_from_docker(BASE, folder / "image.tar")


def _bootstrap_base(folder: Path) -> None:
    """The same Debian from its packages, with Debian's own build of Python."""
    suite = builder.default_base().rpartition("-")[2]
    unpacked = debian.unpacked("mmdebstrap", "debian-archive-keyring")
    run(
        [
            *CONTAINED,
            *("mmdebstrap", "--quiet", "--variant=essential", f"--include={_BASE_PACKAGES}"),
            f"--keyring={unpacked}/usr/share/keyrings/debian-archive-keyring.gpg",
            *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale", "man")),
            "--dpkgopt=force-unsafe-io",
            *(suite, folder / "layer.tar"),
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
            "history": [{"created_by": "dev.toolchain.images"}],
        },
    }
    for file, document in documents.items():
        (folder / file).write_text(json.dumps(document))
    with tarfile.open(folder / "image.tar", "w") as image:
        for file in (*documents, layer.name):
            image.add(folder / file, file)
    layer.unlink()
