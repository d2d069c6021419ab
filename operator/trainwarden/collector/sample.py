"""One look at everything that the pod shows."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from trainwarden.collector.files import read_start
from trainwarden.collector.progress import Line
from trainwarden.protocol import layout
from trainwarden.protocol.records import (
    RECORD_BYTES,
    LauncherReport,
    RankExit,
    Record,
    Role,
    decode_rank_exits,
)

_MAX_RECORDS = 1024


@dataclass(frozen=True, slots=True)
class Sample:
    now: float
    launcher: LauncherReport | None = None
    records: dict[int, Record] = field(default_factory=dict)  # by PID
    rank_exits: list[RankExit] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)  # new since the last sample
    lines_age: float = 0  # by the wall clock, so it may be anything
    checkpoint_at: float = 0  # of a write seen since the last sample
    checkpoint_wait: float = 0
    network_bytes: float = 0  # since the last sample, less our own


class SharedVolume:
    def __init__(self, root: str) -> None:
        self._root = root
        self._loaders: set[tuple[str, int]] = set()  # there can be hundreds, and they have nothing to say

    def launcher(self) -> LauncherReport | None:
        return LauncherReport.decode(read_start(f"{self._root}/{layout.LAUNCHER_REPORT}", 64 * 1024))

    def rank_exits(self) -> list[RankExit]:
        return decode_rank_exits(read_start(f"{self._root}/{layout.RANK_EXITS}", 4096))

    def records(self) -> dict[int, Record]:
        records, loaders = {}, set()
        with suppress(OSError), os.scandir(f"{self._root}/{layout.RECORDS_DIR}") as entries:
            for entry in islice(entries, _MAX_RECORDS):
                key = (entry.name, entry.inode())
                if key in self._loaders:
                    loaders.add(key)
                elif entry.name.isdecimal() and (
                    record := Record.decode(read_start(entry.path, RECORD_BYTES))
                ):
                    records[int(entry.name)] = record
                    if record.role == Role.LOADER:
                        loaders.add(key)
        self._loaders = loaders
        return records
