"""Reads a trainer's log in bounded pieces."""

from dataclasses import dataclass

from trainwarden.api.cluster import Meta
from trainwarden.api.names import PODS
from trainwarden.clients.kube import Kube, path_of
from trainwarden.protocol.layout import TRAINER

PIECE_BYTES = 512 * 1024
_TIMEOUT = 5.0
_FIRST_LOOK_LINES = 200


@dataclass(frozen=True, slots=True)
class NewLines:
    lines: list[str]  # latest first
    cursor: str  # the node's timestamp of the latest line
    complete: bool  # whether these are all the lines since the last cursor


async def read_tail(kube: Kube, pod: Meta, lines: int) -> str:
    return (await _read(kube, pod, tailLines=str(lines))).decode(errors="replace")


async def read_new_lines(kube: Kube, pod: Meta, cursor: str | None) -> NewLines:
    """Without a cursor, or when too much has been written since, gives the last lines."""
    piece = await _read(kube, pod, timestamps="true", sinceTime=cursor) if cursor else None
    complete = piece is not None and len(piece) < PIECE_BYTES
    if not complete:
        piece = (
            (piece or b"")
            + b"\n"
            + await _read(kube, pod, timestamps="true", tailLines=str(_FIRST_LOOK_LINES))
        )
    # The timestamps have a fixed width, so they compare as text; `sinceTime` itself is rounded to seconds.
    stamped = [line.partition(" ") for line in (piece or b"").decode(errors="replace").split("\n")]
    new = [
        (time, text)
        for time, _, text in stamped
        if time[:4].isdecimal() and time[-1:] and time > (cursor or "")
    ]
    return NewLines(
        lines=[part for _, text in reversed(new) for part in reversed(text.split("\r")) if part],
        cursor=new[-1][0] if new else cursor or "1970-01-01T00:00:01Z",
        complete=complete,
    )


async def _read(kube: Kube, pod: Meta, **options: str) -> bytes:
    query = {"container": TRAINER, "limitBytes": str(PIECE_BYTES), **options}
    return await kube.raw_request(
        "GET", path_of(PODS, *pod.key, "log"), query=query, accept="*/*", timeout=_TIMEOUT
    )
