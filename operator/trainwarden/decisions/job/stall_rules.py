"""The rules by which a running attempt is stalled."""

from dataclasses import dataclass
from enum import Enum, auto

from trainwarden.api.base import format_duration
from trainwarden.api.job_reasons import JobReason
from trainwarden.api.job_spec import Stall
from trainwarden.api.job_status import Learned
from trainwarden.decisions.job.signals import Signals
from trainwarden.decisions.stall.deadlock import find_deadlock
from trainwarden.decisions.stall.ranks import can_go_on, frozen_for, locked_out_for
from trainwarden.protocol.state import Hook
from trainwarden.protocol.waits import DEADLOCK_SECONDS, WaitKind

STEPS_BEFORE_FROZEN_RULE = 20
# A pause or start-up is taken for a hang only at this many times the longest that ended well.
SAFETY_FACTOR = 3
_MIN_LEARNED_STARTUP = 3600
_WAITING_SECONDS = 60
_STARTING_SECONDS = 60  # before a program that shows no framework is taken to have none
_NOTICEABLE_QUIET = 2


class Rule(Enum):
    DEADLOCKED = auto()
    TIMEOUT = auto()
    FROZEN = auto()
    STALE_LOCK = auto()
    STARTUP = auto()
    IDLE_GPUS = auto()


@dataclass(frozen=True, slots=True)
class Verdict:
    progressing: bool | None
    reason: JobReason
    message: str
    rule: Rule | None = None  # set when it is stalled
    recheck: float | None = None  # the soonest that it could be
    stalled_for: float = 0


@dataclass(frozen=True, slots=True)
class _Timer:
    rule: Rule
    elapsed: float
    limit: float
    message: str


@dataclass(frozen=True, slots=True)
class Limit:
    seconds: float
    source: str


def startup_limit(policy: Stall, needed_before: float | None) -> Limit | None:
    if policy.startup_timeout:
        return Limit(policy.startup_timeout.seconds, "stall.startupTimeout")
    if needed_before is None:
        return None
    source = f"an earlier attempt needed {format_duration(needed_before)}"
    return Limit(max(_MIN_LEARNED_STARTUP, SAFETY_FACTOR * needed_before), source)


def waiting_threshold(policy: Stall) -> float:
    return min(_WAITING_SECONDS, policy.frozen_timeout.seconds / 2)


def time_frozen(signals: Signals, policy: Stall) -> float:
    if signals.quiet is None or not all(state.waits for state in signals.states):
        return 0
    return min(signals.quiet, frozen_for(signals.waiters, policy.timeout.seconds - signals.quiet))


def time_trained(signals: Signals) -> float:
    """From this attempt's first step to its latest progress."""
    spans = [s.first_step_age - s.quiet for s in signals.states if s.first_step_age is not None]
    return max([0.0, *spans])


def judge(signals: Signals, policy: Stall, learned: Learned) -> Verdict:
    if pause := max((state.pause_left for state in signals.states), default=0):
        return Verdict(True, JobReason.PAUSED, "The job has declared a pause.", recheck=pause)
    outage, quiet = signals.outage, signals.quiet or 0
    timers = _timers(signals, policy, learned)
    can_prove = not outage or outage.reason is JobReason.COLLECTOR_UNREACHABLE
    proofs = _proofs(signals, policy) if can_prove else []
    waiting_after = max(waiting_threshold(policy), SAFETY_FACTOR * _longest_pause(signals, learned))
    # Requeue by then at the latest, since another rule may start to apply meanwhile.
    deadlines = [min(policy.timeout.seconds, policy.frozen_timeout.seconds) / 2]
    deadlines += [timer.limit - timer.elapsed for timer in (*proofs, *timers)]
    if quiet >= _NOTICEABLE_QUIET:
        deadlines += [waiting_threshold(policy) - quiet, waiting_after - quiet]
    recheck = min(deadline for deadline in deadlines if deadline > 0)
    if overdue := next((t for t in (*proofs, *([] if outage else timers)) if t.elapsed >= t.limit), None):
        length = overdue.elapsed if overdue.rule in (Rule.STARTUP, Rule.IDLE_GPUS) else quiet
        return Verdict(False, JobReason.STALLED, overdue.message, overdue.rule, recheck, length)
    if outage:
        return Verdict(None, outage.reason, outage.message, recheck=recheck)
    # How long its pauses usually are is known only of a job whose collectors see its steps.
    if quiet >= waiting_after and any(state.steps for state in signals.states):
        message = (
            f"No progress for over {format_duration(waiting_threshold(policy))}. It is left running while a "
            f"rank can go on, for up to {policy.timeout} (stall.timeout)."
        )
        return Verdict(False, JobReason.WAITING, message, recheck=recheck)
    if signals.stepped:
        return Verdict(True, JobReason.ADVANCING, "The job is taking steps.", recheck=recheck)
    if signals.has_signal or _is_starting(signals):
        limit = next((timer.limit for timer in timers if timer.rule is Rule.STARTUP), None)
        advice = "Set stall.startupTimeout to bound this wait."
        if limit:
            advice = f"It has {format_duration(limit)} from its last sign of progress."
        message = f"No step has been taken yet. {advice}"
        return Verdict(None, JobReason.AWAITING_FIRST_STEP, message, recheck=recheck)
    fallback = "It is stalled only if all its GPUs are idle for stall.timeout."
    if signals.gpus_idle is None:
        fallback = "No GPUMonitor reads its GPUs either, so a hang would go unnoticed."
    message = (
        f"The job has given no sign of progress so far. {fallback} If it uses neither PyTorch, Keras nor "
        "tqdm, set stall.logPattern or write to $TRAINWARDEN_PROGRESS."
    )
    return Verdict(None, JobReason.NO_PROGRESS_SIGNAL, message, recheck=recheck)


