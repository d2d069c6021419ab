"""The rules by which a running attempt is stalled."""

from dataclasses import dataclass
from enum import Enum, auto

from trainwarden.api.base import format_duration
from trainwarden.api.job_spec import Stall
from trainwarden.api.job_status import Learned
from trainwarden.decisions.job.signals import Signals

STEPS_BEFORE_FROZEN_RULE = 20
# A pause or start-up is taken for a hang only at this many times the longest that ended well.
STRETCH = 3
_LEAST_LEARNED_STARTUP = 3600


class Rule(Enum):
    TIMEOUT = auto()
    FROZEN = auto()
    STARTUP = auto()
    IDLE_GPUS = auto()


@dataclass(frozen=True, slots=True)
class Verdict:
    progressing: bool | None
    reason: str
    message: str
    rule: Rule | None = None  # set when it is stalled
    recheck: float | None = None  # the soonest that it could be
    stalled_for: float = 0


@dataclass(frozen=True, slots=True)
class _Clock:
    rule: Rule
    elapsed: float
    limit: float
    complaint: str


def time_trained(signals: Signals) -> float:
    """From this attempt's first step to its latest progress."""
    spans = [
        state.first_step_age - state.quiet for state in signals.states if state.first_step_age is not None
    ]
    return max(0.0, max(spans, default=0.0))


def judge(signals: Signals, policy: Stall, learned: Learned) -> Verdict:
    if pause := max((state.pause_left for state in signals.states), default=0):
        return Verdict(True, "Paused", "The job has declared a pause.", recheck=pause)
    clocks = _clocks(signals, policy, learned)
    # Looking no later than this keeps a rule that comes into force from being noticed late.
    soonest = min(policy.timeout.seconds, policy.frozen_timeout.seconds) / 2
    recheck = min([soonest, *(c.limit - c.elapsed for c in clocks if c.elapsed < c.limit)])
    if signals.blindness:
        return Verdict(None, signals.blindness.reason, signals.blindness.message, recheck=recheck)
    if overdue := next((clock for clock in clocks if clock.elapsed >= clock.limit), None):
        return Verdict(False, "Stalled", overdue.complaint, overdue.rule, recheck, overdue.elapsed)
    if signals.stepped:
        return Verdict(True, "Advancing", "The job is taking steps.", recheck=recheck)
    if signals.has_signal:
        limit = next(
            (f"It has {format_duration(clock.limit)}" for clock in clocks), "Set stall.startupTimeout"
        )
        advice = " from its last sign of progress." if clocks else " to bound this wait."
        return Verdict(
            None, "AwaitingFirstStep", f"No step has been taken yet. {limit}{advice}", recheck=recheck
        )
    advice = (
        "It is stalled only if all its GPUs are idle for stall.timeout."
        if signals.gpus_idle is not None
        else "No GPUMonitor reads its GPUs either, so a hang would go unnoticed."
    )
    return Verdict(
        None,
        "NoProgressSignal",
        f"The job has given no sign of progress so far. {advice} If it uses neither PyTorch, Keras nor tqdm, "
        "set stall.logPattern or write to $TRAINWARDEN_PROGRESS.",
        recheck=recheck,
    )


def _clocks(signals: Signals, policy: Stall, learned: Learned) -> list[_Clock]:
    quiet, idle = signals.quiet, signals.gpus_idle
    clocks: list[_Clock | None] = []
    if quiet is not None and signals.stepped:
        complaint = f"No progress for {policy.timeout} (stall.timeout)"
        clocks += [_Clock(Rule.TIMEOUT, quiet, policy.timeout.seconds, complaint)]
        clocks += [_frozen_clock(signals, quiet, policy, learned)]
    elif quiet is not None and signals.has_signal:
        clocks += [_startup_clock(quiet, policy, learned)]
    # Without any signal no first step could ever be seen, so GPUs at work must not count as a slow start.
    elif quiet is not None and not signals.gpus_missing:
        clocks += [
            _startup_clock(
                min([quiet, *(gpus.idle_seconds for gpus in signals.gpus if gpus)]), policy, learned
            )
        ]
    if idle is not None and not (signals.stepped or signals.has_signal):
        complaint = (
            f"All its GPUs have been idle for {policy.timeout} (stall.timeout), and it reports no progress"
        )
        elapsed = idle if quiet is None else min(idle, quiet)
        clocks += [_Clock(Rule.IDLE_GPUS, elapsed, policy.timeout.seconds, complaint)]
    return [clock for clock in clocks if clock]


def _startup_clock(quiet: float, policy: Stall, learned: Learned) -> _Clock | None:
    if policy.startup_timeout:
        limit, source = policy.startup_timeout.seconds, "stall.startupTimeout"
    elif learned.startup_seconds is not None:
        limit = max(_LEAST_LEARNED_STARTUP, STRETCH * learned.startup_seconds)
        source = f"an earlier attempt needed {format_duration(learned.startup_seconds)}"
    else:
        return None
    return _Clock(
        Rule.STARTUP, quiet, limit, f"No first step, and no progress for {format_duration(limit)} ({source})"
    )


def _frozen_clock(signals: Signals, quiet: float, policy: Stall, learned: Learned) -> _Clock | None:
    states = signals.states
    stills = [state.still for state in states if state.still is not None]
    off_for = learned.frozen_rule_off_seconds
    if (
        max((state.steps for state in states), default=0) < STEPS_BEFORE_FROZEN_RULE
        or len(stills) < len(states)
        or signals.working_power
        or signals.gpus_missing
        or (off_for is not None and time_trained(signals) <= off_for)
    ):
        return None
    pause = max(learned.longest_pause_seconds, *(state.longest_pause for state in states))
    limit = max(policy.frozen_timeout.seconds, STRETCH * pause)
    source = (
        "stall.frozenTimeout"
        if limit == policy.frozen_timeout.seconds
        else f"{STRETCH} times its longest pause"
    )
    complaint = f"Frozen for {format_duration(limit)} ({source}): no progress, and every rank stands still"
    return _Clock(Rule.FROZEN, min(quiet, signals.since_veto, *stills), limit, complaint)
