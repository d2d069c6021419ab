"""Builds the Dockerfile, with Docker or with buildah."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

from dev import REPO, SetupError
from dev.host import backend
from dev.host.processes import CONTAINED, require, run, spawn
from dev.toolchain import debian

TRACER_STAGE = "tracer"

_DOCKER = ("env", "DOCKER_BUILDKIT=1", "docker")


def default_base() -> str:
    """The image that a release is built on, as `python:VERSION-slim-DEBIAN_SUITE`."""
    [image] = re.findall(r"^ARG BASE=(.+)", (REPO / "Dockerfile").read_text(), re.MULTILINE)
    return str(image)


def sources_digest() -> str:
    """Changes whenever the image would, its README aside."""
    folders = [path for name in ("operator", "requirements") for path in (REPO / name).rglob("*")]
    digest = hashlib.sha256()
    for path in sorted([REPO / "Dockerfile", REPO / "pyproject.toml", *folders]):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(str(path.relative_to(REPO)).encode() + path.read_bytes())
    return digest.hexdigest()


def tracer_image(image: str) -> str:
    """Where the chart looks for the tracer's image, given the operator's."""
    return re.sub(r"(:[^:/]+)?$", r"-tracer\1", image, count=1)


def build(image: str, base: str | None) -> None:
    """Build both images into the user's own image store, showing the progress."""
    _build_visibly(image, base, None)
    _build_visibly(tracer_image(image), base, TRACER_STAGE)


def _build_visibly(image: str, base: str | None, stage: str | None) -> None:
    tool = [*_DOCKER, "build"] if backend.docker_runs() else [*_buildah(store=None), *_buildah_build()]
    with spawn([*tool, *_build_arguments(image, base, REPO, stage)]) as child:
        try:
            if child.wait(3600):
                raise SetupError(f"building {image} failed")
        except (KeyboardInterrupt, subprocess.TimeoutExpired):
            child.kill()
            raise


def build_with_docker(image: str, source: Path, archive: Path, stage: str | None) -> None:
    run([*_DOCKER, "build", *_build_arguments(image, None, source, stage)], timeout=1800)
    save_from_docker(image, archive)


def build_with_buildah(
    image: str, source: Path, archive: Path, base: str, store: Path, stage: str | None
) -> None:
    """buildah keeps its layers in `store`, for the next build."""
    buildah = _buildah(store)
    run([*buildah, *_buildah_build(), *_build_arguments(image, base, source, stage)], timeout=1800)
    run([*buildah, "push", *_policy(), image, f"docker-archive:{archive}:{image}"], timeout=600)


def save_from_docker(image: str, archive: Path) -> None:
    saved = archive.with_suffix(".saved")
    run(["docker", "save", f"--output={saved}", image], timeout=600)
    copy_without_oci_index(saved, archive)
    saved.unlink()


def copy_without_oci_index(source: Path, target: Path) -> None:
    """Make what `docker save` wrote fit for `kind load`.

    With the containerd image store, the default from Docker 29, the index lists platforms and attestations
    that were never pulled, and the import fails on them. Without the index, containerd reads manifest.json,
    which has this machine's platform alone.
    """
    with tarfile.open(source) as old, tarfile.open(target, "w") as new:
        for member in old:
            if member.name not in ("index.json", "oci-layout"):
                new.addfile(member, old.extractfile(member) if member.isfile() else None)


def _buildah(store: Path | None) -> list[str]:
    private = (
        [f"--root={store}/layers", f"--runroot={store}/run", "--storage-driver=overlay"] if store else []
    )
    if os.geteuid():
        return [require("buildah", "it or Docker"), *private]
    if shutil.which("buildah"):
        return [*CONTAINED, "buildah", *private]
    # buildah runs itself again with an empty environment, so its libraries must be in the usual place.
    unpacked = debian.unpacked("buildah")
    usual = f"/usr/lib/{debian.MULTIARCH}"
    layers = ":".join([usual, *(str(path) for path in debian.libraries(unpacked) if path.exists())])
    overlay = f'mount -t overlay -o lowerdir={shlex.quote(layers)} libraries {usual} && exec "$@"'
    return [*CONTAINED, "sh", "-c", overlay, "sh", str(unpacked / "usr/bin/buildah"), *private]


def _policy() -> list[str]:
    if shutil.which("buildah"):
        return []
    return [f"--signature-policy={path}" for path in debian.unpacked("buildah").glob("etc/*/policy.json")]


def _buildah_build() -> list[str]:
    return ["build", "--layers", "--isolation=chroot", *_policy()]


def _build_arguments(image: str, base: str | None, source: Path, stage: str | None) -> list[str]:
    arguments = [f"--tag={image}"]
    if stage:
        arguments.append(f"--target={stage}")
    if base:
        arguments.append(f"--build-arg=BASE={base}")
    if bundle := os.environ.get("PIP_CERT") or os.environ.get("SSL_CERT_FILE"):
        arguments.append(f"--secret=id=ca-bundle,src={bundle}")
    return [*arguments, str(source)]
