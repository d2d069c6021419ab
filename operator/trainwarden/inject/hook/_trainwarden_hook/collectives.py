"""Measures a training rank's collectives with the flight recorder: how many, how large and for how long.

Time comes from sampling the recorder's summary, which has each group's latest sequence numbers. That needs no
common clock and no call to the GPU. For NCCL and RCCL:

- "Enqueued" is when the host launched a collective, which may be long before the GPU gets to it.
- "Completed" and "started" are set by a watchdog that looks every 100 ms.
- "Started" is set only with TORCH_NCCL_ENABLE_TIMING. We leave that off: it can keep collectives from
  overlapping with compute, and PyTorch warns that it can hang the watchdog.
"""

from __future__ import annotations

import sys
from time import monotonic, thread_time, time_ns

from . import flight_recorder, private, stats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WATCHDOG_LAG = 0.05  # on average
# A dump holds the GIL, and a job waits for whichever rank is held up. So all ranks dump at the same moments
# of the wall clock, or not at all.
_FIRST_SIZING_SECONDS, _SIZING_SECONDS, _SIZING_WINDOW = 10, 300, 2
# Each kind of reading waits this many times its own CPU time, however many groups or entries there are.
_SUMMARY_PAUSE, _SIZING_PAUSE = 500, 2000
_LONGEST_SAMPLE = 5.0
_ELEMENT_BYTES = {
    "Double": 8, "Long": 8, "UInt64": 8, "ComplexFloat": 8, "Float": 4, "Int": 4, "UInt32": 4, "Half": 2,
    "BFloat16": 2, "Short": 2, "UInt16": 2, "ComplexDouble": 16,
}  # fmt: skip


class _Group:
    def __init__(self, status: dict[str, str]) -> None:
        self.enqueued = int(status["last_enqueued_collective"])
        self.started = int(status.get("last_started_collective", -1))
        self.completed = int(status["last_completed_collective"])


class CollectiveMeter:
    def __init__(self) -> None:
        self.settles_at: float | None = None  # when `settle` is to be called
        self._awaited: dict[str, int] = {}  # by group
        self._seconds = 0.0  # that the latest sample stands for
        self._counts: dict[tuple[bool, str], int] = {}
        self._sampled_at = self._due_at = self._sizing_at = 0.0
        self._sized_until_ns, self._sizing_period = 0, _FIRST_SIZING_SECONDS

    def sample(self) -> None:
        now, cpu_before = monotonic(), thread_time()
        if now < self._due_at or self.settles_at or not flight_recorder.distributed():
            return
        if not self._sampled_at:
            self._sampled_at, self._sized_until_ns = now, time_ns()
            self._sizing_at = now + _FIRST_SIZING_SECONDS
        self._seconds, self._sampled_at = min(now - self._sampled_at, _LONGEST_SAMPLE), now
        # Beside NCCL, Gloo only carries barriers and the like.
        on_gpu = _read_groups(private.NCCL_DUMP)
        groups = on_gpu or _read_groups(private.GLOO_DUMP)
        self._due_at = now + _SUMMARY_PAUSE * (thread_time() - cpu_before)
        if not groups:
            return
        self._count(groups, bool(on_gpu))
        self._awaited = {
            name: each.enqueued for name, each in groups.items() if each.enqueued > each.completed
        }
        is_timed = stats.values[stats.ARE_COLLECTIVES_TIMED] = any(
            each.started > 0 for each in on_gpu.values()
        )
        if is_timed:
            self._add(any(each.started > each.completed for each in groups.values()))
        elif on_gpu and self._awaited:
            self.settles_at = now + _WATCHDOG_LAG
        else:
            self._add(bool(self._awaited))
        # A dump would ask the GPU about each unfinished collective.
        if self._is_sizing_due(now) and not (on_gpu and (self._awaited or flight_recorder.is_capturing)):
            self._read_sizes(bool(on_gpu))

    def settle(self) -> None:
        """By now the summary shows what had finished when the sample was taken."""
        self.settles_at, groups = None, _read_groups(private.NCCL_DUMP)
        self._add(any(each.completed < self._awaited.get(name, -1) for name, each in groups.items()))

    def _add(self, is_in_collective: bool) -> None:
        stats.values[stats.COLLECTIVE_SAMPLED_SECONDS] += self._seconds
        stats.values[stats.COLLECTIVE_SECONDS] += self._seconds * is_in_collective

    def _count(self, groups: dict[str, _Group], on_gpu: bool) -> None:
        # The highest so far, since a group numbers its sends and receives apart from its collectives.
        for name, group in groups.items():
            self._counts[on_gpu, name] = max(group.enqueued, self._counts.get((on_gpu, name), 0))
        stats.values[stats.COLLECTIVES] = sum(self._counts.values())

    def _is_sizing_due(self, now: float) -> bool:
        return now >= self._sizing_at and time_ns() / 1e9 % self._sizing_period < _SIZING_WINDOW

    def _read_sizes(self, on_gpu: bool) -> None:
        cpu_before, since_ns, self._sized_until_ns = thread_time(), self._sized_until_ns, time_ns()
        try:
            if on_gpu:
                flight_recorder.select_own_gpu()  # in case a collective is launched just now
            # A pickle takes a quarter of the time of JSON, and this one is our own process's.
            dump = private.find(sys.modules["torch"], private.NCCL_PICKLE if on_gpu else private.GLOO_PICKLE)
            entries = sys.modules["pickle"].loads(dump(True, False, False))["entries"]
            if recent := [entry for entry in entries if entry["time_created_ns"] >= since_ns]:
                stats.values[stats.COLLECTIVE_SIZE] = _mean_size(recent)
        except Exception:  # unpickling can raise anything, and a size is not worth turning the hook off
            pass
        self._sizing_at = monotonic() + max(_SIZING_WINDOW, _SIZING_PAUSE * (thread_time() - cpu_before))
        self._sizing_period = _SIZING_SECONDS


def _read_groups(path: str) -> dict[str, _Group]:
    try:
        summary = sys.modules["json"].loads(private.find(sys.modules["torch"], path)(False, False))
        return {name: _Group(status) for name, status in summary["pg_status"].items()}
    except flight_recorder.FAILURES:
        return {}


def _mean_size(entries: list[dict[str, Any]]) -> float:
    """Of the larger of input and output. Coalesced entries share a number, and count as one collective."""
    numbers = {(each["pg_id"], each["collective_seq_id"], each.get("p2p_seq_id")) for each in entries}
    inputs = (_bytes_of(each["input_sizes"], each["input_dtypes"]) for each in entries)
    outputs = (_bytes_of(each["output_sizes"], each["output_dtypes"]) for each in entries)
    return sum(map(max, inputs, outputs)) / len(numbers)


def _bytes_of(shapes: list[list[int]], kinds: list[str]) -> int:
    tensors = zip(shapes, kinds)
    return sum(flight_recorder.elements_of(sizes) * _ELEMENT_BYTES.get(kind, 1) for sizes, kind in tensors)
