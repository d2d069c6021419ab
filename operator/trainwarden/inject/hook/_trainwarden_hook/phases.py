"""Says which part of a step a stack belongs to. The hook's thread asks, so a step pays nothing."""

from __future__ import annotations

import os

from . import private, stacks, stats
from .stacks import FrameCopy

_LOADERS = ("/torch/utils/data/dataloader.py", "/tensorflow/python/data/ops/iterator_ops.py")
# Whole names: `train_and_save` is on the stack from start to end.
_SAVERS = frozenset((
    "save", "save_checkpoint", "save_file", "save_model", "save_pretrained", "save_state", "save_state_dict",
    "save_weights", private.SAVE_CHECKPOINT,
))  # fmt: skip
_COUNTERS = {
    stats.PHASE_DATA_WAIT: stats.DATA_SECONDS,
    stats.PHASE_COMMUNICATION: stats.COMMUNICATION_SECONDS,
    stats.PHASE_CHECKPOINT: stats.CHECKPOINT_SECONDS,
}
_LONGEST_SAMPLE = 1.0  # after a longer wait for the GIL, the stack says nothing about that time


def is_blocked(native_id: int) -> bool:
    """On a CPU, that tells a backward pass which waits for other ranks from one which computes."""
    if not (stats.values[stats.IS_SYNCHRONOUS] and stats.values[stats.WORLD_SIZE] > 1):
        return False
    try:
        fd = os.open(f"/proc/self/task/{native_id}/stat", os.O_RDONLY)
        try:
            return os.read(fd, 48).rpartition(b") ")[2].startswith(b"S")
        finally:
            os.close(fd)
    except OSError:
        return False


def phase_of(frames: list[FrameCopy], blocked: bool) -> int:
    for frame in reversed(frames):
        if stacks.is_in(frame.code.co_filename, _LOADERS):
            return stats.PHASE_DATA_WAIT
        if frame.code.co_name in _SAVERS:
            return stats.PHASE_CHECKPOINT
    if blocked and stacks.may_wait_for_ranks(frames):
        return stats.PHASE_COMMUNICATION
    # A GPU's collectives return at once, and a later wait for the GPU may be for them or for any kernel.
    is_in_collective = frames[0].code.co_filename.endswith("/torch/distributed/distributed_c10d.py")
    return stats.PHASE_COMMUNICATION if is_in_collective else stats.PHASE_COMPUTE


def count(phase: int, seconds: float) -> None:
    values = stats.values
    values[stats.PHASE] = phase
    values[stats.SAMPLED_SECONDS] += seconds
    if phase in _COUNTERS:
        values[_COUNTERS[phase]] += min(seconds, _LONGEST_SAMPLE)
