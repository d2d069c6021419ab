"""Ends an attempt or the whole job: what is charged, how long to wait, and whether the pods stay."""

from collections.abc import Sequence

from trainwarden.api.base import format_duration, printable
from trainwarden.api.job_status import MAX_HISTORY, Attempt, EndedAttempt, Reason, Retry
from trainwarden.api.updating import updated
from trainwarden.decisions.job.causes import Ending
from trainwarden.decisions.job.goodput import with_training_time
from trainwarden.decisions.job.plan import Draft, KeptLogs
from trainwarden.decisions.job.saving import SaveReport, checkpoint_time
from trainwarden.decisions.job.snapshot import Worker
from trainwarden.protocol.layout import TRAINER

_FIRST_BACKOFF = 5
_LONGEST_BACKOFF = 600
# An attempt whose steps cannot be counted is presumed to have made progress after this long.
_PRESUMED_PROGRESS = 600
_REMEMBERED_SUSPECTS = 16
_LOG_PATIENCE = 10
_ASKED_FOR = (Reason.SUSPENDED, Reason.SPEC_CHANGED, Reason.REQUESTED)
_CURABLE_IN_PLACE = (Reason.STALLED, Reason.CRASHED, Reason.OUT_OF_MEMORY, Reason.REQUESTED)


def has_progressed(draft: Draft) -> bool:
    current, progressing = draft.status.current, draft.status.condition("Progressing")
    stalled = progressing is not None and progressing.reason == "Stalled"
    ran_long = current.start_time is not None and draft.now - current.start_time >= _PRESUMED_PROGRESS
    return current.first_step_time is not None or (ran_long and not stalled)


def spec_has_changed(draft: Draft) -> bool:
    """In a way that needs new pods, and that could be applied."""
    placement = draft.status.placement
    return placement is not None and placement.shape != draft.spec.shape and not draft.seen.flaw


def end_attempt(draft: Draft, ending: Ending) -> None:
    """One status write holds the history entry, the charge and the next attempt, so none can be repeated."""
    status, limit = draft.status, draft.spec.restarts.limit
    exhausted = ending.charged and status.restarts >= limit
    fails = bool(ending.fatal) or exhausted
    states = [w.state for w in draft.seen.workers if w.state and w.state.attempt in (0, status.attempt)]
    stepped = status.progress if status.current.first_step_time else None
    steps = [each.step for each in (stepped, *(states if stepped else ())) if each and each.step is not None]
    saved = checkpoint_time([SaveReport(state, draft.now) for state in states])
    entry = EndedAttempt(
        attempt=status.attempt,
        reason=ending.reason,
        message=printable(ending.message),
        charged=ending.charged and not fails,
        worker=ending.worker.index if ending.worker else None,
        node=(ending.worker.node_name or None) if ending.worker else None,
        exit_code=ending.exit_code,
        step=steps[0] if steps and draft.seen.log else max(steps, default=None),
        first_step=status.current.first_step,
        start_time=status.current.start_time,
        first_step_time=status.current.first_step_time,
        checkpoint_time=saved or status.current.checkpoint_time,
        last_progress_time=ending.stalled_since or status.current.stall_time,
        end_time=_end_time(draft, [ending.worker] if ending.worker else []),
    )
    entry = with_training_time(entry, status)
    if any(
        not (w.pod and (w.pod.finished or (w.node and w.node.ready)))
        for w in draft.seen.workers
        if entry.start_time
    ):
        note_stray_pods(draft)
    draft.record(history=[*status.history, entry][-MAX_HISTORY:])
    if status.progress:
        draft.record(progress=updated(status.progress, estimated_completion_time=None))
    if ending.reason is Reason.STALLED and entry.node and not ending.needs_new_pods:
        draft.learn(suspect_nodes=[*status.learned.suspect_nodes, entry.node][-_REMEMBERED_SUSPECTS:])
    warning = ending.reason not in _ASKED_FOR
    draft.tell(ending.reason, f"Attempt {status.attempt} ended. {entry.message}", warning=warning)
    if fails:
        cause = {
            "FatalExitCode": "The exit code is one of restarts.fatalExitCodes. ",
            "Stalled": "stall.action is Fail. ",
            "": f"No restart is left (restarts.limit is {limit}). ",
        }.get(ending.fatal, "")
        _finish(draft, False, ending.fatal or "RestartLimitReached", cause + entry.message, entry.end_time)
    else:
        _prepare_next(draft, ending, entry.end_time)
    _keep_logs(draft, entry.attempt, entry.worker)


def succeed(draft: Draft) -> None:
    _finish(draft, True, "Succeeded", "All workers have finished.", _end_time(draft, draft.seen.workers))
    _keep_logs(draft, draft.status.attempt, None)


def note_stray_pods(draft: Draft) -> None:
    if draft.spec.checkpoints and draft.status.completion_time is None:
        draft.learn(stray_pods=True)


