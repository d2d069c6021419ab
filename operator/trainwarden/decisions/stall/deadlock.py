"""Proves that a job can never go on, from its ranks' collectives."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainwarden.decisions.stall.collectives import OpenCollective, match
from trainwarden.decisions.stall.ranks import WorkerWait
from trainwarden.protocol.waits import STUCK, WaitKind


@dataclass(frozen=True, slots=True)
class Deadlock:
    proof: str
    seconds: float  # for which it has stood unchanged


def find_deadlock(waiters: Sequence[WorkerWait]) -> Deadlock | None:
    """Needs only the ranks that take part, so a worker that does not answer does not prevent a proof.

    None while any other rank is working, since it may be saving.
    """
    waits = [waiter.wait for waiter in waiters if waiter.wait.ranks or waiter.wait.kind == WaitKind.SAVING]
    if any(wait.kind not in STUCK for wait in waits):
        return None
    collectives = match(waiters)
    deadlocked = _deadlocked_ranks(waiters, collectives)
    stuck = [each for each in collectives if any(waiter in deadlocked for waiter, _ in each.entries)]
    if not stuck:
        return None
    if any(len(each.versions()) > 1 for each in stuck):
        proof = "the ranks are in collectives that cannot match"
    elif any(waiter.wait.kind == WaitKind.ENDED for each in stuck for waiter in each.missing.values()):
        proof = "ranks wait for one that has ended"
    else:
        proof = "the ranks wait for each other in different collectives"
    return Deadlock(proof, min(wait.seconds for wait in waits))


def _deadlocked_ranks(
    waiters: Sequence[WorkerWait], collectives: Sequence[OpenCollective]
) -> set[WorkerWait]:
    """The ranks none of whose collectives can ever finish, since a rank may be blocked in any of them.

    Starts from all waiting ranks, and removes each that has a collective which the rest do not block.
    """
    deadlocked = {waiter for each in collectives for waiter, _ in each.entries}
    ended = {
        waiter for waiter in waiters if waiter.wait.kind == WaitKind.ENDED and not waiter.wait.is_elastic
    }
    stuck = deadlocked | ended
    blocked_by = {
        each: set(each.missing.values()) & stuck for each in collectives if len(each.versions()) <= 1
    }
    blocks: dict[WorkerWait, list[OpenCollective]] = {}
    for collective, blockers in blocked_by.items():
        for blocker in blockers:
            blocks.setdefault(blocker, []).append(collective)
    free = [collective for collective, blockers in blocked_by.items() if not blockers]
    while free:
        for waiter, _ in free.pop().entries:
            deadlocked.discard(waiter)
            for collective in blocks.pop(waiter, []):
                blocked_by[collective].discard(waiter)
                if not blocked_by[collective]:
                    free.append(collective)
    return deadlocked
