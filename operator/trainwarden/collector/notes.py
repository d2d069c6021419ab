"""Reads what the hook has noted about checkpoints and results. The trainer may have put anything there."""

import dataclasses
import json
import os
from contextlib import suppress
from typing import Any

from trainwarden.collector.files import read_start
from trainwarden.protocol import layout
from trainwarden.protocol.measurements import MAX_NAME, Reported, finite
from trainwarden.protocol.saving import MAX_TEXT, Saving

_MAX_BYTES = 8192
_NAMES = [field.name for field in dataclasses.fields(Saving)]


class Notes:
    def __init__(self, root: str) -> None:
        self._folder = f"{root}/{layout.NOTES_DIR}"
        self._files: dict[str, int] = {}
        self._notes: dict[str, Any] = {}

    def refresh(self) -> None:
        with suppress(OSError), os.scandir(self._folder) as entries:
            # A note is replaced whole, and so by another inode.
            files = {entry.name: entry.inode() for _, entry in zip(range(64), entries, strict=False)}
            if files != self._files:
                self._files, self._notes = files, {name: self._read(name) for name in (*_NAMES, "metrics")}

    def saving(self, now: float) -> Saving:
        fields = {}
        for name in _NAMES:
            with suppress(ValueError, TypeError, OverflowError):
                note = self._notes.get(name)
                fields[name] = getattr(Saving.from_json({name: _as_sent(note, now)}), name)
        return Saving(**fields)

    def metrics(self) -> list[Reported]:
        note = self._notes.get("metrics")
        items = note.items() if isinstance(note, dict) else ()
        return [
            Reported(_plain(name)[:MAX_NAME], finite(value)) for name, value in items if type(value) is float
        ]

    def _read(self, name: str) -> object:
        try:
            return json.loads(read_start(f"{self._folder}/{name}", _MAX_BYTES))
        except (ValueError, RecursionError):
            return None


def _as_sent(note: Any, now: float) -> object:
    if not isinstance(note, dict):
        return note
    fields = {name: _plain(value) if isinstance(value, str) else value for name, value in note.items()}
    return fields | {"age": max(0, now - note.get("at", now))}


def _plain(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text[:MAX_TEXT])
