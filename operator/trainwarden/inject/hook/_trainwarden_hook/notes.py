"""The hook's reports that are not numbers: small JSON files for the collector, and lines in the pod log."""

from __future__ import annotations

import os
from time import monotonic, time

from . import stats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A test compares these with protocol/saving.py.
SAVE_FAILED = "SaveFailed"
VOLUME_FULL = "VolumeFull"
SAVE_TIMED_OUT = "SaveTimedOut"
RANK_SILENT = "RankDidNotAnswer"
NO_VOLUME = "NoCheckpointVolume"
OUTPUT_ELSEWHERE = "OutputNotOnVolume"
NOT_SUPPORTED = "NotSupported"
NO_CHECKPOINT = "NoCheckpoint"
STARTED_OVER = "StartedOver"
COMMAND_CHANGED = "CommandChanged"
SEVERAL_TRAINERS = "SeveralTrainers"
UNREADABLE = "CheckpointUnreadable"

_MAX_METRICS = 20

_metrics: dict[str, float] = {}


def log(text: str) -> None:
    try:
        os.write(2, f"\n[trainwarden] {ascii(text)[1:-1]}\n".encode())  # a progress bar may have the line
    except OSError:
        return


def write(name: str, value: object) -> None:
    path = stats.path_of(f"{stats.NOTES_DIR}/{name}")
    try:
        with open(f"{path}.{os.getpid()}", "w", encoding="ascii") as file:
            os.fchmod(file.fileno(), 0o644)
            __import__("json").dump(value, file)
        os.rename(f"{path}.{os.getpid()}", path)
    except OSError:
        return
    stats.ring_doorbell()


def read(name: str) -> Any:
    """What any process of this worker has noted in this attempt."""
    try:
        with open(stats.path_of(f"{stats.NOTES_DIR}/{name}"), encoding="ascii") as file:
            return __import__("json").load(file)
    except (OSError, ValueError):
        return None


def problem(name: str, reason: str, message: str) -> None:
    note = {"reason": reason, "message": message}
    if read(name) != note:
        log(message)
        write(name, note)


def checkpoint(name: str, path: str, step: int | None, written: float, seconds: float | None = None) -> None:
    """`written` is by the wall clock, as the index has it."""
    write(
        name, {"path": path, "step": step, "at": monotonic() - max(0, time() - written), "seconds": seconds}
    )
    if name == "saved" and read("failure"):
        write("failure", None)


def metrics(values: dict[str, float]) -> None:
    """Keeps the newest value of each name. Final results come last, so the oldest names are dropped."""
    for name, value in values.items():
        _metrics.pop(name, None)
        _metrics[name] = value
    for name in list(_metrics)[:-_MAX_METRICS]:
        del _metrics[name]
    write("metrics", _metrics)
