"""Proves that a job can never go on, from its ranks' collectives."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainwarden.decisions.stall.collectives import OpenCollective, match
from trainwarden.decisions.stall.ranks import Waiter
from trainwarden.protocol.waits import STUCK, WaitKind


@dataclass(frozen=True, slots=True)
class Deadlock:
    proof: str
    seconds: float  # for which it has stood unchanged


def find_deadlock(waiters: Sequence[Waiter]) -> Deadlock | None:
    """It needs only the ranks that take part, so a worker that does not answer hides nothing.

    It waits for any other rank that is at work, which may be saving.
    """
    waits = [waiter.wait for waiter in waiters if waiter.wait.ranks or waiter.wait.kind == WaitKind.SAVING]
    if any(wait.kind not in STUCK for wait in waits):
        return None
    collectives = match(waiters)
    doomed = _doomed(waiters, collectives)
    stuck = [each for each in collectives if any(waiter in doomed for waiter, _ in each.entries)]
    if not stuck:
        return None
    if any(len(each.versions()) > 1 for each in stuck):
        proof = "the ranks are in collectives that cannot match"
    elif any(waiter.wait.kind == WaitKind.ENDED for each in stuck for waiter in each.missing.values()):
        proof = "ranks wait for one that has ended"
    else:
        proof = "the ranks wait for each other in different collectives"
    return Deadlock(proof, min(wait.seconds for wait in waits))


def _doomed(waiters: Sequence[Waiter], collectives: Sequence[OpenCollective]) -> set[Waiter]:
    """A rank may be blocked in any of its unfinished collectives, so every one of them must be hopeless.

    Starts from all that wait, and lets go of each that has a collective which the rest do not hold up.
    """
    doomed = {waiter for each in collectives for waiter, _ in each.entries}
    ended = {
        waiter for waiter in waiters if waiter.wait.kind == WaitKind.ENDED and not waiter.wait.is_elastic
    }
    hopeless = doomed | ended
    held_up_by = {
        each: set(each.missing.values()) & hopeless for each in collectives if len(each.versions()) <= 1
    }
    holds_up: dict[Waiter, list[OpenCollective]] = {}
    for collective, blockers in held_up_by.items():
        for blocker in blockers:
            holds_up.setdefault(blocker, []).append(collective)
    free = [collective for collective, blockers in held_up_by.items() if not blockers]
    while free:
        for waiter, _ in free.pop().entries:
            doomed.discard(waiter)
            for collective in holds_up.pop(waiter, []):
                held_up_by[collective].discard(waiter)
                if not held_up_by[collective]:
                    free.append(collective)
    return doomed
