"""Causes of time lost in collectives: a rank that arrives last, ranks that take turns at it, or the network.

A collective ends on all of its ranks at once. So the rank that spends the least time in it arrived last,
whatever the nodes' clocks say. If even that rank waits, the sockets tell whether data was moving meanwhile.
"""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from trainwarden.api.diagnosis import Cause
from trainwarden.decisions.diagnosis.causes import (
    MIN_LOST_SECONDS,
    MeasuredWorker,
    ProbableCause,
    Rank,
    format_rate,
    format_seconds,
)
from trainwarden.decisions.diagnosis.links import WorkerLink, common_end, links_between, sending_share
from trainwarden.protocol.measurements import Measurements

# Shares of the time. A single pause takes at most 20% of a window, so it cannot reach them.
_MIN_GAP = 0.25
_MIN_SHARED_WAIT = 0.25
_MIN_SHARED_SECONDS = 0.025  # per step
_MIN_SENDING = 1 / 3  # of that wait

# A GPU computes during its collectives, so they cost time only if they fill the step or have lengthened it.
_FULL_LINK = 0.8
_FULL_COLLECTIVES = 0.9
_MIN_SLOWDOWN = 0.3  # more than that pause can add
_MIN_EXPLAINED = 0.5  # of the added time
_ALWAYS_AHEAD = 0.95
_COUNT_TOLERANCE = 0.2
# NCCL's watchdog looks every 100 ms. If steps keep time with it, it is always so much later on some ranks.
_WATCHDOG_LAG = 0.05

_SEND_LESS = "or send less: accumulate gradients, or use larger batches."


class LateRank(NamedTuple):
    rank: Rank
    others_share: float


def find_late_rank(ranks: Sequence[Rank], scale: float) -> LateRank | None:
    if not (ranks := _doing_the_same(ranks)):
        return None
    last = min(ranks, key=_share)
    others = [rank for rank in ranks if rank.worker is not last.worker]
    if not (others := others or [rank for rank in ranks if rank is not last]):
        return None
    theirs, measured = median(map(_share, others)), last.worker.measured
    gap = theirs - _share(last)
    least_seconds = _WATCHDOG_LAG if measured.asynchronous else MIN_LOST_SECONDS
    if gap < _MIN_GAP * scale or gap * last.step_seconds < least_seconds * scale:
        return None
    # Hosts that never wait for their GPUs always have a collective queued. One that does wait, say to log
    # the loss, then launches its own later than they do, but may still do so in time.
    is_unclear = measured.asynchronous and not measured.collectives_timed and theirs >= _ALWAYS_AHEAD
    return None if is_unclear and not _added_seconds(measured, scale) else LateRank(last, theirs)


def blame_straggler(late: LateRank) -> ProbableCause:
    rank = late.rank
    message = (
        f"Of each {format_seconds(rank.step_seconds)} step, the other ranks wait {late.others_share:.0%} in "
        f"collectives and {rank} only {_share(rank):.0%}, so it arrives last. Look for work that only it "
        "does, or a slow device. `kubectl trainwarden profile` shows which functions take the time."
    )
    return ProbableCause(Cause.STRAGGLER, message, rank.worker.index)


