"""What a thread's stack says: whose code it is in, and what kind of work that is."""

from __future__ import annotations

import _thread
import gc
import os
import sys
from functools import lru_cache
from types import FrameType

from . import private, source, stats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
_NOT_THE_USERS = ("-packages/", "/_trainwarden_hook/", "/torchinductor_")
_FRAMEWORKS = (
    "torch", "transformers", "accelerate", "trl", "deepspeed", "lightning", "pytorch_lightning",
    "lightning_fabric", "jax", "keras", "tensorflow", "numpy", "tqdm", "_trainwarden_hook",
)  # fmt: skip
_COLLECTIVES = (
    "/torch/distributed/distributed_c10d.py",
    "/torch/distributed/_functional_collectives.py",
    "/torch/distributed/rendezvous.py",
    "/torch/distributed/utils.py",
    "/torch/nn/parallel/distributed.py",
    "/deepspeed/comm/",
    "/horovod/",
    "/jax/_src/distributed.py",
)
_AUTOGRAD = ("/torch/autograd/__init__.py", "/torch/autograd/graph.py")
# Work that may wait call_safely, and for long, on another process or machine.
_COMPILERS = (
    "/torch/_dynamo/convert_frame.py",
    "/torch/_inductor/compile_fx.py",
    "/torch/_inductor/async_compile.py",
    "/torch/utils/cpp_extension.py",
    "/triton/compiler/",
    "/triton/runtime/autotuner.py",
    "/jax/_src/compiler.py",
)
_SAVERS = ("/torch/serialization.py", "/torch/distributed/checkpoint/", "/orbax/", "/huggingface_hub/")
_SAVING_WORDS = frozenset(("save", "upload"))
# A collective on a GPU returns at once, and the rank then spins in whichever of these comes next.
_GPU_WAITS = frozenset((
    "item", "cpu", "cuda", "to", "tolist", "numpy", "copy_", "float", "int", "bool", "isnan", "isinf",
    "isfinite", "nonzero", "synchronize", private.CUDA_SYNCHRONIZE, "run_backward",
))  # fmt: skip
_QUICK_CALLS = frozenset((
    "print", "super", "type", "len", "isinstance", "append", "format", "info", "log", "detach", "mean", "sum",
    "all", "any", "clone",
))  # fmt: skip


class FrameCopy:
    """A copy. The frame itself would keep its tensors alive while we read files."""

    __slots__ = ("code", "is_new", "line", "offset", "owner")

    def __init__(self, frame: FrameType) -> None:
        self.code, self.line, self.offset = frame.f_code, frame.f_lineno or 0, frame.f_lasti
        self.is_new = True
        self.owner: Any = None


def threads() -> dict[int, FrameType]:
    """The innermost frame of every thread but the caller's."""
    # Python 3.11 deadlocks if a collection begins inside this call.
    pause_gc = sys.version_info[:2] == (3, 11) and gc.isenabled()
    if pause_gc:
        gc.disable()
    try:
        found = sys._current_frames()
    finally:
        if pause_gc:
            gc.enable()
    del found[_thread.get_ident()]  # this very frame would tie them all into a cycle
    return found


def frames_of(frame: FrameType | None, *, detailed: bool = False) -> list[FrameCopy]:
    """Innermost first. With `detailed`, also finds which frames are new since the last such call."""
    frames = []
    while frame is not None:
        frames.append(copy := FrameCopy(frame))
        if detailed:
            # Tells one long call from many short ones, by a mark that only a debugger would read.
            copy.is_new = frame.f_trace_lines
            if frame.f_trace is None:
                frame.f_trace_lines = False
            # Asking for a frame's variables keeps them alive, which these two can afford.
            if copy.code.co_name in ("join", private.RUN_EVENT_LOOP) and is_standard(copy.code.co_filename):
                copy.owner = frame.f_locals.get("self")
        frame = frame.f_back
    return frames


def owner_of(frames: list[FrameCopy], method: str) -> Any:
    """The thread that is being joined, or the event loop that runs."""
    return next((frame.owner for frame in frames if frame.code.co_name == method), None)


