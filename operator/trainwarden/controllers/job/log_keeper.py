"""Copies the end of an attempt's logs into a Secret that lives as long as the TrainingJob."""

import asyncio
import contextlib

from trainwarden.api.job_reasons import JobReason
from trainwarden.api.meta import Meta
from trainwarden.api.names import SECRETS, TRAINING_JOBS
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.clients.logs import Tail
from trainwarden.decisions.job.actions import KeepLogs
from trainwarden.decisions.reporting import Event
from trainwarden.manifests import children as manifests
from trainwarden.protocol.stacks import PREFIX, log_of_attempt, start_line
from trainwarden.runtime.events import EventRecorder

_LINES = 2000
_MAX_FOLLOWED = 6  # each holds one of the connections to the API server
_READ_AT_ONCE = 6
_RETRY_SECONDS = (1, 5, 30)


class LogKeeper:
    def __init__(self, kube: Kube, events: EventRecorder) -> None:
        self._kube, self._events = kube, events
        self._tasks: set[asyncio.Task[None]] = set()
        self._following, self._reading = asyncio.Semaphore(_MAX_FOLLOWED), asyncio.Semaphore(_READ_AT_ONCE)

    async def keep(self, job: Meta, action: KeepLogs) -> None:
        """Returns once the pods may go. What they write while they stop is read in the background."""
        tails = {index: Tail(self._kube, pod, _LINES) for index, pod in action.pods.items()}
        if action.pods_go:
            await asyncio.gather(*map(_read, tails.values()))
        task = asyncio.create_task(self._finish(job, action, tails))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _finish(self, job: Meta, action: KeepLogs, tails: dict[int, Tail]) -> None:
        await asyncio.gather(*(self._follow(tail, action) for tail in tails.values()))
        logs = {index: log_of_attempt(tail.text, action.attempt) for index, tail in tails.items()}
        for pause in _RETRY_SECONDS:
            try:
                await self._kube.create(SECRETS, manifests.logs_secret(job, action.attempt, logs))
            except ApiError as error:
                if error.status != 409 and error.retryable:
                    await asyncio.sleep(pause)
                    continue
                if error.status != 409:  # 409: an earlier try has created it
                    message = f"The logs of attempt {action.attempt} will go with its pods: {error}"
                    await self._events.post(TRAINING_JOBS, job, Event(JobReason.LOGS_NOT_KEPT, message, True))
            return

    async def _follow(self, tail: Tail, action: KeepLogs) -> None:
        if action.stop_seconds and not self._following.locked():
            async with self._following:
                with contextlib.suppress(ApiError):
                    await tail.read(follow_seconds=action.stop_seconds, until=start_line(action.attempt + 1))
        if not tail.text:
            async with self._reading:
                if (error := await _read(tail)) and not tail.text:
                    tail.text = f"{PREFIX}this log could not be read: {error}\n"


async def _read(tail: Tail) -> ApiError | None:
    try:
        await tail.read()
    except ApiError as error:
        return error
    return None
