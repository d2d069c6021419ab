"""What is reported, kept and done when a running attempt makes no progress."""

import math
from dataclasses import replace

from trainwarden.api.base import printable
from trainwarden.api.job_status import Reason, Wait
from trainwarden.decisions.job.causes import Ending
from trainwarden.decisions.job.endings import end_attempt
from trainwarden.decisions.job.plan import Draft
from trainwarden.decisions.job.running import note_diagnosis
from trainwarden.decisions.job.signals import Signals
from trainwarden.decisions.job.stall import Rule, Verdict, judge, time_trained, waiting_threshold
from trainwarden.decisions.stall.explanation import explain
from trainwarden.decisions.stall.ranks import Waiter
from trainwarden.decisions.stall.suspect import Suspect, find_suspect, place_of
from trainwarden.protocol import stacks
from trainwarden.protocol.stacks import Activity, RankStack
from trainwarden.protocol.waits import LAST_SEEN, WaitKind

_LEAST_RECHECK = 0.25
_DUMP_PATIENCE = 4
_SILENCE_PATIENCE = 8
_UNCHARGED = (Rule.FROZEN, Rule.STALE_LOCK)


def watch_for_stall(draft: Draft, signals: Signals) -> None:
    verdict = judge(signals, draft.spec.stall, draft.status.learned)
    draft.wake_in(max(_LEAST_RECHECK, min(draft.seen.refresh, verdict.recheck or math.inf)))
    is_reported = draft.status.current.stall_time is not None
    note_diagnosis(draft, stalled=verdict.rule is not None or is_reported)
    if not verdict.rule:
        _keep_evidence(draft, signals)
        return _report_no_stall(draft, verdict)
    reported = draft.status.condition("Progressing")
    if is_reported and reported and reported.reason == "Stalled" and draft.spec.stall.action == "Alert":
        return None
    if not _has_stacks(draft, signals):
        return draft.find("Progressing", False, "Stalled", f"{verdict.message}.")
    if not draft.seen.inquest:
        draft.plan.wants_inquest = True
        return None
    return _act_on_stall(draft, signals, verdict)


def _keep_evidence(draft: Draft, signals: Signals) -> None:
    """Before the framework's own timeout can end the ranks, however long the job's earlier pauses were."""
    kept, quiet = draft.status.current.wait, signals.quiet or 0
    if quiet < waiting_threshold(draft.spec.stall) or not signals.has_signal:
        return
    # Once a rank has given up, the picture is of that and no longer of the cause.
    if kept and any(waiter.wait.kind == WaitKind.ENDED for waiter in signals.waiters):
        return
    found = explain(signals.waiters)
    if found and not (kept and kept.gist == found.gist):
        message = printable(_naming(draft, Suspect(found.worker, found.description)))
        since = kept.since if kept else draft.now - quiet
        draft.record_attempt(wait=Wait(since=since, worker=found.worker, message=message, gist=found.gist))


def _report_no_stall(draft: Draft, verdict: Verdict) -> None:
    current, before = draft.status.current, draft.status.condition("Progressing")
    silent = verdict.reason == "CollectorUnreachable"
    since = (current.silence_time or draft.now) if silent else None
    draft.record_attempt(dump_time=None, silence_time=since)
    # A collector is briefly silent whenever its pod starts or finishes.
    if since is not None and not draft.is_past(since + _SILENCE_PATIENCE):
        return draft.wake_in(1)
    # A collector or an operator that has just started has seen little quiet, which is no progress.
    if verdict.reason in ("Advancing", "Waiting") and current.stall_time is not None:
        if before and before.reason == "Stalled":
            return None
        message = f"There has been no progress since the stall was reported. {_evidence(draft)}"
        return draft.find("Progressing", False, "Stalled", message.strip())
    if verdict.reason == "Advancing" and current.wait and before and before.reason == "Waiting":
        return None
    message = verdict.message if verdict.progressing else f"{verdict.message} {_evidence(draft)}".strip()
    warn = silent or verdict.reason == "Waiting"
    return draft.find("Progressing", verdict.progressing, verdict.reason, message, warn=warn)


def _evidence(draft: Draft) -> str:
    return draft.status.current.wait.message if draft.status.current.wait else ""


def _has_stacks(draft: Draft, signals: Signals) -> bool:
    """Asks for a dump, and says when it is in the logs or has been waited for long enough."""
    current = draft.status.current
    able = [state for state in signals.states if state.attempt]
    if not able:
        return True
    draft.wake_in(1)
    if current.dump_time is None:
        draft.record_attempt(
            dump=max(current.dump, *(state.dumped for state in able)) + 1, dump_time=draft.now
        )
        return False
    return all(state.dumped >= current.dump for state in able) or draft.is_past(
        current.dump_time + _DUMP_PATIENCE
    )


def _act_on_stall(draft: Draft, signals: Signals, verdict: Verdict) -> None:
    suspect = _suspect(draft, signals)
    worker = draft.seen.workers[suspect.worker] if suspect and suspect.worker is not None else None
    message = f"{verdict.message}."
    if suspect:
        message += f" {_naming(draft, suspect)} All stacks are in the pods' logs."
    action = draft.spec.stall.action
    since = draft.status.current.stall_time or draft.now - verdict.stalled_for
    if action == "Alert":
        draft.record_attempt(stall_time=since)
        draft.find("Progressing", False, "Stalled", message)
        return draft.tell("Stalled", f"{message} It is left running, as stall.action is Alert.", warning=True)
    if verdict.rule is Rule.FROZEN:
        draft.learn(frozen_rule_off_seconds=math.ceil(time_trained(signals)))
    ending = Ending(
        Reason.STALLED,
        message,
        worker,
        charged=verdict.rule not in _UNCHARGED,
        fatal="Stalled" if action == "Fail" else "",
        needs_new_pods=verdict.rule is Rule.STALE_LOCK,
        stalled_since=since,
    )
    return end_attempt(draft, ending)


def _naming(draft: Draft, suspect: Suspect) -> str:
    if suspect.worker is None:
        return f"No worker stands out: {suspect.description}."
    return f"The suspect is {draft.seen.workers[suspect.worker]}: {suspect.description}."


def _suspect(draft: Draft, signals: Signals) -> Suspect | None:
    logs = draft.seen.inquest.logs if draft.seen.inquest else {}
    number = draft.status.current.dump
    dumps = {w.index: stacks.parse(logs.get(w.index, ""), number) for w in draft.seen.workers if w.is_running}
    found = explain([_with_exact_line(each, dumps.get(each.worker, [])) for each in signals.waiters])
    return Suspect(found.worker, found.description) if found else find_suspect(dumps)


def _with_exact_line(waiter: Waiter, dump: list[RankStack]) -> Waiter:
    """Of a rank that holds the GIL, the hook knows only where it was a moment before. And a collector
    gives no place until it has learned a new operator's token."""
    wait = waiter.wait
    for stack in (stack for stack in dump if stack.frames and stack.rank == next(iter(wait.ranks), None)):
        if stack.activity is Activity.HOLDING_GIL or not wait.place:
            detail = wait.detail.removesuffix(LAST_SEEN)
            return Waiter(waiter.worker, replace(wait, detail=detail, place=place_of(stack.frames)))
    return waiter
