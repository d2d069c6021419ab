"""Building the Dockerfile, with Docker where an engine runs and with buildah elsewhere."""

import functools
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from dev import REPO, SetupError, debian
from dev.processes import run, spawn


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
    command, variables = _tool(store=None)
    with spawn([*command, *_build_arguments(image, base)], env={**os.environ, **variables}) as child:
        try:
            if child.wait(3600):
                raise SetupError(f"building {image} failed")
        except (KeyboardInterrupt, subprocess.TimeoutExpired):
            child.terminate()
            raise


def build_archive(image: str, base: str, archive: Path, store: Path) -> None:
    """Build into a file. buildah keeps its layers in `store`, for the next build."""
    command, variables = _tool(store)
    run([*command, *_build_arguments(image, base)], env=variables, timeout=1800)
    if docker_runs():
        run(["docker", "save", f"--output={archive}", image], timeout=600)
    else:
        target = f"docker-archive:{archive}:{image}"
        run([*command, "push", *_policy(), image, target], env=variables, timeout=600)


def _tool(store: Path | None) -> tuple[list[str], dict[str, str]]:
    if docker_runs():
        return ["docker"], {"DOCKER_BUILDKIT": "1"}
    variables = {} if shutil.which("buildah") else debian.variables(debian.unpacked("buildah"))
    if store is None:
        return ["buildah"], variables
    # In namespaces of its own, so that an interrupted build leaves no process and no mount.
    sealed = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    private = [f"--root={store}/layers", f"--runroot={store}/run", "--storage-driver=overlay"]
    return [*sealed, "buildah", *private], variables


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
