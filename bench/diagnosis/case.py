"""One job with a known fault, or with none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trainwarden.api.diagnosis import Cause
from trainwarden.model.evidence import PodGpus


@dataclass(frozen=True)
class Case:
    truth: Cause
    name: str
    command: Sequence[str | Path] = ()
    from_step: int = 0  # at which the fault begins
    worker: int | None = None  # the one to blame
    workers: int = 2
    ranks_each: int = 1
    read_seconds: float = 0  # of the volume
    megabits: Mapping[int, float] = field(default_factory=dict)  # that a worker can send
    neighbours: Sequence[int] = ()  # for each, the worker on whose core it computes
    computes: bool = False  # so that each worker needs a core to itself
    gpus: Sequence["Case"] = ()  # more cases on the same job, each with `readings`
    readings: Mapping[int, PodGpus] = field(default_factory=dict)  # fake ones, by worker


def megabits(sent_bytes: float, seconds: float) -> float:
    """The rate at which sending that takes so long. Headers add a twentieth."""
    return round(sent_bytes * 1.05 * 8 / 1e6 / seconds, 2)
