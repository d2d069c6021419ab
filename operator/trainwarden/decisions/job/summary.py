"""The last step of a pass: puts the conditions in the status, and derives its phase, reason and goodput."""

from trainwarden.api.job_reasons import BACK_TO_QUEUE, JobCondition, JobReason
from trainwarden.api.job_status import Phase, TrainingJobStatus
from trainwarden.api.updating import updated
from trainwarden.decisions.job.actions import Action, Decision, SetCondition
from trainwarden.decisions.job.goodput import accounted
from trainwarden.decisions.job.snapshot import JobSnapshot
from trainwarden.decisions.reporting import Event, updated_conditions


def summarize(decision: Decision, job: JobSnapshot) -> Decision:
    stored, status = job.resource.status, decision.status
    actions: list[Action] = []
    for action in decision.actions:
        if not isinstance(action, SetCondition):
            actions.append(action)
        elif action.warn and status.reason_of(action.type) != action.reason:
            event = Event(action.reason, action.message, warning=True)
            if event not in actions:  # two steps can set the same condition
                actions.append(event)
    status = _with_conditions(status, job, *decision.all_of(SetCondition))
    # Until the queue has answered there is nothing to say that is worth a write.
    if decision.pending_job and not job.allocation and not status.condition(JobCondition.SCHEDULED):
        return Decision(stored, actions)
    phase, position = _phase(status), job.allocation.position if job.allocation else status.queue_position
    position = position if decision.pending_job and not decision.pending_job.is_binding else None
    status = updated(status, phase=phase, reason=_reason(status, phase), queue_position=position)
    # Time alone is no reason for a write, so goodput is brought up to date with other changes.
    if status != stored:
        status = updated(status, goodput=accounted(stored, status, job.spec, job.now))
    return Decision(status, actions)


def report_invalid_spec(job: JobSnapshot) -> Decision:
    """For a spec that cannot even be parsed. The job's pods, if it has any, are left alone."""
    stored, reason, problem = job.resource.status, JobReason.INVALID_SPEC, job.resource.problem
    status = _with_conditions(stored, job, SetCondition(JobCondition.SPEC_APPLIED, False, reason, problem))
    events = [] if status.conditions == stored.conditions else [Event(reason, problem, warning=True)]
    return Decision(updated(status, phase=status.phase or Phase.PENDING, reason=reason), events)


def _with_conditions(status: TrainingJobStatus, job: JobSnapshot, *new: SetCondition) -> TrainingJobStatus:
    latest = {each.type: each for each in new}.values()
    conditions = updated_conditions(status.conditions, latest, job.meta.generation, job.now)
    return updated(status, conditions=conditions, observed_generation=job.meta.generation)


def _phase(status: TrainingJobStatus) -> Phase:
    if status.completion_time is not None:
        return Phase.SUCCEEDED if status.holds(JobCondition.COMPLETE) else Phase.FAILED
    if status.current.start_time is not None:
        return Phase.RUNNING
    if status.reason_of(JobCondition.SCHEDULED) == JobReason.SUSPENDED:
        return Phase.SUSPENDED
    last = status.history[-1] if status.history and status.start_time else None
    if last and last.attempt == status.attempt - 1 and last.reason not in BACK_TO_QUEUE:
        return Phase.RESTARTING
    return Phase.STARTING if status.holds(JobCondition.SCHEDULED) else Phase.PENDING


def _reason(status: TrainingJobStatus, phase: Phase) -> str | None:
    if status.completion_time is not None:
        return status.reason_of(JobCondition.FAILED) if phase is Phase.FAILED else None
    is_scheduled = status.holds(JobCondition.SCHEDULED)
    reason = status.reason_of(JobCondition.PROGRESSING if is_scheduled else JobCondition.SCHEDULED)
    # Workers that train apart do take steps, but `Advancing` would be read as "all is well".
    trains_apart = status.reason_of(JobCondition.WORLD_SIZE) == JobReason.WORLD_SIZE_MISMATCH
    return JobReason.WORLD_SIZE_MISMATCH if trains_apart and reason == JobReason.ADVANCING else reason
