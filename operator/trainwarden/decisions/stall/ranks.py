"""Whether any rank can still go on."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainwarden.protocol.waits import STUCK, RankWait, WaitKind


@dataclass(frozen=True, slots=True, eq=False)
class WorkerWait:
    """The ranks of one worker that are in the same state."""

    worker: int
    wait: RankWait


def can_go_on(wait: RankWait, time_left: float) -> bool:
    """Without another rank's help. A timer must end within `time_left`, the time until `stall.timeout`."""
    return wait.timer < time_left if wait.kind == WaitKind.TIMER else wait.kind not in STUCK


def frozen_for(waiters: Sequence[WorkerWait], time_left: float) -> float:
    """For how long no rank has been able to go on. Those that wait for others then cannot either."""
    waits = [waiter.wait for waiter in waiters]
    if all(wait.kind == WaitKind.ENDED for wait in waits) or any(
        can_go_on(wait, time_left) for wait in waits
    ):
        return 0
    return min(wait.seconds for wait in waits)


def locked_out_for(waiters: Sequence[WorkerWait], *, or_polling: bool) -> float:
    """For how long ranks have waited for a lock file while no other did anything that could remove it."""
    waiting = {WaitKind.LOCK_FILE, WaitKind.POLLING} if or_polling else {WaitKind.LOCK_FILE}
    kinds = {waiter.wait.kind for waiter in waiters}
    is_locked_out = kinds & waiting and kinds <= waiting | STUCK
    return min(waiter.wait.seconds for waiter in waiters) if is_locked_out else 0
