"""Acts on a running attempt that makes no progress: dumps its stacks, names a suspect, and restarts it."""

import math
from dataclasses import replace

from trainwarden.api.base import printable
from trainwarden.api.job_reasons import EndReason, JobCondition, JobReason
from trainwarden.api.job_status import TrainingJobStatus, Wait
from trainwarden.api.updating import updated
from trainwarden.decisions.job.actions import (
    Decision,
    ReadFailureDetails,
    RequeueAfter,
    StopWorker,
    progressing,
)
from trainwarden.decisions.job.causes import Ending
from trainwarden.decisions.job.progress import update_diagnosis
from trainwarden.decisions.job.restart import end_attempt
from trainwarden.decisions.job.signals import Signals
from trainwarden.decisions.job.snapshot import JobSnapshot
from trainwarden.decisions.job.stall_rules import Rule, Verdict, judge, time_trained, waiting_threshold
from trainwarden.decisions.job.wanted_logs import LOGS_ALWAYS_READ
from trainwarden.decisions.reporting import Event
from trainwarden.decisions.stall.explanation import explain
from trainwarden.decisions.stall.ranks import WorkerWait
from trainwarden.decisions.stall.suspect import Suspect, find_suspect, place_of
from trainwarden.protocol import stacks
from trainwarden.protocol.stacks import Activity, RankStack
from trainwarden.protocol.waits import LAST_SEEN, WaitKind

_MIN_RECHECK = 0.25
_DUMP_TIMEOUT = 4
_SILENCE_TIMEOUT = 8
_UNCHARGED = (Rule.FROZEN, Rule.STALE_LOCK)


def check_for_stall(status: TrainingJobStatus, job: JobSnapshot, signals: Signals) -> Decision:
    verdict = judge(signals, job.spec.stall, status.learned)
    was_reported = status.current.stall_time is not None
    decision = update_diagnosis(status, job, stalled=verdict.rule is not None or was_reported)
    decision = decision.plus(RequeueAfter(max(_MIN_RECHECK, min(job.refresh, verdict.recheck or math.inf))))
    if not verdict.rule:
        return decision.then(_report_no_stall, job, signals, verdict)
    is_shown = status.reason_of(JobCondition.PROGRESSING) == JobReason.STALLED
    if was_reported and is_shown and job.spec.stall.action == "Alert":
        return decision
    if not _has_stacks(status, job, signals):
        if restart := _restart_without_stacks(decision.status, job, signals, verdict):
            if not job.failure_details:
                return decision.plus(ReadFailureDetails())
            return Decision(restart.status, [*decision.actions, *restart.actions])
        stalled = progressing(False, JobReason.STALLED, f"{verdict.message}.")
        return decision.then(_request_stacks, job, signals).plus(stalled)
    if not job.failure_details:
        return decision.plus(ReadFailureDetails())
    return decision.then(_act_on_stall, job, signals, verdict)


def _has_stacks(status: TrainingJobStatus, job: JobSnapshot, signals: Signals) -> bool:
    """Whether the dump is in the logs, or has been waited for long enough. Only a launcher can make one."""
    current, dumps = status.current, [state.dumped for state in signals.states if state.attempt]
    if not dumps or current.dump_time is None:
        return not dumps
    return min(dumps) >= current.dump or job.now >= current.dump_time + _DUMP_TIMEOUT


def _restart_without_stacks(
    status: TrainingJobStatus, job: JobSnapshot, signals: Signals, stall: Verdict
) -> Decision | None:
    """Asking all workers of a large job for stacks takes seconds, and adds nothing if every rank has said
    where it waits. The stop of a restart in place has them write their stacks first."""
    if len(job.workers) <= LOGS_ALWAYS_READ or status.current.dump_time is not None:
        return None
    if not all(state.waits for state in signals.states) or any(map(_lacks_exact_line, signals.waiters)):
        return None
    dumping = updated(status, current=updated(status.current, dump=_next_dump(status, signals)))
    decision = _act_on_stall(dumping, job, signals, stall)
    return decision if decision.all_of(StopWorker) and decision.status.current.in_place else None


def _next_dump(status: TrainingJobStatus, signals: Signals) -> int:
    return 1 + max(status.current.dump, *(state.dumped for state in signals.states if state.attempt))


def _request_stacks(status: TrainingJobStatus, job: JobSnapshot, signals: Signals) -> Decision:
    """`restart.unsent_commands` returns DumpStacks for each worker that is behind `current.dump`."""
    current = status.current
    if current.dump_time is None:
        current = updated(current, dump=_next_dump(status, signals), dump_time=job.now)
    recheck = RequeueAfter(min(1, (current.dump_time or job.now) + _DUMP_TIMEOUT - job.now))
    return Decision(updated(status, current=current), [recheck])


