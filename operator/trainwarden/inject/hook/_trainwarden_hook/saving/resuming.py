"""Which checkpoint a framework's trainer resumes from, if any."""

from __future__ import annotations

import errno
import os
import re
import sys

from .. import notes
from . import index
from .index import Entry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Output folders are often named after the time of the start.
_TIMESTAMP = re.compile(
    r"20\d\d[-_./]?\d\d[-_./]?\d\d([-_T/ ]{0,2}\d\d([-_:.]?\d\d){1,2})?|(?<!\d)[12]\d{9}(?!\d)"
)
_TRANSIENT_ERRORS = ("out of memory", "OutOfMemory", "MemoryError", "by peer", "NCCL", "Timed out")

_finished: set[str] = set()


def identify(setup: list[Any]) -> str:
    """The same in every attempt for the same trainer, and another for a different one."""
    resume = os.environ.get("TRAINWARDEN_RESUME", "")
    appended = [
        value.replace("$(TRAINWARDEN_RESUME)", resume)
        for name, value in os.environ.items()
        if name.startswith("TRAINWARDEN_RESUME_ARGUMENT_")
    ]
    words = [word.replace(resume, "") if resume else word for word in sys.argv if word not in appended]
    return index.digest(_TIMESTAMP.sub("", ascii([setup, words])))


def note_finished(trainer: str) -> None:
    _finished.add(trainer)
    index.write_text(f"{index.FOLDER}/finished/{trainer}", str(index.START))


def has_finished(trainer: str) -> bool:
    """Whether the trainer has run to its end in this attempt."""
    return trainer in _finished or index.read_text(f"{index.FOLDER}/finished/{trainer}") == str(index.START)


def choose(trainer: str, own_choice: str | None) -> tuple[Entry | None, tuple[str, str] | None]:
    """The checkpoint, or else why there is none. `own_choice` is the script's: a path, or empty for none."""
    if has_finished(trainer):
        index.write_text(f"{index.FOLDER}/repeated/{trainer}", "")
    if not index.IS_RESTART:
        return None, None
    earlier = [each for each in index.entries() if each.is_earlier and each.state != index.KEPT]
    if own_choice is not None:
        known = next(
            (each for each in earlier if own_choice and each.path == os.path.realpath(own_choice)), None
        )
        message = f"The script itself chose to start from {own_choice or 'the beginning'}."
        return known, None if known or not earlier else (notes.STARTED_OVER, message)
    mine = [each for each in earlier if each.trainer == trainer and each.command == index.COMMAND]
    usable = [each for each in mine if each.state == index.WHOLE and each.can_resume]
    if os.path.exists(f"{index.FOLDER}/repeated/{trainer}"):
        return None, (
            notes.SEVERAL_TRAINERS,
            "The script trains several times with the same settings, so their checkpoints cannot be told "
            "apart. Give each its own output folder.",
        )
    unreadable = [each for each in mine if each.state == index.UNREADABLE]
    if usable:
        if unreadable and unreadable[-1].order > usable[-1].order:
            notes.log(f"{_unreadable(unreadable[-1])} An earlier one is used.")
        return usable[-1], None
    if unreadable:
        return None, (notes.UNREADABLE, _unreadable(unreadable[-1]))
    return None, _why_none(earlier, mine)


def note_error(entry: Entry, error: BaseException, loaders: tuple[str, ...]) -> None:
    """Marks the checkpoint unreadable if it caused the error, so that the next attempt tries another."""
    trace, names = error.__traceback__, []
    while trace:
        names.append(trace.tb_frame.f_code.co_name)
        trace = trace.tb_next
    text = " ".join(f"{type(error).__name__}: {error}".split())
    is_transient = getattr(error, "errno", 0) in (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN)
    is_transient = (
        is_transient or not isinstance(error, Exception) or any(sign in text for sign in _TRANSIENT_ERRORS)
    )
    if not is_transient and any(name.startswith(loaders) for name in names):
        entry.state, entry.details = index.UNREADABLE, {"error": text[:200]}
        index.put(entry)
        notes.problem("not_resumed", notes.UNREADABLE, _unreadable(entry))


def set_aside_unfinished(_: object) -> None:
    """A script that looks for its own newest checkpoint would take one that was only half written."""
    for entry in index.entries() if index.IS_RESTART else []:
        if entry.is_earlier and entry.state == index.WRITING:
            try:
                os.rename(entry.path, f"{index.partial_folder('unfinished')}/{index.digest(entry.path)}")
            except OSError:
                continue  # another rank was quicker
            index.forget(entry.path)
            notes.log(f"{entry.path} was only half written, and has been moved out of the way")


def _unreadable(entry: Entry) -> str:
    return f"The checkpoint {entry.path} does not load ({entry.details.get('error')})."


def _why_none(earlier: list[Entry], mine: list[Entry]) -> tuple[str, str]:
    if mine:
        return notes.NO_CHECKPOINT, "The checkpoints of earlier attempts have the weights only."
    if earlier and all(each.command != index.COMMAND for each in earlier):
        message = f"command or args have changed, so {earlier[-1].path} is not resumed from unasked."
        return notes.COMMAND_CHANGED, message
    if earlier and not os.path.isdir(f"{index.FOLDER}/finished"):
        return notes.STARTED_OVER, f"{earlier[-1].path} was written with another model, data or settings."
    return notes.NO_CHECKPOINT, "No earlier attempt of this run has left a whole checkpoint for this trainer."
