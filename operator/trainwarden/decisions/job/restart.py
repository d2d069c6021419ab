"""Ends an attempt and starts the next.

In place: StopWorker for every pod, a wait until all have stopped, then StartWorker for every pod.
In new pods: the status drops the Job, so `children.py` deletes it and `pending.py` places another.
"""

from collections.abc import Iterator
from dataclasses import replace

from trainwarden.api.base import format_duration
from trainwarden.api.job_reasons import BACK_TO_QUEUE, EndReason, JobReason
from trainwarden.api.job_spec import KUBERNETES_GRACE_SECONDS
from trainwarden.api.job_status import Attempt, Retry, TrainingJobStatus
from trainwarden.api.updating import updated
from trainwarden.decisions.job import actions, endings
from trainwarden.decisions.job.actions import Action, Decision, RequeueAfter, RequeueAt, progressing
from trainwarden.decisions.job.causes import Ending, node_deadlines, root_cause
from trainwarden.decisions.job.snapshot import JobSnapshot, Worker
from trainwarden.decisions.reporting import Event
from trainwarden.protocol.commands import Command

_FIRST_BACKOFF = 5
_MAX_BACKOFF = 600
# From SIGTERM to SIGKILL. A hung job saves nothing; after a crash another rank may be saving.
_GRACE = {EndReason.STALLED: 3, EndReason.REQUESTED: KUBERNETES_GRACE_SECONDS}
_DEFAULT_GRACE = 10
# Beyond the grace period: a process that survives SIGKILL is stuck in a driver or on a dead mount.
_KILL_TIMEOUT = 30
_BY_USER = (EndReason.SUSPENDED, EndReason.SPEC_CHANGED, EndReason.REQUESTED)
_PROCESS_FAULTS = (EndReason.STALLED, EndReason.CRASHED, EndReason.OUT_OF_MEMORY)
_FAULTS = (*_PROCESS_FAULTS, EndReason.NODE_LOST, EndReason.GPU_FAULT)


def end_attempt(status: TrainingJobStatus, job: JobSnapshot, ending: Ending) -> Decision:
    """One status write holds the history entry, the restart count and the next attempt, so none repeats."""
    failure = endings.reason_to_fail(status, job, ending)
    status = endings.with_history_entry(status, job, replace(ending, charged=False) if failure else ending)
    entry = status.history[-1]
    message = f"Attempt {entry.attempt} ended. {entry.message}"
    decision = Decision(status, [Event(entry.reason, message, warning=entry.reason not in _BY_USER)])
    if failure:
        decision = decision.then(endings.fail, job, failure).plus(*_stop_without_saving(status, job))
    else:
        decision = decision.then(_restart, job, ending)
    pods_go = not decision.status.current.in_place
    return decision.plus(*endings.keep_logs(job, entry.attempt, entry.worker, pods_go=pods_go))


def _restart(ended: TrainingJobStatus, job: JobSnapshot, ending: Ending) -> Decision:
    pods_are_fine = ending.reason in (*_PROCESS_FAULTS, EndReason.REQUESTED) and not ending.needs_new_pods
    wants_in_place = job.spec.restarts.strategy == "InPlace" and pods_are_fine
    blocker = _why_not_in_place(ended, job, ending) if wants_in_place else None
    how = f"in new pods, because {blocker}" if blocker else "in new pods"
    status = _next_attempt(ended, job, ending)
    if wants_in_place and not blocker:
        current = Attempt(in_place=True, stop_time=job.now, dump=ended.current.dump, save=ended.current.save)
        status, how = updated(status, current=current), "in place"
        stops = _stop_workers(status, job)
    elif _is_requeued_by_kueue(ended, job, ending):
        status = updated(status, retry=None)
        stops = _stop_workers(status, job)
    else:
        status = endings.without_job(status)
        stops = _stop_without_saving(status, job)
    if ending.reason in BACK_TO_QUEUE:
        return Decision(status, stops)
    when = f" after a back-off of {format_duration(status.retry.time - job.now)}" if status.retry else ""
    cost = f" This is restart {status.restarts} of {job.spec.restarts.limit}." if ending.charged else ""
    message = f"Attempt {status.attempt} will run {how}{when}.{cost}"
    return Decision(status, [*stops, Event(JobReason.RESTARTING, message)])


