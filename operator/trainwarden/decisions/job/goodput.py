"""Accounts for every second of a run. It needs only two statuses, so an operator restart loses nothing."""

from collections import Counter

from trainwarden.api.job_reasons import JobCondition, JobReason
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.job_status import EndedAttempt, Goodput, Phase, TrainingJobStatus
from trainwarden.api.updating import updated
from trainwarden.api.vendors import Vendor

ACTIVITIES = ("queued", "starting", "training", "stalled", "restarting", "redone")
_LOST = ("starting", "stalled", "restarting", "redone")
_BETWEEN_ATTEMPTS = (
    JobReason.SCHEDULED,
    JobReason.SCHEDULING,
    JobReason.STOPPING_OLD_PODS,
    JobReason.BACK_OFF,
)


def seconds_by_activity(goodput: Goodput) -> dict[str, int]:
    return {activity: getattr(goodput, f"{activity}_seconds") for activity in ACTIVITIES}


def lost_gpu_seconds(seconds: dict[str, int], status: TrainingJobStatus, spec: TrainingJobSpec) -> int:
    on_gpus = status.accelerator is not None and status.accelerator.vendor is not Vendor.CPU
    workers = status.placement.workers if status.placement else spec.workers
    return sum(seconds[activity] for activity in _LOST) * workers * spec.gpus_per_worker * on_gpus


def newly_ended(before: TrainingJobStatus, after: TrainingJobStatus) -> EndedAttempt | None:
    last = after.history[-1] if after.history else None
    return last if last and not (before.history and before.history[-1].attempt == last.attempt) else None


def with_training_time(ended: EndedAttempt, status: TrainingJobStatus) -> EndedAttempt:
    """`status` still has it as the present attempt."""
    ended = updated(ended, trained_seconds=_as_ended(status, ended, int(ended.end_time))["training"])
    return updated(ended, redone_seconds=unsaved_seconds(ended))


def unsaved_seconds(ended: EndedAttempt) -> int:
    since_save = int(ended.last_progress_time or ended.end_time) - int(ended.checkpoint_time or 0)
    return max(0, min(ended.trained_seconds, since_save))


def accounted(
    before: TrainingJobStatus, after: TrainingJobStatus, spec: TrainingJobSpec, now: float
) -> Goodput:
    """Adds the time since `before` was written, during which the job was as `before` says."""
    past = before.goodput if before.submit_time == after.submit_time else None
    since = int(past.update_time if past else after.submit_time or now)
    until = max(since, int(after.completion_time or now))
    seconds: Counter[str] = Counter(seconds_by_activity(past) if past else {})
    if past and before.current.start_time is not None:
        # The attempt is booked anew each time, since its first step and a stall are known only later.
        seconds.subtract(_as_stored(before, since))
        seconds.update(_as_known(before, after, until))
    else:
        seconds[_wait(before, after) if past else "queued"] += until - since
    booked = {each.attempt: each.redone_seconds for each in before.history}
    lost = sum(each.redone_seconds - booked.get(each.attempt, 0) for each in after.history)
    lost = max(-seconds["redone"], min(seconds["training"], lost))
    seconds.update(redone=lost, training=-lost)
    spent = seconds.total() - seconds["queued"]
    return Goodput(
        **{f"{activity}_seconds": seconds[activity] for activity in ACTIVITIES},
        percent=round(100 * seconds["training"] / spent) if spent else None,
        lost_gpu_hours=round(lost_gpu_seconds(seconds, after, spec) / 3600, 3),
        update_time=until,
    )


def _wait(before: TrainingJobStatus, after: TrainingJobStatus) -> str:
    if before.phase is Phase.RESTARTING and before.reason_of(JobCondition.SCHEDULED) in _BETWEEN_ATTEMPTS:
        return "restarting"
    if after.holds(JobCondition.COMPLETE):
        return "training"  # it started and finished unseen
    return "starting" if before.phase is Phase.STARTING else "queued"


def _as_stored(status: TrainingJobStatus, until: int) -> Counter[str]:
    current = status.current
    # A job that gives no signal is given the benefit of the doubt.
    unseen = status.reason_of(JobCondition.PROGRESSING) == JobReason.NO_PROGRESS_SIGNAL
    first_step = current.first_step_time or (current.start_time if unseen else None)
    return _split(status, until, first_step, current.stall_time, current.stalled_seconds)


def _as_known(before: TrainingJobStatus, after: TrainingJobStatus, until: int) -> Counter[str]:
    current, ended = before.current, newly_ended(before, after)
    if after.current.start_time is not None:
        return _as_stored(after, until)
    if after.holds(JobCondition.COMPLETE):
        first_step = current.first_step_time or current.start_time
        return _split(before, until, first_step, None, current.stalled_seconds)
    if not ended:
        return _as_stored(before, until)
    end = min(until, int(ended.end_time))
    return _as_ended(before, ended, end) + Counter(restarting=until - end)


def _as_ended(status: TrainingJobStatus, ended: EndedAttempt, until: int) -> Counter[str]:
    """With no step to go by, an attempt that wrote to the checkpoint volume has trained, and no other."""
    first_step = ended.first_step_time or (ended.start_time if ended.checkpoint_time else None)
    return _split(status, until, first_step, ended.last_progress_time, status.current.stalled_seconds)


def _split(
    status: TrainingJobStatus, until: int, first_step: float | None, stall: float | None, earlier_stalls: int
) -> Counter[str]:
    """The time since the attempt started."""
    start = min(until, int(status.current.start_time or until))
    working_until = min(until, max(start, int(stall or until)))
    training_from = min(working_until, max(start, int(first_step or until)))
    recovered = min(earlier_stalls, working_until - training_from)
    restarted = status.start_time is not None and int(status.start_time) < start
    return Counter(
        {
            "restarting" if restarted else "starting": training_from - start,
            "training": working_until - training_from - recovered,
            "stalled": until - working_until + recovered,
        }
    )
