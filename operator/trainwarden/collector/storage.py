"""Times a small request to a volume, from a thread of its own since a mount can hang."""

import errno
import mmap
import os
import stat
import threading
import time
from collections import deque
from contextlib import suppress
from itertools import islice

from trainwarden.collector.checkpoints import BROKEN_MOUNT
from trainwarden.protocol.measurements import MAX_NAME, VolumeUsage

_PROBE_SECONDS = 5.0
_KEPT = 5
_SLOW_SECONDS = 2.0
_SEARCH_SECONDS = 300
_MAX_ENTRIES = 200
_BLOCK = 4096
_SMALL_FILE = 4 * 1024 * 1024


class StorageProbe:
    def __init__(self, name: str, folder: str, *, may_read: bool, holds_checkpoints: bool) -> None:
        """Never `may_read` where the trainer writes: on NFS, an open file keeps it from removing a folder."""
        self._name = "".join(char if char.isprintable() else "?" for char in name)[-MAX_NAME:]
        self._folder, self._may_read, self._holds_checkpoints = folder, may_read, holds_checkpoints
        self._latency: float | None = None
        self._asked_at: float | None = None
        self._file: str | None = None
        self._search_at = 0.0

    def start(self) -> None:
        threading.Thread(target=self._watch, name="storage", daemon=True).start()

    def volume(self, now: float) -> VolumeUsage | None:
        asked_at, latency = self._asked_at, self._latency
        if asked_at and now - asked_at > _SLOW_SECONDS:
            latency = max(latency or 0, now - asked_at)
        return (
            None if latency is None else VolumeUsage(self._name, round(latency, 6), self._holds_checkpoints)
        )

    def _watch(self) -> None:
        latencies: deque[float] = deque(maxlen=_KEPT)
        buffer = mmap.mmap(-1, _BLOCK)  # aligned, as a read past the cache must be
        while True:
            self._asked_at = self._asked_at or time.monotonic()
            if self._may_read and not self._file and time.monotonic() >= self._search_at:
                self._file, self._search_at = _find_file(self._folder), time.monotonic() + _SEARCH_SECONDS
            began = time.monotonic()
            try:
                self._ask(buffer)
                latencies.append(time.monotonic() - began)
                self._latency, self._asked_at = sorted(latencies)[(len(latencies) - 1) // 2], None
            except OSError as error:
                self._file = None
                if error.errno not in BROKEN_MOUNT:  # which has still not answered
                    self._asked_at = None
            time.sleep(_PROBE_SECONDS)

    def _ask(self, buffer: mmap.mmap) -> None:
        os.statvfs(self._folder)  # a network file system asks its server
        if not self._file:
            return
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
        try:
            fd = os.open(self._file, flags | os.O_DIRECT)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            fd = os.open(self._file, flags)
        try:
            os.preadv(fd, [buffer], 0)
        finally:
            os.close(fd)


def _find_file(folder: str) -> str | None:
    """A file that is cheap to open, since a mounted bucket may download the whole file."""
    room, pending = _MAX_ENTRIES, [folder]
    while pending and room > 0:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in islice(entries, room):
                room -= 1
                file = entry.stat(follow_symlinks=False)
                is_cheap = file.st_size <= _SMALL_FILE or os.major(file.st_dev) != 0  # on a block device
                if stat.S_ISDIR(file.st_mode):
                    pending.append(entry.path)
                elif stat.S_ISREG(file.st_mode) and file.st_size and is_cheap and os.access(entry, os.R_OK):
                    return entry.path
    return None
