"""Asks a running attempt to save, and records what it has saved and whether it could."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainwarden.api.base import format_duration, printable
from trainwarden.api.names import SAVE_ANNOTATION
from trainwarden.api.updating import updated
from trainwarden.decisions.job.plan import Draft
from trainwarden.decisions.job.preemption import notice_on, spot_warning_seconds
from trainwarden.protocol.saving import Checkpoint, Problem, Saving, SavingReason
from trainwarden.protocol.state import WorkerState

TIME_ERROR = 2  # a stored time is rounded, and a collector's answer takes a moment
_WRITE_SECONDS = 20  # a script may save at every step
_MAX_REQUEST = 253
_REMEMBERED_NOTICES = 16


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
    return next(
        (each for each in problems if each and each.message and each.reason in list(SavingReason)), None
    )


def checkpoint_time(reports: Sequence[SaveReport]) -> float | None:
    """Of the newest whole checkpoint. Where the hook knows of none, any write to the volume stands in."""
    if times := [each.time - each.saving.saved.age for each in reports if each.saving.saved]:
        return max(times)
    if any(each.saving.failure or each.saving.on_demand for each in reports):
        return None
    ages = [(each.time, each.state.checkpoint_age) for each in reports]
    return max((time - age for time, age in ages if age is not None), default=None)


def note_saves(draft: Draft, reports: Sequence[SaveReport], *, is_urgent: bool) -> None:
    known = draft.status.checkpoints
    saves = [
        (each.time - saved.age, saved) for each in reports if (saved := each.saving.saved) and saved.path
    ]
    if known and saves:
        moment, saved = max(saves, key=lambda pair: pair[0])
        last = known.last_save_time or 0
        is_other = (saved.path, saved.step) != (known.path, known.step) and moment > last - TIME_ERROR
        if (is_other or moment > last + TIME_ERROR) and (is_urgent or draft.now >= last + _WRITE_SECONDS):
            _record_save(draft, saved, moment)
    kept = next((each.saving.kept for each in reports if each.saving.kept and each.saving.kept.path), None)
    if (known := draft.status.checkpoints) and kept and kept.path != known.kept_path:
        draft.record(checkpoints=updated(known, kept_path=kept.path))
        message = f"An earlier checkpoint{at_step(kept)} was about to be lost, and is kept as {kept.path}."
        draft.tell("CheckpointKept", message, warning=True)
    if failure := first_problem([each.saving.failure for each in reports]):
        draft.find("Saving", False, failure.reason, printable(failure.message), warn=True)


def at_step(checkpoint: Checkpoint) -> str:
    return "" if checkpoint.step is None else f" of step {checkpoint.step}"


def follow_saves(draft: Draft, states: Sequence[WorkerState], *, stepped: bool) -> None:
    reports, current = [SaveReport(state, draft.now) for state in states], draft.status.current
    answered = min(current.save, max((each.saving.answered for each in reports), default=0))
    is_legible = all(each.saving.saved.path for each in reports if each.saving.saved)
    if is_answer := answered > current.save_answered and is_legible:
        draft.record_attempt(save_answered=answered)
    if reports and stepped:
        draft.record_attempt(saves_on_demand=any(each.saving.on_demand for each in reports))
    note_saves(draft, reports, is_urgent=is_answer or draft.seen.inquest is not None)
    if stepped and "Saving" not in draft.findings and any(state.saving for state in states):
        _describe(draft, reports)


def ask_for_saves(draft: Draft) -> None:
    """For a person, or for a cloud's notice that a node may go."""
    request = save_request(draft)
    if request != draft.status.save_request and request:
        draft.record(save_request=request)
        if not _ask(draft):
            message = "No save was made: only Trainer, Lightning and Keras save on demand, while they train."
            draft.tell("CannotSave", message, warning=True)
    for worker in draft.seen.workers if draft.status.current.saves_on_demand else ():
        notice, heeded = worker.node and notice_on(worker.node), draft.status.current.heeded_notices
        if not notice or (name := f"{worker.node_name}: {notice.sign}") in heeded:
            continue
        if len(heeded) < _REMEMBERED_NOTICES and draft.is_past(notice.heed_from) and _ask(draft):
            draft.record_attempt(heeded_notices=[*heeded, name])
            draft.tell("NodeNotice", f"The node of {worker} may soon go ({notice.sign}), so the job saves.")


def save_request(draft: Draft) -> str | None:
    return draft.meta.annotations.get(SAVE_ANNOTATION, "")[:_MAX_REQUEST] or None


def _ask(draft: Draft) -> bool:
    if draft.status.current.saves_on_demand:
        draft.record_attempt(save=draft.seen.job.status.current.save + 1)
    return draft.status.current.saves_on_demand


def _record_save(draft: Draft, saved: Checkpoint, moment: float) -> None:
    known = draft.status.checkpoints
    assert known is not None
    seconds = known.save_seconds if saved.seconds is None else round(min(saved.seconds, 1e6), 1)
    moment = max(moment, draft.status.submit_time or 0)
    draft.record(
        checkpoints=updated(
            known, last_save_time=moment, step=saved.step, path=saved.path, save_seconds=seconds
        )
    )


def _describe(draft: Draft, reports: Sequence[SaveReport]) -> None:
    settings, before = draft.spec.checkpoints, draft.status.condition("Saving")
    problems = [each.saving.failure or each.saving.caveat for each in reports]
    if caveat := first_problem(problems):
        draft.find("Saving", False, caveat.reason, printable(caveat.message), warn=True)
    elif not settings or any(problems):
        return
    elif slowness := _slowness(draft):
        draft.find("Saving", False, "SaveTooSlow", slowness, warn=True)
    elif settings.save == "Never":
        draft.find("Saving", False, "Disabled")
    elif draft.status.current.saves_on_demand:
        draft.find("Saving", True, "OnDemand", "It saves before any stop, and resumes by itself.")
    elif not (before and before.reason == "OnDemand"):
        message = (
            "Saving is left to the script, as it is not in Trainer, Lightning or Keras. At a stop it gets "
            f"SIGTERM and {format_duration(draft.spec.grace_seconds)}."
        )
        draft.find(
            "Saving",
            None,
            "LeftToScript",
            message + " checkpoints.every has no effect." * bool(settings.every),
        )


def _slowness(draft: Draft) -> str:
    seconds = (draft.status.checkpoints and draft.status.checkpoints.save_seconds) or 0
    took = f"The last save took {format_duration(seconds)}"
    for worker in draft.seen.workers:
        warning = worker.node and spot_warning_seconds(worker.node)
        if warning and seconds > warning:
            return (
                f"{took}, and {worker.node_name} is a spot node that gives {warning}s of warning. "
                "A preemption would lose the work since the last checkpoint, so save often."
            )
    limit = min(draft.spec.save_seconds or draft.spec.grace_seconds, draft.spec.grace_seconds)
    if seconds > limit:
        return f"{took}, and a stop waits for {format_duration(limit)}. Raise checkpoints.saveTimeout."
    return ""
