"""Debian packages, unpacked into a folder. Nothing is installed and no service starts."""

import datetime
import os
import platform
import tempfile
from pathlib import Path

from dev.host.processes import require, run
from dev.toolchain import cache

MULTIARCH = f"{platform.machine()}-linux-gnu"


def unpacked(*packages: str) -> Path:
    """A folder with these packages, and those of their dependencies that this machine lacks."""
    return cache.entry(packages[0], packages, lambda folder: _unpack(folder, packages))


def _unpack(folder: Path, packages: tuple[str, ...]) -> None:
    require("apt-get", "it, or use Debian or Ubuntu")
    today = datetime.datetime.now(datetime.UTC).date()
    lists = cache.entry("apt-lists", today, lambda new: run([*_apt(new), "update"], timeout=600))
    plan = run([*_apt(lists), "install", "--simulate", "--no-install-recommends", *packages])
    wanted = {*packages, *(line.split()[1] for line in plan.splitlines() if line.startswith("Inst "))}
    with tempfile.TemporaryDirectory(dir=folder) as downloads:
        run([*_apt(lists), "download", *wanted], cwd=Path(downloads), timeout=900)
        for archive in Path(downloads).glob("*.deb"):
            run(["dpkg-deb", "--extract", archive, folder])


def libraries(folder: Path) -> list[Path]:
    return [folder / lib / MULTIARCH for lib in ("usr/lib", "lib")]


def variables(folder: Path) -> dict[str, str]:
    """The environment in which unpacked programs find each other and their libraries."""
    programs = [folder / name for name in ("usr/bin", "usr/sbin", "bin", "sbin")]
    return {
        "PATH": ":".join(map(str, [*programs, os.environ["PATH"], "/usr/sbin", "/sbin"])),
        "LD_LIBRARY_PATH": ":".join(map(str, libraries(folder))),
        "XTABLES_LIBDIR": str(libraries(folder)[0] / "xtables"),
    }


def _apt(lists: Path) -> list[str]:
    """apt-get with package lists of its own, so that it needs no root and leaves the machine's alone."""
    (lists / "partial").mkdir(exist_ok=True)
    return ["apt-get", "-q", f"-oDir::State::Lists={lists}", f"-oDir::Cache={lists}"]
