"""Asks a running attempt to save, and reports what it has saved and whether it could."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trainwarden.api.base import format_duration, printable
from trainwarden.api.job_reasons import JobCondition, JobReason
from trainwarden.api.job_status import CheckpointClaim, TrainingJobStatus
from trainwarden.api.names import SAVE_ANNOTATION
from trainwarden.api.updating import updated
from trainwarden.decisions.job.actions import Action, Decision, RequeueAt, SetCondition
from trainwarden.decisions.job.preemption import notice_on, spot_warning_seconds
from trainwarden.decisions.job.signals import TIME_ERROR, Signals
from trainwarden.decisions.job.snapshot import JobSnapshot
from trainwarden.decisions.reporting import Event
from trainwarden.protocol.saving import Checkpoint, Problem, Saving, SavingReason
from trainwarden.protocol.state import WorkerState

_WRITE_SECONDS = 20  # a script may save at every step
_MAX_NOTICES = 16


@dataclass(frozen=True, slots=True)
class SaveReport:
    """A worker's state, and the time from which its ages count."""

    state: WorkerState
    time: float

    @property
    def saving(self) -> Saving:
        return self.state.saving or Saving()


def first_problem(problems: Sequence[Problem | None]) -> Problem | None:
    """A collector gives no text until it has learned a new operator's token."""
    known = list(SavingReason)
    return next((each for each in problems if each and each.message and each.reason in known), None)


def checkpoint_time(reports: Sequence[SaveReport]) -> float | None:
    """Of the newest whole checkpoint. Where the hook knows of none, any write to the volume stands in."""
    if times := [each.time - each.saving.saved.age for each in reports if each.saving.saved]:
        return max(times)
    if any(each.saving.failure or each.saving.on_demand for each in reports):
        return None
    ages = [(each.time, each.state.checkpoint_age) for each in reports]
    return max((time - age for time, age in ages if age is not None), default=None)


def at_step(checkpoint: Checkpoint) -> str:
    return "" if checkpoint.step is None else f" of step {checkpoint.step}"


def request_saves(status: TrainingJobStatus, job: JobSnapshot) -> Decision:
    """For a user, or for a cloud's notice. `restart.unsent_commands` returns SaveCheckpoint for it."""
    current, request = status.current, job.request(SAVE_ANNOTATION)
    if is_requested := request not in (None, status.save_request):
        status = updated(status, save_request=request)
    if not current.saves_on_demand:
        message = "No save was made: only Trainer, Lightning and Keras save on demand, while they train."
        return Decision(status, [Event(JobReason.CANNOT_SAVE, message, warning=True)] if is_requested else [])
    handled = list(current.heeded_notices)
    actions: list[Action] = []
    for worker in job.workers:
        notice = notice_on(worker.node) if worker.node and len(handled) < _MAX_NOTICES else None
        if not notice or (name := f"{worker.node_name}: {notice.source}") in handled:
            continue
        actions.append(RequeueAt(notice.save_at))
        if job.now >= notice.save_at:
            handled.append(name)
            message = f"The node of {worker} may soon go ({notice.source}), so the job saves."
            actions.append(Event(JobReason.NODE_NOTICE, message))
    if is_requested or handled != current.heeded_notices:
        status = updated(status, current=updated(current, save=current.save + 1, heeded_notices=handled))
    return Decision(status, actions)


def track_saves(status: TrainingJobStatus, job: JobSnapshot, signals: Signals) -> Decision:
    reports, current = [SaveReport(state, job.now) for state in signals.states], status.current
    answered = min(current.save, max((each.saving.answered for each in reports), default=0))
    has_paths = all(each.saving.saved.path for each in reports if each.saving.saved)
    if is_answer := answered > current.save_answered and has_paths:
        current = updated(current, save_answered=answered)
    if reports and signals.stepped:
        current = updated(current, saves_on_demand=any(each.saving.on_demand for each in reports))
    is_urgent = is_answer or job.failure_details is not None
    decision = apply_save_reports(updated(status, current=current), job, reports, is_urgent=is_urgent)
    if not signals.stepped or decision.sets(JobCondition.SAVING) or not any(s.saving for s in signals.states):
        return decision
    problems = [each.saving.failure or each.saving.caveat for each in reports]
    if problem := first_problem(problems):
        return decision.plus(_not_saving(problem))
    return decision if any(problems) else decision.plus(*_how_it_saves(decision.status, job))


