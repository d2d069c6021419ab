"""Asks the tracers on the workers' nodes for a trace, by a pod annotation. The answers come as Events."""

import asyncio
import time
from contextlib import suppress

import click

from trainwarden.api.base import Json
from trainwarden.api.names import EVENTS
from trainwarden.cli.plugin import installation
from trainwarden.cli.plugin.session import Session
from trainwarden.clients.kube import ApiError
from trainwarden.model.trace import Recording
from trainwarden.protocol import traces
from trainwarden.protocol.traces import TraceRequest
from trainwarden.sdk.connection import WorkerPod

_START_SECONDS = 15
_POLL_SECONDS = 1


async def start(session: Session, workers: list[WorkerPod], request: TraceRequest) -> list[WorkerPod]:
    """Those whose tracer has begun. Raises ClickException if none has."""
    with suppress(ApiError):  # most users may not look
        if await installation.tracer_namespace(session) is None:
            raise click.ClickException(f"the tracer is off. {installation.ENABLE_TRACER}")

    async def start_one(worker: WorkerPod) -> bool:
        with session.best_effort(f"worker {worker.index}"):
            await session.annotate(worker.pod.meta, {traces.REQUEST_ANNOTATION: request.encode()})
            event = await _wait_for(session, worker, request, _START_SECONDS, either=True)
            if not event:
                why = f"no tracer answered on node {worker.pod.node}. `kubectl trainwarden doctor` says why"
                raise ApiError(0, f"{why}. {installation.ENABLE_TRACER}")
            return True
        return False

    begun = await asyncio.gather(*map(start_one, workers))
    if not any(begun):
        raise click.ClickException("\n".join(session.unread))
    return [worker for worker, has_begun in zip(workers, begun, strict=True) if has_begun]


async def collect(session: Session, workers: list[WorkerPod], request: TraceRequest) -> dict[int, Recording]:
    """By worker. Raises ClickException if there is none."""
    recordings = {}

    async def collect_one(worker: WorkerPod) -> None:
        with session.best_effort(f"worker {worker.index}"):
            event = await _wait_for(session, worker, request, request.seconds + traces.GRACE_SECONDS)
            if not event:
                raise ApiError(0, f"the tracer on node {worker.pod.node} began, but did not finish")
            packed = event["metadata"].get("annotations", {}).get(traces.RECORDING_ANNOTATION, "")
            try:
                recordings[worker.index] = Recording.model_validate_json(traces.unpack(packed))
            except ValueError:
                raise ApiError(
                    0, "its recording cannot be read. Is the plugin older than the tracer?"
                ) from None

    await asyncio.gather(*map(collect_one, workers))
    if not recordings:
        raise click.ClickException("\n".join(session.unread))
    return dict(sorted(recordings.items()))


async def _wait_for(
    session: Session, worker: WorkerPod, request: TraceRequest, seconds: float, *, either: bool = False
) -> Json | None:
    """The last Event, or with `either` also the first. Raises ApiError if it reports a failure."""
    pod, deadline = worker.pod.meta, time.monotonic() + seconds
    while time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
        for last in (True, False) if either else (True,):
            try:
                event = await session.kube.get(
                    EVENTS, (pod.namespace, request.event_name(pod.uid, last=last))
                )
            except ApiError as error:
                if error.retryable:
                    continue
                raise
            if event and event.get("reason") == traces.FAILED:
                raise ApiError(0, str(event.get("message")))
            if event:
                return event
    return None