def _next_attempt(status: TrainingJobStatus, job: JobSnapshot, ending: Ending) -> TrainingJobStatus:
    is_fault, learned = ending.reason not in (*_BY_USER, EndReason.PREEMPTED), status.learned
    failures = 0 if endings.has_progressed(status, job) else learned.fruitless_attempts + is_fault
    early_crashes = learned.early_crashes + 1 if ending.early else 0
    learned = updated(learned, fruitless_attempts=failures, early_crashes=early_crashes)
    status = endings.with_attempt_closed(updated(status, learned=learned), job, status.history[-1].end_time)
    backoff = min(_MAX_BACKOFF, _FIRST_BACKOFF * 2 ** min(failures - 2, 16))
    retry = Retry(time=job.now + backoff, after="Failures") if is_fault and failures > 1 else None
    return updated(status, attempt=status.attempt + 1, restarts=status.restarts + ending.charged, retry=retry)


def _stop_workers(status: TrainingJobStatus, job: JobSnapshot) -> list[Action]:
    command = _wanted_command(status, job)
    return [actions.StopWorker(worker, command) for worker in job.workers if _still_needs(worker, command)]


def _stop_without_saving(status: TrainingJobStatus, job: JobSnapshot) -> list[Action]:
    """For pods that are about to get SIGTERM, and would then wait for a save that their job cannot make."""
    if _can_save(status) or not job.spec.checkpoints:
        return []
    has_own_grace = job.spec.template and "terminationGracePeriodSeconds" in job.spec.template.spec
    grace = job.spec.grace_seconds if has_own_grace else KUBERNETES_GRACE_SECONDS
    attempt, savers = status.history[-1].attempt, [w for w in job.workers if w.state and w.state.saving]
    commands = [replace(_command_of(worker), stop=attempt, save_timeout=0, grace=grace) for worker in savers]
    return list(map(actions.StopWorker, savers, commands))


def start_when_all_stopped(status: TrainingJobStatus, job: JobSnapshot) -> Decision:
    """The middle of a restart in place. Once it sets a start time, `unsent_commands` returns StartWorker."""
    if ended := next((worker for worker in job.workers if not worker.is_running), None):
        return _use_new_pods(status, f"{ended} has ended")
    if isinstance(cause := root_cause(status, job, job.workers), Ending):
        return _use_new_pods(status, cause.message[0].lower() + cause.message[1:])
    waiting = Decision(status, [RequeueAt(deadline) for deadline in node_deadlines(job.workers)])
    if slow := next((w for w in job.workers if not (w.state and w.state.stopped)), None):
        deadline = (status.current.stop_time or job.now) + _grace(status, job) + _KILL_TIMEOUT
        if job.now >= deadline:
            return _use_new_pods(status, f"{slow} {'has not stopped' if slow.state else 'does not answer'}")
        what = "save and stop" if _can_save(status) and job.spec.save_seconds else "stop"
        message = f"Waiting for every process of the last attempt to {what}."
        restarting = progressing(False, JobReason.RESTARTING, message)
        return waiting.plus(restarting, RequeueAfter(1), RequeueAt(deadline))
    if status.retry and job.now < status.retry.time:
        backing_off = progressing(False, JobReason.BACK_OFF, "The last attempts made no progress.")
        return waiting.plus(backing_off, RequeueAt(status.retry.time))
    status = updated(status, retry=None, diagnosis=None, current=updated(status.current, start_time=job.now))
    starting = progressing(None, JobReason.STARTING, f"Attempt {status.attempt} is starting in place.")
    event = Event(JobReason.STARTED, f"Attempt {status.attempt} is running in place.")
    return Decision(status, [starting, event, RequeueAfter(1)])


def unsent_commands(status: TrainingJobStatus, job: JobSnapshot) -> Iterator[Action]:
    """What the status wants of a pod and it has not been given, be it new or lost when the operator died."""
    command = _wanted_command(status, job)
    for worker in (worker for worker in job.workers if _still_needs(worker, command)):
        if command.only_adds_dump_to(given := _command_of(worker)):
            yield actions.DumpStacks(worker, command)
        elif command.stop and not command.run:
            yield actions.StopWorker(worker, command)
        elif command.run > given.run:
            yield actions.StartWorker(worker, command)
        else:
            yield actions.SaveCheckpoint(worker, command)


