"""Causes of slow steps.

On a CPU, the training thread's time split is enough. A GPU keeps working while its host waits for a batch,
and the host cannot time its collectives, so on a GPU each rule needs a second source.
"""

from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

from trainwarden.api.diagnosis import Cause
from trainwarden.decisions.diagnosis.causes import (
    MeasuredWorker,
    ProbableCause,
    format_seconds,
    slowest_volume,
)
from trainwarden.protocol.measurements import Measurements, Split

# Shares of the time. A single pause takes at most 20% of a window, so it cannot reach any of them.
_MIN_WAIT_SHARE = 0.3
_MIN_STRAGGLER_GAP = 0.25
_MIN_NETWORK_SHARE = 0.4
# Per step. A toy model loses much of its time to overheads that nobody could remove.
_MIN_LOST_SECONDS = 0.005
_MIN_NETWORK_SECONDS = 0.025

_SLOW_VOLUME_SECONDS = 0.02  # about two seeks of a spinning disk
_BUSY_GPU = 0.8
_MIN_UTILIZATION_GAP = 0.3
_MIN_RETRANSMITS = 0.02  # of TCP segments
_MIN_BYTES_PER_SECOND = 1e6
_MIN_SLOWDOWN = 1.5

_PROFILE = "`kubectl trainwarden profile` shows which functions take the time."


class _Rank(NamedTuple):
    worker: MeasuredWorker
    split: Split

    @property
    def step_seconds(self) -> float:
        return self.worker.measured.step_seconds or 0

    def __str__(self) -> str:
        return f"rank {self.split.rank} ({self.worker.name})"


def find_bottleneck(workers: Sequence[MeasuredWorker], scale: float) -> ProbableCause | None:
    """The thresholds are multiplied by `scale`."""
    ranks = [_Rank(worker, split) for worker in workers for split in worker.measured.ranks]
    if not ranks:
        return None
    found = _find_data_wait(ranks, scale) or _find_slow_saves(ranks, scale)
    if any(rank.worker.measured.asynchronous for rank in ranks):
        return found or _find_idle_gpu(workers, scale) or _find_lossy_link(workers, scale)
    return found or _find_straggler(ranks, scale) or _find_slow_link(ranks, scale)


def _find_data_wait(ranks: Sequence[_Rank], scale: float) -> ProbableCause | None:
    if not (found := _worst_rank(ranks, lambda split: split.data_wait, scale)):
        return None
    rank, blamed = found
    waits = (
        f"Of each {format_seconds(rank.step_seconds)} step, {rank} waits {rank.split.data_wait:.0%} for data"
    )
    volume = slowest_volume(each for each in rank.worker.measured.volumes if not each.holds_checkpoints)
    if volume.latency >= _SLOW_VOLUME_SECONDS * scale:
        message = (
            f"{waits}, and {volume.path} takes {format_seconds(volume.latency)} to answer a small request. "
            "Copy the data to a local disk, read larger files, or use a faster storage class."
        )
        return _if_gpus_idle(rank, "wait for data", ProbableCause(Cause.STORAGE, message, blamed))
    storage = f"; the slowest volume answers in {format_seconds(volume.latency)}" if volume.path else ""
    message = f"{waits}{storage}. Give the DataLoader more workers and CPUs, or prepare the data beforehand."
    return _if_gpus_idle(rank, "wait for data", ProbableCause(Cause.DATA_LOADING, message, blamed))


def _find_slow_saves(ranks: Sequence[_Rank], scale: float) -> ProbableCause | None:
    if not (found := _worst_rank(ranks, lambda split: split.checkpoint, scale)):
        return None
    rank, blamed = found
    saves = f"Saving takes {rank.split.checkpoint:.0%} of the time of {rank}"
    message = f"{saves}. Save less often or in the background, or use a faster storage class."
    return _if_gpus_idle(rank, "save", ProbableCause(Cause.STORAGE, message, blamed))


def _worst_rank(
    ranks: Sequence[_Rank], share: Callable[[Split], float], scale: float
) -> tuple[_Rank, int | None] | None:
    """The rank with the highest share, if above the threshold, and its worker if no other comes close."""
    rank = max(ranks, key=lambda rank: share(rank.split))
    lost = share(rank.split)
    if lost < _MIN_WAIT_SHARE * scale or lost * rank.step_seconds < _MIN_LOST_SECONDS * scale:
        return None
    others = [share(other.split) for other in ranks if other.worker is not rank.worker]
    return rank, rank.worker.index if others and max(others) < lost / 2 else None


