"""What goes in the status when an attempt or the whole job ends, and which logs are kept."""

from collections.abc import Iterator, Sequence

from trainwarden.api.base import printable
from trainwarden.api.job_reasons import EndReason, JobCondition, JobReason
from trainwarden.api.job_status import MAX_HISTORY, Attempt, EndedAttempt, TrainingJobStatus
from trainwarden.api.updating import updated
from trainwarden.decisions.job.actions import Decision, KeepLogs, SetCondition, progressing
from trainwarden.decisions.job.causes import Ending
from trainwarden.decisions.job.goodput import with_training_time
from trainwarden.decisions.job.saving import SaveReport, checkpoint_time
from trainwarden.decisions.job.snapshot import JobSnapshot, Worker
from trainwarden.decisions.reporting import Event
from trainwarden.protocol.layout import TRAINER

# An attempt whose steps cannot be counted is presumed to have made progress after this long.
_PRESUMED_PROGRESS = 600
_MAX_SUSPECTS = 16
_LOG_TIMEOUT = 10


def has_progressed(status: TrainingJobStatus, job: JobSnapshot) -> bool:
    current, is_stalled = status.current, status.reason_of(JobCondition.PROGRESSING) == JobReason.STALLED
    ran_long = current.start_time is not None and job.now - current.start_time >= _PRESUMED_PROGRESS
    return current.first_step_time is not None or (ran_long and not is_stalled)


def spec_has_changed(status: TrainingJobStatus, job: JobSnapshot) -> bool:
    """In a way that needs new pods, and that could be applied."""
    return (
        status.placement is not None and status.placement.shape != job.spec.pod_digest and not job.spec_error
    )


def without_job(status: TrainingJobStatus) -> TrainingJobStatus:
    """The present Job is then deleted, because the status no longer names it."""
    return updated(status, placement=None, current=Attempt())


def with_stray_pods(status: TrainingJobStatus, job: JobSnapshot) -> TrainingJobStatus:
    """Pods that we cannot reach may still write checkpoints, so the next ones must fence them off."""
    matters = job.spec.checkpoints and status.completion_time is None
    return updated(status, learned=updated(status.learned, stray_pods=True)) if matters else status


def with_history_entry(status: TrainingJobStatus, job: JobSnapshot, ending: Ending) -> TrainingJobStatus:
    current, worker = status.current, ending.worker
    states = [w.state for w in job.workers if w.state and w.state.attempt in (0, status.attempt)]
    stepped = status.progress if current.first_step_time else None
    steps = [each.step for each in (stepped, *(states if stepped else ())) if each and each.step is not None]
    entry = EndedAttempt(
        attempt=status.attempt,
        reason=ending.reason,
        message=printable(ending.message),
        charged=ending.charged,
        worker=worker.index if worker else None,
        node=(worker.node_name or None) if worker else None,
        exit_code=ending.exit_code,
        step=steps[0] if steps and job.log else max(steps, default=None),
        first_step=current.first_step,
        start_time=current.start_time,
        first_step_time=current.first_step_time,
        checkpoint_time=checkpoint_time([SaveReport(s, job.now) for s in states]) or current.checkpoint_time,
        last_progress_time=ending.stalled_since or current.stall_time,
        end_time=_end_time(status, job, [worker] if worker else []),
    )
    if entry.start_time and not all(w.pod and (w.pod.finished or w.has_ready_node) for w in job.workers):
        status = with_stray_pods(status, job)
    if ending.reason is EndReason.STALLED and entry.node and not ending.needs_new_pods:
        suspects = [*status.learned.suspect_nodes, entry.node][-_MAX_SUSPECTS:]
        status = updated(status, learned=updated(status.learned, suspect_nodes=suspects))
    return updated(status, history=[*status.history, with_training_time(entry, status)][-MAX_HISTORY:])