def _is_starting(signals: Signals) -> bool:
    """The hook cannot know that a program has steps to count until that has imported its framework."""
    is_young = any(s.hook != Hook.NO_LAUNCHER and s.age < _STARTING_SECONDS for s in signals.states)
    return is_young or any(waiter.wait.kind == WaitKind.IMPORTING for waiter in signals.waiters)


def _longest_pause(signals: Signals, learned: Learned) -> float:
    return max([learned.longest_pause_seconds, *(state.longest_pause for state in signals.states)])


def _proofs(signals: Signals, policy: Stall) -> list[_Timer]:
    """The rules that hold even while some collectors do not answer."""
    timers, quiet = [], signals.quiet or 0
    if deadlock := find_deadlock(signals.waiters):
        elapsed = min(quiet, deadlock.seconds)
        timers.append(_Timer(Rule.DEADLOCKED, elapsed, DEADLOCK_SECONDS, f"Deadlocked: {deadlock.proof}"))
    # Ranks that train together go no further than any one of them.
    if signals.outage and any(state.steps and (state.world_size or 0) > 1 for state in signals.states):
        waits = (w.wait for w in signals.waiters if w.wait.kind not in (WaitKind.PEERS, WaitKind.ENDED))
        if any(wait.ranks and not can_go_on(wait, policy.timeout.seconds) for wait in waits):
            timers.append(_timeout_timer(quiet, policy))
    return timers


def _timeout_timer(quiet: float, policy: Stall) -> _Timer:
    message = f"No progress for {policy.timeout} (stall.timeout)"
    return _Timer(Rule.TIMEOUT, quiet, policy.timeout.seconds, message)


def _timers(signals: Signals, policy: Stall, learned: Learned) -> list[_Timer]:
    quiet, idle = signals.quiet, signals.gpus_idle
    timers: list[_Timer | None] = []
    if quiet is not None and signals.stepped:
        if not (signals.is_guessed and (signals.working_power or signals.gpus_missing)):
            timers += [_timeout_timer(quiet, policy)]
        timers += [_frozen_timer(signals, policy, learned)]
    elif quiet is not None and signals.has_signal:
        timers += [_startup_timer(quiet, policy, learned)]
    # Without any signal no first step could ever be seen, so GPUs at work must not count as a slow start.
    elif quiet is not None and not signals.gpus_missing:
        inactive = min([quiet, *(gpus.idle_seconds for gpus in signals.gpus if gpus)])
        timers += [_startup_timer(inactive, policy, learned)]
    if idle is not None and not (signals.stepped or signals.has_signal):
        message = (
            f"All its GPUs have been idle for {policy.timeout} (stall.timeout), and it reports no progress"
        )
        elapsed = idle if quiet is None else min(idle, quiet)
        timers += [_Timer(Rule.IDLE_GPUS, elapsed, policy.timeout.seconds, message)]
    timers += [_stale_lock_timer(signals, policy, learned)]
    return [timer for timer in timers if timer]


def _startup_timer(quiet: float, policy: Stall, learned: Learned) -> _Timer | None:
    if not (limit := startup_limit(policy, learned.startup_seconds)):
        return None
    message = f"No first step, and no progress for {format_duration(limit.seconds)} ({limit.source})"
    return _Timer(Rule.STARTUP, quiet, limit.seconds, message)


def _stale_lock_timer(signals: Signals, policy: Stall, learned: Learned) -> _Timer | None:
    """The attempt before was killed in these same containers, and may have left a lock file in them."""
    if not signals.in_place or not all(state.waits for state in signals.states):
        return None
    elapsed, limit = locked_out_for(signals.waiters, or_polling=False), policy.frozen_timeout.seconds
    # Any polling is suspect in a start-up that takes much longer than it did in a new pod.
    if not elapsed and not signals.stepped and learned.startup_seconds is not None:
        elapsed = locked_out_for(signals.waiters, or_polling=True)
        limit = max(limit, SAFETY_FACTOR * learned.startup_seconds)
    message = f"For {format_duration(limit)} it has waited for a lock that the last attempt may have left"
    return _Timer(Rule.STALE_LOCK, min(elapsed, signals.quiet or 0), limit, message) if elapsed else None


def _frozen_timer(signals: Signals, policy: Stall, learned: Learned) -> _Timer | None:
    off_for = learned.frozen_rule_off_seconds
    if (
        max((state.steps for state in signals.states), default=0) < STEPS_BEFORE_FROZEN_RULE
        or signals.hardware_is_busy
        or signals.gpus_missing
        or (off_for is not None and time_trained(signals) <= off_for)
    ):
        return None
    limit = max(policy.frozen_timeout.seconds, SAFETY_FACTOR * _longest_pause(signals, learned))
    is_learned = limit > policy.frozen_timeout.seconds
    source = f"{SAFETY_FACTOR} times its longest pause" if is_learned else "stall.frozenTimeout"
    message = f"Frozen for {format_duration(limit)} ({source}): no progress, and no rank can go on"
    return _Timer(Rule.FROZEN, min(signals.since_busy, time_frozen(signals, policy)), limit, message)
