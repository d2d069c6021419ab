"""Whether an attempt has gone on from a checkpoint, and so how much of the earlier ones was really kept."""

from collections.abc import Callable, Sequence

from trainwarden.api.base import printable
from trainwarden.api.job_status import EndedAttempt, TrainingJobStatus
from trainwarden.api.updating import updated
from trainwarden.decisions.job.goodput import unsaved_seconds
from trainwarden.decisions.job.plan import Draft
from trainwarden.decisions.job.saving import at_step, first_problem
from trainwarden.protocol.saving import Saving, SavingReason
from trainwarden.protocol.state import WorkerState

_ADVICE = "Have the script load it, by restarts.resumeArgs or $TRAINWARDEN_RESUME."


def attempts_of_run(status: TrainingJobStatus) -> list[EndedAttempt]:
    return [each for each in status.history if each.attempt >= status.first_attempt]


def note_resume(draft: Draft, states: Sequence[WorkerState]) -> None:
    """Of an attempt that has taken a step."""
    first_step = min((state.first_step for state in states if state.first_step is not None), default=None)
    if first_step is not None and draft.status.current.first_step is None:
        draft.record_attempt(first_step=first_step)
    earlier = attempts_of_run(draft.status)
    if not any(each.first_step_time or each.checkpoint_time for each in earlier):
        if first_step is not None and draft.status.learned.first_step is None:
            draft.learn(first_step=first_step)
        return
    savings = [state.saving for state in states if state.saving]
    # A framework says what it loaded when its first step is over.
    is_early = any(each.on_demand for each in savings) and max(state.steps for state in states) < 2
    if len(savings) == len(draft.seen.workers) and (not is_early or any(each.resumed for each in savings)):
        _judge(draft, savings, earlier)


def _judge(draft: Draft, savings: Sequence[Saving], earlier: Sequence[EndedAttempt]) -> None:
    first_step, origin = draft.status.current.first_step, draft.status.learned.first_step
    known, before = draft.status.checkpoints, draft.status.condition("Resumed")
    resumed = next((each.resumed for each in savings if each.resumed), None)
    excuses = [each.not_resumed for each in savings]
    if resumed and resumed.path:
        written = draft.now - resumed.age
        message = f"It went on from the checkpoint{at_step(resumed)}, {resumed.path}."
        _conclude(draft, True, "Resumed", message, lambda each: _lost_since(each, written, earlier[-1]))
    elif resumed or (any(excuses) and not first_problem(excuses)) or (before and before.reason != "Starting"):
        return
    elif first_step is not None and origin is not None and first_step > origin:
        step = first_step - origin
        message = f"It began at step {first_step}, by the script's own count."
        _conclude(draft, True, "Resumed", message, lambda each: _lost_after(each, step, origin))
    elif excuse := first_problem(excuses):
        _conclude(draft, False, excuse.reason, printable(excuse.message), _lost_wholly)
    elif known and known.path and (known.last_save_time or 0) <= (draft.status.current.start_time or 0):
        _conclude(
            draft, False, SavingReason.STARTED_OVER, f"It did not load {known.path}. {_ADVICE}", _lost_wholly
        )
    elif first_step is not None and origin is not None:
        _conclude(
            draft, False, SavingReason.STARTED_OVER, f"It began at step {first_step} again.", _lost_wholly
        )
    elif known and not any(each.checkpoint_time for each in earlier):
        message = "No earlier attempt of this run has written to the checkpoint volume."
        _conclude(draft, False, SavingReason.NO_CHECKPOINT, message, _lost_wholly)
    else:
        message = "No checkpoint was seen being loaded, and the script does not report its step."
        draft.find("Resumed", None, "NotSeen", message)


def _conclude(
    draft: Draft, holds: bool, reason: str, message: str, lost: Callable[[EndedAttempt], float]
) -> None:
    before = draft.status.condition("Resumed")
    if before and before.reason == reason:
        return
    draft.find("Resumed", holds, reason, message)
    draft.tell(reason, f"Attempt {draft.status.attempt}: {message}", warning=not holds)
    history = [
        updated(each, redone_seconds=max(0, min(each.trained_seconds, round(lost(each)))))
        if each.attempt >= draft.status.first_attempt
        else each
        for each in draft.status.history
    ]
    draft.record(history=history)


def _lost_wholly(ended: EndedAttempt) -> float:
    return ended.trained_seconds


def _lost_since(ended: EndedAttempt, written: float, last: EndedAttempt) -> float:
    unsaved = unsaved_seconds(updated(ended, checkpoint_time=written))
    return unsaved if unsaved or ended.attempt == last.attempt else ended.redone_seconds


def _lost_after(ended: EndedAttempt, step: int, origin: int) -> float:
    if ended.step is None or ended.first_step is None:
        return ended.redone_seconds
    taken = max(1, ended.step - ended.first_step + origin)
    return ended.trained_seconds * (ended.step - step) / taken
