"""The folder that tools and images are kept in, and how an entry gets there exactly once."""

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from dev import SetupError


def root() -> Path:
    # Not under $HOME: pods mount environments at this same path, and their users cannot enter /root.
    folder = Path(os.environ.get("TRAINWARDEN_CACHE") or f"/var/tmp/trainwarden-{os.getuid()}").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if folder.stat().st_uid != os.getuid():
        raise SetupError(f"{folder} belongs to another user: set TRAINWARDEN_CACHE to a folder of yours")
    return folder


def entry(name: str, recipe: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` filled for this recipe. Callers in other threads and processes wait for it."""
    folder = root() / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:10]}"
    done = folder / ".complete"
    if done.exists():
        return folder
    with (root() / f".{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            print(f"Setting up {name} in {folder}", file=sys.stderr, flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            done.touch()
    return folder