def find_shared_wait(
    workers: Sequence[MeasuredWorker], ranks: Sequence[Rank], scale: float
) -> ProbableCause | None:
    if len(workers) < 2:
        return None
    links = links_between(workers)
    least = min(filter(_has_share, ranks), key=_share, default=None)
    if not least:  # JAX, for example, has no flight recorder
        return _blame_link("", links) if links and _limits_gpus(links[0], scale) else None
    share, measured = _share(least), least.worker.measured
    if share < _MIN_SHARED_WAIT * scale or share * least.step_seconds < _MIN_SHARED_SECONDS * scale:
        return None
    waits = (
        f"Of each {format_seconds(least.step_seconds)} step, every rank spends {share:.0%} or more in "
        "collectives. "
    )
    if measured.asynchronous:
        if links and _limits_gpus(links[0], scale):
            return _blame_link(waits, links)
        has_grown = _explains_slowdown(measured, share, measured.best_in_collectives, scale)
        if not (measured.collectives_timed and (has_grown or share >= _FULL_COLLECTIVES * scale)):
            return None
    if sending_share(links) >= _MIN_SENDING * share:
        return _blame_link(waits, links)
    if len(ranks) < (least.worker.state.world_size or 0):
        message = "Ranks wait long in collectives, perhaps for a rank of which there are no measurements."
        return ProbableCause(Cause.UNKNOWN, message)
    if not links or (measured.asynchronous and measured.rdma_sent):
        return _without_links(waits, measured)
    message = (
        f"{waits}But the busiest link is in use only {links[0].link.busy:.0%} of the time, so the ranks take "
        "turns at arriving last. Even out their work, for example by batching samples of a similar length."
    )
    return ProbableCause(Cause.STRAGGLER, message)


def _has_share(rank: Rank) -> bool:
    return not rank.worker.measured.asynchronous or rank.split.in_collectives is not None


def _share(rank: Rank) -> float:
    """On a CPU, the thread's own wait leaves out what overlaps with computing, and so costs nothing."""
    return rank.split.in_collectives or 0 if rank.worker.measured.asynchronous else rank.split.communication


def _doing_the_same(ranks: Sequence[Rank]) -> list[Rank]:
    """A rank with other collectives, such as a server for evaluation, cannot be compared with the rest."""
    ranks = list(filter(_has_share, ranks))
    if not (counts := sorted(rank.split.collectives for rank in ranks if rank.split.collectives)):
        return ranks
    usual = counts[len(counts) // 2]
    return [
        rank
        for rank in ranks
        if rank.split.collectives is None or abs(rank.split.collectives - usual) <= _COUNT_TOLERANCE * usual
    ]


def _added_seconds(measured: Measurements, scale: float) -> float:
    """How much longer a step takes than at best, if that is much."""
    step, best = measured.step_seconds or 0, measured.best_step_seconds or 0
    return step - best if step > best * (1 + _MIN_SLOWDOWN * scale) > 0 else 0


def _explains_slowdown(measured: Measurements, share: float, at_best: float | None, scale: float) -> bool:
    """Whether something that takes this share of the time has grown by much of what a step has."""
    grown = share * (measured.step_seconds or 0) - (at_best or 0) * (measured.best_step_seconds or 0)
    return grown >= _MIN_EXPLAINED * _added_seconds(measured, scale) > 0


def _limits_gpus(busiest: WorkerLink, scale: float) -> bool:
    measured, busy = busiest.sender.measured, busiest.link.busy
    return busy >= _FULL_LINK * scale or _explains_slowdown(measured, busy, measured.best_link_busy, scale)


def _blame_link(waits: str, links: Sequence[WorkerLink]) -> ProbableCause:
    if worker := common_end(links):
        message = f"{waits}{links[0]} Only the links of {worker.name} are that slow: check its network card."
        return ProbableCause(Cause.NETWORK, message, worker.index)
    return ProbableCause(Cause.NETWORK, f"{waits}{links[0]} Check the path between the nodes, {_SEND_LESS}")


def _without_links(waits: str, measured: Measurements) -> ProbableCause:
    if not measured.asynchronous:
        message = "Ranks wait long in collectives, and no TCP counters show whether the network is the cause."
        return ProbableCause(Cause.UNKNOWN, message)
    rdma = f", and RDMA carries {format_rate(measured.rdma_sent)}" if measured.rdma_sent else ""
    message = (
        f"{waits}No rank is always last{rdma}. Unless their work varies much from step to step, check the "
        f"fabric between the nodes, {_SEND_LESS}"
    )
    return ProbableCause(Cause.NETWORK, message)
