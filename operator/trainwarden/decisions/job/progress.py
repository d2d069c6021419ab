"""Keeps the status of a running attempt up to date: its progress, its diagnosis, and what is learned."""

import math
from collections.abc import Sequence

from trainwarden.api.job_reasons import JobReason
from trainwarden.api.job_status import Learned, Progress, StepAt, TrainingJobStatus
from trainwarden.api.updating import updated
from trainwarden.decisions.diagnosis.diagnose import diagnose
from trainwarden.decisions.job.actions import Decision, RequeueAfter
from trainwarden.decisions.job.log_progress import LogProgress
from trainwarden.decisions.job.refresh import REFRESH_SECONDS
from trainwarden.decisions.job.resuming import track_resume
from trainwarden.decisions.job.saving import SaveReport, checkpoint_time, track_saves
from trainwarden.decisions.job.signals import Signals, gpus_of
from trainwarden.decisions.job.snapshot import JobSnapshot
from trainwarden.decisions.job.stall_rules import SAFETY_FACTOR, time_frozen, time_trained
from trainwarden.decisions.reporting import Event
from trainwarden.protocol.state import WorkerState

_WRITE_SECONDS = 60
_FIRST_WRITE_SECONDS = 5
_STEADY_SECONDS = 3600
_MAX_ESTIMATE = 10 * 365 * 86400


def track_progress(status: TrainingJobStatus, job: JobSnapshot, signals: Signals) -> Decision:
    current, learned = status.current, _learned(status.learned, job, signals)
    if signals.stepped and current.first_step_time is None:
        ages = [state.first_step_age for state in signals.states if state.first_step_age is not None]
        first_step = max(signals.started, job.now - max(ages, default=0))
        current = updated(current, first_step_time=first_step)
        startup = max(math.ceil(first_step - signals.started), learned.startup_seconds or 0)
        learned = updated(learned, startup_seconds=startup, stray_pods=False)
    launchers = sum(state.saving is not None for state in signals.states)
    current = updated(
        current,
        wait=None if current.wait and signals.has_progressed_since(current.wait.since) else current.wait,
        reads_log=current.reads_log or signals.is_guessed,
        gpus_read=current.gpus_read or any(signals.gpus),
        exit_code_is_trusted=current.exit_code_is_trusted or launchers == len(job.workers),
    )
    decision = _check_recovery(updated(status, current=current, learned=learned), job, signals)
    decision = decision.then(track_saves, job, signals).then(track_resume, job, signals)
    return decision.then(_track_busy_hardware, job, signals).then(_update_progress, job, signals)


def _learned(learned: Learned, job: JobSnapshot, signals: Signals) -> Learned:
    pause = max((state.longest_pause for state in signals.states), default=0)
    # A pause too short to lengthen the frozen rule's limit is not worth a write.
    if pause > max(learned.longest_pause_seconds, job.spec.stall.frozen_timeout.seconds / SAFETY_FACTOR):
        learned = updated(learned, longest_pause_seconds=math.ceil(pause))
    if (off_for := learned.frozen_rule_off_seconds) is not None and time_trained(signals) > off_for:
        learned = updated(learned, frozen_rule_off_seconds=None)
    return updated(learned, queried_progress=True) if signals.queried else learned


def _check_recovery(status: TrainingJobStatus, job: JobSnapshot, signals: Signals) -> Decision:
    current = status.current
    if current.stall_time is None or not signals.has_progressed_since(current.stall_time):
        return Decision(status)
    stalled = current.stalled_seconds + int(job.now) - int(current.stall_time)
    status = updated(status, current=updated(current, stall_time=None, stalled_seconds=stalled))
    return Decision(status, [Event(JobReason.RECOVERED, "The job is making progress again.")])


def _track_busy_hardware(status: TrainingJobStatus, job: JobSnapshot, signals: Signals) -> Decision:
    """Starts halfway to `frozenTimeout`, so that one low reading never makes a job count as frozen."""
    halfway = job.spec.stall.frozen_timeout.seconds / 2
    if (signals.quiet or 0) < halfway or not time_frozen(signals, job.spec.stall):
        return Decision(status)
    if signals.hardware_is_busy and signals.since_busy >= min(_WRITE_SECONDS, halfway):
        status = updated(status, current=updated(status.current, veto_time=job.now))
    return Decision(status, [RequeueAfter(REFRESH_SECONDS)])


