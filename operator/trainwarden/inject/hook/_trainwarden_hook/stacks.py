"""Reads a thread's stack and says whether it has moved, and what it is waiting for."""

from __future__ import annotations

import dis
import os
import sys
from functools import lru_cache
from types import CodeType, FrameType

from . import record

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
_COLLECTIVES = (
    "/torch/distributed/",
    "/torch/nn/parallel/distributed.py",
    "/deepspeed/comm/",
    "/horovod/",
    "/jax/_src/distributed.py",
    "/jax/experimental/multihost_utils.py",
)
_AUTOGRAD = ("/torch/autograd/__init__.py", "/torch/autograd/graph.py")
# Work that may wait quietly, and for long, on another process or machine.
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
_CONVERSIONS = frozenset(("float", "int", "bool"))
_TESTED = frozenset(("isnan", "isinf", "isfinite"))  # as in `if torch.isnan(loss)`
_GPU_WAITS = _CONVERSIONS | _TESTED | {"item", "cpu", "tolist", "numpy", "to", "cuda", "_cuda_synchronize"}
_PLAIN_ARGUMENTS = (
    "LOAD_FAST",
    "LOAD_CONST",
    "LOAD_NAME",
    "LOAD_GLOBAL",
    "LOAD_DEREF",
    "KW_NAMES",
    "PUSH_NULL",
)


def frames_of(frame: FrameType | None) -> list[FrameType]:
    """Innermost first."""
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames


def is_compiling(frames: list[FrameType]) -> bool:
    return any(is_in(frame.f_code.co_filename, _COMPILERS) for frame in frames)


def is_saving(frames: list[FrameType]) -> bool:
    return any(
        is_in(frame.f_code.co_filename, _SAVERS)
        or not _SAVING_WORDS.isdisjoint(frame.f_code.co_name.split("_"))
        for frame in frames
    )


def find_wait(frames: list[FrameType]) -> tuple[int, int | None]:
    """What it waits for and, if that wait wakes up to poll, the depth of the frame that does."""
    for depth, frame in enumerate(frames):
        if frame.f_code.co_name == "_get_data" and frame.f_code.co_filename.endswith("/dataloader.py"):
            return record.WAITING_FOR_DATA, depth
    depth = next((depth for depth, frame in enumerate(frames) if not _is_standard(frame.f_code)), 0)
    code, offset = frames[depth].f_code, frames[depth].f_lasti
    if is_in(code.co_filename, _COLLECTIVES):
        return record.WAITING_FOR_RANKS, depth
    if depth > 0:
        return record.WAITING_NOT, None
    called, polled = _calls_at(code, offset)
    if "is_completed" in polled:
        return record.WAITING_FOR_RANKS, 0
    is_backward = code.co_name.endswith("backward") and is_in(code.co_filename, _AUTOGRAD)
    if record.values[record.WORLD_SIZE] > 1 and (
        is_backward or called == "wait" or (called in _GPU_WAITS and _uses_gpu())
    ):
        return record.WAITING_FOR_RANKS, None
    return record.WAITING_NOT, 0 if polled == ("sleep",) else None


def is_new_call(frame: FrameType) -> bool:
    """Tells one long call from many short ones, by a mark on the frame that only a debugger would read.

    Keeping the frame itself would keep its tensors alive.
    """
    is_new = frame.f_trace_lines
    if frame.f_trace is None:
        frame.f_trace_lines = False
    return is_new


def describe(threads: dict[int, FrameType]) -> str:
    """In faulthandler's format, so that the launcher reads both alike."""
    lines = []
    for thread, top in threads.items():
        lines.append(f"Thread 0x{thread:016x} (most recent call first):")
        for frame in frames_of(top)[:100]:
            code = frame.f_code
            lines.append(
                f'  File "{code.co_filename[:500]}", line {frame.f_lineno or 0} in {code.co_name[:200]}'
            )
    return "".join(line.replace("\n", "?") + "\n" for line in lines)


@lru_cache(maxsize=1024)
def is_in(file: str, places: tuple[str, ...]) -> bool:
    return any(place in file for place in places)


def _is_standard(code: CodeType) -> bool:
    return code.co_filename.startswith(_STANDARD_LIBRARY) and "-packages/" not in code.co_filename


def _uses_gpu() -> bool:
    return bool(getattr(sys.modules.get("torch.cuda"), "_initialized", False))


@lru_cache(maxsize=64)
def _calls_at(code: CodeType, offset: int) -> tuple[str, tuple[str, ...]]:
    """What is being called at `offset`, and the waits in the loop around it, if it has nothing else."""
    instructions = list(dis.get_instructions(code))
    called = _callee([each for each in instructions if each.offset <= offset])
    loops = [
        (each.argval, each.offset)
        for each in instructions
        if "JUMP" in each.opname and each.argval <= offset <= each.offset + 2 and each.argval <= each.offset
    ]
    if not loops:
        return called, ()
    start, end = min(loops, key=lambda loop: loop[1] - loop[0])
    body = [each for each in instructions if start <= each.offset <= end]
    waits = tuple(each.argval for each in body if each.argval in ("sleep", "is_completed"))
    calls = [each for each in body if each.opname.startswith("CALL") and "INTRINSIC" not in each.opname]
    return called, waits if len(calls) == len(waits) else ()


def _callee(instructions: list[dis.Instruction]) -> str:
    """Of the call that the last instruction makes, or whose result it tests. Empty unless that is plain."""
    is_test = bool(instructions) and (
        "_IF_" in instructions[-1].opname or instructions[-1].opname == "TO_BOOL"
    )
    earlier = instructions[-2::-1] if is_test else instructions[::-1]
    earlier = [each for each in earlier if each.opname != "EXTENDED_ARG"]
    if not earlier or not earlier[0].opname.startswith(("CALL", "PRECALL")):
        return ""
    for each in earlier[1:]:
        if each.opname in ("LOAD_METHOD", "LOAD_ATTR") or (
            each.opname in ("LOAD_GLOBAL", "LOAD_NAME") and each.argval in _CONVERSIONS
        ):
            return each.argval if is_test == (each.argval in _TESTED) else ""
        if not each.opname.startswith((*_PLAIN_ARGUMENTS, "PRECALL")):
            break
    return ""
