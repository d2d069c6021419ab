"""Causes of slow steps.

On a CPU, the split of the training thread's time is the truth. A GPU works on while its host waits for a
batch, and its collectives are out of the host's sight, so there each rule needs a second source.
"""

from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

from trainwarden.api.diagnosis import Cause
from trainwarden.decisions.diagnosis.clues import Clue, Witness, format_seconds, slowest_volume
from trainwarden.protocol.measurements import Measurements, Split

# Shares of the time. All are above the fifth that a single pause can take of a window.
_WAITING = 0.3
_AHEAD = 0.25
_ALL_COMMUNICATE = 0.4
# Seconds in each step. A toy model loses much of its time to overheads that nobody could remove.
_LEAST_LOSS = 0.005
_LEAST_COMMUNICATION = 0.025

_SLOW_VOLUME = 0.02  # seconds: about twice a seek of a spinning disk
_BUSY_GPU = 0.8
_IDLER_GPU = 0.3
_LOSSY_LINK = 0.02  # of TCP segments
_BULK_TRAFFIC = 1e6  # bytes a second
_SLOWED_DOWN = 1.5

_PROFILE = "`kubectl trainwarden profile` shows which functions take the time."


class _Rank(NamedTuple):
    witness: Witness
    split: Split

    @property
    def step_seconds(self) -> float:
        return self.witness.measured.step_seconds or 0

    def __str__(self) -> str:
        return f"rank {self.split.rank} ({self.witness.name})"


def find_bottleneck(witnesses: Sequence[Witness], strictness: float) -> Clue | None:
    """`strictness` scales every threshold."""
    ranks = [_Rank(witness, split) for witness in witnesses for split in witness.measured.ranks]
    if not ranks:
        return None
    clue = _find_starving(ranks, strictness) or _find_saving(ranks, strictness)
    if any(rank.witness.measured.asynchronous for rank in ranks):
        return clue or _find_idle_gpu(witnesses, strictness) or _find_lossy_link(witnesses, strictness)
    return clue or _find_straggler(ranks, strictness) or _find_slow_link(ranks, strictness)


def _find_starving(ranks: Sequence[_Rank], strictness: float) -> Clue | None:
    if not (found := _find_loser(ranks, lambda split: split.data_wait, strictness)):
        return None
    rank, worker = found
    waits = (
        f"Of each {format_seconds(rank.step_seconds)} step, {rank} waits {rank.split.data_wait:.0%} for data"
    )
    volume = slowest_volume(each for each in rank.witness.measured.volumes if not each.holds_checkpoints)
    if volume.latency >= _SLOW_VOLUME * strictness:
        message = (
            f"{waits}, and {volume.path} takes {format_seconds(volume.latency)} to answer a small request. "
            "Copy the data to a local disk, read larger files, or use a faster storage class."
        )
        return _if_gpus_wait(rank, "wait for data", Clue(Cause.STORAGE, message, worker))
    storage = f"; the slowest volume answers in {format_seconds(volume.latency)}" if volume.path else ""
    message = f"{waits}{storage}. Give the DataLoader more workers and CPUs, or prepare the data beforehand."
    return _if_gpus_wait(rank, "wait for data", Clue(Cause.DATA_LOADING, message, worker))


def _find_saving(ranks: Sequence[_Rank], strictness: float) -> Clue | None:
    if not (found := _find_loser(ranks, lambda split: split.checkpoint, strictness)):
        return None
    rank, worker = found
    saves = f"Saving takes {rank.split.checkpoint:.0%} of the time of {rank}"
    message = f"{saves}. Save less often or in the background, or use a faster storage class."
    return _if_gpus_wait(rank, "save", Clue(Cause.STORAGE, message, worker))


def _find_loser(
    ranks: Sequence[_Rank], share: Callable[[Split], float], strictness: float
) -> tuple[_Rank, int | None] | None:
    """The rank that loses most this way, if that is much, and its worker if the others lose far less."""
    rank = max(ranks, key=lambda rank: share(rank.split))
    lost = share(rank.split)
    if lost < _WAITING * strictness or lost * rank.step_seconds < _LEAST_LOSS * strictness:
        return None
    others = [share(other.split) for other in ranks if other.witness is not rank.witness]
    return rank, rank.witness.index if others and max(others) < lost / 2 else None


