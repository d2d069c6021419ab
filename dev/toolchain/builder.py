"""Building the Dockerfile, with Docker where an engine runs and with buildah elsewhere."""

import functools
import hashlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from dev import REPO, SetupError
from dev.host.processes import CONTAINED, require, run, spawn
from dev.toolchain import debian


@functools.cache
def docker_runs() -> bool:
    try:
        return bool(shutil.which("docker") and run(["docker", "info"], timeout=30))
    except SetupError:
        return False


def sources_digest() -> str:
    """Changes whenever the image would, its README aside."""
    folders = [path for name in ("operator", "requirements") for path in (REPO / name).rglob("*")]
    digest = hashlib.sha256()
    for path in sorted([REPO / "Dockerfile", REPO / "pyproject.toml", *folders]):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(str(path.relative_to(REPO)).encode() + path.read_bytes())
    return digest.hexdigest()


def build(image: str, base: str | None) -> None:
    """Build into the user's own image store, showing the progress."""
    with spawn([*_tool(store=None), *_build_arguments(image, base)]) as child:
        try:
            if child.wait(3600):
                raise SetupError(f"building {image} failed")
        except (KeyboardInterrupt, subprocess.TimeoutExpired):
            child.kill()
            raise


def build_archive(image: str, base: str, archive: Path, store: Path) -> None:
    """Build into a file. buildah keeps its layers in `store`, for the next build."""
    command = _tool(store)
    run([*command, *_build_arguments(image, base)], timeout=1800)
    if docker_runs():
        run(["docker", "save", f"--output={archive}", image], timeout=600)
    else:
        target = f"docker-archive:{archive}:{image}"
        run([*command, "push", *_policy(), image, target], timeout=600)


def _tool(store: Path | None) -> list[str]:
    if docker_runs():
        return ["env", "DOCKER_BUILDKIT=1", "docker"]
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


def _build_arguments(image: str, base: str | None) -> list[str]:
    arguments = ["build", f"--tag={image}"]
    if not docker_runs():
        arguments += ["--layers", "--isolation=chroot", *_policy()]
    if base:
        arguments.append(f"--build-arg=BASE={base}")
    if bundle := os.environ.get("PIP_CERT") or os.environ.get("SSL_CERT_FILE"):
        arguments.append(f"--secret=id=ca-bundle,src={bundle}")
    return [*arguments, str(REPO)]
