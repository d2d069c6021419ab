"""Matches the ranks' unfinished collectives: who is in each, and who has not entered it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from trainwarden.decisions.stall.ranks import WorkerWait
from trainwarden.protocol.waits import Collective, WaitKind

_MAX_LOOKUPS = 200_000  # group sizes come from the pod, so they may be anything
# Some ranks may be done with one of these before others have entered it.
_ROOTED = ("broadcast", "reduce", "gather", "scatter")
_FAMILIES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", *_ROOTED)


@dataclass(eq=False)
class OpenCollective:
    entries: list[tuple[WorkerWait, Collective]] = field(default_factory=list)
    missing: dict[int, WorkerWait] = field(default_factory=dict)  # by rank: known never to have entered it
    absent: list[int] = field(default_factory=list)  # members that are not in it now

    @property
    def size(self) -> int:
        return sum(len(waiter.wait.ranks) for waiter, _ in self.entries)

    def versions(self) -> list[list[WorkerWait]]:
        """Its ranks, grouped by operation and size, smallest group first. Two groups can never match."""
        found: dict[tuple[str, str], list[WorkerWait]] = {}
        has_shapes = all(collective.shape for _, collective in self.entries)
        for waiter, collective in self.entries:
            if collective.sequence and (family := _family(collective.operation)):
                found.setdefault((family, collective.shape if has_shapes else ""), []).append(waiter)
        return sorted(found.values(), key=count_ranks)


def count_ranks(waiters: Sequence[WorkerWait]) -> int:
    return sum(len(waiter.wait.ranks) or 1 for waiter in waiters)


def _family(operation: str) -> str:
    """The family of operations that can match one another; empty if unknown. A barrier is an all-reduce."""
    name = operation.replace("_", "").replace("barrier", "allreduce")
    return next((family for family in _FAMILIES if family.replace("_", "") in name), "")


def match(waiters: Sequence[WorkerWait]) -> list[OpenCollective]:
    found: dict[tuple[str, int, range], OpenCollective] = {}
    for waiter in waiters:
        for each in waiter.wait.pending if waiter.wait.kind == WaitKind.PEERS else ():
            key = (each.group, each.sequence, each.members)
            found.setdefault(key, OpenCollective()).entries.append((waiter, each))
    by_rank = {rank: waiter for waiter in waiters for rank in waiter.wait.ranks}
    entered = {waiter: {each.group: each.sequence for each in waiter.wait.entered} for waiter in waiters}
    lookups = 0
    for (group, sequence, members), collective in found.items():
        first = collective.entries[0][1]
        lookups += first.count or len(by_rank)
        if lookups > _MAX_LOOKUPS:
            break
        known = [rank for rank in members or by_rank if rank in by_rank]
        # A rank that has ended may have done its part, if the others could be waiting for one that is unseen.
        is_needed = bool(members) and (len(known) == first.count or _family(first.operation) not in _ROOTED)
        inside = {waiter for waiter, _ in collective.entries}
        collective.absent = [rank for rank in known if members and sequence and by_rank[rank] not in inside]
        collective.missing = {
            rank: waiter
            for rank in (known if sequence else ())
            if ((waiter := by_rank[rank]).wait.kind == WaitKind.ENDED and is_needed)
            or entered[waiter].get(group, sequence) < sequence
        }
    return list(found.values())
