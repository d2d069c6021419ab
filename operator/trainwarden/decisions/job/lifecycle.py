"""One pass over a TrainingJob: from a snapshot to its new status and the actions to take.

For a hang: `signals.py` joins the ranks' reports, `stall_rules.py` finds the stall, `stalls.py` ends the
attempt, `restart.py` returns StopWorker, and `controllers/job/executor.py` sends it.
"""

import math

from trainwarden.api.job_reasons import EndReason, JobCondition, JobReason
from trainwarden.api.job_status import CheckpointClaim, Learned, Placement, TrainingJobStatus
from trainwarden.api.names import QUEUE_LABEL, RESTART_ANNOTATION, SAVE_ANNOTATION
from trainwarden.api.updating import updated
from trainwarden.decisions.job import actions, advisories, causes, endings, pending, restart, startup
from trainwarden.decisions.job.actions import Decision, RequeueAfter, RequeueAt, SetCondition, progressing
from trainwarden.decisions.job.causes import Ending
from trainwarden.decisions.job.children import sync_children
from trainwarden.decisions.job.final_reports import apply_final_reports
from trainwarden.decisions.job.prerequisites import checkpoint_claim_name
from trainwarden.decisions.job.progress import track_progress, update_diagnosis
from trainwarden.decisions.job.queueing import preempted
from trainwarden.decisions.job.saving import request_saves
from trainwarden.decisions.job.signals import Signals, read_signals
from trainwarden.decisions.job.snapshot import JobSnapshot
from trainwarden.decisions.job.stalls import check_for_stall
from trainwarden.decisions.job.summary import report_invalid_spec, summarize
from trainwarden.decisions.reporting import Event

_UNFINISHED = (
    SetCondition(JobCondition.COMPLETE, False, JobReason.UNFINISHED),
    SetCondition(JobCondition.FAILED, False, JobReason.UNFINISHED),
)


def decide(job: JobSnapshot) -> Decision:
    if job.resource.spec is None:
        return report_invalid_spec(job)
    decision = _begin_run(job.resource.status, job).then(_advance, job).then(apply_final_reports, job)
    return summarize(decision.then(sync_children, job), job)


def _begin_run(status: TrainingJobStatus, job: JobSnapshot) -> Decision:
    run_id, decision = job.spec.run_id, Decision(status)
    if status.submit_time is None:
        return Decision(_submitted(status, job, job.meta.created))
    if run_id is None or run_id == status.run_id:
        return decision
    if status.completion_time is not None:
        decision = Decision(updated(status, attempt=status.attempt + 1))
    elif status.current.start_time is not None:
        ending = Ending(EndReason.REQUESTED, f"runID became {run_id}", needs_new_pods=True)
        decision = restart.end_attempt(status, job, ending)
    event = Event(JobReason.NEW_RUN, f"runID {run_id} runs the job again.")
    return Decision(_submitted(_kept_across_runs(decision.status), job, job.now), [*decision.actions, event])


def _submitted(status: TrainingJobStatus, job: JobSnapshot, time: float) -> TrainingJobStatus:
    """Requests from before the run count as done."""
    status = updated(_with_restart_request_done(status, job), save_request=job.request(SAVE_ANNOTATION))
    return updated(status, submit_time=time, run_id=job.spec.run_id)


def _kept_across_runs(status: TrainingJobStatus) -> TrainingJobStatus:
    per_run = (JobCondition.SAVING, JobCondition.RESUMED)
    return TrainingJobStatus(
        conditions=[each for each in status.conditions if each.type not in per_run],
        attempt=status.attempt,
        first_attempt=status.attempt,
        accelerator=status.accelerator,
        history=status.history,
        placements=status.placements,
        # These two go with the checkpoint volume.
        learned=Learned(vendor=status.learned.vendor, stray_pods=status.learned.stray_pods),
    )


def _advance(status: TrainingJobStatus, job: JobSnapshot) -> Decision:
    if status.completion_time is not None:
        was_invalid = status.reason_of(JobCondition.SPEC_APPLIED) == JobReason.INVALID_SPEC
        return Decision(status, advisories.spec_applied(status, job) if was_invalid else [])
    claim = checkpoint_claim_name(job.meta.name, job.spec)
    if job.spec.checkpoints and not (status.checkpoints and status.checkpoints.claim_name == claim):
        status = updated(status, checkpoints=CheckpointClaim(claim_name=claim))
    decision = Decision(status, _UNFINISHED)
    if status.placement:
        decision = decision.then(_follow_attempt, job, status.placement)
    if decision.status.completion_time is not None:
        return decision
    if decision.status.attempt != status.attempt:
        message = f"Attempt {status.attempt} has ended; see status.history."
        decision = decision.plus(progressing(False, JobReason.RESTARTING, message), RequeueAfter(0))
        if status.condition(JobCondition.RESUMED) or decision.sets(JobCondition.RESUMED):
            decision = decision.plus(SetCondition(JobCondition.RESUMED, None, JobReason.STARTING))
    elif decision.status.placement:
        decision = decision.plus(*restart.unsent_commands(decision.status, job))
    else:
        decision = decision.plus(progressing(False, JobReason.NOT_RUNNING))
    if not decision.status.placement:
        decision = _wait_without_job(decision, job, had_job=bool(status.placement or job.batch_job))
    return decision.plus(*advisories.spec_applied(decision.status, job))


