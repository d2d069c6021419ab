"""Causes of slow steps, and among them a host that waits for a CPU, for data or for a save.

On a CPU, the training thread's time split is enough. A GPU keeps working while its host waits, so there the
wait counts only if it makes the rank arrive last, or leaves the GPUs idle.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from trainwarden.api.diagnosis import Cause
from trainwarden.decisions.diagnosis.causes import (
    MIN_LOST_SECONDS,
    MeasuredWorker,
    ProbableCause,
    Rank,
    format_seconds,
    slowest_volume,
)
from trainwarden.decisions.diagnosis.collectives import (
    LateRank,
    blame_straggler,
    find_late_rank,
    find_shared_wait,
)
from trainwarden.protocol.measurements import Measurements, Split

# Shares of the time. A single pause takes at most 20% of a window, so it cannot reach them.
_MIN_WAIT_SHARE = 0.3
_MIN_CPU_WAIT_SHARE = 0.25

_MIN_THROTTLED = 0.25  # of the CPU limit's periods
_SLOW_VOLUME_SECONDS = 0.02  # about two seeks of a spinning disk
_BUSY_GPU = 0.8


class _HostWait(NamedTuple):
    rank: Rank
    doing: str
    found: ProbableCause


def find_bottleneck(workers: Sequence[MeasuredWorker], scale: float) -> ProbableCause | None:
    """The thresholds are multiplied by `scale`."""
    ranks = [Rank(worker, split) for worker in workers for split in worker.measured.ranks]
    if not ranks:
        return None
    late = find_late_rank(ranks, scale)
    waits = (find(ranks, scale) for find in (_find_cpu_wait, _find_data_wait, _find_slow_saves))
    found = [cause for wait in waits if wait and (cause := _if_it_costs_time(wait, late))]
    if in_collectives := blame_straggler(late) if late else find_shared_wait(workers, ranks, scale):
        found.append(in_collectives)
    return min(found, key=lambda each: each.cause is Cause.UNKNOWN, default=None)


def _find_cpu_wait(ranks: Sequence[Rank], scale: float) -> _HostWait | None:
    if not (found := _worst_rank(ranks, lambda split: split.cpu_wait or 0, _MIN_CPU_WAIT_SHARE, scale)):
        return None
    rank, blamed = found
    message = (
        f"Of each {format_seconds(rank.step_seconds)} step, {rank} waits {rank.split.cpu_wait:.0%} for a "
        f"CPU. {_cpu_advice(rank.worker.measured)}"
    )
    return _HostWait(rank, "wait for a CPU", ProbableCause(Cause.CPU_STARVED, message, blamed))


def _cpu_advice(measured: Measurements) -> str:
    if (measured.cpu_throttled or 0) >= _MIN_THROTTLED:
        return (
            f"The trainer is throttled by its CPU limit in {measured.cpu_throttled:.0%} of the periods. "
            "Raise or remove that limit."
        )
    return "Request more CPUs, run fewer threads, or move other pods off the node."


def _find_data_wait(ranks: Sequence[Rank], scale: float) -> _HostWait | None:
    if not (found := _worst_rank(ranks, lambda split: split.data_wait, _MIN_WAIT_SHARE, scale)):
        return None
    rank, blamed = found
    measured = rank.worker.measured
    waits = (
        f"Of each {format_seconds(rank.step_seconds)} step, {rank} waits {rank.split.data_wait:.0%} for data"
    )
    volume = slowest_volume(each for each in measured.volumes if not each.holds_checkpoints)
    if (measured.cpu_wait or 0) >= _MIN_CPU_WAIT_SHARE * scale:
        cause = Cause.CPU_STARVED
        message = (
            f"{waits}, while a process of that worker waits {measured.cpu_wait:.0%} for a CPU. "
            f"{_cpu_advice(measured)}"
        )
    elif volume.latency >= _SLOW_VOLUME_SECONDS * scale:
        cause = Cause.STORAGE
        message = (
            f"{waits}, and {volume.path} takes {format_seconds(volume.latency)} to answer a small request. "
            "Copy the data to a local disk, read larger files, or use a faster storage class."
        )
    else:
        cause = Cause.DATA_LOADING
        storage = f"; the slowest volume answers in {format_seconds(volume.latency)}" if volume.path else ""
        message = (
            f"{waits}{storage}. Give the DataLoader more workers and CPUs, or prepare the data beforehand."
        )
    return _HostWait(rank, "wait for data", ProbableCause(cause, message, blamed))


def _find_slow_saves(ranks: Sequence[Rank], scale: float) -> _HostWait | None:
    if not (found := _worst_rank(ranks, lambda split: split.checkpoint, _MIN_WAIT_SHARE, scale)):
        return None
    rank, blamed = found
    saves = f"Saving takes {rank.split.checkpoint:.0%} of the time of {rank}"
    message = f"{saves}. Save less often or in the background, or use a faster storage class."
    return _HostWait(rank, "save", ProbableCause(Cause.STORAGE, message, blamed))


def _worst_rank(
    ranks: Sequence[Rank], share: Callable[[Split], float], minimum: float, scale: float
) -> tuple[Rank, int | None] | None:
    """The rank with the highest share, if above the threshold, and its worker if no other comes close."""
    rank = max(ranks, key=lambda rank: share(rank.split))
    lost = share(rank.split)
    if lost < minimum * scale or lost * rank.step_seconds < MIN_LOST_SECONDS * scale:
        return None
    others = [share(other.split) for other in ranks if other.worker is not rank.worker]
    return rank, rank.worker.index if others and max(others) < lost / 2 else None


def _if_it_costs_time(wait: _HostWait, late: LateRank | None) -> ProbableCause | None:
    worker, found = wait.rank.worker, wait.found
    if not worker.measured.asynchronous or (late and late.rank.worker is worker):
        return found
    if not (utilization := worker.gpus.utilization):
        message = (
            f"The hosts {wait.doing} for much of the time, but the GPUs may be working meanwhile. "
            "Add a GPUMonitor to find out."
        )
        return ProbableCause(Cause.UNKNOWN, message)
    if max(utilization) >= _BUSY_GPU:
        return None
    idle = f"The GPUs of {worker.name} are at most {max(utilization):.0%} busy."
    return ProbableCause(found.cause, f"{idle} {found.message}", found.worker)
