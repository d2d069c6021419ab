"""Progress read from the workers' logs with `stall.logPattern`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import re2

from trainwarden.protocol.stacks import is_ours

_MAX_LINE = 2048
_MAX_COUNT = 2**53


@dataclass(frozen=True, slots=True)
class LogProgress:
    """For one attempt and one pattern. Times are the operator's, since a node's clock may be wrong."""

    quiet_since: float  # every line since then has been read, and none matched
    matched: bool = False
    unreadable: str = ""  # why the latest look proves nothing
    step: int | None = None
    total_steps: int | None = None
    loss: float | None = None


def after_reading(progress: LogProgress, pattern: str, lines: Iterable[str], now: float) -> LogProgress:
    """Takes new lines, latest first. Returns `progress` itself if none matches."""
    expression = re2.compile(pattern)
    for line in lines:
        if not is_ours(line) and (found := expression.search(line[-_MAX_LINE:])):
            groups = found.groupdict()
            step, total, loss = (_number(groups.get(name)) for name in ("step", "total", "loss"))
            return replace(
                progress,
                quiet_since=now,
                matched=True,
                step=progress.step if step is None else int(step),
                total_steps=progress.total_steps if total is None else int(total),
                loss=progress.loss if loss is None else loss,
            )
    return progress


def _number(text: str | None) -> float | None:
    try:
        number = float((text or "").replace(",", ""))
    except ValueError:
        return None
    return number if math.isfinite(number) and abs(number) < _MAX_COUNT else None
