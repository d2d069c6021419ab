"""Asks workers for stacks or a profile: the request goes in an annotation, the answer comes in the log."""

import asyncio
import math
import time
from contextlib import aclosing

import click

from trainwarden.api.trainingjob import TrainingJob
from trainwarden.cli.plugin.logs import lines_of
from trainwarden.cli.plugin.session import Session, Worker
from trainwarden.clients.kube import ApiError
from trainwarden.protocol import profiles, requests, stacks
from trainwarden.protocol.layout import TRAINER

_PATIENCE = 30
_AT_ONCE = 32
_MAX_ANSWER = 2 * profiles.MAX_PROFILE_BYTES


async def running_workers(session: Session, job: TrainingJob, only: tuple[int, ...]) -> list[Worker]:
    watched = job.status.condition("Watched")
    if watched and watched.status == "False":
        raise click.ClickException(f"{job.meta.name} does not have the hook ({watched.reason})")
    workers = await session.workers(job, only)
    if not any(worker.runs() for worker in workers):
        raise click.ClickException(f"{job.meta.name} is {job.status.phase or 'new'}, and no worker runs")
    session.unread += [f"worker {worker.index}: it is not running" for worker in workers if not worker.runs()]
    return [worker for worker in workers if worker.runs()]


async def ask(session: Session, workers: list[Worker], request: requests.Request) -> dict[int, str]:
    """The launcher's lines from each worker that answered."""
    kind, number = ("profile", request.profile) if request.profile else ("dump", request.stacks)
    began, slots, answers = time.monotonic(), asyncio.Semaphore(_AT_ONCE), {}

    async def hear(worker: Worker) -> str:
        since = math.ceil(time.monotonic() - began) + 2
        query = {"container": TRAINER, "follow": "true", "sinceSeconds": str(since)}
        heard, length = [], 0
        async with aclosing(lines_of(session, worker, query)) as lines:
            async for line in lines:
                if stacks.is_ours(line) and (length := length + len(line)) < _MAX_ANSWER:
                    heard.append(line)
                if requests.is_answered(line, kind, number):
                    return "\n".join(heard)
        raise ApiError(0, "it ended before it answered")

    async def ask_one(worker: Worker) -> None:
        with session.reading(f"worker {worker.index}"):
            await session.annotate(worker.pod.meta, {requests.ANNOTATION: request.encode()})
            try:
                async with slots, asyncio.timeout(request.seconds + _PATIENCE):
                    answers[worker.index] = await hear(worker)
            except TimeoutError:
                why = "no answer came. It may be restarting, or serving someone else's request"
                raise ApiError(0, why) from None

    await asyncio.gather(*map(ask_one, workers))
    if not answers:
        raise click.ClickException("\n".join(session.unread))
    return dict(sorted(answers.items()))
