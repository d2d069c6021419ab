"""Notices writes to the checkpoint volume, from a thread of its own since a mount can hang."""

import errno
import os
import re
import stat
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from trainwarden.protocol.saving import FENCE_PREFIX, INDEX_ROOT

_MAX_ENTRIES = 5000
_BLOCK = 4096
_CPU_SHARE = 0.002
_SLOW_SECONDS = 2.0
# Loggers go on writing beside a hung trainer.
_LOG_FOLDERS = frozenset({"wandb", "mlruns"})
_LOG_PREFIX, _LOG_SUFFIXES = "events.out.tfevents", (".log", ".out", ".err")
_LOG_WORD = re.compile(r"(?<![a-z])(logs?|metrics?|stats|stdout|stderr|heartbeat)(?![a-z])", re.IGNORECASE)
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".prom")
_INDEX_FOLDERS = frozenset({"entries", "kept", "finished", "repeated"})
BROKEN_MOUNT = frozenset({errno.EIO, errno.ENOTCONN, errno.ETIMEDOUT})


class Change(NamedTuple):
    after: float
    seen_at: float
    size: int  # bytes that somebody must have written for it
    is_text: bool = False


class _File(NamedTuple):
    size: int
    modified_ns: int
    is_text: bool


Listing = dict[int, _File]  # by a hash of the path


class CheckpointWatcher:
    def __init__(self, folder: str) -> None:
        self._changes: deque[Change] = deque(maxlen=16)
        self._folder = folder
        self._asked_at: float | None = None
        self._scan_requested, self._listed = threading.Event(), threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._watch, name="checkpoints", daemon=True).start()

    def scan_now(self, timeout: float) -> None:
        self._listed.clear()
        self._scan_requested.set()
        self._listed.wait(timeout)

    def take_changes(self) -> list[Change]:
        return [self._changes.popleft() for _ in range(len(self._changes))]

    def wait(self, now: float) -> float:
        """For how long the volume has not answered, once that is longer than any healthy one takes."""
        asked_at = self._asked_at
        return now - asked_at if asked_at and now - asked_at > _SLOW_SECONDS else 0

    def _note_answer(self) -> None:
        self._asked_at = time.monotonic()  # a slow volume is not a hung one

    def _watch(self) -> None:
        last: tuple[float, Listing] | None = None
        while True:
            self._asked_at = self._asked_at or time.monotonic()
            cpu_before = time.thread_time()
            with suppress(OSError):  # a broken mount, which has still not answered
                began_at, files = time.monotonic(), list_files(self._folder, self._note_answer)
                if last:
                    self._changes.extend(_changes(last[1], files, last[0], time.monotonic()))
                last, self._asked_at = (began_at, files), None
            if not self._scan_requested.is_set():
                self._listed.set()
            self._scan_requested.wait(min(max(1.0, (time.thread_time() - cpu_before) / _CPU_SHARE), 30.0))
            self._scan_requested.clear()


def _changes(before: Listing, after: Listing, began_at: float, now: float) -> list[Change]:
    """The smallest change to a text file, and the smallest to any other file."""
    sizes: dict[bool, int] = {}
    for name, file in after.items():
        old = before.get(name)
        if old != file:
            # Of a file that has not grown, as little as one block may have been written again.
            size = file.size - (old.size if old else 0)
            size = size if size > 0 else min(file.size, _BLOCK)
            sizes[file.is_text] = min(size, sizes.get(file.is_text, size))
    return [Change(began_at, now, size, is_text) for is_text, size in sizes.items()]


def list_files(folder: str, on_answer: Callable[[], None]) -> Listing:
    """The newest folders go first, in case there is more than we will look at."""
    files: Listing = {}
    room, pending = _MAX_ENTRIES, [folder]
    while pending and room > 0:
        folders = []
        try:
            with os.scandir(pending.pop()) as entries:
                for _, entry in zip(range(room), entries, strict=False):
                    room -= 1
                    if _is_log(entry.name) or _is_index_file(entry):
                        continue
                    file = entry.stat(follow_symlinks=False)
                    on_answer()
                    if stat.S_ISDIR(file.st_mode):
                        folders.append((file.st_mtime_ns, entry.path))
                    else:
                        is_text = entry.name.endswith(_TEXT_SUFFIXES) or bool(_LOG_WORD.search(entry.name))
                        files[hash(entry.path)] = _File(file.st_size, file.st_mtime_ns, is_text)
        except OSError as error:
            if error.errno in BROKEN_MOUNT:
                raise
        pending.extend(path for _, path in sorted(folders))
    return files


def _is_index_file(entry: os.DirEntry[str]) -> bool:
    return INDEX_ROOT in entry.path and (entry.name in _INDEX_FOLDERS or entry.name.startswith(FENCE_PREFIX))


def _is_log(name: str) -> bool:
    return (
        name in _LOG_FOLDERS
        or name.startswith(_LOG_PREFIX)
        or name.endswith(_LOG_SUFFIXES)
        or ".log." in name
        or (name.endswith(_TEXT_SUFFIXES) and bool(_LOG_WORD.search(name)))
    )