def _if_gpus_wait(rank: _Rank, doing: str, clue: Clue) -> Clue | None:
    if not rank.witness.measured.asynchronous:
        return clue
    if not (utilization := rank.witness.gpus.utilization):
        message = (
            f"The hosts {doing} for much of the time, but the GPUs may be working meanwhile. "
            "A GPUMonitor that reads them would tell."
        )
        return Clue(Cause.UNKNOWN, message)
    if max(utilization) >= _BUSY_GPU:
        return None
    idle = f"The GPUs of {rank.witness.name} are at most {max(utilization):.0%} busy."
    return Clue(clue.cause, f"{idle} {clue.message}", clue.worker)


def _find_straggler(ranks: Sequence[_Rank], strictness: float) -> Clue | None:
    """All wait for the slowest, so it is the one that waits least."""
    slowest = min(ranks, key=lambda rank: rank.split.communication)
    others = [rank for rank in ranks if rank.witness is not slowest.witness]
    if not (others := others or [rank for rank in ranks if rank is not slowest]):
        return None
    theirs = median(rank.split.communication for rank in others)
    ahead = theirs - slowest.split.communication
    if ahead < _AHEAD * strictness or ahead * slowest.step_seconds < _LEAST_LOSS * strictness:
        return None
    message = (
        f"Of each {format_seconds(slowest.step_seconds)} step, the other ranks wait {theirs:.0%} in "
        f"collectives and {slowest} only {slowest.split.communication:.0%}. Look for other load on its node, "
        f"or for work that only it does. {_PROFILE}"
    )
    return Clue(Cause.STRAGGLER, message, slowest.witness.index)


def _find_slow_link(ranks: Sequence[_Rank], strictness: float) -> Clue | None:
    least = min(ranks, key=lambda rank: rank.split.communication)
    share = least.split.communication
    if (
        len({rank.witness.index for rank in ranks}) < 2
        or share < _ALL_COMMUNICATE * strictness
        or share * least.step_seconds < _LEAST_COMMUNICATION * strictness
    ):
        return None
    message = (
        f"Of each {format_seconds(least.step_seconds)} step, every rank waits {share:.0%} or more in "
        f"collectives, while {least.witness.name} {_traffic(least.witness.measured)}. Check the links "
        "between the nodes, or exchange less: accumulate gradients, or use larger batches."
    )
    return Clue(Cause.NETWORK, message)


def _find_idle_gpu(witnesses: Sequence[Witness], strictness: float) -> Clue | None:
    """A GPU that waits for another reads as busy, so the one whose host is late is the one that does not."""
    if len(witnesses) < 2 or not all(
        each.gpus.utilization and _is_steady(each.measured) for each in witnesses
    ):
        return None
    slowest, *others = sorted(witnesses, key=lambda witness: min(witness.gpus.utilization))
    own, theirs = min(slowest.gpus.utilization), median(min(other.gpus.utilization) for other in others)
    if theirs < _BUSY_GPU or theirs - own < _IDLER_GPU * strictness:
        return None
    message = (
        f"A GPU of {slowest.name} is at most {own:.0%} busy, while those of the other workers read "
        f"{theirs:.0%}, as they do when they wait for it. Look for other load on its node. {_PROFILE}"
    )
    return Clue(Cause.STRAGGLER, message, slowest.index)


def _find_lossy_link(witnesses: Sequence[Witness], strictness: float) -> Clue | None:
    witness = max(witnesses, key=lambda witness: witness.measured.retransmitted or 0)
    measured = witness.measured
    step, best = measured.step_seconds or 0, measured.best_step_seconds or 0
    if (
        len(witnesses) < 2
        or not step > best * (1 + (_SLOWED_DOWN - 1) * strictness) > 0
        or (measured.retransmitted or 0) < _LOSSY_LINK * strictness
        or (measured.ethernet_sent or 0) < _BULK_TRAFFIC
    ):
        return None
    message = (
        f"A step has gone from {format_seconds(best)} to {format_seconds(step)}, and {witness.name} "
        f"{_traffic(measured)}. Check the links between the nodes."
    )
    return Clue(Cause.NETWORK, message)


def _is_steady(measured: Measurements) -> bool:
    """A longer window was stretched by a pause, such as a checkpoint, which leaves one GPU idle too."""
    return measured.step_seconds is not None and measured.window <= max(45, 8 * measured.step_seconds)


def _traffic(measured: Measurements) -> str:
    words = f"sends {(measured.ethernet_sent or 0) / 1e6:.3g} MB/s over Ethernet"
    if measured.rdma_sent:
        words += f" (its node {measured.rdma_sent / 1e6:.3g} MB/s over RDMA)"
    if (measured.retransmitted or 0) >= 0.001:
        words += f" and has to repeat {measured.retransmitted:.1%} of its TCP segments"
    return words
