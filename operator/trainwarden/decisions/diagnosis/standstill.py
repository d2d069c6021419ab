"""Causes of a job that makes no progress at all."""

from collections.abc import Sequence

from trainwarden.api.base import format_duration
from trainwarden.api.diagnosis import Cause
from trainwarden.decisions.diagnosis.clues import Clue, Witness, slowest_volume
from trainwarden.protocol.waits import STUCK, WaitKind

_HUNG_VOLUME = 10  # seconds
_FROZEN = 2
_SEE_STACKS = "`kubectl trainwarden stacks` shows where each rank is."
_CHECK_STORAGE = "Check the storage server, and the node's way to it."


def tells_of_standstill(message: str) -> bool:
    """As opposed to slowness, which can have the same cause and needs other advice."""
    return message.endswith((_SEE_STACKS, _CHECK_STORAGE))


def find_hung_volume(witnesses: Sequence[Witness]) -> Clue | None:
    """Only while the job stands still with it: one that does not use the volume trains on."""
    hung = [
        witness
        for witness in witnesses
        if slowest_volume(witness.measured.volumes).latency >= _HUNG_VOLUME
        and max(witness.state.quiet, witness.state.still or 0) >= _HUNG_VOLUME
    ]
    if not hung:
        return None
    volume = slowest_volume(hung[0].measured.volumes)
    message = (
        f"{volume.path} has not answered {hung[0].name} for {format_duration(volume.latency)}, and the job "
        f"stands still. {_CHECK_STORAGE}"
    )
    return Clue(Cause.STORAGE, message, hung[0].index if len(hung) == 1 else None)


def explain_stall(witnesses: Sequence[Witness]) -> Clue:
    quiet = min((witness.state.quiet for witness in witnesses), default=0)
    stalled = f"No progress for {format_duration(quiet)}" if quiet else "The job is stalled"
    if starved := [witness for witness in witnesses if witness.measured.ranks_waiting_for_data]:
        message = f"{stalled}: {starved[0].name} waits for a batch that does not come. {_SEE_STACKS}"
        return Clue(Cause.DATA_LOADING, message, starved[0].index if len(starved) == 1 else None)
    waiting = sum(witness.measured.ranks_waiting_for_peers for witness in witnesses)
    awaited = [witness for witness in witnesses if witness.measured.ranks_elsewhere]
    if waiting and len(awaited) == 1:
        message = (
            f"{stalled}: {waiting} of the ranks {'waits' if waiting == 1 else 'wait'} for {awaited[0].name}."
        )
        return Clue(Cause.DEADLOCK, f"{message} {_SEE_STACKS}", awaited[0].index)
    if waiting and not awaited:
        message = f"{stalled}: every rank waits for the others. Their collectives differ, or a link is down."
        return Clue(Cause.DEADLOCK, f"{message} {_SEE_STACKS}")
    if witnesses and all(_is_asleep(witness) for witness in witnesses):
        return Clue(Cause.DEADLOCK, f"{stalled}, and no rank can go on. {_SEE_STACKS}")
    return Clue(Cause.UNKNOWN, f"The job is stalled, and nothing shows what it waits for. {_SEE_STACKS}")


def _is_asleep(witness: Witness) -> bool:
    kinds = {wait.kind for wait in witness.state.waits}
    return (witness.state.still or 0) >= _FROZEN or (bool(kinds) and kinds <= {*STUCK, WaitKind.TIMER})
