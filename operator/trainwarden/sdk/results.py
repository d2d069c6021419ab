"""What the client returns."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from trainwarden.api.job_reasons import JobCondition
from trainwarden.api.job_status import Phase, Progress, TrainingJobStatus
from trainwarden.api.meta import Meta
from trainwarden.api.names import SWEEP_LABEL, SWEEP_VALUES_ANNOTATION
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.api.updating import updated


@dataclass(frozen=True)
class Checkpoint:
    path: str  # as the trainer sees it
    step: int | None


@dataclass(frozen=True)
class LogLine:
    worker: int
    text: str
    time: str = ""  # in RFC 3339. A stored log has none.

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Job:
    """A TrainingJob as it was when it was read."""

    name: str
    namespace: str
    phase: str
    reason: str
    message: str
    attempt: int
    queue_position: int | None
    step: int | None
    total_steps: int | None
    loss: float | None
    metrics: Mapping[str, float]
    checkpoint: Checkpoint | None
    sweep: str | None
    values: Mapping[str, str]  # its part of the sweep

    @property
    def done(self) -> bool:
        return self.phase in (Phase.SUCCEEDED, Phase.FAILED)

    @classmethod
    def of(cls, job: TrainingJob) -> Self:
        status, saved = job.status, job.status.checkpoints
        if status.phase is Phase.SUSPENDED and job.spec and not job.spec.suspend:  # only just resumed
            status = updated(status, phase=Phase.PENDING, reason=None)
        progress = status.progress or Progress()
        return cls(
            name=job.meta.name,
            namespace=job.meta.namespace,
            phase=str(status.phase or Phase.PENDING),
            reason=status.reason or "",
            message=job.problem or _message(status),
            attempt=status.attempt,
            queue_position=status.queue_position,
            step=progress.step,
            total_steps=progress.total_steps,
            loss=progress.loss,
            metrics=progress.metrics or {},
            checkpoint=Checkpoint(saved.path, saved.step) if saved and saved.path else None,
            sweep=job.meta.labels.get(SWEEP_LABEL),
            values=sweep_values(job.meta),
        )


def sweep_values(job: Meta) -> dict[str, str]:
    with suppress(ValueError, AttributeError, RecursionError):  # anyone may have edited it
        values = json.loads(job.annotations.get(SWEEP_VALUES_ANNOTATION, "{}"))
        return {name: str(value) for name, value in values.items()}
    return {}


def _message(status: TrainingJobStatus) -> str:
    """Of the condition that explains the phase."""
    if status.completion_time is not None:
        kind = JobCondition.FAILED if status.phase is Phase.FAILED else JobCondition.COMPLETE
        return next((each.message for each in status.conditions if each.type == kind), "")
    return next((each.message for each in status.conditions if each.reason == status.reason), "")
