"""Progress read from the workers' logs with `stall.logPattern`, or else from lines that look like it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from trainwarden.api.log_pattern import compile_pattern
from trainwarden.protocol.stacks import is_trainwarden_line
from trainwarden.protocol.state import Hook, WorkerState

_MAX_LINE = 2048
_MAX_COUNT = 2**53

_GUESS_AFTER_SECONDS = 5
_MIN_RISING_STEPS = 3
_COMMON_STEP_PATTERNS = (
    r"(?P<step>\d{1,15})/(?P<total>\d{1,15}) \[[\d:]+<[\d:?]+, +[\d.?]+"
    r"((it|batch|step)/s|s/(it|batch|step))",
    r"(?i)\b(global_step|step|iter|iteration)[\"']?[ :=#\[]{1,4}"
    r"(?P<step>\d{1,15})\b( ?/ ?(?P<total>\d{1,15}))?",
)
_COMMON_LOSS_PATTERN = r"(?i)\bloss[\"']?[ :=]{1,4}(?P<loss>-?\d+(\.\d+)?(e[-+]?\d+)?)"

Groups = dict[str, str | None]


@dataclass(frozen=True, slots=True)
class LogProgress:
    """For one attempt and one pattern. Times are the operator's, since a node's clock may be wrong."""

    quiet_since: float  # every line since then has been read, and none matched
    matched: bool = False
    matched_at: float = 0  # of a line known to be new
    unreadable: str = ""  # why the latest read failed or was incomplete
    step: int | None = None
    total_steps: int | None = None
    loss: float | None = None
    is_guess: bool = False  # there is no pattern
    rises: int = 0  # how many lines in a row have had a higher step than the one before

    @property
    def is_finished(self) -> bool:
        """What follows the last step of a loop may print nothing."""
        return self.is_guess and self.step is not None and self.step + 1 >= (self.total_steps or math.inf)


def needs_guessing(states: Sequence[WorkerState | None]) -> bool:
    """Whether nothing but the log could tell of progress."""
    return bool(states) and all(
        state
        and state.hook in (Hook.NO_LAUNCHER, Hook.NO_PYTHON, Hook.NOT_LOADED)
        and state.age >= _GUESS_AFTER_SECONDS
        and not state.steps
        for state in states
    )


def usual_lines(lines: Iterable[str]) -> list[Groups]:
    """Of the latest few that have different steps, oldest first. `lines` has the latest first."""
    found: list[Groups] = []
    for line in lines:
        groups = next(filter(None, (first_match(pattern, [line]) for pattern in _COMMON_STEP_PATTERNS)), None)
        if groups and not (found and found[0]["step"] == groups["step"]):
            found.insert(0, groups | (first_match(_COMMON_LOSS_PATTERN, [line]) or {}))
        if len(found) == _MIN_RISING_STEPS:
            break
    return found


def after_guesses(progress: LogProgress, found: Iterable[Groups], now: float) -> LogProgress:
    """A step that is only repeated, as by a warning, is no progress."""
    for groups in found:
        read = after_match(replace(progress, total_steps=None), groups, now)
        if read.step != progress.step:
            rises = progress.rises + 1 if progress.step is None or (read.step or 0) > progress.step else 1
            progress = replace(read, rises=rises, matched=progress.matched or rises >= _MIN_RISING_STEPS)
    return progress


def first_match(pattern: str, lines: Iterable[str]) -> Groups | None:
    expression = compile_pattern(pattern)
    matches = (expression.search(line[-_MAX_LINE:]) for line in lines if not is_trainwarden_line(line))
    return next((dict(found.groupdict()) for found in matches if found), None)


def after_match(progress: LogProgress, groups: Groups, now: float) -> LogProgress:
    step, total, loss = (_number(groups.get(name)) for name in ("step", "total", "loss"))
    return replace(
        progress,
        quiet_since=now,
        matched=True,
        step=progress.step if step is None else int(step),
        total_steps=progress.total_steps if total is None else int(total),
        loss=progress.loss if loss is None else loss,
    )


def _number(text: str | None) -> float | None:
    try:
        number = float((text or "").replace(",", ""))
    except ValueError:
        return None
    return number if math.isfinite(number) and abs(number) < _MAX_COUNT else None
