"""An attempt whose workers all run: its progress, what it teaches, and what to do when it stalls."""

import contextlib
import math
from collections.abc import Sequence

from trainwarden.api.job_status import Progress, Reason
from trainwarden.decisions.diagnosis.verdict import diagnose
from trainwarden.decisions.job.causes import Ending
from trainwarden.decisions.job.endings import end_attempt
from trainwarden.decisions.job.log_progress import LogProgress
from trainwarden.decisions.job.plan import Draft
from trainwarden.decisions.job.refresh import REFRESH_SECONDS
from trainwarden.decisions.job.signals import Signals, fresh, gpus_of
from trainwarden.decisions.job.stall import STRETCH, Rule, Verdict, judge, time_trained
from trainwarden.decisions.suspect import Suspect, find_suspect
from trainwarden.protocol import stacks
from trainwarden.protocol.layout import COLLECTOR
from trainwarden.protocol.state import WorkerState

_LEAST_RECHECK = 0.25
_PROGRESS_WRITE_SECONDS = 60
_STEADY_SECONDS = 3600
_DUMP_PATIENCE = 4
_SILENCE_PATIENCE = 8
_REMEMBERED_SUSPECTS = 16


def note_progress(draft: Draft, signals: Signals, started: float) -> None:
    status = draft.status
    first_sight = signals.stepped and status.current.first_step_time is None
    if first_sight:
        ages = [state.first_step_age for state in signals.states if state.first_step_age is not None]
        first_step = max(started, draft.now - max(ages, default=0))
        draft.record_attempt(first_step_time=first_step)
        draft.learn(
            startup_seconds=max(math.ceil(first_step - started), status.learned.startup_seconds or 0),
        )
    if any(signals.gpus):
        draft.record_attempt(gpus_read=True)
        _note_power(draft, signals)
    if signals.queried:
        draft.learn(queried_progress=True)
    pause = max((state.longest_pause for state in signals.states), default=0)
    # A pause too short to stretch the frozen rule is not worth a write.
    if (
        pause > status.learned.longest_pause_seconds
        and STRETCH * pause > draft.spec.stall.frozen_timeout.seconds
    ):
        draft.learn(longest_pause_seconds=math.ceil(pause))
    off_for = status.learned.frozen_rule_off_seconds
    if off_for is not None and time_trained(signals) > off_for:
        draft.learn(frozen_rule_off_seconds=None)
    if not signals.stepped or signals.quiet is None:
        return
    latest = draft.now - signals.quiet
    if status.restarts and latest - (draft.status.current.first_step_time or latest) >= _STEADY_SECONDS:
        draft.record(restarts=0)
        draft.tell(
            "RestartsCleared", "After an hour of steady progress, earlier restarts are no longer charged."
        )
    if first_sight or draft.seen.inquest or _is_worth_writing(draft, latest):
        draft.record(progress=_progress(draft, signals.states, latest))
        if saves := [state.checkpoint_age for state in signals.states if state.checkpoint_age is not None]:
            draft.record_attempt(checkpoint_time=draft.now - min(saves))


def _note_power(draft: Draft, signals: Signals) -> None:
    """From halfway to the frozen rule's deadline, so that one low reading is never enough for that rule."""
    halfway = draft.spec.stall.frozen_timeout.seconds / 2
    if (signals.quiet or 0) >= halfway and all(state.still for state in signals.states):
        draft.wake_in(REFRESH_SECONDS)
        if signals.working_power and signals.since_veto >= min(_PROGRESS_WRITE_SECONDS, halfway):
            draft.record_attempt(veto_time=draft.now)


def _is_worth_writing(draft: Draft, latest: float) -> bool:
    progress, goodput = draft.status.progress, draft.status.goodput
    advance = latest - ((progress and progress.last_progress_time) or 0)
    # Long steps seldom end a whole minute apart.
    is_stale = goodput is not None and draft.now - goodput.update_time >= _PROGRESS_WRITE_SECONDS
    return advance >= _PROGRESS_WRITE_SECONDS / (4 if is_stale else 1)


def _progress(draft: Draft, states: Sequence[WorkerState], latest: float) -> Progress:
    log = draft.seen.log
    # The user's own numbers, from the log, come before the hook's count.
    sources: list[LogProgress | WorkerState] = [
        *([log] if log else []),
        *sorted(states, key=lambda state: -(state.step or 0)),
    ]
    return Progress(
        step=next((source.step for source in sources if source.step is not None), None),
        total_steps=next((source.total_steps for source in sources if source.total_steps is not None), None),
        loss=next((float(f"{source.loss:.5g}") for source in sources if source.loss is not None), None),
        last_progress_time=latest,
    )


