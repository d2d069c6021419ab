"""Reads a PyTorch step's loss, gradient norm and learning rate, when a reading is due."""

from __future__ import annotations

import sys
from _weakref import ref
from functools import partial

from . import counting, flight_recorder, private, stats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_LOSSES = 4096
# Each overflow halves the scale, so after this many in a row it is not the scale's fault.
_MAX_OVERFLOWS = 30
_UNKNOWN_SCALERS = ("megatron.core", "apex.amp")  # these multiply the loss out of our sight

_losses: list[tuple[Any, float]] = []  # this step's, each with its weight
_has_skipped_loss = False  # in this step, as no reading was due yet
_overflows = 0
_optimizers: dict[int, ref[Any]] = {}  # all that have stepped


def keep_loss(tensor: Any, weight: float = 1) -> None:
    global _has_skipped_loss
    if _has_skipped_loss or not counting.is_reading_due() or len(_losses) >= _MAX_LOSSES:
        _has_skipped_loss = True
    elif _is_plain(tensor) and tensor.numel() == 1:
        _losses.append((tensor.detach(), weight))


def note_optimizer(optimizer: Any) -> None:
    if id(optimizer) not in _optimizers:
        _optimizers[id(optimizer)] = ref(optimizer, partial(_optimizers.pop, id(optimizer)))


def read_step(optimizer: Any, *, may_overflow: bool = False, was_skipped: bool = False) -> None:
    global _losses, _has_skipped_loss, _overflows
    losses, is_too_late, _losses, _has_skipped_loss = _losses, _has_skipped_loss, [], False
    if is_too_late or not counting.is_reading_due():
        return
    torch = sys.modules["torch"]
    _read_world()
    # While a CUDA graph is being captured, waiting for the GPU would invalidate it.
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return
    if isinstance(optimizer, torch.optim.LBFGS):  # it evaluates one loss many times
        losses = losses[:1]
    loss, norm = _read_model(optimizer, losses)
    has_overflowed = was_skipped or (may_overflow and norm is not None and not norm < float("inf"))
    _overflows = _overflows + 1 if has_overflowed else 0
    if 0 < _overflows < _MAX_OVERFLOWS:
        return
    counting.note_reading()
    if has_overflowed or norm is not None:
        stats.values[stats.GRADIENT_NORM] = float("inf") if has_overflowed or norm is None else norm
        stats.values[stats.GRADIENT_READINGS] += 1
    if loss is not None and not counting.has_own_loss and not any(map(sys.modules.get, _UNKNOWN_SCALERS)):
        counting.note_loss(loss)
    _read_optimizers()


def _read_world() -> None:
    if distributed := flight_recorder.distributed():
        counting.note_world(distributed.get_world_size(), distributed.get_rank())
    else:
        counting.note_world(1)


def _read_model(optimizer: Any, losses: list[tuple[Any, float]]) -> tuple[float | None, float | None]:
    """The sum of the losses that went into the step, and the norm of its gradients."""
    torch, loss = sys.modules["torch"], None
    try:
        if losses and not counting.has_own_loss:
            loss = sum(tensor.item() * weight for tensor, weight in losses)
        groups = optimizer.param_groups if optimizer is not None else ()
        weights = [weight for group in groups for weight in group["params"]]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        foreach_norm = private.find(torch, private.FOREACH_NORM)
        if foreach_norm and gradients and all(map(_is_plain, gradients)):
            norms = foreach_norm([gradient.detach() for gradient in gradients])
            together = torch.stack([each.to(norms[0].device, torch.float32) for each in norms])
            return loss, together.norm().item()
    except (RuntimeError, TypeError) as error:  # no memory to spare, or a number type without a norm
        if counting.is_from_signal_handler(error):
            raise
    return loss, None


def _read_optimizers() -> None:
    """The highest learning rate of all: a part of the model may be frozen on purpose."""
    try:
        groups = [
            group for each in list(_optimizers.values()) for group in getattr(each(), "param_groups", ())
        ]
        devices = {weight.device.type for group in groups for weight in group["params"][:1]}
    except (AttributeError, KeyError, TypeError):
        return  # an optimizer with a layout of its own
    # Offloading keeps the optimizer's weights on the CPU while a GPU computes.
    stats.values[stats.IS_SYNCHRONOUS] = devices == {"cpu"} and not flight_recorder.uses_gpu()
    rates = [group.get("lr") for group in groups]
    # A rate that is a tensor could mean a wait for the GPU.
    if rates and all(isinstance(rate, (int, float)) for rate in rates):
        counting.note_learning_rate(float(max(rates)))


def _is_plain(tensor: Any) -> bool:
    """Reading a sharded tensor is a collective, and reading one on a TPU a compilation."""
    torch = sys.modules["torch"]
    return (
        type(tensor) is torch.Tensor
        and tensor.device.type in ("cpu", "cuda")
        and tensor.layout is torch.strided
        and tensor.is_floating_point()
    )
