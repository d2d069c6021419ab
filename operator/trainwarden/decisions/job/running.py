"""An attempt whose workers all run: its progress, what it teaches, and what to do when it stalls."""

import math

from trainwarden.api.job_status import Progress, Reason
from trainwarden.decisions.job.causes import Ending
from trainwarden.decisions.job.endings import end_attempt
from trainwarden.decisions.job.log_progress import LogProgress
from trainwarden.decisions.job.plan import Draft
from trainwarden.decisions.job.signals import Signals
from trainwarden.decisions.job.stall import STRETCH, Rule, Verdict, judge, time_trained
from trainwarden.decisions.suspect import Suspect, find_suspect
from trainwarden.protocol import stacks
from trainwarden.protocol.state import WorkerState

REFRESH_SECONDS = 30
_LEAST_RECHECK = 0.25
_PROGRESS_WRITE_SECONDS = 60
_STEADY_SECONDS = 3600
_DUMP_PATIENCE = 4
_REMEMBERED_SUSPECTS = 16


def note_progress(draft: Draft, signals: Signals, started: float) -> None:
    status = draft.status
    first_sight = signals.stepped and status.current.first_step_time is None
    if first_sight:
        ages = [state.first_step_age for state in signals.states if state.first_step_age is not None]
        first_step = max(started, draft.now - max(ages, default=0))
        draft.record_attempt(first_step_time=first_step)
        draft.learn(
            vendor=status.accelerator.vendor if status.accelerator else None,
            startup_seconds=max(math.ceil(first_step - started), status.learned.startup_seconds or 0),
        )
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
    written = (status.progress and status.progress.last_progress_time) or 0
    if first_sight or draft.seen.inquest or latest - written >= _PROGRESS_WRITE_SECONDS:
        draft.record(progress=_progress(draft, signals, latest))


def _progress(draft: Draft, signals: Signals, latest: float) -> Progress:
    log = draft.seen.log
    # The user's own numbers, from the log, come before the hook's count.
    sources: list[LogProgress | WorkerState] = [
        *([log] if log else []),
        *sorted(signals.states, key=lambda state: -(state.step or 0)),
    ]
    return Progress(
        step=next((source.step for source in sources if source.step is not None), None),
        total_steps=next((source.total_steps for source in sources if source.total_steps is not None), None),
        loss=next((float(f"{source.loss:.5g}") for source in sources if source.loss is not None), None),
        last_progress_time=latest,
    )


def watch_for_stall(draft: Draft, signals: Signals) -> None:
    verdict = judge(signals, draft.spec.stall, draft.status.learned)
    draft.wake_in(max(_LEAST_RECHECK, min(REFRESH_SECONDS, verdict.recheck or REFRESH_SECONDS)))
    current = draft.status.current
    if not verdict.rule:
        if current.alerted and verdict.progressing:
            draft.tell("Recovered", "The job is making progress again.")
        draft.record_attempt(dump_time=None, alerted=current.alerted and not verdict.progressing)
        unreachable = verdict.reason == "CollectorUnreachable"
        draft.find("Progressing", verdict.progressing, verdict.reason, verdict.message, warn=unreachable)
        return draft.wake_in(5 if unreachable else REFRESH_SECONDS)
    reported = draft.status.condition("Progressing")
    if current.alerted and draft.spec.stall.action == "Alert" and reported and reported.reason == "Stalled":
        return None
    if not _has_stacks(draft, signals):
        return draft.find("Progressing", False, "Stalled", f"{verdict.message}.")
    if not draft.seen.inquest:
        draft.plan.wants_inquest = True
        return None
    return _act_on_stall(draft, signals, verdict)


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
    if action == "Alert":
        draft.record_attempt(alerted=True)
        draft.find("Progressing", False, "Stalled", message)
        return draft.tell("Stalled", f"{message} It is left running, as stall.action is Alert.", warning=True)
    frozen = verdict.rule is Rule.FROZEN
    if frozen:
        draft.learn(frozen_rule_off_seconds=math.ceil(time_trained(signals)))
    if worker:
        suspects = [*draft.status.learned.suspect_nodes, worker.node_name]
        draft.learn(suspect_nodes=suspects[-_REMEMBERED_SUSPECTS:])
    fatal = "Stalled" if action == "Fail" else ""
    return end_attempt(draft, Ending(Reason.STALLED, message, worker, charged=not frozen, fatal=fatal))


def _suspect(draft: Draft) -> Suspect | None:
    logs = draft.seen.inquest.logs if draft.seen.inquest else {}
    dump = draft.status.current.dump
    return find_suspect(
        {w.index: stacks.parse(logs.get(w.index, ""), dump) for w in draft.seen.workers if w.is_running}
    )
