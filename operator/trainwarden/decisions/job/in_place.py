"""Restart in place: stop every worker, wait until all have stopped, start all."""

from dataclasses import replace

from trainwarden.api.job_spec import KUBERNETES_GRACE_SECONDS
from trainwarden.api.job_status import Reason
from trainwarden.decisions.job.causes import root_cause
from trainwarden.decisions.job.endings import withdraw
from trainwarden.decisions.job.goodput import newly_ended
from trainwarden.decisions.job.plan import Draft
from trainwarden.decisions.job.snapshot import Worker
from trainwarden.protocol.commands import Command

# From SIGTERM to SIGKILL. A hung job saves nothing; after a crash another rank may be saving.
_GRACE = {Reason.STALLED: 3, Reason.REQUESTED: KUBERNETES_GRACE_SECONDS}
_DEFAULT_GRACE = 10
# Beyond the grace period: a process that survives SIGKILL is stuck in a driver or on a dead mount.
_PATIENCE = 30
_BROKEN = (Reason.STALLED, Reason.CRASHED, Reason.OUT_OF_MEMORY, Reason.NODE_LOST, Reason.GPU_FAULT)


def _can_save(draft: Draft) -> bool:
    """Whether the attempt that has just ended could still take a step."""
    last = draft.status.history[-1] if draft.status.history else None
    return last is not None and last.reason not in _BROKEN and last.last_progress_time is None


def _grace(draft: Draft) -> int:
    history = draft.status.history
    if _can_save(draft):
        return draft.spec.grace_seconds
    return _GRACE.get(history[-1].reason, _DEFAULT_GRACE) if history else _DEFAULT_GRACE


def await_barrier(draft: Draft) -> None:
    status, workers = draft.status, draft.seen.workers
    running = [worker for worker in workers if not (worker.state and worker.state.stopped)]
    ended = next((f"{worker} has ended" for worker in workers if not worker.is_running), None)
    cause = root_cause(draft, workers)
    if ended or cause:
        return fall_back(draft, ended or (cause.message[0].lower() + cause.message[1:] if cause else ""))
    if running:
        if draft.is_past((status.current.stop_time or draft.now) + _grace(draft) + _PATIENCE):
            return fall_back(
                draft, f"{running[0]} {'has not stopped' if running[0].state else 'does not answer'}"
            )
        what = "save and stop" if _can_save(draft) and draft.spec.save_seconds else "stop"
        draft.find(
            "Progressing", False, "Restarting", f"Waiting for every process of the last attempt to {what}."
        )
        return draft.wake_in(1)
    if status.retry and not draft.is_past(status.retry.time):
        return draft.find("Progressing", False, "BackOff", "The last attempts made no progress.")
    draft.record(retry=None, diagnosis=None)
    draft.record_attempt(start_time=draft.now)
    draft.find("Progressing", None, "Starting", f"Attempt {status.attempt} is starting in place.")
    draft.tell("Started", f"Attempt {status.attempt} is running in place.")
    return draft.wake_in(1)


def check_release(draft: Draft, started: float) -> None:
    """A worker that never takes up the new attempt would leave the others waiting for it."""
    behind = [w for w in draft.seen.workers if w.state and 0 < w.state.attempt < draft.status.attempt]
    if not behind:
        return
    draft.wake_in(1)
    # Its time runs from when it was told, which a restart of the operator can put off.
    if any(_command_of(worker).run != draft.status.attempt for worker in behind):
        draft.record_attempt(stop_time=draft.now)
    if draft.is_past(max(started, draft.status.current.stop_time or 0) + _grace(draft) + _PATIENCE):
        fall_back(draft, f"{behind[0]} has not started again")


def fall_back(draft: Draft, why: str) -> None:
    draft.tell("Restarting", f"Attempt {draft.status.attempt} will run in new pods after all, because {why}.")
    withdraw(draft)


def issue_commands(draft: Draft) -> None:
    """Brings each pod's annotation in line with the status."""
    attempt, current = draft.status.attempt, draft.status.current
    workers = draft.seen.workers
    wanted = Command(dump=current.dump, save=current.save)
    # Pods that Kueue let in again may have been made from the last attempt's template.
    if current.in_place or any(worker.state and 0 < worker.state.attempt < attempt for worker in workers):
        run = attempt if current.start_time is not None else 0
        save_timeout = draft.spec.save_seconds * _can_save(draft)
        wanted = replace(wanted, run=run, stop=attempt - 1, grace=_grace(draft), save_timeout=save_timeout)
    if wanted == Command():
        return
    for worker in workers:
        if worker.pod and worker.is_running and not _has_been_given(worker, wanted):
            draft.plan.commands.append((worker.pod.meta, wanted))


def stop_without_saving(draft: Draft) -> None:
    """For pods that are about to get SIGTERM, and would then wait for a save that their job cannot make."""
    ended = newly_ended(draft.seen.job.status, draft.status)
    if not ended or _can_save(draft) or not draft.spec.checkpoints:
        return
    grace = draft.spec.grace_seconds
    has_own_grace = (
        draft.spec.template is not None and "terminationGracePeriodSeconds" in draft.spec.template.spec
    )
    for worker in draft.seen.workers:
        if worker.pod and worker.state and worker.state.saving:
            command = replace(_command_of(worker), stop=ended.attempt, save_timeout=0)
            command = replace(command, grace=grace if has_own_grace else KUBERNETES_GRACE_SECONDS)
            draft.plan.commands.append((worker.pod.meta, command))


def _has_been_given(worker: Worker, wanted: Command) -> bool:
    """A dump may have gone straight to the collector, and then shows only in the worker's state."""
    annotated = _command_of(worker)
    has_dumped = worker.state is not None and worker.state.dumped >= wanted.dump
    return annotated == wanted or (has_dumped and wanted.only_adds_dump_to(annotated))


def _command_of(worker: Worker) -> Command:
    return Command.annotated(worker.pod.meta.annotations if worker.pod else {})
