"""Reads PyTorch's flight recorder: which collectives this rank has entered, and which have not finished.

PyTorch keeps one buffer for NCCL and RCCL, and one for Gloo. If a dump fails, there is no recorder.
"""

from __future__ import annotations

import os
import sys
from time import monotonic

from . import private, stats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_DUMPS = (private.GLOO_DUMP, private.NCCL_DUMP)
_SIZE_VARIABLES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_SIZE = "2000"  # the default of the versions that have it on
# The summary is cheap. A whole dump takes milliseconds and queries the GPU, so it waits for a stable one.
_STABLE_SECONDS = 3
_MAX_PENDING, _MAX_GROUPS = 4, 12
_SAME_ON_EVERY_RANK = ("all_reduce", "broadcast")  # their tensors' size and type
FAILURES = (AttributeError, KeyError, IndexError, RuntimeError, TypeError, ValueError)

is_capturing = False  # a CUDA graph, which any query of the GPU would invalidate
_is_inherited = False


def switch_on(torch: Any) -> None:
    """Before the first process group is made. A size that the user has set stays, even 0."""
    known = [name for dump, name in zip(_DUMPS, _SIZE_VARIABLES) if private.find(torch, dump)]
    if known and not any(name in os.environ for name in _SIZE_VARIABLES):
        os.environ[known[0]] = _SIZE


def distributed() -> Any:
    """`torch.distributed`, once a process group of this process's own is up."""
    module = sys.modules.get("torch.distributed")
    is_initialized = getattr(module, "is_initialized", None)
    return module if not _is_inherited and is_initialized and is_initialized() else None


def reset_after_fork() -> None:
    """After a fork, the recorder's lock may be held by a thread that is no longer there."""
    global _is_inherited
    _is_inherited = _is_inherited or distributed() is not None


def uses_gpu() -> bool:
    return bool(getattr(sys.modules.get("torch.cuda"), "is_initialized", bool)())


class Collectives:
    """Rows as in protocol/waits.py."""

    def __init__(self) -> None:
        self.pending: list[tuple[object, ...]] = []  # the oldest unfinished one of each group
        self.entered: list[tuple[object, ...]] = []  # the latest of each group
        self.has_gpu_entries = False
        self.blocks_gpu = False  # by a collective, after which any wait for the GPU is a wait for peers


class FlightRecorder:
    def __init__(self) -> None:
        self.changed_at = 0.0
        self._summary: object = None
        self._dump: Collectives | None = None

    def read(self) -> Collectives | None:
        """None until the summary has been unchanged for a while. Empty without a recorder."""
        if not distributed():
            return Collectives()
        try:
            dumps = [dump for path in _DUMPS if (dump := private.find(sys.modules["torch"], path))]
            summary = [dump(False, False) for dump in dumps]
            if summary != self._summary:
                self._summary, self.changed_at, self._dump = summary, monotonic(), None
            if not self._dump and not is_capturing and monotonic() - self.changed_at >= _STABLE_SECONDS:
                select_own_gpu()
                self._dump = _parse_dumps([sys.modules["json"].loads(dump(True, False)) for dump in dumps])
        except FAILURES:
            self._dump = Collectives()
        return self._dump


def select_own_gpu() -> None:
    """A new thread is on device 0, where a first call could make a context in another rank's memory."""
    if uses_gpu():
        torch = sys.modules["torch"]
        has_context = private.find(torch, private.HAS_PRIMARY_CONTEXT)
        torch.cuda.set_device([each for each in range(torch.cuda.device_count()) if has_context(each)][-1])


def _parse_dumps(dumps: list[dict[str, Any]]) -> Collectives:
    found, members = Collectives(), _members()
    entered: dict[str, int] = {}
    pending: dict[str, tuple[object, ...]] = {}
    for entries in (dump.get("entries", []) for dump in dumps):
        backends = set()
        for entry in entries:
            backend, _, operation = entry["profiling_name"].partition(":")
            name, is_p2p = entry["process_group"][0], bool(entry.get("is_p2p"))
            group, sequence = f"{backend}:{name}", 0 if is_p2p else int(entry["collective_seq_id"])
            backends.add(backend)
            entered[group] = max(sequence, entered.pop(group, 0))
            if not entry["retired"] and entry.get("state") != "completed" and group not in pending:
                shape = _shape(entry) if operation in _SAME_ON_EVERY_RANK else ""
                pending[group] = (group, sequence, operation, shape, *members.get(name, (0, 0, 0)))
                found.blocks_gpu |= backend != "gloo" and not is_p2p
        found.has_gpu_entries |= bool(backends - {"gloo"})
        # Only while nothing has been overwritten does the lack of an entry mean that there was none.
        if entries and entries[0]["record_id"] == 0:
            unused = {f"{backend}:{name}": 0 for backend in backends for name in members}
            entered = {**unused, **entered}
    if len(pending) <= _MAX_PENDING:
        found.pending = list(pending.values())
    found.entered = list(entered.items())[-_MAX_GROUPS:]  # type: ignore[assignment]
    return found


def _shape(entry: dict[str, Any]) -> str:
    count = sum(map(elements_of, entry["input_sizes"]))
    return f"{count} x {entry['input_dtypes'][0]}" if entry["input_dtypes"] else ""


def elements_of(sizes: list[int]) -> int:
    elements = 1
    for size in sizes:
        elements *= size
    return elements


def _members() -> dict[str, tuple[int, int, int]]:
    """Of each of this rank's groups: its first rank, how many, and their stride; all 0 if they have none."""
    module, groups = distributed(), {}
    for group, name in dict(private.find(sys.modules["torch"], private.GROUP_NAMES) or {}).items():
        ranks = sorted(module.get_process_group_ranks(group))
        stride = ranks[1] - ranks[0] if len(ranks) > 1 else 1
        is_even = ranks == list(range(ranks[0], ranks[-1] + 1, stride))
        groups[name] = (ranks[0], len(ranks), stride) if is_even else (0, 0, 0)
    return groups


def note_membership() -> None:
    """A process in a process group is a rank, whoever started it and whether or not it has taken a step."""
    module, values = distributed(), stats.values
    if module and values[stats.ROLE] not in (stats.ROLE_LOADER, stats.ROLE_SUPERVISOR):
        try:
            values[stats.RANK], values[stats.WORLD_SIZE] = module.get_rank(), module.get_world_size()
        except FAILURES:  # it has just been destroyed
            return
        values[stats.ROLE] = stats.ROLE_RANK
