"""Applies the rules in order of precedence, and changes the diagnosis only when a new cause lasts."""

from collections.abc import Mapping, Sequence

from trainwarden.api.base import printable
from trainwarden.api.diagnosis import Cause, Diagnosis, PendingDiagnosis
from trainwarden.api.updating import updated
from trainwarden.decisions.diagnosis.causes import MeasuredWorker, ProbableCause
from trainwarden.decisions.diagnosis.hardware import find_fault, find_throttling
from trainwarden.decisions.diagnosis.model import find_divergence, find_plateau
from trainwarden.decisions.diagnosis.stalls import describes_stall, explain_stall, find_hung_volume
from trainwarden.decisions.diagnosis.workload import find_bottleneck
from trainwarden.decisions.job.snapshot import Worker
from trainwarden.model.evidence import PodGpus

# Just under one and two of the operator's 30 s resyncs.
_CONFIRM_SECONDS = 25
_CLEAR_SECONDS = 55
# Hysteresis, since sampled shares are noisy: the thresholds of a pending or reported cause are lower.
_PENDING_SCALE = 0.85
_REPORTED_SCALE = 0.7

_NO_FAULT = (Cause.NONE, Cause.UNKNOWN)
_BOTTLENECKS = (Cause.DATA_LOADING, Cause.STORAGE, Cause.NETWORK, Cause.STRAGGLER, Cause.CPU_STARVED)
_TOO_EARLY = ProbableCause(
    Cause.UNKNOWN, "Not enough data yet: a diagnosis needs 30s of training and 5 steps."
)
_UNRECORDED = "The time that GPUs spend in collectives is unknown."
_UNTIMED = "A slow GPU or RDMA link would show only with TORCH_NCCL_ENABLE_TIMING=1."


def diagnose(
    workers: Sequence[Worker],
    gpus: Mapping[int, PodGpus],
    *,
    stalled: bool,
    previous: Diagnosis | None,
    now: float,
) -> Diagnosis:
    """`gpus` is by worker. Returns `previous` if nothing has changed, which saves a status write."""
    measured = [
        MeasuredWorker(
            each.index,
            str(each),
            state,
            state.measurements,
            gpus.get(each.index, PodGpus()),
            each.pod.ip if each.pod else "",
        )
        for each in workers
        if (state := each.state) and state.measurements
    ]
    if fault := find_fault(workers, gpus):
        return _debounce(fault, previous, now, delay=0)
    if stalled:
        return _debounce(find_hung_volume(measured) or explain_stall(measured), previous, now, delay=0)
    found = (
        find_hung_volume(measured)
        or find_divergence(measured)
        or find_throttling(workers, gpus)  # first, since a throttled worker is also a straggler
        or find_plateau(measured)
        or _find_slowness(measured, previous)
        or _explain_no_fault(workers, measured, previous)
    )
    is_first = previous is None or previous.message == _TOO_EARLY.message
    # Even a healthy collector is unreachable for a moment while its pod starts or ends.
    if found.cause not in _NO_FAULT or (is_first and _unmeasured(workers, measured)):
        return _debounce(found, previous or _new_diagnosis(_TOO_EARLY, now), now, _CONFIRM_SECONDS)
    has_recovered = previous and previous.cause in (Cause.DEADLOCK, Cause.GPU_FAULT)
    return _debounce(found, previous, now, delay=0 if is_first or has_recovered else _CLEAR_SECONDS)


def _find_slowness(measured: Sequence[MeasuredWorker], previous: Diagnosis | None) -> ProbableCause | None:
    for earlier, scale in ((previous, _REPORTED_SCALE), (previous and previous.pending, _PENDING_SCALE)):
        if earlier and earlier.cause in _BOTTLENECKS:
            found = find_bottleneck(measured, scale)
            if found and found.cause == earlier.cause:
                return found
    return find_bottleneck(measured, 1)


def _unmeasured(workers: Sequence[Worker], measured: Sequence[MeasuredWorker]) -> list[Worker]:
    indexes = {each.index for each in measured}
    return [worker for worker in workers if worker.is_running and worker.index not in indexes]


def _explain_no_fault(
    workers: Sequence[Worker], measured: Sequence[MeasuredWorker], previous: Diagnosis | None
) -> ProbableCause:
    if unmeasured := _unmeasured(workers, measured):
        message = f"No measurements from {unmeasured[0]}: its collector is off, too old or unreachable."
        return ProbableCause(Cause.UNKNOWN, message)
    if not any(each.measured.step_seconds for each in measured):
        # A long checkpoint or evaluation says nothing about the steps around it.
        is_paused = any(each.measured.best_step_seconds for each in measured)
        if is_paused and previous and previous.cause in (Cause.NONE, *_BOTTLENECKS):
            return ProbableCause(previous.cause, previous.message, previous.worker)
        return _TOO_EARLY
    if not any(each.measured.ranks for each in measured):
        return ProbableCause(Cause.NONE, "No fault found. Without the hook, steps cannot be broken down.")
    untimed = [each.measured for each in measured if not each.measured.collectives_timed]
    if splits := [split for each in untimed if each.asynchronous for split in each.ranks]:
        is_recorded = any(split.in_collectives is not None for split in splits)
        return ProbableCause(Cause.NONE, f"No fault found. {_UNTIMED if is_recorded else _UNRECORDED}")
    return ProbableCause(Cause.NONE, "No fault found in the hardware, the workload or the model.")


def _debounce(found: ProbableCause, previous: Diagnosis | None, now: float, delay: float) -> Diagnosis:
    if previous is None:
        return _new_diagnosis(found, now)
    # A message that differs only in its numbers is not worth a write. Those without a fault have no numbers.
    is_same_kind = (
        found.message == previous.message
        if found.cause in _NO_FAULT
        else describes_stall(found.message) == describes_stall(previous.message)
    )
    if (found.cause, found.worker) == (previous.cause, previous.worker) and is_same_kind:
        return updated(previous, pending=None) if previous.pending else previous
    pending = previous.pending
    # The blamed worker may vary between readings, which must not keep a new cause from being reported.
    if (
        not pending
        or pending.cause != found.cause
        or (found.cause == previous.cause and pending.worker != found.worker)
    ):
        pending = PendingDiagnosis(cause=found.cause, worker=found.worker, since=now)
    if now - pending.since >= delay:
        return _new_diagnosis(found, now)
    return previous if pending is previous.pending else updated(previous, pending=pending)


def _new_diagnosis(found: ProbableCause, now: float) -> Diagnosis:
    return Diagnosis(cause=found.cause, worker=found.worker, message=printable(found.message), since=now)
