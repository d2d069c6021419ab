"""Causes of a job that makes no progress at all."""

from collections.abc import Sequence

from trainwarden.api.base import format_duration
from trainwarden.api.diagnosis import Cause
from trainwarden.decisions.diagnosis.causes import MeasuredWorker, ProbableCause, slowest_volume
from trainwarden.protocol.waits import STUCK, WaitKind

_HUNG_SECONDS = 10
_BLOCKED_SECONDS = 2
_SEE_STACKS = "`kubectl trainwarden stacks` shows where each rank is."
_CHECK_STORAGE = "Check the storage server"


def describes_stall(message: str) -> bool:
    """A slow job can have the same cause as a stalled one, but needs other advice."""
    return _SEE_STACKS in message or _CHECK_STORAGE in message


def find_hung_volume(workers: Sequence[MeasuredWorker]) -> ProbableCause | None:
    """Only if the job makes no progress either: a job that does not use the volume keeps training."""
    hung = [
        worker
        for worker in workers
        if slowest_volume(worker.measured.volumes).latency >= _HUNG_SECONDS
        and max(worker.state.quiet, worker.state.still or 0) >= _HUNG_SECONDS
    ]
    if not hung:
        return None
    volume = slowest_volume(hung[0].measured.volumes)
    message = (
        f"{volume.path} has not answered {hung[0].name} for {format_duration(volume.latency)}, and the job "
        f"makes no progress. {_CHECK_STORAGE}, and the node's connection to it."
    )
    return ProbableCause(Cause.STORAGE, message, hung[0].index if len(hung) == 1 else None)


def explain_stall(workers: Sequence[MeasuredWorker]) -> ProbableCause:
    quiet = min((worker.state.quiet for worker in workers), default=0)
    stalled = f"No progress for {format_duration(quiet)}" if quiet else "The job is stalled"
    if starved := [worker for worker in workers if worker.measured.ranks_waiting_for_data]:
        message = f"{stalled}: {starved[0].name} is stuck waiting for a batch. {_SEE_STACKS}"
        return ProbableCause(Cause.DATA_LOADING, message, starved[0].index if len(starved) == 1 else None)
    waiting = sum(worker.measured.ranks_waiting_for_peers for worker in workers)
    awaited = [worker for worker in workers if worker.measured.ranks_elsewhere]
    if waiting and len(awaited) == 1:
        message = (
            f"{stalled}: {waiting} of the ranks {'waits' if waiting == 1 else 'wait'} for {awaited[0].name}."
        )
        return ProbableCause(Cause.DEADLOCK, f"{message} {_SEE_STACKS}", awaited[0].index)
    if waiting and not awaited:
        message = f"{stalled}: every rank waits for the others. Their collectives differ, or a link is down."
        return ProbableCause(Cause.DEADLOCK, f"{message} {_SEE_STACKS}")
    if workers and all(_is_blocked(worker) for worker in workers):
        return ProbableCause(Cause.DEADLOCK, f"{stalled}, and every rank is blocked. {_SEE_STACKS}")
    return ProbableCause(
        Cause.UNKNOWN, f"The job is stalled, and nothing shows what it waits for. {_SEE_STACKS}"
    )


def _is_blocked(worker: MeasuredWorker) -> bool:
    kinds = {wait.kind for wait in worker.state.waits}
    return (worker.state.still or 0) >= _BLOCKED_SECONDS or (
        bool(kinds) and kinds <= {*STUCK, WaitKind.TIMER}
    )