def _act_on_stall(status: TrainingJobStatus, job: JobSnapshot, signals: Signals, stall: Verdict) -> Decision:
    suspect, message = _suspect(status, job, signals), f"{stall.message}."
    if suspect:
        message += f" {_describe(suspect, job)} All stacks are in the pods' logs."
    since = status.current.stall_time or job.now - stall.stalled_for
    if job.spec.stall.action == "Alert":
        status = updated(status, current=updated(status.current, stall_time=since))
        alert = f"{message} It is left running, as stall.action is Alert."
        stalled = progressing(False, JobReason.STALLED, message)
        return Decision(status, [stalled, Event(JobReason.STALLED, alert, warning=True)])
    if stall.rule is Rule.FROZEN:
        learned = updated(status.learned, frozen_rule_off_seconds=math.ceil(time_trained(signals)))
        status = updated(status, learned=learned)
    ending = Ending(
        EndReason.STALLED,
        message,
        job.workers[suspect.worker] if suspect and suspect.worker is not None else None,
        charged=stall.rule not in _UNCHARGED,
        needs_new_pods=stall.rule is Rule.STALE_LOCK,
        stalled_since=since,
    )
    return end_attempt(status, job, ending)


def _report_no_stall(
    status: TrainingJobStatus, job: JobSnapshot, signals: Signals, verdict: Verdict
) -> Decision:
    shown, wait = status.reason_of(JobCondition.PROGRESSING), _wait(status.current.wait, job, signals)
    is_silent = verdict.reason is JobReason.COLLECTOR_UNREACHABLE
    silent_since = (status.current.silence_time or job.now) if is_silent else None
    current = updated(status.current, wait=wait, dump_time=None, silence_time=silent_since)
    decision, evidence = Decision(updated(status, current=current)), wait.message if wait else ""
    # A collector is briefly silent whenever its pod starts or finishes.
    if silent_since is not None and (left := silent_since + _SILENCE_TIMEOUT - job.now) > 0:
        return decision.plus(RequeueAfter(min(1, left)))
    # A collector or an operator that has just started has seen only a short pause, which is not progress.
    if verdict.reason in (JobReason.ADVANCING, JobReason.WAITING) and current.stall_time is not None:
        message = f"There has been no progress since the stall was reported. {evidence}".strip()
        stalled = progressing(False, JobReason.STALLED, message)
        return decision if shown == JobReason.STALLED else decision.plus(stalled)
    if verdict.reason is JobReason.ADVANCING and wait and shown == JobReason.WAITING:
        return decision
    message = verdict.message if verdict.progressing else f"{verdict.message} {evidence}".strip()
    warn = is_silent or verdict.reason is JobReason.WAITING
    return decision.plus(progressing(verdict.progressing, verdict.reason, message, warn=warn))


def _wait(known: Wait | None, job: JobSnapshot, signals: Signals) -> Wait | None:
    """Who waits for what. It is stored early, before the framework's own timeout can end the ranks."""
    quiet = signals.quiet or 0
    if quiet < waiting_threshold(job.spec.stall) or not signals.has_signal:
        return known
    # Once a rank has given up, the waits show that and no longer the cause.
    if known and any(waiter.wait.kind == WaitKind.ENDED for waiter in signals.waiters):
        return known
    found = explain(signals.waiters)
    if not found or (known and known.gist == found.gist):
        return known
    message = printable(_describe(Suspect(found.worker, found.description), job))
    since = known.since if known else job.now - quiet
    return Wait(since=since, worker=found.worker, message=message, gist=found.gist)


def _describe(suspect: Suspect, job: JobSnapshot) -> str:
    if suspect.worker is None:
        return f"No worker stands out: {suspect.description}."
    return f"The suspect is {job.workers[suspect.worker]}: {suspect.description}."


def _suspect(status: TrainingJobStatus, job: JobSnapshot, signals: Signals) -> Suspect | None:
    logs, number = job.failure_details.logs if job.failure_details else {}, status.current.dump
    dumps = {w.index: stacks.parse(logs.get(w.index, ""), number) for w in job.workers if w.is_running}
    found = explain([_with_exact_line(each, dumps.get(each.worker, [])) for each in signals.waiters])
    if found:
        return Suspect(found.worker, found.description)
    suspect, asked = find_suspect(dumps), sum(w.is_running and w.has_ready_node for w in job.workers)
    if suspect and len(logs) < asked:
        partial = f"{suspect.description} (there was time to read {len(logs)} of {asked} workers' stacks)"
        return replace(suspect, description=partial)
    return suspect


def _lacks_exact_line(waiter: WorkerWait) -> bool:
    wait = waiter.wait
    return wait.kind == WaitKind.HOLDING_GIL or wait.detail.endswith(LAST_SEEN) or not wait.place


def _with_exact_line(waiter: WorkerWait, dump: list[RankStack]) -> WorkerWait:
    """Of a rank that holds the GIL, the hook knows only where it was a moment before. And a collector
    gives no place until it has learned a new operator's token."""
    wait = waiter.wait
    for stack in (stack for stack in dump if stack.frames and stack.rank == next(iter(wait.ranks), None)):
        if stack.activity is Activity.HOLDING_GIL or not wait.place:
            detail = wait.detail.removesuffix(LAST_SEEN)
            return WorkerWait(waiter.worker, replace(wait, detail=detail, place=place_of(stack.frames)))
    return waiter