def note_last_words(draft: Draft) -> None:
    """A collector that ends with its pod leaves its last state as its termination message."""
    states = []
    for collector in (worker.container(COLLECTOR) for worker in draft.seen.workers):
        with contextlib.suppress(ValueError):
            states.append(WorkerState.decode(collector.message.encode() if collector else b""))
    quiet = min((state.quiet for state in states), default=0)
    last, known = _progress(draft, states, draft.now - quiet), draft.status.progress
    if last.step is not None and last.step >= ((known and known.step) or 0):
        draft.record(progress=last)


def note_diagnosis(draft: Draft, *, stalled: bool) -> None:
    workers, evidence = draft.seen.workers, fresh(draft.seen.evidence, draft.now)
    gpus = {worker.index: reading for worker in workers if (reading := gpus_of(worker, evidence))}
    diagnosis = diagnose(workers, gpus, stalled=stalled, previous=draft.status.diagnosis, now=draft.now)
    draft.record(diagnosis=diagnosis)
    if diagnosis.pending:
        draft.wake_in(REFRESH_SECONDS)


def watch_for_stall(draft: Draft, signals: Signals) -> None:
    verdict = judge(signals, draft.spec.stall, draft.status.learned)
    draft.wake_in(max(_LEAST_RECHECK, min(draft.seen.refresh, verdict.recheck or math.inf)))
    note_diagnosis(draft, stalled=verdict.rule is not None)
    if not verdict.rule:
        return _report_no_stall(draft, verdict)
    reported = draft.status.condition("Progressing")
    alerted = draft.status.current.stall_time is not None and reported and reported.reason == "Stalled"
    if alerted and draft.spec.stall.action == "Alert":
        return None
    if not _has_stacks(draft, signals):
        return draft.find("Progressing", False, "Stalled", f"{verdict.message}.")
    if not draft.seen.inquest:
        draft.plan.wants_inquest = True
        return None
    return _act_on_stall(draft, signals, verdict)


def _report_no_stall(draft: Draft, verdict: Verdict) -> None:
    current = draft.status.current
    if current.stall_time is not None and verdict.progressing:
        draft.tell("Recovered", "The job is making progress again.")
        stalled = current.stalled_seconds + int(draft.now) - int(current.stall_time)
        draft.record_attempt(stall_time=None, stalled_seconds=stalled)
    silent = verdict.reason == "CollectorUnreachable"
    since = (current.silence_time or draft.now) if silent else None
    draft.record_attempt(dump_time=None, silence_time=since)
    # A collector is briefly silent whenever its pod starts or finishes.
    if since is None or draft.is_past(since + _SILENCE_PATIENCE):
        draft.find("Progressing", verdict.progressing, verdict.reason, verdict.message, warn=silent)
    else:
        draft.wake_in(1)


def _has_stacks(draft: Draft, signals: Signals) -> bool:
    """Asks for a dump, and says when it is in the logs or has been waited for long enough."""
    current = draft.status.current
    able = [state for state in signals.states if state.attempt]
    if not able:
        return True
    if current.dump_time is None:
        draft.record_attempt(
            dump=max(current.dump, *(state.dumped for state in able)) + 1, dump_time=draft.now
        )
        draft.wake_in(1)
        return False
    draft.wake_in(1)
    return all(state.dumped >= current.dump for state in able) or draft.is_past(
        current.dump_time + _DUMP_PATIENCE
    )


def _act_on_stall(draft: Draft, signals: Signals, verdict: Verdict) -> None:
    suspect = _suspect(draft)
    worker = draft.seen.workers[suspect.worker] if suspect and suspect.worker is not None else None
    message = f"{verdict.message}."
    if suspect:
        message += f" The suspect is {worker}: " if worker else " No worker stands out: "
        message += f"{suspect.description}. All stacks are in the pods' logs."
    action = draft.spec.stall.action
    since = draft.status.current.stall_time or draft.now - verdict.stalled_for
    if action == "Alert":
        draft.record_attempt(stall_time=since)
        draft.find("Progressing", False, "Stalled", message)
        return draft.tell("Stalled", f"{message} It is left running, as stall.action is Alert.", warning=True)
    frozen = verdict.rule is Rule.FROZEN
    if frozen:
        draft.learn(frozen_rule_off_seconds=math.ceil(time_trained(signals)))
    if worker:
        suspects = [*draft.status.learned.suspect_nodes, worker.node_name]
        draft.learn(suspect_nodes=suspects[-_REMEMBERED_SUSPECTS:])
    fatal = "Stalled" if action == "Fail" else ""
    return end_attempt(
        draft, Ending(Reason.STALLED, message, worker, charged=not frozen, fatal=fatal, stalled_since=since)
    )


def _suspect(draft: Draft) -> Suspect | None:
    logs = draft.seen.inquest.logs if draft.seen.inquest else {}
    dump = draft.status.current.dump
    return find_suspect(
        {w.index: stacks.parse(logs.get(w.index, ""), dump) for w in draft.seen.workers if w.is_running}
    )
