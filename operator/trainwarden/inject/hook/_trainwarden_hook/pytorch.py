"""Counts PyTorch's steps, backward passes and batches. No module is hooked: that breaks torch.compile."""

from __future__ import annotations

import sys
from functools import wraps
from time import monotonic
from types import CodeType

from . import counting, flight_recorder, notes, private, readings, stats, watcher
from .saving import guard, index, script_saves

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_has_optimizer = False  # without one, backward passes are the steps
_has_compiled_step = False
_has_gradients: bool | None = None  # that no step has used yet; None until a backward pass has been seen
_is_in_backward = False
_is_loss_scaled = False  # so that it has to be taken before the backward pass
_steps_in_scaler: int | None = None  # while GradScaler.step runs
_last_optimizer = 0
_scaler_classes: set[type] = set()


def _is_traced() -> bool:
    """Replaced by PyTorch's own, which is true only in the copy of our code that the compiler traces."""
    return False


def attach(torch: Any) -> None:
    global _is_traced
    _is_traced = (
        private.find(torch, "compiler.is_dynamo_compiling")
        or private.find(torch, private.IS_COMPILING)
        or _is_traced
    )
    flight_recorder.switch_on(torch)
    register = getattr(sys.modules["torch.optim.optimizer"], "register_optimizer_step_post_hook", None)
    if register is None:  # before PyTorch 2.0
        return
    register(_after_step)
    _call_before(torch.optim.Optimizer, "__init__", _note_optimizer)
    if iterator_class := private.find(torch, private.LOADER_ITERATOR):
        _watch_batches(iterator_class)
    if hasattr(worker := private.find(torch, private.LOADER_WORKER), private.WORKER_LOOP):
        _call_before(worker, private.WORKER_LOOP, _become_loader)
    # A loop captured in a CUDA graph calls its optimizer during the warm-up and never again.
    _call_before(torch.cuda.CUDAGraph, "replay", lambda *_: counting.count_progress())
    _call_before(torch.cuda.CUDAGraph, "capture_begin", lambda *_: _note_capture(True))
    _call_before(torch.cuda.CUDAGraph, "capture_end", lambda *_: _note_capture(False))
    if register_builtin := private.find(torch, private.REGISTER_BUILTIN):
        for name in ("backward", "grad"):
            _watch_backward(torch.autograd, name)
            # TorchScript knows them by their identity.
            register_builtin(getattr(torch.autograd, name), f"aten::{name}")
    _call_before(
        getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler, "__init__", _watch_scaler
    )
    stats.values[stats.IS_ATTACHED] = 1


def attach_deepspeed(engine: Any) -> None:
    _call_before(engine.DeepSpeedEngine, "backward", _before_deepspeed_backward)


def hide_from_compiler(eval_frame: Any) -> None:
    """After a graph break, torch.compile traces each function that is called next. Exclude ours."""
    this = sys.modules[__name__]
    modules = (counting, flight_recorder, guard, index, notes, private, readings, stats, script_saves, this)
    functions = [getattr(each, "__wrapped__", each) for module in modules for each in vars(module).values()]
    names = {module.__name__ for module in modules}
    codes = [each.__code__ for each in functions if hasattr(each, "__code__") and each.__module__ in names]
    for code in codes:
        eval_frame.skip_code(code)
        codes.extend(inner for inner in code.co_consts if isinstance(inner, CodeType))


def _call_before(owner: Any, name: str, observer: Callable[..., object]) -> None:
    """The observer gets the positional arguments."""
    original, observe = getattr(owner, name), counting.guarded(observer)

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> object:
        if not _is_traced():
            observe(*args)
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)


def _note_optimizer(*_: object) -> None:
    global _has_optimizer
    _has_optimizer = True


def _note_capture(is_capturing: bool) -> None:
    flight_recorder.is_capturing = is_capturing


def _become_loader(*_: object) -> None:
    if stats.fd < 0:
        watcher.start(stats.ROLE_LOADER)
    parent = sys.modules["multiprocessing"].parent_process()
    stats.values[stats.PARENT] = parent.pid if parent else 0
    stats.values[stats.ROLE] = stats.ROLE_LOADER


