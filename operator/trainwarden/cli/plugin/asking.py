"""Asks workers for stacks or a profile: the request goes in an annotation, the answer comes in the log."""

import asyncio
import itertools
import math
import time
from contextlib import aclosing, suppress

import click

from trainwarden.api.trainingjob import TrainingJob
from trainwarden.cli.plugin.session import Session, WorkerPod
from trainwarden.clients.kube import ApiError
from trainwarden.clients.logs import stream_lines
from trainwarden.protocol import profiles, requests, stacks
from trainwarden.protocol.layout import TRAINER

# A kubelet that misses an annotation sees it at its next sync, in up to 90 s, or after 2 minutes of back-off.
_PATIENCE = 130
_NUDGE_SECONDS = 5
_NUDGE_ANNOTATION = f"{requests.ANNOTATION}-nudge"
_AT_ONCE = 32
_MAX_ANSWER = 2 * profiles.MAX_PROFILE_BYTES


async def running_workers(session: Session, job: TrainingJob, only: tuple[int, ...]) -> list[WorkerPod]:
    watched = job.status.condition("Watched")
    if watched and watched.status == "False":
        raise click.ClickException(f"{job.meta.name} does not have the hook ({watched.reason})")
    workers = await session.workers(job, only)
    if not any(worker.runs() for worker in workers):
        raise click.ClickException(f"{job.meta.name} is {job.status.phase or 'new'}, and no worker runs")
    session.unread += [f"worker {worker.index}: it is not running" for worker in workers if not worker.runs()]
    return [worker for worker in workers if worker.runs()]


async def ask(session: Session, workers: list[WorkerPod], request: requests.PodRequest) -> dict[int, str]:
    """The launcher's lines from each worker that answered."""
    kind, number = ("profile", request.profile) if request.profile else ("dump", request.stacks)
    began, slots, answers = time.monotonic(), asyncio.Semaphore(_AT_ONCE), {}

    async def hear(worker: WorkerPod) -> str:
        since = math.ceil(time.monotonic() - began) + 2
        query = {"container": TRAINER, "follow": "true", "sinceSeconds": str(since)}
        heard, length = [], 0
        async with aclosing(stream_lines(session.kube, worker.pod.meta, query)) as lines:
            async for line in lines:
                if stacks.is_ours(line) and (length := length + len(line)) < _MAX_ANSWER:
                    heard.append(line)
                if requests.is_answered(line, kind, number):
                    return "\n".join(heard)
        raise ApiError(0, "it ended before it answered")

    async def nudge(worker: WorkerPod) -> None:
        """Any change to a pod has its kubelet sync it."""
        for count in itertools.count(1):
            await asyncio.sleep(_NUDGE_SECONDS + request.seconds * (count == 1))
            with suppress(ApiError):
                await session.annotate(worker.pod.meta, {_NUDGE_ANNOTATION: f"{number}.{count}"})

    async def ask_one(worker: WorkerPod) -> None:
        with session.reading(f"worker {worker.index}"):
            await session.annotate(worker.pod.meta, {requests.ANNOTATION: request.encode()})
            async with slots:
                nudging = asyncio.create_task(nudge(worker))
                try:
                    answers[worker.index] = await asyncio.wait_for(hear(worker), request.seconds + _PATIENCE)
                except TimeoutError:
                    why = "no answer came. It may be restarting, or serving someone else's request"
                    raise ApiError(0, why) from None
                finally:
                    nudging.cancel()

    await asyncio.gather(*map(ask_one, workers))
    if not answers:
        raise click.ClickException("\n".join(session.unread))
    return dict(sorted(answers.items()))