def _if_gpus_idle(rank: _Rank, doing: str, found: ProbableCause) -> ProbableCause | None:
    """A waiting host matters only if its GPUs are idle meanwhile."""
    if not rank.worker.measured.asynchronous:
        return found
    if not (utilization := rank.worker.gpus.utilization):
        message = (
            f"The hosts {doing} for much of the time, but the GPUs may be working meanwhile. "
            "Add a GPUMonitor to find out."
        )
        return ProbableCause(Cause.UNKNOWN, message)
    if max(utilization) >= _BUSY_GPU:
        return None
    idle = f"The GPUs of {rank.worker.name} are at most {max(utilization):.0%} busy."
    return ProbableCause(found.cause, f"{idle} {found.message}", found.worker)


def _find_straggler(ranks: Sequence[_Rank], scale: float) -> ProbableCause | None:
    """All ranks wait for the slowest, so the slowest is the one that waits least."""
    slowest = min(ranks, key=lambda rank: rank.split.communication)
    others = [rank for rank in ranks if rank.worker is not slowest.worker]
    if not (others := others or [rank for rank in ranks if rank is not slowest]):
        return None
    theirs = median(rank.split.communication for rank in others)
    gap = theirs - slowest.split.communication
    if gap < _MIN_STRAGGLER_GAP * scale or gap * slowest.step_seconds < _MIN_LOST_SECONDS * scale:
        return None
    message = (
        f"Of each {format_seconds(slowest.step_seconds)} step, the other ranks wait {theirs:.0%} in "
        f"collectives and {slowest} only {slowest.split.communication:.0%}. Look for other load on its node, "
        f"or for work that only it does. {_PROFILE}"
    )
    return ProbableCause(Cause.STRAGGLER, message, slowest.worker.index)


def _find_slow_link(ranks: Sequence[_Rank], scale: float) -> ProbableCause | None:
    least = min(ranks, key=lambda rank: rank.split.communication)
    share = least.split.communication
    if (
        len({rank.worker.index for rank in ranks}) < 2
        or share < _MIN_NETWORK_SHARE * scale
        or share * least.step_seconds < _MIN_NETWORK_SECONDS * scale
    ):
        return None
    message = (
        f"Of each {format_seconds(least.step_seconds)} step, every rank waits {share:.0%} or more in "
        f"collectives, while {least.worker.name} {_traffic(least.worker.measured)}. Check the links "
        "between the nodes, or send less: accumulate gradients, or use larger batches."
    )
    return ProbableCause(Cause.NETWORK, message)


def _find_idle_gpu(workers: Sequence[MeasuredWorker], scale: float) -> ProbableCause | None:
    """A GPU that waits in a collective reads as busy, so the straggler is the one that reads as idle."""
    if len(workers) < 2 or not all(each.gpus.utilization and _is_steady(each.measured) for each in workers):
        return None
    slowest, *others = sorted(workers, key=lambda worker: min(worker.gpus.utilization))
    own, theirs = min(slowest.gpus.utilization), median(min(other.gpus.utilization) for other in others)
    if theirs < _BUSY_GPU or theirs - own < _MIN_UTILIZATION_GAP * scale:
        return None
    message = (
        f"A GPU of {slowest.name} is at most {own:.0%} busy, while those of the other workers read "
        f"{theirs:.0%}, as they do when they wait for it. Look for other load on its node. {_PROFILE}"
    )
    return ProbableCause(Cause.STRAGGLER, message, slowest.index)


def _find_lossy_link(workers: Sequence[MeasuredWorker], scale: float) -> ProbableCause | None:
    worker = max(workers, key=lambda worker: worker.measured.retransmitted or 0)
    measured = worker.measured
    step, best = measured.step_seconds or 0, measured.best_step_seconds or 0
    if (
        len(workers) < 2
        or not step > best * (1 + (_MIN_SLOWDOWN - 1) * scale) > 0
        or (measured.retransmitted or 0) < _MIN_RETRANSMITS * scale
        or (measured.ethernet_sent or 0) < _MIN_BYTES_PER_SECOND
    ):
        return None
    message = (
        f"A step has gone from {format_seconds(best)} to {format_seconds(step)}, and {worker.name} "
        f"{_traffic(measured)}. Check the links between the nodes."
    )
    return ProbableCause(Cause.NETWORK, message)


def _is_steady(measured: Measurements) -> bool:
    """False if a pause has stretched the window: a checkpoint, for example, also leaves one GPU idle."""
    return measured.step_seconds is not None and measured.window <= max(45, 8 * measured.step_seconds)


def _traffic(measured: Measurements) -> str:
    text = f"sends {(measured.ethernet_sent or 0) / 1e6:.3g} MB/s over Ethernet"
    if measured.rdma_sent:
        text += f" (its node {measured.rdma_sent / 1e6:.3g} MB/s over RDMA)"
    if (measured.retransmitted or 0) >= 0.001:
        text += f" and retransmits {measured.retransmitted:.1%} of its TCP segments"
    return text
