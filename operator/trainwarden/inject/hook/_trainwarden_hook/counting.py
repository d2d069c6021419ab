"""What the adapters for each framework call. No error of ours reaches the training loop."""

from __future__ import annotations

import sys
from functools import wraps
from time import monotonic

from . import private, stats, watcher

TYPE_CHECKING = False  # `typing` would double the time that the hook takes to import
if TYPE_CHECKING:
    from typing import Callable, ParamSpec

    P = ParamSpec("P")

# Reading a loss waits for the GPU, so it is done no more often than this.
READING_SECONDS = 10.0

_next_reading = 0.0
has_own_loss = False  # a framework gives the loss that the script logs


def guarded(function: Callable[P, object]) -> Callable[P, None]:
    """An error turns the hook off, not the training."""

    @wraps(function)
    def guard(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            if not stats.values[stats.IS_OFF]:
                function(*args, **kwargs)
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            stats.turn_off(error)

    return guard


def call_after(
    owner: object, name: str, observer: Callable[..., object], harmless: tuple[type[Exception], ...] = ()
) -> None:
    """The observer gets the same arguments. A `harmless` error of its own costs only that one reading."""
    original = getattr(owner, name)

    @guarded
    def observe(*args: object, **kwargs: object) -> None:
        try:
            observer(*args, **kwargs)
        except harmless as error:
            if is_from_signal_handler(error):
                raise

    @wraps(original)
    def wrapper(*args: object, **kwargs: object) -> object:
        result = original(*args, **kwargs)
        observe(*args, **kwargs)
        return result

    setattr(owner, name, wrapper)


def wrap(owner: object, name: str, replacement: Callable[..., object]) -> None:
    """The replacement gets the original, and then the arguments."""
    original = getattr(owner, name)

    @wraps(original)
    def wrapper(*args: object, **kwargs: object) -> object:
        return replacement(original, *args, **kwargs)

    setattr(owner, name, wrapper)


def is_from_signal_handler(error: Exception) -> bool:
    """The program's handler runs in whichever frame is current, and what it raises is the program's.

    A handler is known by its argument, which is the frame that it interrupted.
    """
    entry = error.__traceback__
    while entry is not None and entry.tb_next is not None:
        interrupted, entry = entry.tb_frame, entry.tb_next
        for value in entry.tb_frame.f_locals.values():
            if any(each is interrupted for each in (value if type(value) is tuple else (value,))):
                return True
    return False


def is_reading_due() -> bool:
    return monotonic() >= _next_reading


def note_reading() -> None:
    global _next_reading
    _next_reading = monotonic() + READING_SECONDS


def count_step(counter: int = stats.STEPS, steps: float = 1) -> None:
    count_progress()
    values = stats.values
    values[counter] += steps
    values[stats.STEPPED_AT] = values[stats.PROGRESSED_AT]
    if values[counter] == steps:
        if counter != stats.LOOP_STEPS:
            values[stats.ROLE] = stats.ROLE_RANK
            watcher.follow_this_thread()
        values[stats.FIRST_STEP_AT] = values[stats.STEPPED_AT]
        stats.note_training()
        _note_jax_world()
        stats.ring_doorbell()


def count_progress() -> None:
    if stats.fd < 0:  # a forked child, which has no stats file until its first progress
        watcher.start(stats.ROLE_HELPER)
    stats.values[stats.PROGRESSED_AT] = monotonic()


def note_world(size: int, rank: int | None = None) -> None:
    stats.values[stats.WORLD_SIZE] = size
    if rank is not None:
        stats.values[stats.RANK] = rank


def note_step(step: float, total: float) -> None:
    """The framework's own step, which continues from a checkpoint's."""
    count_progress()
    if not stats.values[stats.STEP_READINGS]:
        stats.values[stats.FIRST_STEP] = step
    stats.values[stats.STEP] = step
    stats.values[stats.TOTAL_STEPS] = total if 0 < total < 2**53 else 0
    stats.values[stats.STEP_READINGS] += 1


def note_loss(loss: float) -> None:
    stats.values[stats.LOSS] = loss
    stats.values[stats.LOSS_READINGS] += 1


def note_learning_rate(rate: float) -> None:
    stats.values[stats.LEARNING_RATE] = rate
    stats.values[stats.RATE_READINGS] += 1


def _note_jax_world() -> None:
    state = getattr(sys.modules.get(private.JAX_DISTRIBUTED_MODULE), "global_state", None)
    if getattr(state, "client", None) is not None:
        note_world(getattr(state, "num_processes", 0), getattr(state, "process_id", None))
