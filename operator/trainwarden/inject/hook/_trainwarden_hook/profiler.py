"""Adds up the stacks of one profile, and leaves them in a file for the launcher to copy to the log."""

from __future__ import annotations

import os
from time import monotonic

from . import stats
from .stacks import FrameCopy

SAMPLE_SECONDS = 0.01

_PHASE_NAMES = ("compute", "data_wait", "communication", "checkpoint")
_MAX_DEPTH = 150
_MAX_STACKS = 5000
_MAX_BYTES = 96 * 1024
_OWN_FOLDER = os.path.dirname(__file__)


class Profiler:
    def __init__(self, seconds: float) -> None:
        self.ends_at = monotonic() + seconds
        self._seconds: dict[tuple[int, tuple[tuple[int, str, str], ...]], float] = {}

    def add(self, frames: list[FrameCopy], phase: int, seconds: float) -> None:
        codes = [frame.code for frame in reversed(frames[:_MAX_DEPTH])]
        stack = tuple(
            (code.co_firstlineno, code.co_name, code.co_filename)
            for code in codes
            if not code.co_filename.startswith(_OWN_FOLDER)
        )
        key = (phase, stack if len(self._seconds) < _MAX_STACKS or (phase, stack) in self._seconds else ())
        self._seconds[key] = self._seconds.get(key, 0) + seconds

    def describe(self) -> str:
        """As in protocol/profiles.py. The heaviest stacks go first, and the rest keep only their phase."""
        timing = "synchronous" if stats.values[stats.IS_SYNCHRONOUS] else "asynchronous"
        text = f"rank {int(stats.values[stats.RANK])} {timing}\n"
        numbers: dict[tuple[int, str, str], int] = {}
        rest: dict[int, float] = {}
        for (phase, stack), seconds in sorted(self._seconds.items(), key=lambda item: -item[1]):
            if not stack or len(text) > _MAX_BYTES:
                rest[phase] = rest.get(phase, 0) + seconds
                continue
            for frame in stack:
                if frame not in numbers:
                    numbers[frame] = len(numbers)
                    line, function, file = frame
                    function = _plain(function).replace(" ", "_")[:200]
                    text += f"frame {numbers[frame]} {line} {function} {_plain(file)[-500:]}\n"
            text += _stack_line(seconds, phase, ",".join(str(numbers[frame]) for frame in stack))
        return text + "".join(_stack_line(seconds, phase, "-") for phase, seconds in rest.items())


def _stack_line(seconds: float, phase: int, frames: str) -> str:
    return f"stack {round(seconds * 1000)} {_PHASE_NAMES[phase]} {frames}\n"


def _plain(name: str) -> str:
    return name.encode("unicode_escape").decode() or "?"
