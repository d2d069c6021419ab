"""Reads a trainer's log in bounded pieces."""

import asyncio
import codecs
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace

from trainwarden.api.meta import Meta
from trainwarden.api.names import PODS
from trainwarden.clients.kube import Kube, path_of
from trainwarden.protocol.layout import TRAINER

PIECE_BYTES = 512 * 1024
TAIL_BYTES = 256 * 1024
MAX_LINE = 64 * 1024
_TIMEOUT = 5.0
_FIRST_READ_LINES = 200


@dataclass(frozen=True, slots=True)
class Cursor:
    """The last line read. It may yet grow, as a progress bar does, and keeps its timestamp if so."""

    time: str = "1970-01-01T00:00:01Z"
    length: int = 0


@dataclass(frozen=True, slots=True)
class NewLines:
    lines: list[str]  # latest first
    cursor: Cursor
    complete: bool  # whether these are all the lines since the last cursor


class Tail:
    """The end of a log, with each progress bar as it was last drawn."""

    def __init__(self, kube: Kube, pod: Meta, lines: int) -> None:
        self._kube, self._pod, self._lines = kube, pod, lines
        self.text = ""

    async def read(self, *, follow_seconds: float = 0, until: str | None = None) -> None:
        """What had come when the reply broke off, or the time was up, is kept."""
        query = {
            "container": TRAINER,
            "tailLines": str(self._lines),
            "follow": "true" if follow_seconds else "",
        }
        lines: deque[str] = deque()
        size = 0
        try:
            async with (
                asyncio.timeout(follow_seconds or _TIMEOUT),
                aclosing(stream_lines(self._kube, self._pod, query)) as stream,
            ):
                async for line in stream:
                    lines.append(line.rstrip("\r").rpartition("\r")[2][-MAX_LINE:] + "\n")
                    size += len(lines[-1].encode())
                    while size > TAIL_BYTES:
                        size -= len(lines.popleft().encode())
                    if until and line.endswith(until):
                        break
        except TimeoutError:
            return
        finally:
            # For a container that has been removed, the kubelet answers with a line of its own.
            self.text = "".join(lines) if len(lines) > 1 or not self.text else self.text


async def read_tail(kube: Kube, pod: Meta, lines: int) -> str:
    await (tail := Tail(kube, pod, lines)).read()
    return tail.text


async def stream_lines(kube: Kube, pod: Meta, query: dict[str, str]) -> AsyncGenerator[str, None]:
    decoder, rest = codecs.getincrementaldecoder("utf-8")("replace"), ""
    async with aclosing(kube.stream(path_of(PODS, *pod.key, "log"), query)) as pieces:
        async for piece in pieces:
            *lines, rest = (rest + decoder.decode(piece)).split("\n")
            for line in lines:
                yield line
            if len(rest) > MAX_LINE:  # a progress bar can go on for days without ending its line
                rest = rest[: MAX_LINE // 2] + rest[-MAX_LINE // 2 :]
    if rest:
        yield rest


async def read_new_lines(kube: Kube, pod: Meta, cursor: Cursor | None) -> NewLines:
    """Without a cursor, or where lines since then cannot all be had, gives the last lines."""
    if cursor:
        piece = await _read(kube, pod, sinceTime=cursor.time)
        new = _after(cursor, _timestamped(piece))
        if len(piece) < PIECE_BYTES and (new.lines or not await _clock_went_back(kube, pod, cursor)):
            return new
    tail = _timestamped(await _read(kube, pod, tailLines=str(_FIRST_READ_LINES)))
    return replace(_after(cursor or Cursor(), tail, all_new=True), complete=False)


async def _clock_went_back(kube: Kube, pod: Meta, cursor: Cursor) -> bool:
    """Then `sinceTime` hides new lines. Timestamps have a fixed width, so they compare as text."""
    last = _timestamped(await _read(kube, pod, tailLines="1"))
    return bool(last) and last[-1][0] < cursor.time


def _timestamped(piece: bytes) -> list[tuple[str, str]]:
    lines = (line.partition(" ") for line in piece.decode(errors="replace").split("\n"))
    return [(time, text) for time, space, text in lines if space and time[:4].isdecimal()]


def _after(cursor: Cursor, stamped: list[tuple[str, str]], *, all_new: bool = False) -> NewLines:
    """By position where the cursor's own line is there: `sinceTime` is rounded to seconds."""
    known = [number for number, (time, _) in enumerate(stamped) if time == cursor.time]
    if known:
        texts = [stamped[known[-1]][1][cursor.length :], *(text for _, text in stamped[known[-1] + 1 :])]
    else:
        texts = [text for time, text in stamped if all_new or time > cursor.time]
    lines = [part for text in reversed(texts) for part in reversed(text.split("\r")) if part]
    return NewLines(lines, Cursor(stamped[-1][0], len(stamped[-1][1])) if stamped else cursor, complete=True)


async def _read(kube: Kube, pod: Meta, **options: str) -> bytes:
    query = {"container": TRAINER, "timestamps": "true", "limitBytes": str(PIECE_BYTES), **options}
    return await kube.raw_request(
        "GET", path_of(PODS, *pod.key, "log"), query=query, accept="*/*", timeout=_TIMEOUT
    )