def has_frame_in(frames: list[FrameCopy], places: tuple[str, ...]) -> bool:
    return any(is_in(frame.code.co_filename, places) for frame in frames)


def is_compiling(frames: list[FrameCopy]) -> bool:
    return has_frame_in(frames, _COMPILERS)


def is_saving(frames: list[FrameCopy]) -> bool:
    names = (frame.code.co_name for frame in frames)
    return has_frame_in(frames, _SAVERS) or any(_SAVING_WORDS & set(name.split("_")) for name in names)


def is_waiting_for_data(frames: list[FrameCopy]) -> bool:
    codes = (frame.code for frame in frames)
    return any(
        code.co_name == private.GET_DATA and code.co_filename.endswith("/dataloader.py") for code in codes
    )


def is_in_collective(frames: list[FrameCopy]) -> bool:
    return is_in(frames[0].code.co_filename, _COLLECTIVES)


def may_wait_for_ranks(frames: list[FrameCopy]) -> bool:
    """Whether the call is one in which a rank that is blocked waits for the others."""
    code = frames[0].code
    is_backward = code.co_name.endswith("backward") and is_in(code.co_filename, _AUTOGRAD)
    return is_in_collective(frames) or (
        stats.values[stats.WORLD_SIZE] > 1
        and not is_standard(code.co_filename)
        and (is_backward or source.names_called(line_of(frames[0])) - _QUICK_CALLS == {"wait"})
    )


def may_wait_for_gpu(frames: list[FrameCopy]) -> bool:
    """Only if nothing else on the line could take long."""
    line = "" if is_standard(frames[0].code.co_filename) else line_of(frames[0])
    names = source.names_called(line) - _QUICK_CALLS
    return bool(names) and names <= _GPU_WAITS and "@" not in line


def line_of(frame: FrameCopy) -> str:
    return source.text_at(frame.code.co_filename, frame.line)


def caller_depth(frames: list[FrameCopy]) -> int:
    """Of the innermost frame that is not the standard library's."""
    return next((depth for depth, each in enumerate(frames) if not is_standard(each.code.co_filename)), 0)


def place_of(frames: list[FrameCopy]) -> str:
    """The user's innermost line, and the library function that it called."""
    ownership = [_ownership(frame.code.co_filename) for frame in frames]
    depth = ownership.index(max(ownership))
    code = frames[depth].code
    names = [each.code.co_name for each in frames[:depth]]
    called = [name for name in names if not name.startswith(("_", "<", "wrap"))]
    callee = f" ({called[-1][:40]})" if called else ""
    return f"{code.co_filename[-120:]}:{frames[depth].line} in {code.co_name[:60]}{callee}"


@lru_cache(maxsize=1024)
def _ownership(file: str) -> int:
    """2 for the user's own file, 1 for a package that may be theirs, and 0 for a framework's."""
    folders = [getattr(sys.modules.get(name), "__dict__", {}).get("__path__") for name in _FRAMEWORKS]
    is_framework = any(file.startswith(f"{path[0]}/") for path in folders if type(path) is list and path)
    if is_framework or is_standard(file) or (file.startswith("<") and file not in ("<string>", "<stdin>")):
        return 0
    return 1 if is_in(file, _NOT_THE_USERS) else 2


def describe(threads: dict[int, FrameType]) -> str:
    """In faulthandler's format, so that the launcher reads both alike."""
    lines = []
    for thread, top in threads.items():
        lines.append(f"Thread 0x{thread:016x} (most recent call first):")
        for frame in frames_of(top)[:100]:
            code = frame.code
            lines.append(f'  File "{code.co_filename[:500]}", line {frame.line} in {code.co_name[:200]}')
    return "".join(line.replace("\n", "?") + "\n" for line in lines)


@lru_cache(maxsize=4096)
def is_in(file: str, places: tuple[str, ...]) -> bool:
    return any(place in file for place in places)


def is_standard(file: str) -> bool:
    return file.startswith("<frozen ") or (file.startswith(_STANDARD_LIBRARY) and "-packages/" not in file)
