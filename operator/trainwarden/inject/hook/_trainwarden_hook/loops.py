"""Counts the batches of Keras and the ticks of tqdm."""

from __future__ import annotations

import sys
from functools import wraps

from . import counting, record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable, Iterator

# Other units (bytes, files, examples) belong to downloads and preprocessing.
_STEP_UNITS = frozenset(("it", "iter", "step", "steps", "batch", "batches", "epoch", "epochs"))

_open_bars: dict[int, float] = {}  # the ticks of each, by its id


def attach_keras(keras: Any) -> None:
    callbacks = keras.callbacks.CallbackList
    _call_after(callbacks, "on_train_batch_end", _count_keras_step)
    for name in ("on_test_batch_end", "on_predict_batch_end"):
        _call_after(callbacks, name, lambda *_, **__: counting.count_progress())
    record.values[record.IS_ATTACHED] = 1


def attach_tqdm(std: Any) -> None:
    _call_after(std.tqdm, "update", _count_ticks)
    _call_after(std.tqdm, "close", _note_closed)
    iterate = std.tqdm.__iter__

    # A bar that is shown calls `update` as it goes. One that is turned off does not.
    @wraps(iterate)
    def wrapper(bar: Any) -> Any:
        return _counted(bar, iterate(bar)) if getattr(bar, "disable", False) else iterate(bar)

    # Not marked as attached: many libraries import tqdm, so only a tick shows that there is a signal.
    std.tqdm.__iter__ = wrapper


def _call_after(owner: Any, name: str, observer: Callable[..., object]) -> None:
    original, observe = getattr(owner, name), counting.guarded(observer)

    @wraps(original)
    def wrapper(*args: object, **kwargs: object) -> object:
        result = original(*args, **kwargs)
        observe(*args, **kwargs)
        return result

    setattr(owner, name, wrapper)


def _count_keras_step(callbacks: Any, batch: object = None, logs: Any = None) -> None:
    counting.count_step()
    if not counting.is_reading_due():
        return
    counting.note_reading()
    strategy = getattr(getattr(callbacks, "model", None), "distribute_strategy", None)
    if strategy is not None:
        counting.note_world(getattr(strategy.extended, "_num_workers", 1))
    try:
        if isinstance(logs, dict) and "loss" in logs:
            counting.note_loss(float(logs["loss"]))
        counting.note_learning_rate(float(callbacks.model.optimizer.learning_rate))
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:  # not a single number on this host
        if counting.is_from_signal_handler(error):
            raise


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
    record.values[record.OPEN_LOOPS] = len(_open_bars)


def _count_ticks(bar: object, n: Any = 1, *_: object, **__: object) -> None:
    ticks = n if isinstance(n, (int, float)) else 1  # to compare an array would wait for the GPU
    if not ticks > 0:
        return
    # PyTorch has an optimizer to tell training from its preparation. JAX has only the loop.
    is_training = "jax" in sys.modules or "torch" not in sys.modules
    if is_training and getattr(bar, "unit", "it") in _STEP_UNITS:
        counting.count_step(record.LOOP_STEPS, ticks)
        done = _open_bars.pop(id(bar), getattr(bar, "initial", 0)) + ticks
        if done < (getattr(bar, "total", None) or float("inf")):  # a full bar is often left unclosed
            _open_bars[id(bar)] = done
        record.values[record.OPEN_LOOPS] = len(_open_bars)
    else:
        counting.count_progress()
