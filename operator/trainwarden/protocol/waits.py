"""What a rank waits for: as the hook writes it to its stats file, and as the collector reports it.

The hook's form is rows of cells between tabs, ended by a zero byte:

    place    /app/train.py:58 in step (backward)
    wait     KIND  DETAIL  SINCE  ENDS_AT       (times on the monotonic clock; 0 for none)
    pending  GROUP  SEQUENCE  OPERATION  SHAPE  FIRST  COUNT  STRIDE
    entered  GROUP  SEQUENCE
"""

import dataclasses
import math
import typing
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from trainwarden.protocol import replies

DEADLOCK_SECONDS = 10  # for which the proof of one must stand unchanged

LAST_SEEN = ", last seen"  # ends a detail whose place is from a moment before

MAX_STATES = 64
MAX_RANKS = 256
MAX_TEXT = 400

_MAX_PENDING, _MAX_ENTERED = 4, 12
_SCHEMA = replies.Schema(
    {"waits": MAX_STATES, "ranks": MAX_RANKS, "pending": _MAX_PENDING, "entered": _MAX_ENTERED}, MAX_TEXT
)


class WaitKind(StrEnum):
    """A reader takes any that it does not know for `UNKNOWN`."""

    UNKNOWN = "unknown"
    COMPUTING = "computing"
    IMPORTING = "importing"
    COMPILING = "compiling"
    SAVING = "saving"
    OUTSIDE = "outside"  # a host, storage or another process
    POLLING = "polling"  # in a loop that may be counting, or asking the outside
    LOCK_FILE = "lock_file"
    TIMER = "timer"
    PEERS = "peers"
    DATA = "data"  # from DataLoader workers that cannot go on either
    OWN_JOB = "own_job"  # a lock, a queue or a pipe that no thread is going to release
    HOLDING_GIL = "holding_gil"  # in a call that blocks for good
    STOPPED = "stopped"
    ENDED = "ended"


# A rank in one of these does nothing more unless another rank does.
STUCK = frozenset(
    {WaitKind.PEERS, WaitKind.DATA, WaitKind.OWN_JOB, WaitKind.HOLDING_GIL, WaitKind.STOPPED, WaitKind.ENDED}
)


@dataclass(frozen=True, slots=True)
class Collective:
    """The oldest unfinished operation of a process group."""

    group: str = ""  # the backend and the group's name, such as `nccl:0`
    sequence: int = 0  # 0 for a send or a receive
    operation: str = ""
    shape: str = ""  # only where every rank must have the same
    # The group's ranks. All 0 if they are not evenly spaced.
    first: int = 0
    count: int = 0
    stride: int = 0

    @property
    def members(self) -> range:
        return range(self.first, self.first + self.count * self.stride, self.stride or 1)


@dataclass(frozen=True, slots=True)
class Entered:
    """The latest collective of a process group that the rank has begun."""

    group: str = ""
    sequence: int = 0


@dataclass(frozen=True, slots=True)
class RankWait:
    """The wait of one rank, or of several ranks that wait alike."""

    ranks: tuple[int, ...] = ()  # none for a program that has no rank
    kind: str = WaitKind.UNKNOWN
    detail: str = ""  # follows "rank 3 is"
    place: str = ""
    seconds: float = 0  # observed in this state
    timer: float = 0  # at least this much is left of it
    pending: tuple[Collective, ...] = ()
    entered: tuple[Entered, ...] = ()
    is_elastic: bool = False  # torchrun may restart it

    def redacted(self) -> "RankWait":
        """Without the names of files, functions and hosts, which need the job's token."""
        detail = "waiting for something outside the job" if self.kind == WaitKind.OUTSIDE else self.detail
        return dataclasses.replace(self, detail=detail.removesuffix(LAST_SEEN), place="")


def from_json(waits: object) -> tuple[RankWait, ...]:
    """Raises ValueError unless all is well typed, in range and bounded."""
    found = typing.cast(tuple[RankWait, ...], _SCHEMA.read(tuple[RankWait, ...], waits, "waits"))
    if sum(len(wait.ranks) for wait in found) > MAX_RANKS:
        raise ValueError("there are too many ranks")
    return found


class HookReport(NamedTuple):
    wait: RankWait = RankWait()
    since: float | None = None  # None while it makes progress, so that its wait has not been analysed
    ends_at: float = 0


def from_stats_file(text: bytes) -> HookReport:
    """The trainer can write there too, so this never raises."""
    wait, since, ends_at = RankWait(), None, 0.0
    try:
        for row in text.partition(b"\0")[0].decode("ascii").split("\n")[:-1]:
            match [cell[:MAX_TEXT] for cell in row.split("\t")]:
                case ["place", place]:
                    wait = dataclasses.replace(wait, place=place)
                case ["wait", kind, detail, began, ends]:
                    wait = dataclasses.replace(wait, kind=kind, detail=detail)
                    since, ends_at = float(began), float(ends)
                case ["pending", group, sequence, operation, shape, first, count, stride]:
                    numbers = int(first), int(count), int(stride)
                    pending = Collective(group, int(sequence), operation, shape, *numbers)
                    wait = dataclasses.replace(wait, pending=(*wait.pending, pending))
                case ["entered", group, sequence]:
                    wait = dataclasses.replace(wait, entered=(*wait.entered, Entered(group, int(sequence))))
    except ValueError:
        return HookReport()
    return HookReport(wait, since, ends_at) if math.isfinite((since or 0) + ends_at) else HookReport()
