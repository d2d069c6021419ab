"""Progress read from the workers' logs with `stall.logPattern`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from trainwarden.api.log_pattern import compile_pattern
from trainwarden.protocol.stacks import is_ours

_MAX_LINE = 2048
_MAX_COUNT = 2**53

Groups = dict[str, str | None]


@dataclass(frozen=True, slots=True)
class LogProgress:
    """For one attempt and one pattern. Times are the operator's, since a node's clock may be wrong."""

    quiet_since: float  # every line since then has been read, and none matched
    matched: bool = False
    unreadable: str = ""  # why the latest look proves nothing
    step: int | None = None
    total_steps: int | None = None
    loss: float | None = None


def first_match(pattern: str, lines: Iterable[str]) -> Groups | None:
    expression = compile_pattern(pattern)
    matches = (expression.search(line[-_MAX_LINE:]) for line in lines if not is_ours(line))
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
