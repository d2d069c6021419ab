"""Counts the ticks of tqdm."""

from __future__ import annotations

import sys

from . import counting, stats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable, Iterator

# Other units (bytes, files, examples) belong to downloads and preprocessing.
_STEP_UNITS = frozenset(("it", "iter", "step", "steps", "batch", "batches", "epoch", "epochs"))

_open_bars: dict[int, float] = {}  # the ticks of each, by its id


def attach_tqdm(std: Any) -> None:
    """Does not set IS_ATTACHED: many libraries import tqdm, so only a tick shows that there is a signal."""
    counting.call_after(std.tqdm, "update", _count_ticks)
    counting.call_after(std.tqdm, "close", _note_closed)
    counting.wrap(std.tqdm, "__iter__", _iterate)


def _iterate(original: Any, bar: Any) -> Any:
    """A bar that is shown calls `update` as it goes. One that is disabled does not."""
    return _counted(bar, original(bar)) if getattr(bar, "disable", False) else original(bar)


def _counted(bar: object, items: Iterable[object]) -> Iterator[object]:
    count = counting.guarded(_count_ticks)
    try:
        for item in items:
            yield item
            count(bar)
    finally:
        counting.guarded(_note_closed)(bar)


def _note_closed(bar: object, *_: object, **__: object) -> None:
    _open_bars.pop(id(bar), None)
    stats.values[stats.OPEN_LOOPS] = len(_open_bars)


def _count_ticks(bar: object, n: Any = 1, *_: object, **__: object) -> None:
    ticks = n if isinstance(n, (int, float)) else 1  # to compare an array would wait for the GPU
    if not ticks > 0:
        return
    # PyTorch has an optimizer to tell training from its preparation. JAX has only the loop.
    is_training = "jax" in sys.modules or "torch" not in sys.modules
    if is_training and getattr(bar, "unit", "it") in _STEP_UNITS:
        counting.count_step(stats.LOOP_STEPS, ticks)
        done = _open_bars.pop(id(bar), getattr(bar, "initial", 0)) + ticks
        if done < (getattr(bar, "total", None) or float("inf")):  # a full bar is often left unclosed
            _open_bars[id(bar)] = done
        stats.values[stats.OPEN_LOOPS] = len(_open_bars)
    else:
        counting.count_progress()
