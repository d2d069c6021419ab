"""Counts optimizer steps and DataLoader batches. Nothing is hooked on a module: that breaks torch.compile."""

from __future__ import annotations

import sys
from _weakref import ref
from functools import partial, wraps
from time import monotonic
from types import CodeType

from . import counting, record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

torch: Any = None
_loss: Any = None  # kept from the backward pass until the step, when a reading is due
_passed_over_loss = False  # this step's, as no reading was due yet
_has_compiled_step = False
_optimizers: dict[int, ref[Any]] = {}  # all that have stepped


def _is_traced() -> bool:
    """Replaced by PyTorch's own, which is true only in the copy of our code that the compiler traces."""
    return False


def attach(module: Any) -> None:
    global torch, _is_traced
    torch = module
    _is_traced = (
        getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None)
        or getattr(torch._utils, "is_compiling", None)
        or _is_traced
    )
    register = getattr(sys.modules["torch.optim.optimizer"], "register_optimizer_step_post_hook", None)
    if register is None:  # before PyTorch 2.0
        return
    register(_after_step)
    _watch_batches(torch.utils.data.dataloader._BaseDataLoaderIter)
    _watch_replays(torch.cuda.CUDAGraph)
    _watch_loss(torch.autograd, "backward", position=0)
    if register_builtin := getattr(sys.modules.get("torch.jit._builtins"), "_register_builtin", None):
        register_builtin(torch.autograd.backward, "aten::backward")  # TorchScript knows it by its identity
    # The scaler sees the loss first, and unscaled.
    _watch_loss(getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler, "scale", position=1)
    record.values[record.IS_ATTACHED] = 1


def hide_from_compiler(eval_frame: Any) -> None:
    """After a graph break, the compiler takes up each function that is called next. Not ours, though."""
    codes = [getattr(each, "__wrapped__", each) for each in globals().values()]
    codes = [each.__code__ for each in codes if getattr(each, "__module__", None) == __name__]
    codes.append(counting.guarded.__code__)
    for code in codes:
        eval_frame.skip_code(code)
        codes.extend(inner for inner in code.co_consts if isinstance(inner, CodeType))


def _after_step(optimizer: Any, args: object, kwargs: object) -> None:
    global _has_compiled_step
    if _is_traced():
        # All that compiled code can do without a graph break. The next backward pass counts it.
        _has_compiled_step = True
    else:
        _count_step(optimizer)


@counting.guarded
def _count_step(optimizer: Any) -> None:
    global _loss, _passed_over_loss
    counting.count_step()
    if optimizer is not None and id(optimizer) not in _optimizers:
        _optimizers[id(optimizer)] = ref(optimizer, partial(_optimizers.pop, id(optimizer)))
    is_too_late, _passed_over_loss = _passed_over_loss and _loss is None, False
    if counting.is_reading_due() and not is_too_late:
        counting.note_reading()
        loss, _loss = _loss, None
        _read_world()
        # While a CUDA graph is being captured, waiting for the GPU would spoil it.
        if not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
            _read_model(optimizer, loss)
            _read_optimizers()


def _read_world() -> None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        counting.note_world(torch.distributed.get_world_size(), torch.distributed.get_rank())
    else:
        counting.note_world(1)


def _read_model(optimizer: Any, loss: Any) -> None:
    try:
        if loss is not None:
            counting.note_loss(loss.item())
        groups = optimizer.param_groups if optimizer is not None else ()
        weights = [weight for group in groups for weight in group["params"]]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        if gradients and all(map(_is_plain, gradients)):
            norms = torch._foreach_norm([gradient.detach() for gradient in gradients])
            norm = torch.stack([each.to(norms[0].device, torch.float32) for each in norms]).norm()
            record.values[record.GRADIENT_NORM] = norm.item()
            record.values[record.GRADIENT_READINGS] += 1
    except (RuntimeError, TypeError) as error:  # no memory to spare, or a number type without a norm
        if counting.is_from_signal_handler(error):
            raise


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
    record.values[record.IS_SYNCHRONOUS] = devices == {"cpu"} and not torch.cuda.is_initialized()
    rates = [group.get("lr") for group in groups]
    # A rate that is a tensor could mean a wait for the GPU.
    if rates and all(isinstance(rate, (int, float)) for rate in rates):
        counting.note_learning_rate(float(max(rates)))


def _is_plain(tensor: Any) -> bool:
    """Reading a sharded tensor is a collective, and reading one on a TPU a compilation."""
    return (
        type(tensor) is torch.Tensor
        and tensor.device.type in ("cpu", "cuda")
        and tensor.layout is torch.strided
        and tensor.is_floating_point()
    )


def _watch_loss(owner: Any, name: str, position: int) -> None:
    original: Callable[..., object] = getattr(owner, name)

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> object:
        if not _is_traced() and len(args) > position:
            _before_backward(args[position])
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)


@counting.guarded
def _before_backward(tensor: Any) -> None:
    global _loss, _passed_over_loss, _has_compiled_step
    if _has_compiled_step:
        _has_compiled_step = False
        _count_step(None)
    if not counting.is_reading_due():
        _passed_over_loss = True
    elif _loss is None and _is_plain(tensor) and tensor.numel() == 1:
        _loss = tensor.detach()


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
    record.values[record.BATCHES] += 1
    record.values[record.DATA_WAIT] += monotonic() - asked_at


def _watch_replays(graph_class: Any) -> None:
    """A loop captured in a CUDA graph calls its optimizer during the warm-up and never again."""
    original = graph_class.replay
    count = counting.guarded(counting.count_progress)

    @wraps(original)
    def wrapper(*args: object, **kwargs: object) -> object:
        count()
        return original(*args, **kwargs)

    graph_class.replay = wrapper