def _wait_without_job(so_far: Decision, job: JobSnapshot, *, had_job: bool) -> Decision:
    status = _with_restart_request_done(so_far.status, job)
    if job.spec.suspend:
        suspended = actions.unscheduled(JobReason.SUSPENDED, "spec.suspend is true.")
        return Decision(updated(status, retry=None), [*so_far.actions, suspended])
    decision = Decision(status, so_far.actions)
    if not had_job:
        return decision.then(pending.seek_placement, job)
    # The snapshot still shows the Job that has just been given up.
    if not decision.sets(JobCondition.SCHEDULED):
        decision = decision.plus(actions.unscheduled(JobReason.STOPPING_OLD_PODS))
    return decision.plus(RequeueAfter(0))


def _follow_attempt(status: TrainingJobStatus, job: JobSnapshot, placement: Placement) -> Decision:
    if status.current.start_time is None and status.current.in_place:
        ending = _requested_ending(status, job, placement)
        if ending and ending.reason is not EndReason.REQUESTED:
            return _end_on_request(status, job, ending)
        status = _with_restart_request_done(status, job)
        return apply_final_reports(status, job).then(restart.start_when_all_stopped, job)
    if status.current.start_time is None and job.batch_job and not job.owns(job.batch_job.meta):
        return Decision(endings.without_job(status) if job.spec.suspend else status)
    decision, signals = startup.detect_start(status, job), None
    if (started := decision.status.current.start_time) is not None:
        signals = read_signals(job, started)
        decision = decision.then(track_progress, job, signals)
    return decision.then(_check_attempt, job, placement, signals)


def _check_attempt(
    status: TrainingJobStatus, job: JobSnapshot, placement: Placement, signals: Signals | None
) -> Decision:
    """What has happened to the attempt comes first; then what the user asks; then how it is going."""
    done = {worker.index for worker in job.workers if causes.has_succeeded(status, job, worker)}
    if not done.issubset(status.current.succeeded_workers):
        succeeded = sorted(done.union(status.current.succeeded_workers))
        current = updated(status.current, succeeded_workers=succeeded, success_time=job.now)
        status = updated(status, current=current)
    if len(status.current.succeeded_workers) == placement.workers:
        return endings.succeed(status, job)
    workers = [worker for worker in job.workers if worker.index not in status.current.succeeded_workers]
    decision, cause = Decision(status), causes.root_cause(status, job, workers)
    if isinstance(cause, Ending):
        if not job.failure_details:
            return decision.plus(actions.ReadFailureDetails())
        if cause.reason is EndReason.GPU_FAULT:
            decision = decision.then(update_diagnosis, job, stalled=False)
        return decision.then(restart.end_attempt, job, cause)
    if cause:
        current = updated(status.current, crash_time=status.current.crash_time or job.now)
        condition = progressing(False, JobReason.WORKER_CRASHED, cause.message)
        decision = Decision(updated(status, current=current), [condition, RequeueAfter(cause.recheck)])
    decision = decision.plus(*map(RequeueAt, causes.node_deadlines(workers)))
    if ending := _requested_ending(status, job, placement):
        return decision.then(_end_on_request, job, ending)
    if not signals:
        return decision.then(startup.await_start, job, placement)
    return decision.then(_check_running, job, signals, crashed=cause is not None)


def _check_running(status: TrainingJobStatus, job: JobSnapshot, signals: Signals, crashed: bool) -> Decision:
    limit = job.spec.max_run_time
    deadline = signals.started + limit.seconds - status.run_seconds if limit else math.inf
    if job.now >= deadline:
        message = f"The job has run for {limit} (maxRunTime)."
        return restart.end_attempt(status, job, Ending(EndReason.MAX_RUN_TIME, message))
    decision = request_saves(status, job).plus(RequeueAt(deadline))
    decision = decision.then(restart.check_all_started, job, signals.started)
    if crashed or not (placement := decision.status.placement):
        return decision
    decision = decision.plus(*advisories.world_size(decision.status, job, placement, signals))
    return decision.plus(*advisories.hook_state(status, job, signals)).then(check_for_stall, job, signals)


def _requested_ending(status: TrainingJobStatus, job: JobSnapshot, placement: Placement) -> Ending | None:
    has_new_queue = status.current.start_time is None and placement.queue != job.meta.labels.get(QUEUE_LABEL)
    if job.spec.suspend:
        return Ending(EndReason.SUSPENDED, "spec.suspend was set")
    if ending := preempted(job, placement):
        return ending
    if has_new_queue or (endings.spec_has_changed(status, job) and not endings.has_progressed(status, job)):
        return Ending(EndReason.SPEC_CHANGED, "The spec was edited before the attempt made progress")
    if job.request(RESTART_ANNOTATION) not in (None, status.restart_request):
        return Ending(EndReason.REQUESTED, "A restart was asked for")
    return None


def _end_on_request(status: TrainingJobStatus, job: JobSnapshot, ending: Ending) -> Decision:
    if ending.reason is EndReason.REQUESTED:
        status = _with_restart_request_done(status, job)
    if status.current.start_time is None:
        events = [Event(ending.reason, f"{ending.message}.", warning=True)]
        return Decision(endings.without_job(status), events if ending.reason is EndReason.PREEMPTED else [])
    return restart.end_attempt(status, job, ending)


def _with_restart_request_done(status: TrainingJobStatus, job: JobSnapshot) -> TrainingJobStatus:
    """A new request also ends a back-off."""
    request = job.request(RESTART_ANNOTATION)
    is_new = request not in (None, status.restart_request)
    return updated(status, restart_request=request, retry=None) if is_new else status
