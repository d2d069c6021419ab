"""Notices writes to the checkpoint volume, from a thread of its own since a mount can hang."""

import errno
import os
import stat
import threading
import time
from collections.abc import Callable
from contextlib import suppress

_MAX_ENTRIES = 5000
_CPU_SHARE = 0.002
_SLOW_SECONDS = 2.0
# Loggers go on writing beside a hung trainer.
_LOG_FOLDERS = frozenset({"wandb", "mlruns"})
_LOG_PREFIX, _LOG_SUFFIXES = "events.out.tfevents", (".log", ".out", ".err")
BROKEN_MOUNT = frozenset({errno.EIO, errno.ENOTCONN, errno.ETIMEDOUT})


class CheckpointWatcher:
    def __init__(self, folder: str) -> None:
        self.changed_at = 0.0
        self._folder = folder
        self._asked_at: float | None = None

    def start(self) -> None:
        threading.Thread(target=self._watch, name="checkpoints", daemon=True).start()

    def wait(self, now: float) -> float:
        """For how long the volume has not answered, once that is longer than any healthy one takes."""
        asked_at = self._asked_at
        return now - asked_at if asked_at and now - asked_at > _SLOW_SECONDS else 0

    def _note_answer(self) -> None:
        self._asked_at = time.monotonic()  # a slow volume is not a hung one

    def _watch(self) -> None:
        last = None
        while True:
            self._asked_at = self._asked_at or time.monotonic()
            cpu_before = time.thread_time()
            with suppress(OSError):  # a broken mount, which has still not answered
                current = fingerprint(self._folder, self._note_answer)
                if last not in (None, current):
                    self.changed_at = time.monotonic()
                last, self._asked_at = current, None
            time.sleep(min(max(1.0, (time.thread_time() - cpu_before) / _CPU_SHARE), 30.0))


def fingerprint(folder: str, on_answer: Callable[[], None]) -> int:
    """Of names, sizes and times. The newest folders go first, in case there is more than we will look at."""
    total, room, pending = 0, _MAX_ENTRIES, [folder]
    while pending and room > 0:
        folders = []
        try:
            with os.scandir(pending.pop()) as entries:
                for _, entry in zip(range(room), entries, strict=False):
                    room -= 1
                    if _is_log(entry.name):
                        continue
                    file = entry.stat(follow_symlinks=False)
                    on_answer()
                    if stat.S_ISDIR(file.st_mode):
                        folders.append((file.st_mtime_ns, entry.path))
                    else:
                        total += hash((entry.path, file.st_size, file.st_mtime_ns))
        except OSError as error:
            if error.errno in BROKEN_MOUNT:
                raise
        pending.extend(path for _, path in sorted(folders))
    return total


def _is_log(name: str) -> bool:
    return name in _LOG_FOLDERS or name.startswith(_LOG_PREFIX) or name.endswith(_LOG_SUFFIXES)
