"""Turns counters into the step time, its split and rates of traffic. No I/O and no clock of its own."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from trainwarden.collector.traffic import Traffic
from trainwarden.protocol.measurements import MAX_RANKS, Measurements, Split
from trainwarden.protocol.shared_files import PhaseCode, ProcessStats, WaitingFor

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


class _Mark(NamedTuple):
    now: float
    steps: int
    stepped_at: float
    gap: float  # the longest time without a step, at any moment since the mark before
    spent: dict[int, _Spent]  # by PID


class WorkloadMeter:
    def __init__(self) -> None:
        self.seconds_in: dict[PhaseCode, float] = {}  # the mean of the ranks
        self._marks: deque[_Mark] = deque(maxlen=_KEPT_MARKS)
        self._traffic: deque[tuple[float, Traffic]] = deque(maxlen=7)
        self._steps, self._stepped_at, self._gap = 0, 0.0, 0.0
        self._best: float | None = None

    def note_steps(self, steps: int, now: float) -> None:
        if steps < self._steps or not self._steps:  # another loop, or another way of counting
            self._marks.clear()
            self._stepped_at, self._gap = now, 0
        self._gap = max(self._gap, now - self._stepped_at)
        if steps != self._steps:
            self._steps, self._stepped_at = steps, now

    def measure(self, all_stats: dict[int, ProcessStats], traffic: Traffic, now: float) -> Measurements:
        ranks = _ranks(all_stats)
        self._traffic.append((now, traffic))
        spent = {pid: _spent(stats) for pid, stats in ranks.items()}
        if self._marks:
            self._add_up(_differences(self._marks[-1].spent, spent).values())
        self._marks.append(_Mark(now, self._steps, self._stepped_at, self._gap, spent))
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
        if not first or last.steps == first.steps or last.stepped_at <= first.stepped_at:
            return replace(measurements, best_step_seconds=self._best)
        step_seconds = (last.stepped_at - first.stepped_at) / (last.steps - first.steps)
        self._best = min(step_seconds, self._best or step_seconds)
        window = now - first.now
        splits = [
            Split(max(0, int(ranks[pid].rank)), *(round(min(1, part / used.total), 4) for part in used[1:]))
            for pid, used in _differences(first.spent, spent).items()
            if used.total > window / 2
        ]
        return replace(
            measurements,
            window=window,
            step_seconds=step_seconds,
            best_step_seconds=self._best,
            ranks=tuple(splits),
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
        total, *parts = (sum(column) / len(column) for column in columns)
        phases = (PhaseCode.DATA_WAIT, PhaseCode.COMMUNICATION, PhaseCode.CHECKPOINT, PhaseCode.COMPUTE)
        for phase, seconds in zip(phases, [*parts, max(0, total - sum(parts))], strict=True):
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


def _spent(stats: ProcessStats) -> _Spent:
    return _Spent(
        stats.sampled_seconds, stats.data_seconds, stats.communication_seconds, stats.checkpoint_seconds
    )


def _differences(before: dict[int, _Spent], after: dict[int, _Spent]) -> dict[int, _Spent]:
    return {
        pid: _Spent(*(max(0, new - old) for old, new in zip(before[pid], spent, strict=True)))
        for pid, spent in after.items()
        if pid in before and spent.total > before[pid].total
    }
