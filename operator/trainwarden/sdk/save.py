"""Asks a running job for a checkpoint, and waits for it."""

import asyncio
import time

from trainwarden.api.base import format_duration
from trainwarden.api.job_reasons import JobCondition
from trainwarden.api.job_status import Phase, TrainingJobStatus
from trainwarden.api.names import SAVE_ANNOTATION
from trainwarden.protocol.saving import FAILURES
from trainwarden.sdk.connection import Connection
from trainwarden.sdk.errors import TrainwardenError, WaitTimeout
from trainwarden.sdk.results import Checkpoint

_POLL_SECONDS = 0.5


async def save(cluster: Connection, name: str, wait_seconds: float) -> Checkpoint:
    job = await cluster.job(name)
    if job.status.phase is not Phase.RUNNING:
        raise TrainwardenError(f"{name} is {job.status.phase or 'new'}, so it has nothing to save")
    if job.spec and not job.spec.save_seconds:
        cause = "checkpoints.save is Never" if job.spec.checkpoints else "it has no spec.checkpoints"
        raise TrainwardenError(f"{name} does not save on demand: {cause}")
    await cluster.request(job, SAVE_ANNOTATION)
    deadline, accepted = time.monotonic() + wait_seconds, False
    while time.monotonic() < deadline:
        status = (await cluster.job(name)).status
        if status.attempt != job.status.attempt or status.completion_time is not None:
            raise TrainwardenError(f"attempt {job.status.attempt} of {name} ended before it had saved")
        accepted = status.save_request not in (None, job.status.save_request)
        if accepted and status.current.save_answered >= status.current.save > job.status.current.save:
            return _saved(status)
        if accepted and not status.current.saves_on_demand:
            raise TrainwardenError(
                f"{name} cannot save now: only Hugging Face Trainer, Lightning and Keras save on demand, "
                "from their first step to their last"
            )
        await asyncio.sleep(_POLL_SECONDS)
    unseen = "has not got the request; `kubectl trainwarden doctor` checks the operator"
    state = "has not saved yet" if accepted else unseen
    raise WaitTimeout(f"after {format_duration(wait_seconds)}, {name} {state}")


def _saved(status: TrainingJobStatus) -> Checkpoint:
    saving, saved = status.condition(JobCondition.SAVING), status.checkpoints
    if saving and saving.reason in FAILURES:
        raise TrainwardenError(saving.message)
    assert saved is not None
    return Checkpoint(saved.path or "", saved.step)
