"""Follows the progress file, to which a program in any language appends JSON lines."""

import json
import os
import re
import zlib
from contextlib import suppress
from typing import NamedTuple

from trainwarden.collector.files import open_regular
from trainwarden.protocol.durations import parse_duration
from trainwarden.protocol.measurements import MAX_NAME

_MAX_READ = 32 * 1024  # at a time; in a flood only the newest lines are read
_MAX_LINE = 4096
_TRUNCATE_ABOVE = 1024 * 1024
_MAX_PAUSE = 30 * 86400
_GRADIENT_NORM, _LEARNING_RATE = ("gradient_norm", "grad_norm"), ("learning_rate", "lr")
_KNOWN = frozenset({"step", "total", "loss", "pause", *_GRADIENT_NORM, *_LEARNING_RATE})
_NAME = re.compile(rf"[\w./@-]{{1,{MAX_NAME}}}", re.ASCII)


class Line(NamedTuple):
    step: int | None = None
    total: int | None = None
    loss: float | None = None
    pause: float | None = None
    gradient_norm: float | None = None
    learning_rate: float | None = None
    reported: tuple[tuple[str, float], ...] = ()  # any other numbers


class Position(NamedTuple):
    inode: int = 0
    offset: int = 0
    modified_ns: int = 0
    checksum: int = 0  # of what comes just before the offset


def read_lines(path: str, position: Position) -> tuple[list[Line], Position]:
    """The whole lines that are new since `position`."""
    fd = open_regular(path)
    if fd is None:
        return [], position
    try:
        file = os.fstat(fd)
        # Some programs rewrite the file each time instead of appending.
        is_rewritten = _checksum(fd, position.offset) != position.checksum or (
            file.st_size <= position.offset and file.st_mtime_ns != position.modified_ns
        )
        start = 0 if is_rewritten or file.st_ino != position.inode else position.offset
        start = max(start, file.st_size - _MAX_READ)
        content = os.pread(fd, max(0, file.st_size - start), start)
        *texts, rest = content.split(b"\n")
        if len(rest) > _MAX_LINE or parse_line(rest):  # otherwise it is still being written
            texts, rest = [*texts, rest], b""
        offset = start + len(content) - len(rest)
        position = Position(file.st_ino, offset, file.st_mtime_ns, _checksum(fd, offset))
    finally:
        os.close(fd)
    if file.st_blocks * 512 > _TRUNCATE_ABOVE:
        with suppress(OSError):
            os.truncate(path, 0)
            position = Position()
    return [line for text in texts if (line := parse_line(text))], position


def _checksum(fd: int, offset: int) -> int:
    length = min(offset, _MAX_LINE)
    return zlib.crc32(os.pread(fd, length, offset - length))


def parse_line(text: bytes) -> Line | None:
    text = text.strip(b"\0 \t\r")  # a writer that does not append leaves zeros where the file was truncated
    if not text.startswith(b"{") or len(text) > _MAX_LINE:
        return None
    try:
        fields = json.loads(text, parse_int=float)
    except (ValueError, RecursionError):
        return None
    pause = _pause_seconds(fields.get("pause"))
    if pause is None and fields.get("pause") is not None:
        print(
            f"ignoring a pause that is not a duration such as 90s or 3h: {fields['pause']!a:.60}", flush=True
        )
    if pause is None and fields.keys() == {"pause"}:
        return None
    numbers = {name: value for name, value in fields.items() if type(value) is float}
    return Line(
        _count(numbers.get("step")),
        _count(numbers.get("total")),
        numbers.get("loss"),
        pause,
        gradient_norm=numbers.get(_GRADIENT_NORM[0], numbers.get(_GRADIENT_NORM[1])),
        learning_rate=numbers.get(_LEARNING_RATE[0], numbers.get(_LEARNING_RATE[1])),
        reported=tuple(
            item for item in numbers.items() if item[0] not in _KNOWN and _NAME.fullmatch(item[0])
        ),
    )


def _count(value: object) -> int | None:
    return int(value) if type(value) is float and 0 <= value < 2**53 else None


def _pause_seconds(value: object) -> float | None:
    if isinstance(value, str):
        with suppress(ValueError):
            value = parse_duration(value)
    return min(value, _MAX_PAUSE) if type(value) is float and value >= 0 else None
