"""The source of an earlier release, from git history."""

from pathlib import Path

from dev import REPO, SetupError
from dev.host.processes import run
from dev.toolchain import cache

PREVIOUS_RELEASE = "7d713e51c3c56bdbd2ba0170e8bbd42a9db7ccab"


def previous_release() -> Path:
    return cache.entry("previous-release", PREVIOUS_RELEASE, lambda folder: export(PREVIOUS_RELEASE, folder))


def export(commit: str, folder: Path) -> None:
    archive = folder / "source.tar"
    try:
        run(["git", "archive", f"--output={archive}", commit], cwd=REPO)
    except SetupError as error:
        raise SetupError(
            f"there is no commit {commit[:7]}. In a shallow clone, run `git fetch --unshallow`.\n{error}"
        ) from None
    run(["tar", "--extract", f"--file={archive}"], cwd=folder)
    archive.unlink()