def _after_step(optimizer: Any, args: object, kwargs: object) -> None:
    global _has_compiled_step, _steps_in_scaler
    if _is_traced():
        # Compiled code can only set a flag without a graph break. The next backward pass counts it.
        _has_compiled_step = True
    elif _steps_in_scaler is None:
        _count_step(optimizer)
    else:
        _steps_in_scaler += 1


@counting.guarded
def _count_step(optimizer: Any, *, may_overflow: bool = False, was_skipped: bool = False) -> None:
    """Once for each set of gradients, however many optimizers share it or wrap one another."""
    global _has_gradients, _last_optimizer
    if optimizer is not None:
        readings.note_optimizer(optimizer)
    is_new = _last_optimizer in (0, id(optimizer)) if _has_gradients is None else _has_gradients
    if is_new or optimizer is None:
        _has_gradients, _last_optimizer = _has_gradients and False, id(optimizer)
        counting.count_step()
        readings.read_step(optimizer, may_overflow=may_overflow, was_skipped=was_skipped)
    else:
        counting.count_progress()


def _watch_backward(autograd: Any, name: str) -> None:
    original: Callable[..., object] = getattr(autograd, name)
    has_loss = name == "backward"

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> object:
        global _is_in_backward
        if _is_traced() or _is_in_backward:
            return original(*args, **kwargs)
        _before_backward(args[0] if args and has_loss else None)
        _is_in_backward = True
        try:
            return original(*args, **kwargs)
        finally:
            _is_in_backward = False

    setattr(autograd, name, wrapper)


@counting.guarded
def _before_backward(loss: Any) -> None:
    global _has_gradients
    _count_compiled_step()
    if loss is None and (private.find(sys.modules["torch"], "compiler.is_compiling") or bool)():
        return  # the compiler works out a backward pass
    _has_gradients = True
    if not _is_loss_scaled:
        readings.keep_loss(loss)
    if _has_optimizer:
        counting.count_progress()
    else:
        counting.count_step(stats.BACKWARD_STEPS)
        readings.read_step(None)


def _count_compiled_step() -> None:
    global _has_compiled_step
    if _has_compiled_step:
        _has_compiled_step = False
        _count_step(None)


def _before_scaling(_: object, loss: Any = None, weight: float = 1) -> None:
    global _is_loss_scaled
    _is_loss_scaled = True
    _count_compiled_step()
    readings.keep_loss(loss, weight)


def _before_deepspeed_backward(engine: Any, loss: Any = None, *_: object) -> None:
    _before_scaling(engine, loss, 1 / engine.gradient_accumulation_steps())


def _watch_scaler(scaler: Any, *_: object) -> None:
    """By its own class, since ShardedGradScaler and its like bring their own methods."""
    kind = type(scaler)
    if kind in _scaler_classes:
        return
    _scaler_classes.add(kind)
    scale, step, observe = kind.scale, kind.step, counting.guarded(_before_scaling)

    @wraps(scale)
    def watched_scale(self: Any, *args: Any, **kwargs: Any) -> object:
        if not _is_traced() and type(self) is kind:
            observe(self, *args[:1])
        return scale(self, *args, **kwargs)

    @wraps(step)
    def watched_step(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> object:
        global _steps_in_scaler
        if _is_traced() or type(self) is not kind or not self.is_enabled():
            return step(self, optimizer, *args, **kwargs)
        _steps_in_scaler = 0
        try:
            result = step(self, optimizer, *args, **kwargs)
            _count_step(optimizer, may_overflow=True, was_skipped=_was_skipped(optimizer))
            return result
        finally:
            _steps_in_scaler = None

    kind.scale, kind.step = watched_scale, watched_step


def _was_skipped(optimizer: Any) -> bool:
    is_hooked = isinstance(optimizer, sys.modules["torch"].optim.Optimizer) and not _has_compiled_step
    return is_hooked and not _steps_in_scaler


def _watch_batches(iterator_class: Any) -> None:
    original = iterator_class.__next__

    @wraps(original)
    def wrapper(self: object) -> object:
        if _is_traced():
            return original(self)
        asked_at = monotonic()
        batch = original(self)
        _count_batch(asked_at)
        return batch

    iterator_class.__next__ = wrapper


@counting.guarded
def _count_batch(asked_at: float) -> None:
    counting.count_progress()
    stats.values[stats.BATCHES] += 1
    stats.values[stats.DATA_WAIT] += monotonic() - asked_at
