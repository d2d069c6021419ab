"""Hard-links the furthest checkpoint before an attempt that did not resume from it can destroy it."""

from __future__ import annotations

import os

from .. import notes
from . import index
from .index import Entry

_LINKED = f"{index.FOLDER}/linked"

_earlier: list[Entry] | None = None
_linked: tuple[str, str] | None = None  # a checkpoint, and the launcher's links to it
_resumed: dict[str, int] = {}  # the step, by trainer


def earlier_entries() -> list[Entry]:
    global _earlier
    if _earlier is None:
        found = index.entries() if index.IS_RESTART else []
        _earlier = [
            each for each in found if each.is_earlier and each.state in (index.WHOLE, index.UNREADABLE)
        ]
    return _earlier


def find_links() -> None:
    """The launcher links the newest checkpoint before each restart, since an `rm` raises no audit event."""
    global _linked
    path = index.read_text(f"{index.FOLDER}/latest")
    for attempt in range(index.START[0], 1, -1) if path and os.path.isdir(_LINKED) else ():
        if index.files_in(links := f"{_LINKED}/{attempt}{path}"):
            _linked = path, links
            break
    if _linked and not os.path.exists(path):
        keep_or_drop_links()


def note_resumed(entry: Entry) -> None:
    if (entry.step or 0) >= _resumed.get(entry.trainer, 0):
        _resumed[entry.trainer] = entry.step or 0
        notes.checkpoint("resumed", entry.path, entry.step, entry.written)
        keep_or_drop_links()


def resumed_step(trainer: str = "") -> int | None:
    """In a plain loop, another rank may have done the loading."""
    note = None if trainer or trainer in _resumed else notes.read("resumed")
    return (note["step"] or 0) if note else _resumed.get(trainer)


def before_destroying(path: str) -> None:
    keep_or_drop_links()
    for entry in earlier_entries():
        if (index.is_within(path, entry.path) or index.is_within(entry.path, path)) and _must_keep(entry):
            _keep(entry, entry.path)


def before_truncating(path: str) -> None:
    """Unlinks a kept file first, or the new content would go into the kept copy too."""
    before_destroying(path)
    if os.path.isfile(path) and os.stat(path).st_nlink > 1 and os.path.isdir(f"{index.FOLDER}/kept"):
        os.unlink(path)


def keep_or_drop_links() -> None:
    global _linked
    if not _linked:
        return
    path, links = _linked
    entry = index.entry_at(path)
    if entry and _must_keep(entry):
        if os.path.exists(path):
            return
        _keep(entry, links)
    _linked = None
    __import__("shutil").rmtree(_LINKED, ignore_errors=True)


def _is_alike(one: Entry, other: Entry) -> bool:
    return (one.trainer, one.command) == (other.trainer, other.command)


def _must_keep(entry: Entry) -> bool:
    step, resumed, present = entry.step or 0, resumed_step(entry.trainer), index.entry_at(entry.path)
    others = [each for each in earlier_entries() if _is_alike(each, entry) and each.state == entry.state]
    return (
        (resumed is None or resumed < step)
        and all(step >= (each.step or 0) for each in others)
        and present is not None
        and present.is_earlier
    )


def _keep(entry: Entry, source: str) -> None:
    """Every rank may do this at once."""
    name = os.path.relpath(entry.path, os.path.realpath(index.VOLUME))
    name = os.path.basename(name) if name.startswith(".") else name
    kept = Entry(
        f"{index.FOLDER}/kept/attempt-{entry.start[0]}/{name}", entry.step, entry.trainer, index.KEPT
    )
    kept.command, kept.start, kept.written = entry.command, entry.start, entry.written
    kept.details = {"was": entry.state}
    known = [each for each in index.entries() if each.details == kept.details and _is_alike(each, kept)]
    if any(each.path == kept.path for each in known):
        return None
    further = [each for each in known if (each.step or 0) > (kept.step or float("inf"))]
    if further:
        return notes.checkpoint("kept", further[-1].path, further[-1].step, further[-1].written)
    for file in index.files_in(source):
        _link(file, kept.path + file[len(source) :])
    index.put(kept)
    for each in known:
        if each.step and each.step < (kept.step or 0):
            index.delete(each.path)
    notes.log(f"this attempt did not go on from {entry.path}, so that is kept as {kept.path}")
    return notes.checkpoint("kept", kept.path, kept.step, kept.written)


def _link(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        os.link(source, target)
    except (FileExistsError, FileNotFoundError):
        return
    except OSError:  # SMB shares and mounted buckets have no hard links
        if not os.path.exists(target):
            __import__("shutil").copyfile(source, target)