def check_all_started(status: TrainingJobStatus, job: JobSnapshot, started: float) -> Decision:
    """A worker that never takes up the new attempt would leave the others waiting for it."""
    if not (behind := _still_on_old_attempt(status, job)):
        return Decision(status)
    # Its time runs from when the command was sent, which a restart of the operator can put off.
    if any(_command_of(worker).run != status.attempt for worker in behind):
        status = updated(status, current=updated(status.current, stop_time=job.now))
    deadline = max(started, status.current.stop_time or 0) + _grace(status, job) + _KILL_TIMEOUT
    if job.now >= deadline:
        return _use_new_pods(status, f"{behind[0]} has not started again")
    return Decision(status, [RequeueAfter(1), RequeueAt(deadline)])


def _use_new_pods(status: TrainingJobStatus, why: str) -> Decision:
    message = f"Attempt {status.attempt} will run in new pods after all, because {why}."
    return Decision(endings.without_job(status), [Event(JobReason.RESTARTING, message)])


def _why_not_in_place(status: TrainingJobStatus, job: JobSnapshot, ending: Ending) -> str | None:
    if endings.spec_has_changed(status, job):
        return "the spec has changed"
    is_repeat = status.current.in_place and ending.reason is not EndReason.REQUESTED
    if is_repeat and not endings.has_progressed(status, job):
        return "the last restart in place made no progress"
    for worker in job.workers:
        if status.learned.suspect_nodes.count(worker.node_name) > 1 and ending.reason is EndReason.STALLED:
            return f"{worker.node_name} has been the suspect twice"
        if not worker.is_running:
            return f"{worker} is not running"
        if not worker.state:
            return f"no collector answers for {worker}"
        if not worker.state.takes_commands:
            return f"the launcher is not PID 1 of {worker}" if job.spec.has_command else "it has no command"
    return None


def _is_requeued_by_kueue(status: TrainingJobStatus, job: JobSnapshot, ending: Ending) -> bool:
    """Then the Job is kept, since a new one would lose its place in Kueue's queue."""
    is_suspended = job.batch_job is not None and job.batch_job.suspended and not job.batch_job.failed
    can_run_again = not status.current.succeeded_workers and not endings.spec_has_changed(status, job)
    return ending.reason is EndReason.DISRUPTED and is_suspended and can_run_again


def _wanted_command(status: TrainingJobStatus, job: JobSnapshot) -> Command:
    current = status.current
    command = Command(dump=current.dump, save=current.save)
    # Pods that Kueue let in again may have been made from the last attempt's template.
    if not current.in_place and not _still_on_old_attempt(status, job):
        return command
    run = 0 if current.start_time is None else status.attempt
    grace, save_timeout = _grace(status, job), job.spec.save_seconds * _can_save(status)
    return replace(command, run=run, stop=status.attempt - 1, grace=grace, save_timeout=save_timeout)


def _still_on_old_attempt(status: TrainingJobStatus, job: JobSnapshot) -> list[Worker]:
    return [worker for worker in job.workers if worker.state and 0 < worker.state.attempt < status.attempt]


def _still_needs(worker: Worker, command: Command) -> bool:
    """A dump may have gone straight to the collector, and then shows only in the worker's state."""
    if command == Command() or not worker.is_running or command == (given := _command_of(worker)):
        return False
    return not (worker.state and worker.state.dumped >= command.dump and command.only_adds_dump_to(given))


def _command_of(worker: Worker) -> Command:
    return Command.annotated(worker.pod.meta.annotations if worker.pod else {})


def _can_save(status: TrainingJobStatus) -> bool:
    """Whether the attempt that has just ended could still take a step."""
    last = status.history[-1] if status.history else None
    return last is not None and last.reason not in _FAULTS and last.last_progress_time is None


def _grace(status: TrainingJobStatus, job: JobSnapshot) -> int:
    if _can_save(status):
        return job.spec.grace_seconds
    return _GRACE.get(status.history[-1].reason, _DEFAULT_GRACE) if status.history else _DEFAULT_GRACE