def with_attempt_closed(status: TrainingJobStatus, job: JobSnapshot, ended: float) -> TrainingJobStatus:
    if status.accelerator and has_progressed(status, job):
        status = updated(status, learned=updated(status.learned, vendor=status.accelerator.vendor))
    seconds = max(0, int(ended - (status.current.start_time or ended)))
    progress = status.progress and updated(status.progress, estimated_completion_time=None)
    return updated(status, run_seconds=status.run_seconds + seconds, progress=progress, current=Attempt())


def succeed(status: TrainingJobStatus, job: JobSnapshot) -> Decision:
    status = _completed(status, job, _end_time(status, job, job.workers))
    outcome = _outcome(JobReason.SUCCEEDED, "All workers have finished.")
    return Decision(status, [*outcome, *keep_logs(job, status.attempt, None, pods_go=True)])


def reason_to_fail(status: TrainingJobStatus, job: JobSnapshot, ending: Ending) -> JobReason | None:
    """None if the job gets another attempt."""
    if ending.reason is EndReason.MAX_RUN_TIME:
        return JobReason.MAX_RUN_TIME_EXCEEDED
    if ending.reason is EndReason.STALLED and job.spec.stall.action == "Fail":
        return JobReason.STALLED
    if ending.exit_code in job.spec.restarts.fatal_exit_codes:
        return JobReason.FATAL_EXIT_CODE
    is_exhausted = ending.charged and status.restarts >= job.spec.restarts.limit
    return JobReason.RESTART_LIMIT_REACHED if is_exhausted else None


def fail(status: TrainingJobStatus, job: JobSnapshot, reason: JobReason) -> Decision:
    """For the last attempt in the history."""
    last, limit = status.history[-1], job.spec.restarts.limit
    why = {
        JobReason.FATAL_EXIT_CODE: "The exit code is one of restarts.fatalExitCodes. ",
        JobReason.STALLED: "stall.action is Fail. ",
        JobReason.RESTART_LIMIT_REACHED: f"No restart is left (restarts.limit is {limit}). ",
    }.get(reason, "")
    return Decision(_completed(status, job, last.end_time), [*_outcome(reason, why + last.message)])


def _completed(status: TrainingJobStatus, job: JobSnapshot, ended: float) -> TrainingJobStatus:
    return updated(with_attempt_closed(status, job, ended), completion_time=ended, retry=None)


def _outcome(reason: JobReason, message: str) -> Iterator[SetCondition | Event]:
    failed = reason is not JobReason.SUCCEEDED
    yield SetCondition(JobCondition.COMPLETE, not failed, reason, "" if failed else message)
    yield SetCondition(JobCondition.FAILED, failed, reason, message if failed else "")
    yield progressing(False, JobReason.FAILED if failed else reason, "The job has ended.")
    yield Event(JobReason.FAILED if failed else reason, message, warning=failed)


def keep_logs(job: JobSnapshot, attempt: int, at_fault: int | None, *, pods_go: bool) -> Iterator[KeepLogs]:
    workers = [w for w in job.workers if w.index in (0, at_fault) and w.has_run and w.has_ready_node]
    if pods := {worker.index: worker.pod.meta for worker in workers if worker.pod}:
        seconds = job.spec.grace_seconds + _LOG_TIMEOUT if any(w.is_running for w in workers) else 0
        yield KeepLogs(attempt, pods, seconds, pods_go)


def _end_time(status: TrainingJobStatus, job: JobSnapshot, workers: Sequence[Worker]) -> float:
    """When the last of them ended, if that was while no operator ran. A pod that is gone leaves no time."""
    if not job.is_catching_up or not workers:
        return job.now
    times = [status.current.start_time or job.now, status.goodput.update_time if status.goodput else 0]
    times += [job.now - w.state.quiet for w in job.workers if w.state and w.state.steps]
    for worker in (worker for worker in workers if worker.pod):
        trainer, age = worker.container(TRAINER), worker.state and worker.state.exit_age
        times.append((trainer and trainer.finished) or job.now - (age or 0))
    return min(job.now, max(times))
