"""One cluster at a time on a machine, in order of arrival."""

import contextlib
import fcntl
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

# Not $TMPDIR, which differs between shells.
_QUEUE = Path("/tmp/trainwarden-clusters")


@contextlib.contextmanager
def exclusive() -> Iterator[Path]:
    """Wait for the clusters that came first, then give this one a private folder, removed afterwards.

    Each run locks its own folder, so the kernel moves the queue on when a run is killed, and the next
    run removes what that one left.
    """
    with contextlib.suppress(FileExistsError):
        _QUEUE.mkdir()
        _QUEUE.chmod(0o1777)
    with contextlib.ExitStack() as stack:
        with _locked(_QUEUE):
            earlier = sorted(_QUEUE.iterdir())
            ticket = _QUEUE / f"{time.time_ns()}-{os.getpid()}"
            ticket.mkdir(0o755)
            stack.enter_context(_locked(ticket))
            stack.callback(shutil.rmtree, ticket, ignore_errors=True)
        for other in earlier:
            message = f"Waiting for the cluster of process {other.name.partition('-')[2]} to end"
            with contextlib.suppress(FileNotFoundError), _locked(other, message):
                shutil.rmtree(other, ignore_errors=True)
        yield Path(tempfile.mkdtemp(prefix="", dir=ticket))


@contextlib.contextmanager
def _locked(folder: Path, message: str = "") -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if message:
                print(message, file=sys.stderr, flush=True)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
