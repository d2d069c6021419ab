"""What a worker has measured of its workload and its model.

`Measurements` is part of `/state`. `GET /measurements` gives a `MeasurementReport`, which adds what is only
displayed. Fields may be added but never changed, and None always means that nothing was measured.
"""

import dataclasses
import json
import math
import typing
from dataclasses import dataclass
from typing import Self

from trainwarden.protocol import replies

PATH = "/measurements"
VERSION = 1
MAX_BYTES = 32 * 1024

MAX_RANKS = 16
MAX_VOLUMES = 8
MAX_LINKS = 8
MAX_ADDRESSES = 12
MAX_REPORTED = 20
MAX_LOSSES = 240
MAX_NAME = 64

_SCHEMA = replies.Schema(
    max_items={
        "ranks": MAX_RANKS, "volumes": MAX_VOLUMES, "links": MAX_LINKS, "addresses": MAX_ADDRESSES,
        "reported": MAX_REPORTED, "losses": MAX_LOSSES,
    },
    max_text=MAX_NAME,
    signed={"loss", "first_loss", "value"},
    shares={
        "data_wait", "communication", "checkpoint", "cpu_wait", "in_collectives", "cpu_throttled", "busy",
        "retransmitted", "best_in_collectives", "best_link_busy",
    },
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class Split:
    """Shares of one rank's time, as its training thread saw them, and its collectives."""

    rank: int = 0
    data_wait: float = 0
    communication: float = 0
    checkpoint: float = 0
    cpu_wait: float | None = None  # ready to run, with no CPU; it can overlap the three above

    # From the flight recorder.
    collectives: float | None = None  # in a step
    collective_bytes: float | None = None  # in a step
    in_collectives: float | None = None  # the share of the time with one unfinished, whatever else goes on

    @property
    def compute(self) -> float:
        return max(0, 1 - self.data_wait - self.communication - self.checkpoint - (self.cpu_wait or 0))


@dataclass(frozen=True, slots=True)
class Link:
    """This worker's TCP connections to one host."""

    peer: str = ""  # an IP address
    sent: float = 0  # bytes a second, like the next
    received: float = 0
    busy: float = 0  # the share of the time with data on its way to the peer
    round_trip: float = 0  # seconds
    retransmitted: float = 0  # share of the segments sent


@dataclass(frozen=True, slots=True)
class VolumeUsage:
    path: str = ""  # where the trainer has it
    latency: float = 0  # seconds: the median of the last probes, or the age of one that has not come back
    holds_checkpoints: bool = False


@dataclass(frozen=True, slots=True)
class Measurements:
    # Over the last `window` seconds. Absent until the attempt has stepped for long enough, and in a pause.
    window: float = 0
    step_seconds: float | None = None
    best_step_seconds: float | None = None  # of any window in this attempt
    ranks: tuple[Split, ...] = ()
    # A GPU works on while its host waits, and hides its collectives: the split is then the host's alone.
    asynchronous: bool = True
    collectives_timed: bool = False  # `in_collectives` begins when the GPU starts one, and not the host
    cpu_wait: float | None = None  # of whichever process waited most, a DataLoader worker included
    cpu_throttled: float | None = None  # share of the periods of the trainer's CPU limit
    links: tuple[Link, ...] = ()  # the busiest first
    addresses: tuple[str, ...] = ()  # this worker's ends of them
    # In the window of the best step.
    best_in_collectives: float | None = None  # the lowest of the ranks
    best_link_busy: float | None = None  # the highest of the links

    # Bytes a second, over the last half minute.
    ethernet_sent: float | None = None
    ethernet_received: float | None = None
    rdma_sent: float | None = None  # of every RDMA device that shows its counters to the pod
    rdma_received: float | None = None
    retransmitted: float | None = None  # share of TCP segments

    volumes: tuple[VolumeUsage, ...] = ()

    # What the ranks do just now, while there is no progress.
    ranks_waiting_for_data: int = 0
    ranks_waiting_for_peers: int = 0
    ranks_elsewhere: int = 0

    # The model. A value that is not finite is None here.
    loss: float | None = None
    first_loss: float | None = None
    gradient_norm: float | None = None
    learning_rate: float | None = None
    non_finite_readings: int = 0
    # Seconds from the first to the latest of an unbroken run of such readings.
    non_finite_for: float = 0
    exploded_for: float = 0
    no_updates_for: float = 0  # a learning rate of next to nothing
    same_loss_for: float = 0

    @classmethod
    def from_json(cls, fields: object) -> Self:
        """Raises ValueError unless all is well typed, in range and bounded."""
        return typing.cast(Self, _SCHEMA.read(cls, fields, "measurements"))


@dataclass(frozen=True, slots=True)
class LossPoint:
    step: int = 0
    loss: float | None = None  # None if it was not finite


@dataclass(frozen=True, slots=True)
class Reported:
    """A number of the script's own, from the progress file or its framework."""

    name: str = ""
    value: float | None = None  # None if it was not finite


def reported_from_json(items: object) -> tuple[Reported, ...]:
    """Raises ValueError unless all is well typed, in range and bounded."""
    return typing.cast(tuple[Reported, ...], _SCHEMA.read(tuple[Reported, ...], items, "reported"))


@dataclass(frozen=True, slots=True)
class MeasurementReport:
    recent: Measurements = Measurements()
    losses: tuple[LossPoint, ...] = ()  # over the whole attempt, thinned evenly, oldest first
    reported: tuple[Reported, ...] = ()

    def encode(self) -> bytes:
        return json.dumps({"version": VERSION, **dataclasses.asdict(self)}, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, reply: bytes) -> Self:
        """Raises ValueError unless the reply is small, well typed and in range."""
        fields = replies.fields_of(reply, MAX_BYTES, VERSION, "the measurements")
        return typing.cast(Self, _SCHEMA.read(cls, fields, "the reply"))


def finite(value: float | None) -> float | None:
    """The value if JSON can carry it, or else None."""
    return value if value is not None and math.isfinite(value) and abs(value) <= replies.MAX_NUMBER else None
