"""Has the launcher end this pod once newer pods of the job have taken over the checkpoint volume.

A pod on a node that is cut off from the control plane can be told in no other way.
"""

import os
import threading
import time
from contextlib import suppress

from trainwarden.collector.files import replace
from trainwarden.protocol import layout
from trainwarden.protocol.saving import FENCE_POLL_SECONDS, FENCE_PREFIX, INDEX_ROOT


def watch_fence(root: str, volume: str, job: str, placed: int) -> None:
    """In a thread of its own, since a mount can hang."""

    def watch() -> None:
        while True:
            with suppress(OSError):
                if _fence(volume, job) > placed:
                    return replace(f"{root}/{layout.FENCED}", b"")
            time.sleep(FENCE_POLL_SECONDS)

    threading.Thread(target=watch, name="fence", daemon=True).start()


def _fence(volume: str, job: str) -> int:
    # NFS remembers for up to a minute that a name is not there, unless its folder is opened.
    for folder in (volume, f"{volume}/{INDEX_ROOT}"):
        os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    names = os.listdir(f"{volume}/{INDEX_ROOT}/{job}")
    times = (name.removeprefix(FENCE_PREFIX) for name in names if name.startswith(FENCE_PREFIX))
    return max((int(each) for each in times if each.isdecimal()), default=0)
