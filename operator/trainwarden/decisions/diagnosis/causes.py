"""The input and the output of the diagnosis rules."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from trainwarden.api.diagnosis import Cause
from trainwarden.model.evidence import PodGpus
from trainwarden.protocol.measurements import Measurements, Split, VolumeUsage
from trainwarden.protocol.state import WorkerState

# Per step. A toy model loses much of its time to overheads that nobody could remove.
MIN_LOST_SECONDS = 0.005


@dataclass(frozen=True, slots=True)
class MeasuredWorker:
    index: int
    name: str  # with its node
    state: WorkerState
    measured: Measurements
    gpus: PodGpus
    ip: str  # its pod's


class Rank(NamedTuple):
    worker: MeasuredWorker
    split: Split

    @property
    def step_seconds(self) -> float:
        return self.worker.measured.step_seconds or 0

    def __str__(self) -> str:
        return f"rank {self.split.rank} ({self.worker.name})"


@dataclass(frozen=True, slots=True)
class ProbableCause:
    cause: Cause
    message: str
    worker: int | None = None


def slowest_volume(volumes: Iterable[VolumeUsage]) -> VolumeUsage:
    return max(volumes, key=lambda volume: volume.latency, default=VolumeUsage())


def format_seconds(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.4g} s"


def format_rate(bytes_per_second: float) -> str:
    megabytes = bytes_per_second / 1e6
    return f"{megabytes:.3g} MB/s" if megabytes < 999.5 else f"{megabytes / 1000:.3g} GB/s"