def _end_time(draft: Draft, workers: Sequence[Worker]) -> float:
    """When the last of them ended, if that was while no operator ran. A pod that is gone leaves no time."""
    status = draft.status
    if not draft.seen.is_unwatched or not workers:
        return draft.now
    times = [status.current.start_time or draft.now, status.goodput.update_time if status.goodput else 0]
    times += [draft.now - w.state.quiet for w in draft.seen.workers if w.state and w.state.steps]
    for worker in (worker for worker in workers if worker.pod):
        trainer, age = worker.container(TRAINER), worker.state and worker.state.exit_age
        times.append((trainer and trainer.finished) or draft.now - (age or 0))
    return min(draft.now, max(times))


def _keep_logs(draft: Draft, attempt: int, culprit: int | None) -> None:
    workers = [
        w for w in draft.seen.workers if w.index in (0, culprit) and w.has_run and w.node and w.node.ready
    ]
    if pods := {worker.index: worker.pod.meta for worker in workers if worker.pod}:
        seconds = draft.spec.grace_seconds + _LOG_PATIENCE if any(w.is_running for w in workers) else 0
        draft.plan.kept_logs = KeptLogs(attempt, pods, seconds, pods_go=not draft.status.current.in_place)


def _prepare_next(draft: Draft, ending: Ending, ended: float) -> None:
    status, learned, child = draft.status, draft.status.learned, draft.seen.child
    fruitless = 0 if has_progressed(draft) else learned.fruitless_attempts + (ending.reason not in _ASKED_FOR)
    backs_off = fruitless > 1 and ending.reason not in _ASKED_FOR
    wait = min(_LONGEST_BACKOFF, _FIRST_BACKOFF * 2 ** min(fruitless - 2, 16)) if backs_off else 0
    obstacle = _obstacle_to_restart_in_place(draft, ending)
    # Kueue has put the Job back in its queue; a new Job would lose that place.
    requeued = (
        ending.reason is Reason.DISRUPTED and child is not None and child.suspended and not child.failed
    )
    requeued = requeued and not status.current.succeeded_workers and not spec_has_changed(draft)
    draft.learn(fruitless_attempts=fruitless, early_crashes=learned.early_crashes + 1 if ending.early else 0)
    _close_attempt(draft, ended)
    draft.record(
        attempt=status.attempt + 1,
        restarts=status.restarts + ending.charged,
        retry=Retry(time=draft.now + wait, after="Failures") if wait and not requeued else None,
        current=Attempt(),
    )
    if obstacle is None:
        draft.record_attempt(
            in_place=True, stop_time=draft.now, dump=status.current.dump, save=status.current.save
        )
    elif not requeued:
        withdraw(draft)
    if ending.reason is not Reason.SUSPENDED:
        how = "in place" if obstacle is None else f"in new pods{obstacle and f', because {obstacle}'}"
        when = f" after a back-off of {format_duration(wait)}" if draft.status.retry else ""
        cost = (
            f" This is restart {draft.status.restarts} of {draft.spec.restarts.limit}."
            if ending.charged
            else ""
        )
        draft.tell("Restarting", f"Attempt {draft.status.attempt} will run {how}{when}.{cost}")


def _obstacle_to_restart_in_place(draft: Draft, ending: Ending) -> str | None:
    """None if there is none; empty if it goes without saying."""
    status, workers = draft.status, draft.seen.workers
    if (
        draft.spec.restarts.strategy != "InPlace"
        or ending.reason not in _CURABLE_IN_PLACE
        or ending.needs_new_pods
    ):
        return ""
    if spec_has_changed(draft):
        return "the spec has changed"
    if status.current.in_place and not has_progressed(draft) and ending.reason is not Reason.REQUESTED:
        return "the last restart in place got nowhere"
    for worker in workers:
        if status.learned.suspect_nodes.count(worker.node_name) > 1 and ending.reason is Reason.STALLED:
            return f"{worker.node_name} has been the suspect twice"
        if not worker.is_running:
            return f"{worker} is not running"
        if not worker.state:
            return f"no collector answers for {worker}"
        if not worker.state.takes_commands:
            return f"the launcher is not PID 1 of {worker}" if draft.spec.has_command else "it has no command"
    return None


def withdraw(draft: Draft) -> None:
    """Gives up the present Job. It is deleted because the status no longer names it."""
    draft.record(placement=None, current=Attempt())


def _finish(draft: Draft, succeeded: bool, reason: str, message: str, ended: float) -> None:
    _close_attempt(draft, ended)
    progress = draft.status.progress and updated(draft.status.progress, estimated_completion_time=None)
    draft.record(completion_time=ended, retry=None, current=Attempt(), progress=progress)
    draft.find("Complete", succeeded, reason, message if succeeded else "")
    draft.find("Failed", not succeeded, reason, "" if succeeded else message)
    draft.find("Progressing", False, "Succeeded" if succeeded else "Failed", "The job has ended.")
    draft.tell(reason if succeeded else "Failed", message, warning=not succeeded)


def _close_attempt(draft: Draft, ended: float) -> None:
    if draft.status.accelerator and has_progressed(draft):
        draft.learn(vendor=draft.status.accelerator.vendor)
    if (started := draft.status.current.start_time) is not None:
        draft.record(run_seconds=draft.status.run_seconds + max(0, int(ended - started)))
