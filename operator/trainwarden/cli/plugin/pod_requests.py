"""Requests stacks or a profile from workers, by a pod annotation. The answer comes in the pod's log."""

import asyncio
import itertools
import math
import time
from contextlib import aclosing, suppress

import click

from trainwarden.api.job_reasons import JobCondition
from trainwarden.cli.plugin.session import Session
from trainwarden.clients.kube import ApiError
from trainwarden.clients.logs import stream_lines
from trainwarden.protocol import profiles, requests, stacks
from trainwarden.protocol.layout import TRAINER
from trainwarden.sdk.connection import WorkerPod

# A kubelet that misses an annotation sees it at its next sync, in up to 90 s, or after 2 minutes of back-off.
_TIMEOUT = 130
_NUDGE_SECONDS = 5
_NUDGE_ANNOTATION = f"{requests.ANNOTATION}-nudge"
_MAX_STREAMS = 32
_MAX_ANSWER = 2 * profiles.MAX_PROFILE_BYTES


async def workers_with_hook(session: Session, name: str, only: tuple[int, ...]) -> list[WorkerPod]:
    """Raises ClickException if none of them could answer."""
    job = await session.job(name)
    watched = job.status.condition(JobCondition.WATCHED)
    if watched and watched.status == "False":
        raise click.ClickException(f"{name} does not have the hook ({watched.reason})")
    workers = await session.workers(job, only)
    if not any(worker.is_running() for worker in workers):
        raise click.ClickException(f"{name} is {job.status.phase or 'new'}, and no worker is running")
    return workers


async def send(session: Session, workers: list[WorkerPod], request: requests.PodRequest) -> dict[int, str]:
    """The launcher's lines from each worker that answered."""
    kind, number = ("profile", request.profile) if request.profile else ("dump", request.stacks)
    timeout = request.seconds + _TIMEOUT
    began, slots, answers = time.monotonic(), asyncio.Semaphore(_MAX_STREAMS), {}

    async def read_answer(worker: WorkerPod) -> str:
        since = math.ceil(time.monotonic() - began) + 2
        query = {"container": TRAINER, "follow": "true", "sinceSeconds": str(since)}
        answer, length = [], 0
        async with aclosing(stream_lines(session.kube, worker.pod.meta, query)) as lines:
            async for line in lines:
                if stacks.is_trainwarden_line(line) and (length := length + len(line)) < _MAX_ANSWER:
                    answer.append(line)
                if requests.is_answered(line, kind, number):
                    return "\n".join(answer)
        raise ApiError(0, "it ended before it answered")

    async def nudge(worker: WorkerPod) -> None:
        """Any change to a pod makes its kubelet sync it, and so update its downward API volume."""
        for count in itertools.count(1):
            await asyncio.sleep(_NUDGE_SECONDS + request.seconds * (count == 1))
            with suppress(ApiError):
                await session.annotate(worker.pod.meta, {_NUDGE_ANNOTATION: f"{number}.{count}"})

    async def send_one(worker: WorkerPod) -> None:
        with session.best_effort(f"worker {worker.index}"):
            await session.annotate(worker.pod.meta, {requests.ANNOTATION: request.encode()})
            async with slots:
                nudging = asyncio.create_task(nudge(worker))
                try:
                    answers[worker.index] = await asyncio.wait_for(read_answer(worker), timeout)
                except TimeoutError:
                    why = "no answer. It may be restarting, or serving someone else's request"
                    raise ApiError(0, why) from None
                finally:
                    nudging.cancel()

    session.unread += [f"worker {each.index}: it is not running" for each in workers if not each.is_running()]
    await asyncio.gather(*(send_one(worker) for worker in workers if worker.is_running()))
    if not answers:
        raise click.ClickException("\n".join(session.unread))
    return dict(sorted(answers.items()))
