"""Joins what the hook and the launcher see into one state for each rank. No I/O and no clock of its own."""

from dataclasses import replace

from trainwarden.collector.sample import Sample
from trainwarden.protocol.shared_files import LauncherReport, ProcessUsage, Role
from trainwarden.protocol.waits import (
    LAST_SEEN,
    MAX_RANKS,
    MAX_STATES,
    MAX_TEXT,
    STUCK,
    HookReport,
    RankWait,
    WaitKind,
)

_HOOK_SILENT_SECONDS = 5
_IDLE_SHARE = 0.1  # of a core: enough for watchdogs, and too little for a thread that computes


class RankTracker:
    def __init__(self) -> None:
        self._kinds: dict[int, tuple[str, float]] = {}  # by PID, each with its start
        self._use: dict[int, ProcessUsage] = {}
        self._busy: set[int] = set()
        self._reported_at = 0.0

    def observe(self, sample: Sample, launcher: LauncherReport, known: list[list[int]]) -> list[RankWait]:
        """Empty without the hook. `known` has the PID, rank and `is_elastic` of each rank, and is updated."""
        self._note_cpu(launcher)
        alive = {pid: stats for pid, stats in sample.stats.items() if pid in launcher.processes}
        ranks = [pid for pid, stats in alive.items() if stats.role == Role.RANK]
        if ranks and not any(pid in ranks for pid, _, _ in known):  # the script has started another run
            known.clear()
        numbered = [[pid, int(alive[pid].rank), int(alive[pid].is_elastic)] for pid in ranks]
        taken = {rank for _, rank, _ in numbered}
        ended = [each for each in known if each[0] not in ranks and each[1] not in taken]
        known[:] = [each for each in (*numbered, *ended) if each[1] >= 0][:MAX_RANKS]

        others = [pid for pid, stats in alive.items() if stats.role in (Role.PROGRAM, Role.HELPER)]
        earlier, self._kinds = self._kinds, {}
        waits = [self._of_rank(pid, sample, launcher, earlier) for pid in ranks or others]
        for pid, rank, is_elastic in ended:
            wait = RankWait((rank,), WaitKind.ENDED, "gone", is_elastic=bool(is_elastic))
            waits.append(self._timed(pid, HookReport(wait, 0), sample.now, earlier))
        # What the command does after its ranks is not seen.
        if ended and not ranks and not any(stats.role != Role.LOADER for stats in alive.values()):
            waits.append(RankWait(detail="running a program that has no hook"))
        return _merged(waits)

    def _note_cpu(self, launcher: LauncherReport) -> None:
        seconds = launcher.written_at - self._reported_at
        if seconds >= 0.5:
            self._busy = {
                pid
                for pid, use in launcher.processes.items()
                if pid not in self._use
                or use.cpu_seconds - self._use[pid].cpu_seconds > _IDLE_SHARE * seconds
            }
            self._use, self._reported_at = launcher.processes, launcher.written_at

    def _of_rank(
        self, pid: int, sample: Sample, launcher: LauncherReport, earlier: dict[int, tuple[str, float]]
    ) -> RankWait:
        stats = sample.stats[pid]
        wait = self._timed(pid, self._report(pid, sample, launcher), sample.now, earlier)
        if wait.kind == WaitKind.DATA:
            loaders = [
                self._timed(each, self._report(each, sample, launcher), sample.now, earlier)
                for each, loader in sample.stats.items()
                if loader.parent == pid and each in launcher.processes
            ]
            wait = _through_loaders(wait, loaders)
        ranks = (int(stats.rank),) if stats.rank >= 0 and stats.role != Role.HELPER else ()
        return replace(wait, ranks=ranks, is_elastic=bool(stats.is_elastic))

    def _report(self, pid: int, sample: Sample, launcher: LauncherReport) -> HookReport:
        stats, use = sample.stats[pid], launcher.processes[pid]
        report = sample.reports.get(pid, HookReport())
        if use.is_stopped:
            kind, detail = WaitKind.STOPPED, "stopped by a signal"
        elif stats.ended_at:  # Python has finished, and a library is slow to let go
            kind, detail = WaitKind.ENDED, "exiting"
        elif stats.is_off:
            kind, detail = WaitKind.UNKNOWN, "unwatched"
        elif sample.now - stats.sampled_at >= _HOOK_SILENT_SECONDS:
            is_stuck = use.is_blocked_for_good and pid not in self._busy
            kind, detail = WaitKind.HOLDING_GIL if is_stuck else WaitKind.UNKNOWN, "holding the GIL"
        else:
            return report
        place = report.wait.place
        return HookReport(RankWait((), kind, detail + LAST_SEEN if place else detail, place), 0)

    def _timed(
        self, pid: int, report: HookReport, now: float, earlier: dict[int, tuple[str, float]]
    ) -> RankWait:
        """Adds how long the wait has lasted: as the hook reports, but no longer than we have observed."""
        wait = report.wait
        kind, since = earlier.get(pid, ("", now))
        since = since if kind == wait.kind else now
        self._kinds[pid] = (wait.kind, since)
        seconds = now - max(since, now if report.since is None else report.since)
        timer = max(0, report.ends_at - now) if wait.kind == WaitKind.TIMER else 0
        return replace(wait, seconds=max(0, seconds), timer=timer)


def _through_loaders(rank: RankWait, loaders: list[RankWait]) -> RankWait:
    """A rank that waits for data can go on if one of its DataLoader workers can."""
    if not loaders:
        return replace(rank, kind=WaitKind.UNKNOWN)
    # The worker that is likeliest to go on. If all are stuck, one that is not idle.
    loader = min(loaders, key=lambda each: (each.kind in STUCK, each.timer, each.kind == WaitKind.DATA))
    doing = (
        "idle" if loader.kind == WaitKind.DATA else f"{loader.detail} at {loader.place}".removesuffix(" at ")
    )
    return replace(
        rank,
        kind=WaitKind.DATA if loader.kind in STUCK else loader.kind,
        place=f"{rank.place}, and its DataLoader worker is {doing}"[:MAX_TEXT] if doing else rank.place,
        seconds=min(rank.seconds, *(each.seconds for each in loaders)),
        timer=loader.timer,
    )


def _merged(waits: list[RankWait]) -> list[RankWait]:
    alike: dict[RankWait, list[RankWait]] = {}
    for wait in sorted(waits, key=lambda wait: wait.ranks):
        alike.setdefault(replace(wait, ranks=wait.ranks and (0,), seconds=0, timer=0), []).append(wait)
    if len(alike) > MAX_STATES or len(waits) > MAX_RANKS:
        return [RankWait(detail="one of too many processes to follow")]
    return [
        replace(
            group[0],
            ranks=tuple(rank for wait in group for rank in wait.ranks),
            seconds=round(min(wait.seconds for wait in group), 2),
            timer=round(min(wait.timer for wait in group), 2),
        )
        for group in alike.values()
    ]
