"""Whether an attempt has resumed from a checkpoint, and so how much of the earlier ones was really kept."""

from collections.abc import Callable, Sequence

from trainwarden.api.base import printable
from trainwarden.api.job_reasons import JobCondition, JobReason
from trainwarden.api.job_status import EndedAttempt, TrainingJobStatus
from trainwarden.api.updating import updated
from trainwarden.decisions.job.actions import Decision, SetCondition
from trainwarden.decisions.job.goodput import unsaved_seconds
from trainwarden.decisions.job.saving import at_step, first_problem
from trainwarden.decisions.job.signals import Signals
from trainwarden.decisions.job.snapshot import JobSnapshot
from trainwarden.decisions.reporting import Event
from trainwarden.protocol.saving import Saving, SavingReason

_ADVICE = "Have the script load it, by restarts.resumeArgs or $TRAINWARDEN_RESUME."


def attempts_of_run(status: TrainingJobStatus) -> list[EndedAttempt]:
    return [each for each in status.history if each.attempt >= status.first_attempt]


def track_resume(status: TrainingJobStatus, job: JobSnapshot, signals: Signals) -> Decision:
    if not signals.stepped:
        return Decision(status)
    states = signals.states
    first_step = min((state.first_step for state in states if state.first_step is not None), default=None)
    if first_step is not None and status.current.first_step is None:
        status = updated(status, current=updated(status.current, first_step=first_step))
    if not any(each.first_step_time or each.checkpoint_time for each in attempts_of_run(status)):
        if first_step is not None and status.learned.first_step is None:
            status = updated(status, learned=updated(status.learned, first_step=first_step))
        return Decision(status)
    savings = [state.saving for state in states if state.saving]
    # A framework says what it loaded when its first step is over.
    is_early = any(each.on_demand for each in savings) and max(state.steps for state in states) < 2
    is_known = len(savings) == len(job.workers) and (not is_early or any(each.resumed for each in savings))
    return _judge(status, job, savings) if is_known else Decision(status)


def _judge(status: TrainingJobStatus, job: JobSnapshot, savings: Sequence[Saving]) -> Decision:
    first_step, origin = status.current.first_step, status.learned.first_step
    known, earlier = status.checkpoints, attempts_of_run(status)
    resumed = next((each.resumed for each in savings if each.resumed), None)
    problem = first_problem(problems := [each.not_resumed for each in savings])
    if resumed and resumed.path:
        written = job.now - resumed.age
        message = f"It went on from the checkpoint{at_step(resumed)}, {resumed.path}."
        return _report(status, JobReason.RESUMED, message, lambda e: _lost_since(e, written, earlier[-1]))
    is_judged = status.reason_of(JobCondition.RESUMED) not in (None, JobReason.STARTING)
    if is_judged or resumed or (any(problems) and not problem):
        return Decision(status)
    if first_step is not None and origin is not None and first_step > origin:
        step, message = first_step - origin, f"It began at step {first_step}, by the script's own count."
        return _report(status, JobReason.RESUMED, message, lambda each: _lost_after(each, step, origin))
    if problem:
        return _report(status, SavingReason(problem.reason), printable(problem.message))
    if known and known.path and (known.last_save_time or 0) <= (status.current.start_time or 0):
        return _report(status, SavingReason.STARTED_OVER, f"It did not load {known.path}. {_ADVICE}")
    if first_step is not None and origin is not None:
        return _report(status, SavingReason.STARTED_OVER, f"It began at step {first_step} again.")
    if known and not any(each.checkpoint_time for each in earlier):
        message = "No earlier attempt of this run has written to the checkpoint volume."
        return _report(status, SavingReason.NO_CHECKPOINT, message)
    message = "No checkpoint was seen being loaded, and the script does not report its step."
    return Decision(status, [SetCondition(JobCondition.RESUMED, None, JobReason.NOT_SEEN, message)])


def _report(
    status: TrainingJobStatus,
    reason: JobReason | SavingReason,
    message: str,
    seconds_lost: Callable[[EndedAttempt], float] = lambda ended: ended.trained_seconds,
) -> Decision:
    if status.reason_of(JobCondition.RESUMED) == reason:
        return Decision(status)
    history = [
        updated(each, redone_seconds=max(0, min(each.trained_seconds, round(seconds_lost(each)))))
        if each.attempt >= status.first_attempt
        else each
        for each in status.history
    ]
    condition = SetCondition(JobCondition.RESUMED, reason is JobReason.RESUMED, reason, message)
    event = Event(reason, f"Attempt {status.attempt}: {message}", warning=not condition.holds)
    return Decision(updated(status, history=history), [condition, event])


def _lost_since(ended: EndedAttempt, written: float, last: EndedAttempt) -> float:
    unsaved = unsaved_seconds(updated(ended, checkpoint_time=written))
    return unsaved if unsaved or ended.attempt == last.attempt else ended.redone_seconds


def _lost_after(ended: EndedAttempt, step: int, origin: int) -> float:
    if ended.step is None or ended.first_step is None:
        return ended.redone_seconds
    taken = max(1, ended.step - ended.first_step + origin)
    return ended.trained_seconds * (ended.step - step) / taken