def _update_progress(status: TrainingJobStatus, job: JobSnapshot, signals: Signals) -> Decision:
    if not signals.stepped or signals.quiet is None:
        return Decision(status)
    current, latest = status.current, job.now - signals.quiet
    if (current.wait or current.stall_time is not None) and not job.failure_details:
        # The steps just before it stopped may have come too soon for a write.
        progress, known = progress_of(job, signals.states, latest), status.progress
        is_further = (progress.step or 0) > ((known and known.step) or 0)
        return Decision(updated(status, progress=progress) if is_further else status)
    # Users watch a job that has only just begun, so the first writes come sooner.
    trained = job.now - (current.first_step_time or 0)
    soon = [RequeueAfter(max(_FIRST_WRITE_SECONDS, trained))] if trained < _WRITE_SECONDS else []
    is_first = job.resource.status.current.first_step_time is None
    if is_first or job.failure_details or _is_worth_writing(status, job, latest, trained):
        status = _with_progress(status, job, signals)
    if not status.restarts or latest - (current.first_step_time or latest) < _STEADY_SECONDS:
        return Decision(status, soon)
    message = "After an hour of steady progress, earlier restarts are no longer charged."
    return Decision(updated(status, restarts=0), [Event(JobReason.RESTARTS_CLEARED, message)])


def _is_worth_writing(status: TrainingJobStatus, job: JobSnapshot, latest: float, trained: float) -> bool:
    advance = latest - ((status.progress and status.progress.last_progress_time) or 0)
    if trained < _WRITE_SECONDS:
        return advance >= max(_FIRST_WRITE_SECONDS, trained / 2) / 2
    # Long steps seldom end a whole minute apart.
    is_stale = status.goodput is not None and job.now - status.goodput.update_time >= _WRITE_SECONDS
    return advance >= _WRITE_SECONDS / (4 if is_stale else 1)


def _with_progress(status: TrainingJobStatus, job: JobSnapshot, signals: Signals) -> TrainingJobStatus:
    """The estimate is at the mean pace of this attempt, so with its evaluations and checkpoints."""
    current, origin, latest = status.current, status.current.pace_origin, job.now - (signals.quiet or 0)
    progress = progress_of(job, signals.states, latest)
    if (step := progress.step) is not None and (total := progress.total_steps):
        if not origin or origin.step > step:
            current = updated(current, pace_origin=StepAt(step=step, time=latest))
        elif origin.step < step < total:
            left = (total - step) * (latest - origin.time) / (step - origin.step)
            if 0 < left < _MAX_ESTIMATE:
                progress = updated(progress, estimated_completion_time=latest + left)
    if saved := checkpoint_time([SaveReport(state, job.now) for state in signals.states]):
        current = updated(current, checkpoint_time=saved)
    return updated(status, progress=progress, current=current)


def progress_of(job: JobSnapshot, states: Sequence[WorkerState], latest: float) -> Progress:
    # The user's own numbers, from the log, come before the hook's count.
    sources: list[LogProgress | WorkerState] = [job.log] if job.log else []
    sources += sorted(states, key=lambda state: -(state.step or 0))
    return Progress(
        step=next((source.step for source in sources if source.step is not None), None),
        total_steps=next((source.total_steps for source in sources if source.total_steps is not None), None),
        loss=next((float(f"{source.loss:.5g}") for source in sources if source.loss is not None), None),
        last_progress_time=latest,
    )


def update_diagnosis(status: TrainingJobStatus, job: JobSnapshot, *, stalled: bool) -> Decision:
    gpus = {worker.index: reading for worker in job.workers if (reading := gpus_of(worker, job))}
    diagnosis = diagnose(job.workers, gpus, stalled=stalled, previous=status.diagnosis, now=job.now)
    recheck = [RequeueAfter(REFRESH_SECONDS)] if diagnosis.pending else []
    return Decision(updated(status, diagnosis=diagnosis), recheck)