def apply_save_reports(
    status: TrainingJobStatus, job: JobSnapshot, reports: Sequence[SaveReport], *, is_urgent: bool
) -> Decision:
    known = status.checkpoints
    actions: list[Action] = []
    if known and (is_urgent or job.now >= (known.last_save_time or 0) + _WRITE_SECONDS):
        known = _with_save(known, reports, status.submit_time or 0)
    kept = next((each.saving.kept for each in reports if each.saving.kept and each.saving.kept.path), None)
    if known and kept and kept.path != known.kept_path:
        known = updated(known, kept_path=kept.path)
        message = f"An earlier checkpoint{at_step(kept)} was about to be lost, and is kept as {kept.path}."
        actions.append(Event(JobReason.CHECKPOINT_KEPT, message, warning=True))
    if failure := first_problem([each.saving.failure for each in reports]):
        actions.append(_not_saving(failure))
    return Decision(updated(status, checkpoints=known), actions)


def _with_save(known: CheckpointClaim, reports: Sequence[SaveReport], submitted: float) -> CheckpointClaim:
    saves = [(r.time - saved.age, saved) for r in reports if (saved := r.saving.saved) and saved.path]
    if not saves:
        return known
    (time, saved), last = max(saves, key=lambda pair: pair[0]), known.last_save_time or 0
    is_other = (saved.path, saved.step) != (known.path, known.step)
    if time <= (last - TIME_ERROR if is_other else last + TIME_ERROR):
        return known
    known = updated(known, last_save_time=max(time, submitted), step=saved.step, path=saved.path)
    return known if saved.seconds is None else updated(known, save_seconds=round(min(saved.seconds, 1e6), 1))


def _not_saving(problem: Problem) -> SetCondition:
    reason, message = SavingReason(problem.reason), printable(problem.message)
    return SetCondition(JobCondition.SAVING, False, reason, message, warn=True)


def _how_it_saves(status: TrainingJobStatus, job: JobSnapshot) -> Iterator[SetCondition]:
    if not (settings := job.spec.checkpoints):
        return
    if message := _why_too_slow(job, (status.checkpoints and status.checkpoints.save_seconds) or 0):
        yield SetCondition(JobCondition.SAVING, False, JobReason.SAVE_TOO_SLOW, message, warn=True)
    elif settings.save == "Never":
        yield SetCondition(JobCondition.SAVING, False, JobReason.DISABLED)
    elif status.current.saves_on_demand:
        message = "It saves before any stop, and resumes by itself."
        yield SetCondition(JobCondition.SAVING, True, JobReason.ON_DEMAND, message)
    elif status.reason_of(JobCondition.SAVING) != JobReason.ON_DEMAND:
        message = (
            "Saving is left to the script, as it is not in Trainer, Lightning or Keras. At a stop it gets "
            f"SIGTERM and {format_duration(job.spec.grace_seconds)}."
        ) + (" checkpoints.every has no effect." if settings.every else "")
        yield SetCondition(JobCondition.SAVING, None, JobReason.LEFT_TO_SCRIPT, message)


def _why_too_slow(job: JobSnapshot, seconds: float) -> str:
    took = f"The last save took {format_duration(seconds)}"
    for worker in job.workers:
        warning = worker.node and spot_warning_seconds(worker.node)
        if warning and seconds > warning:
            return (
                f"{took}, and {worker.node_name} is a spot node that gives {warning}s of warning. "
                "A preemption would lose the work since the last checkpoint, so save often."
            )
    limit = min(job.spec.save_seconds or job.spec.grace_seconds, job.spec.grace_seconds)
    if seconds > limit:
        return f"{took}, and a stop waits for {format_duration(limit)}. Raise checkpoints.saveTimeout."
    return ""
