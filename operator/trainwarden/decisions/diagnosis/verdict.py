"""Picks the root cause among the clues, and changes the diagnosis only for one that lasts."""

from collections.abc import Mapping, Sequence

from trainwarden.api.base import printable
from trainwarden.api.diagnosis import Cause, Diagnosis, Suspicion
from trainwarden.api.updating import updated
from trainwarden.decisions.diagnosis.clues import Clue, Witness
from trainwarden.decisions.diagnosis.hardware import find_fault, find_throttling
from trainwarden.decisions.diagnosis.model import find_divergence, find_plateau
from trainwarden.decisions.diagnosis.standstill import explain_stall, find_hung_volume, tells_of_standstill
from trainwarden.decisions.diagnosis.workload import find_bottleneck
from trainwarden.decisions.job.snapshot import Worker
from trainwarden.model.evidence import PodGpus

# Just under one and two of the operator's half-minute passes.
_TO_BLAME = 25
_TO_CLEAR = 55
# Of each threshold, once its cause is pending and once it is named: sampled shares are some points off.
_TO_CONFIRM = 0.85
_TO_KEEP = 0.7

_BLAMELESS = (Cause.NONE, Cause.UNKNOWN)
_OF_TIMING = (Cause.DATA_LOADING, Cause.STORAGE, Cause.NETWORK, Cause.STRAGGLER)
_TOO_EARLY = Clue(
    Cause.UNKNOWN, "There is too little to judge by: that takes 30s of steps, and five or more."
)


def diagnose(
    workers: Sequence[Worker],
    gpus: Mapping[int, PodGpus],
    *,
    stalled: bool,
    previous: Diagnosis | None,
    now: float,
) -> Diagnosis:
    """`gpus` is by worker. While nothing changes the result is `previous`, so there is nothing to write."""
    witnesses = [
        Witness(worker.index, str(worker), state, state.measurements, gpus.get(worker.index, PodGpus()))
        for worker in workers
        if (state := worker.state) and state.measurements
    ]
    if fault := find_fault(workers, gpus):
        return _settle(fault, previous, now, patience=0)
    if stalled:
        return _settle(find_hung_volume(witnesses) or explain_stall(witnesses), previous, now, patience=0)
    clue = (
        find_hung_volume(witnesses)
        or find_divergence(witnesses)
        or find_throttling(workers, gpus)  # before the straggler that it makes
        or find_plateau(witnesses)
        or _find_slowness(witnesses, previous)
        or _find_nothing(workers, witnesses, previous)
    )
    is_first = previous is None or previous.message == _TOO_EARLY.message
    # A sound collector, too, is silent for a moment as its pod starts or ends.
    if clue.cause not in _BLAMELESS or (is_first and _silent(workers, witnesses)):
        return _settle(clue, previous or _made(_TOO_EARLY, now), now, _TO_BLAME)
    is_over = previous and previous.cause in (Cause.DEADLOCK, Cause.GPU_FAULT)
    return _settle(clue, previous, now, patience=0 if is_first or is_over else _TO_CLEAR)


def _find_slowness(witnesses: Sequence[Witness], previous: Diagnosis | None) -> Clue | None:
    for earlier, strictness in ((previous, _TO_KEEP), (previous and previous.pending, _TO_CONFIRM)):
        if earlier and earlier.cause in _OF_TIMING:
            clue = find_bottleneck(witnesses, strictness)
            if clue and clue.cause == earlier.cause:
                return clue
    return find_bottleneck(witnesses, 1)


def _silent(workers: Sequence[Worker], witnesses: Sequence[Witness]) -> list[Worker]:
    heard = {witness.index for witness in witnesses}
    return [worker for worker in workers if worker.is_running and worker.index not in heard]


def _find_nothing(
    workers: Sequence[Worker], witnesses: Sequence[Witness], previous: Diagnosis | None
) -> Clue:
    if silent := _silent(workers, witnesses):
        message = f"There are no measurements of {silent[0]}: its collector is off, too old or out of reach."
        return Clue(Cause.UNKNOWN, message)
    if not any(witness.measured.step_seconds for witness in witnesses):
        # A long checkpoint or evaluation says nothing of the steps around it.
        is_paused = any(witness.measured.best_step_seconds for witness in witnesses)
        if is_paused and previous and previous.cause in (Cause.NONE, *_OF_TIMING):
            return Clue(previous.cause, previous.message, previous.worker)
        return _TOO_EARLY
    if not any(witness.measured.ranks for witness in witnesses):
        return Clue(Cause.NONE, "No fault shows. Without the hook, the time within a step is not seen.")
    if any(witness.measured.asynchronous for witness in witnesses):
        return Clue(Cause.NONE, "No fault shows. The time that a GPU spends in collectives is not seen.")
    return Clue(Cause.NONE, "No fault shows in the hardware, the workload or the model.")


def _settle(clue: Clue, previous: Diagnosis | None, now: float, patience: float) -> Diagnosis:
    if previous is None:
        return _made(clue, now)
    # New numbers are not worth a write. The messages that blame nothing have none.
    is_same_kind = (
        clue.message == previous.message
        if clue.cause in _BLAMELESS
        else tells_of_standstill(clue.message) == tells_of_standstill(previous.message)
    )
    if (clue.cause, clue.worker) == (previous.cause, previous.worker) and is_same_kind:
        return updated(previous, pending=None) if previous.pending else previous
    pending = previous.pending
    # Whom it points to may waver, and that must not keep the cause from being named.
    if (
        not pending
        or pending.cause != clue.cause
        or (clue.cause == previous.cause and pending.worker != clue.worker)
    ):
        pending = Suspicion(cause=clue.cause, worker=clue.worker, since=now)
    if now - pending.since >= patience:
        return _made(clue, now)
    return previous if pending is previous.pending else updated(previous, pending=pending)


def _made(clue: Clue, now: float) -> Diagnosis:
    return Diagnosis(cause=clue.cause, worker=clue.worker, message=printable(clue.message), since=now)
