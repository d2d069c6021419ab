"""One sample of the pod's shared files."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from trainwarden.collector.checkpoints import Change
from trainwarden.collector.files import read_start
from trainwarden.collector.progress import Line
from trainwarden.protocol import layout, waits
from trainwarden.protocol.shared_files import (
    STATS_BYTES,
    TEXT_OFFSET,
    LauncherReport,
    ProcessStats,
    RankExit,
    Role,
    WaitingFor,
    decode_rank_exits,
)
from trainwarden.protocol.waits import HookReport

_MAX_STATS_FILES = 1024


@dataclass(frozen=True, slots=True)
class Sample:
    now: float
    launcher: LauncherReport | None = None
    stats: dict[int, ProcessStats] = field(default_factory=dict)  # by PID
    reports: dict[int, HookReport] = field(default_factory=dict)  # of what each waits for
    rank_exits: list[RankExit] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)  # new since the last sample
    lines_age: float = 0  # by the wall clock, so it may be anything
    changes: list[Change] = field(default_factory=list)  # to the checkpoint volume, since the last sample
    checkpoint_wait: float = 0


class SharedVolume:
    def __init__(self, root: str) -> None:
        self._root = root
        self._loaders: set[tuple[str, int]] = set()  # there can be hundreds, which matter only if awaited

    def launcher(self) -> LauncherReport | None:
        return LauncherReport.decode(read_start(f"{self._root}/{layout.LAUNCHER_REPORT}", 96 * 1024))

    def rank_exits(self) -> list[RankExit]:
        return decode_rank_exits(read_start(f"{self._root}/{layout.RANK_EXITS}", 4096))

    def stats(self) -> tuple[dict[int, ProcessStats], dict[int, HookReport]]:
        all_stats, reports, loaders = {}, {}, set()
        with suppress(OSError), os.scandir(f"{self._root}/{layout.STATS_DIR}") as entries:
            for entry in islice(entries, _MAX_STATS_FILES):
                key = (entry.name, entry.inode())
                if key in self._loaders:
                    loaders.add(key)
                    continue
                content = read_start(entry.path, STATS_BYTES) if entry.name.isdecimal() else b""
                if stats := ProcessStats.decode(content):
                    all_stats[int(entry.name)] = stats
                    reports[int(entry.name)] = waits.from_stats_file(content[TEXT_OFFSET:])
                    if stats.role == Role.LOADER:
                        loaders.add(key)
        is_awaited = any(
            each.waiting == WaitingFor.FOR_DATA and each.role != Role.LOADER for each in all_stats.values()
        )
        self._loaders = set() if is_awaited else loaders
        return all_stats, reports
