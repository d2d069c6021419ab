"""An attempt whose workers all run: its progress, and what it teaches."""

import math
from collections.abc import Sequence

from trainwarden.api.job_status import Progress, StepAt
from trainwarden.api.updating import updated
from trainwarden.decisions.diagnosis.verdict import diagnose
from trainwarden.decisions.job.log_progress import LogProgress
from trainwarden.decisions.job.plan import Draft
from trainwarden.decisions.job.refresh import REFRESH_SECONDS
from trainwarden.decisions.job.resuming import note_resume
from trainwarden.decisions.job.saving import SaveReport, checkpoint_time, follow_saves
from trainwarden.decisions.job.signals import Signals, fresh, gpus_of
from trainwarden.decisions.job.stall import STRETCH, time_frozen, time_trained
from trainwarden.protocol.state import WorkerState

_PROGRESS_WRITE_SECONDS = 60
_FIRST_WRITE_SECONDS = 5
_STEADY_SECONDS = 3600
_LONGEST_ESTIMATE = 10 * 365 * 86400


def note_progress(draft: Draft, signals: Signals, started: float) -> None:
    status = draft.status
    first_sight = signals.stepped and status.current.first_step_time is None
    if first_sight:
        ages = [state.first_step_age for state in signals.states if state.first_step_age is not None]
        first_step = max(started, draft.now - max(ages, default=0))
        draft.record_attempt(first_step_time=first_step)
        draft.learn(
            startup_seconds=max(math.ceil(first_step - started), status.learned.startup_seconds or 0),
        )
        draft.learn(stray_pods=False)
    _note_recovery(draft, signals)
    _note_checkpoints(draft, signals)
    if signals.is_guessed:
        draft.record_attempt(reads_log=True)
    if any(signals.gpus):
        draft.record_attempt(gpus_read=True)
    _note_veto(draft, signals)
    if signals.queried:
        draft.learn(queried_progress=True)
    pause = max((state.longest_pause for state in signals.states), default=0)
    # A pause too short to stretch the frozen rule is not worth a write.
    if (
        pause > status.learned.longest_pause_seconds
        and STRETCH * pause > draft.spec.stall.frozen_timeout.seconds
    ):
        draft.learn(longest_pause_seconds=math.ceil(pause))
    off_for = status.learned.frozen_rule_off_seconds
    if off_for is not None and time_trained(signals) > off_for:
        draft.learn(frozen_rule_off_seconds=None)
    current = draft.status.current
    is_standing = (current.wait or current.stall_time is not None) and not draft.seen.inquest
    if not signals.stepped or signals.quiet is None:
        return
    latest = draft.now - signals.quiet
    if is_standing:  # the steps just before may have come too soon for a write
        progress, known = progress_of(draft, signals.states, latest), draft.status.progress
        if (progress.step or 0) > ((known and known.step) or 0):
            draft.record(progress=progress)
        return
    if status.restarts and latest - (draft.status.current.first_step_time or latest) >= _STEADY_SECONDS:
        draft.record(restarts=0)
        draft.tell(
            "RestartsCleared", "After an hour of steady progress, earlier restarts are no longer charged."
        )
    if _is_worth_writing(draft, latest) or first_sight or draft.seen.inquest:
        progress = progress_of(draft, signals.states, latest)
        draft.record(progress=updated(progress, estimated_completion_time=_estimate(draft, progress, latest)))
        if saved := checkpoint_time([SaveReport(state, draft.now) for state in signals.states]):
            draft.record_attempt(checkpoint_time=saved)


def _note_checkpoints(draft: Draft, signals: Signals) -> None:
    follow_saves(draft, signals.states, stepped=signals.stepped)
    if signals.stepped:
        note_resume(draft, signals.states)
    if sum(state.saving is not None for state in signals.states) == len(draft.seen.workers):
        draft.record_attempt(exit_code_is_trusted=True)


def _note_recovery(draft: Draft, signals: Signals) -> None:
    current = draft.status.current
    if current.wait and signals.has_progressed_since(current.wait.since):
        draft.record_attempt(wait=None)
    if current.stall_time is not None and signals.has_progressed_since(current.stall_time):
        draft.tell("Recovered", "The job is making progress again.")
        stalled = current.stalled_seconds + int(draft.now) - int(current.stall_time)
        draft.record_attempt(stall_time=None, stalled_seconds=stalled)


def _note_veto(draft: Draft, signals: Signals) -> None:
    """From halfway to the frozen rule's deadline, so that one low reading is never enough for that rule."""
    halfway = draft.spec.stall.frozen_timeout.seconds / 2
    if (signals.quiet or 0) >= halfway and time_frozen(signals, draft.spec.stall):
        draft.wake_in(REFRESH_SECONDS)
        if signals.vetoes_frozen and signals.since_veto >= min(_PROGRESS_WRITE_SECONDS, halfway):
            draft.record_attempt(veto_time=draft.now)


def _is_worth_writing(draft: Draft, latest: float) -> bool:
    progress, goodput = draft.status.progress, draft.status.goodput
    advance = latest - ((progress and progress.last_progress_time) or 0)
    # A job that has only just begun is being looked at, so the first writes come sooner.
    trained = draft.now - (draft.status.current.first_step_time or 0)
    if trained < _PROGRESS_WRITE_SECONDS:
        draft.wake_in(max(_FIRST_WRITE_SECONDS, trained))
        return advance >= max(_FIRST_WRITE_SECONDS, trained / 2) / 2
    # Long steps seldom end a whole minute apart.
    is_stale = goodput is not None and draft.now - goodput.update_time >= _PROGRESS_WRITE_SECONDS
    return advance >= _PROGRESS_WRITE_SECONDS / (4 if is_stale else 1)


def progress_of(draft: Draft, states: Sequence[WorkerState], latest: float) -> Progress:
    log = draft.seen.log
    # The user's own numbers, from the log, come before the hook's count.
    sources: list[LogProgress | WorkerState] = [
        *([log] if log else []),
        *sorted(states, key=lambda state: -(state.step or 0)),
    ]
    return Progress(
        step=next((source.step for source in sources if source.step is not None), None),
        total_steps=next((source.total_steps for source in sources if source.total_steps is not None), None),
        loss=next((float(f"{source.loss:.5g}") for source in sources if source.loss is not None), None),
        last_progress_time=latest,
    )


def _estimate(draft: Draft, progress: Progress, latest: float) -> float | None:
    """At the mean pace of this attempt, so with its evaluations and checkpoints."""
    origin = draft.status.current.pace_origin
    if progress.step is None or not progress.total_steps:
        return None
    if not origin or origin.step > progress.step:
        draft.record_attempt(pace_origin=StepAt(step=progress.step, time=latest))
    elif origin.step < progress.step < progress.total_steps:
        left = (progress.total_steps - progress.step) * (latest - origin.time) / (progress.step - origin.step)
        return latest + left if 0 < left < _LONGEST_ESTIMATE else None
    return None


def note_diagnosis(draft: Draft, *, stalled: bool) -> None:
    workers, evidence = draft.seen.workers, fresh(draft.seen.evidence, draft.now)
    gpus = {worker.index: reading for worker in workers if (reading := gpus_of(worker, evidence))}
    diagnosis = diagnose(workers, gpus, stalled=stalled, previous=draft.status.diagnosis, now=draft.now)
    draft.record(diagnosis=diagnosis)
    if diagnosis.pending:
        draft.wake_in(REFRESH_SECONDS)
