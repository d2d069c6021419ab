"""Reads and writes files that the trainer could have replaced with anything."""

import os
import stat
from contextlib import suppress


def open_regular(path: str, flags: int = os.O_RDONLY) -> int | None:
    """A descriptor, or None if the path is missing, forbidden, a link, a pipe or the like."""
    try:
        fd = os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError:
        return None
    if stat.S_ISREG(os.fstat(fd).st_mode):
        return fd
    os.close(fd)
    return None


def read_start(path: str, limit: int) -> bytes:
    fd = open_regular(path)
    if fd is None:
        return b""
    try:
        return os.read(fd, limit)
    finally:
        os.close(fd)


def replace(path: str, content: bytes) -> None:
    """All at once, so that no reader sees half of it."""
    staged = f"{path}.new"
    with suppress(FileNotFoundError):
        os.unlink(staged)
    with open(staged, "xb", buffering=0) as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(content)
    os.replace(staged, path)
