"""Turns counters into the step time, its split, and rates of traffic. No I/O and no clock of its own."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from trainwarden.collector.cpu import CpuUse, cpu_shares, cpu_use, share_of
from trainwarden.collector.links import LinkUse, links_over
from trainwarden.collector.sample import Sample
from trainwarden.collector.traffic import Traffic
from trainwarden.protocol.measurements import MAX_RANKS, Measurements, Split
from trainwarden.protocol.shared_files import LauncherReport, PhaseCode, ProcessStats, WaitingFor

MARK_SECONDS = 5.0

_WINDOW = 29.5  # six marks, which are never exactly on time
# A window is this many times its longest time without a step, so that one checkpoint or evaluation, however
# long, is at most a fifth of it.
_GAPS_IN_WINDOW = 5
_KEPT_MARKS = 360
_ALIVE_SECONDS = 10


class _Spent(NamedTuple):
    total: float
    data_wait: float
    communication: float
    checkpoint: float
    cpu_wait: float
    collectives: float
    collective_total: float  # the recorder has samples of its own
    in_collectives: float


class _Mark(NamedTuple):
    now: float
    steps: int
    stepped_at: float
    gap: float  # the longest time without a step, at any moment since the mark before
    spent: dict[int, _Spent]  # by PID
    # These two are since the mark before.
    cpu: CpuUse
    links: dict[str, LinkUse]


class WorkloadMeter:
    def __init__(self) -> None:
        self.seconds_in: dict[str, float] = {}  # by phase: the mean of the ranks
        self._marks: deque[_Mark] = deque(maxlen=_KEPT_MARKS)
        self._traffic: deque[tuple[float, Traffic]] = deque(maxlen=7)
        self._steps, self._stepped_at, self._gap = 0, 0.0, 0.0
        self._launcher: LauncherReport | None = None
        self._best = Measurements()  # of the window with the shortest step

    def note_steps(self, steps: int, now: float) -> None:
        if steps < self._steps or not self._steps:  # another loop, or another way of counting
            self._marks.clear()
            self._stepped_at, self._gap = now, 0
        self._gap = max(self._gap, now - self._stepped_at)
        if steps != self._steps:
            self._steps, self._stepped_at = steps, now

    def measure(self, sample: Sample, traffic: Traffic, links: dict[str, LinkUse]) -> Measurements:
        now, ranks = sample.now, _ranks(sample.stats)
        self._traffic.append((now, traffic))
        waits = (
            {pid: use.cpu_wait for pid, use in sample.launcher.processes.items()} if sample.launcher else {}
        )
        spent = {pid: _spent(stats, waits.get(pid, -1)) for pid, stats in ranks.items()}
        if self._marks:
            self._add_up(_differences(self._marks[-1].spent, spent).values())
        cpu, self._launcher = cpu_use(self._launcher, sample.launcher), sample.launcher
        self._marks.append(_Mark(now, self._steps, self._stepped_at, self._gap, spent, cpu, links))
        self._gap = 0

        alive = [stats for stats in ranks.values() if now - stats.sampled_at < _ALIVE_SECONDS]
        for_data = sum(stats.phase == PhaseCode.DATA_WAIT for stats in alive)
        for_peers = sum(r.phase != PhaseCode.DATA_WAIT and r.waiting == WaitingFor.FOR_RANKS for r in alive)
        measurements = replace(
            self._rates(),
            asynchronous=not (ranks and all(stats.is_synchronous for stats in ranks.values())),
            ranks_waiting_for_data=for_data,
            ranks_waiting_for_peers=for_peers,
            ranks_elsewhere=len(ranks) - for_data - for_peers,
        )
        first, last = self._window_start(), self._marks[-1]
        if first and last.steps != first.steps and last.stepped_at > first.stepped_at:
            measurements = self._over_window(measurements, first, ranks)
            if (measurements.step_seconds or 0) < (self._best.step_seconds or math.inf):
                self._best = measurements
        shares = [split.in_collectives for split in self._best.ranks if split.in_collectives is not None]
        return replace(
            measurements,
            best_step_seconds=self._best.step_seconds,
            best_in_collectives=min(shares, default=None),
            best_link_busy=max((link.busy for link in self._best.links), default=None),
        )

    def _over_window(self, known: Measurements, first: _Mark, ranks: dict[int, ProcessStats]) -> Measurements:
        last, marks = self._marks[-1], [mark for mark in self._marks if mark.now > first.now]
        window = last.now - first.now
        step_seconds = (last.stepped_at - first.stepped_at) / (last.steps - first.steps)
        cpu_wait, throttled = cpu_shares(mark.cpu for mark in marks)
        splits = (
            _split(ranks[pid], used, step_seconds, knows_cpu_wait=first.spent[pid].cpu_wait >= 0)
            for pid, used in _differences(first.spent, last.spent).items()
            if used.total > window / 2
        )
        return replace(
            known,
            window=window,
            step_seconds=step_seconds,
            ranks=tuple(splits),
            collectives_timed=bool(ranks) and all(stats.are_collectives_timed for stats in ranks.values()),
            cpu_wait=cpu_wait,
            cpu_throttled=throttled,
            links=links_over((mark.links for mark in marks), window),
        )

    def _window_start(self) -> _Mark | None:
        now, gap = self._marks[-1].now, 0.0
        for mark in reversed(self._marks):
            if now - mark.now >= max(_WINDOW, _GAPS_IN_WINDOW * gap):
                return mark
            gap = max(gap, mark.gap)
        return None

    def _add_up(self, ranks: Iterable[_Spent]) -> None:
        if not (columns := list(zip(*ranks, strict=True))):
            return
        mean = _Spent(*(sum(column) / len(column) for column in columns))
        parts = {
            "data_wait": mean.data_wait,
            "communication": mean.communication,
            "checkpoint": mean.checkpoint,
        }
        rest = max(0, mean.total - sum(parts.values()))
        parts |= {"cpu_wait": min(rest, mean.cpu_wait), "compute": max(0, rest - mean.cpu_wait)}
        for phase, seconds in parts.items():
            self.seconds_in[phase] = self.seconds_in.get(phase, 0) + seconds

    def _rates(self) -> Measurements:
        (began, before), (now, after) = self._traffic[0], self._traffic[-1]
        if now <= began:
            return Measurements()
        sent, received, rdma_sent, rdma_received, segments, again = (
            None if old is None or new is None or new < old else (new - old) / (now - began)
            for old, new in zip(before, after, strict=True)
        )
        return Measurements(
            ethernet_sent=sent,
            ethernet_received=received,
            rdma_sent=rdma_sent,
            rdma_received=rdma_received,
            retransmitted=again / (segments + again) if segments and again is not None else None,
        )


def _ranks(all_stats: dict[int, ProcessStats]) -> dict[int, ProcessStats]:
    sampled = sorted(
        ((pid, stats) for pid, stats in all_stats.items() if stats.sampled_seconds),
        key=lambda item: (item[1].rank, item[0]),
    )
    return dict(
        ([item for item in sampled if item[1].steps or item[1].backward_steps] or sampled)[:MAX_RANKS]
    )


def _spent(stats: ProcessStats, cpu_wait: float) -> _Spent:
    return _Spent(
        total=stats.sampled_seconds,
        data_wait=stats.data_seconds,
        communication=stats.communication_seconds,
        checkpoint=stats.checkpoint_seconds,
        cpu_wait=cpu_wait,
        collectives=stats.collectives,
        collective_total=stats.collective_sampled_seconds,
        in_collectives=stats.collective_seconds,
    )


def _split(stats: ProcessStats, used: _Spent, step_seconds: float, *, knows_cpu_wait: bool) -> Split:
    split = Split(
        rank=max(0, int(stats.rank)),
        data_wait=share_of(used.data_wait, used.total) or 0,
        communication=share_of(used.communication, used.total) or 0,
        checkpoint=share_of(used.checkpoint, used.total) or 0,
        cpu_wait=share_of(used.cpu_wait, used.total) if knows_cpu_wait else None,
    )
    if used.collective_total < used.total / 2:
        return split
    count = used.collectives / used.total * step_seconds
    return replace(
        split,
        collectives=round(count, 2),
        collective_bytes=round(count * stats.collective_size, 0) if stats.collective_size else None,
        in_collectives=share_of(used.in_collectives, used.collective_total),
    )


def _differences(before: dict[int, _Spent], after: dict[int, _Spent]) -> dict[int, _Spent]:
    return {
        pid: _Spent(*(max(0, new - old) for old, new in zip(before[pid], spent, strict=True)))
        for pid, spent in after.items()
        if pid in before and spent.total > before[pid].total
    }
