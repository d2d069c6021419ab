"""The input and the output of the diagnosis rules."""

from collections.abc import Iterable
from dataclasses import dataclass

from trainwarden.api.diagnosis import Cause
from trainwarden.model.evidence import PodGpus
from trainwarden.protocol.measurements import Measurements, VolumeUsage
from trainwarden.protocol.state import WorkerState


@dataclass(frozen=True, slots=True)
class MeasuredWorker:
    index: int
    name: str  # with its node
    state: WorkerState
    measured: Measurements
    gpus: PodGpus


@dataclass(frozen=True, slots=True)
class ProbableCause:
    cause: Cause
    message: str
    worker: int | None = None


def slowest_volume(volumes: Iterable[VolumeUsage]) -> VolumeUsage:
    return max(volumes, key=lambda volume: volume.latency, default=VolumeUsage())


def format_seconds(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.4g} s"
