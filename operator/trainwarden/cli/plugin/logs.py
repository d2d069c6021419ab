"""`logs`: the workers' logs, from their pods or from the Secret of an attempt that has ended."""

import asyncio
import base64
import gzip
from dataclasses import dataclass, field

import click

from trainwarden.api.base import printable
from trainwarden.api.job_spec import MAX_WORKERS
from trainwarden.api.names import SECRETS
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.cli.plugin.session import Session, WorkerPod, describe_error
from trainwarden.cli.plugin.terminal import note
from trainwarden.clients.kube import ApiError
from trainwarden.clients.logs import MAX_LINE, stream_lines
from trainwarden.model import children
from trainwarden.protocol.layout import TRAINER

_COLOURS = ("cyan", "magenta", "green", "yellow", "blue")
_MAX_FOLLOWED = 32
_POLL_SECONDS = 1


@dataclass(frozen=True)
class LogOptions:
    container: str
    workers: tuple[int, ...] = ()
    tail: int | None = None
    since_seconds: int | None = None
    timestamps: bool = False

    @property
    def needs_live_pod(self) -> bool:
        """A stored log is only the trainer's, and has no timestamps."""
        return self.container != TRAINER or bool(self.since_seconds) or self.timestamps


def as_text(line: str) -> str:
    """Without control characters, and with only the last state of a progress bar."""
    return printable(line.rstrip("\r").rpartition("\r")[2].expandtabs(), MAX_LINE)


@dataclass
class _Printer:
    session: Session
    request: LogOptions
    labelled: bool
    last_printed: dict[str, str] = field(default_factory=dict)  # the node's timestamp, by the pod's UID

    async def print(self, worker: WorkerPod, *, follow: bool) -> None:
        request, uid = self.request, worker.pod.meta.uid
        query = {"container": request.container, "timestamps": "true", "follow": "true" if follow else ""}
        if resumed := self.last_printed.get(uid, ""):
            query["sinceTime"] = resumed
        else:
            query["tailLines"] = "" if request.tail is None else str(request.tail)
            query["sinceSeconds"] = str(request.since_seconds or "")
        label = _label(worker.index)
        async for line in stream_lines(self.session.kube, worker.pod.meta, query):
            timestamp, _, content = line.partition(" ")
            if not timestamp[:4].isdecimal():  # a message from the kubelet
                note(line)
            elif timestamp > resumed:  # `sinceTime` is rounded down to the second
                self.last_printed[uid] = timestamp
                stamp = f"{as_text(timestamp)} " if request.timestamps else ""
                click.echo(f"{label if self.labelled else ''}{stamp}{as_text(content)}")


def _label(worker: int) -> str:
    return click.style(f"[worker {worker}] ", fg=_COLOURS[worker % len(_COLOURS)])


def _has_log(worker: WorkerPod, container: str) -> bool:
    return any(
        each.name == container and (each.running or each.exit_code is not None)
        for each in worker.pod.containers
    )


async def show(session: Session, name: str, request: LogOptions) -> None:
    job = await session.job(name)
    workers = await session.workers(job, request.workers)
    if not any(_has_log(worker, request.container) for worker in workers):
        has_ended = job.status.completion_time is not None
        if not request.needs_live_pod and (has_ended or job.status.history):
            attempt = job.status.attempt if has_ended else job.status.history[-1].attempt
            note(f"{name} has no pod with a log. Showing the stored log of attempt {attempt}.")
            return await _show_stored(session, job, attempt, request)
        phase = job.status.phase or "new"
        raise click.ClickException(f"{name} is {phase}, and no pod of it has a {request.container} log")
    printer = _Printer(session, request, labelled=len(workers) > 1)
    for worker in workers:
        with session.best_effort(f"worker {worker.index}"):
            await printer.print(worker, follow=False)
    if session.unread:
        raise click.ClickException("\n".join(session.unread))
    return None


async def show_attempt(session: Session, name: str, attempt: int | None, request: LogOptions) -> None:
    """`attempt` defaults to the previous one."""
    job = await session.job(name)
    current = job.status.attempt
    if (attempt := attempt or current - 1) == current and job.status.completion_time is None:
        return await show(session, name, request)
    if not 0 < attempt <= current:
        raise click.ClickException(
            f"{name} is in attempt {current}, so it has no {'such' if attempt else 'earlier'} attempt"
        )
    return await _show_stored(session, job, attempt, request)


async def _show_stored(session: Session, job: TrainingJob, attempt: int, request: LogOptions) -> None:
    secret = await session.kube.get(SECRETS, (job.meta.namespace, children.logs_name(job.meta, attempt)))
    if not secret:
        raise click.ClickException(
            f"no log of attempt {attempt} of {job.meta.name} has been kept: its pods are still stopping, or "
            "they were unreachable or gone when it ended"
        )
    data = secret.get("data") or {}
    kept = [index for index in range(MAX_WORKERS) if children.log_key(index) in data]
    if missing := [index for index in request.workers if index not in kept]:
        known = " and ".join(map(str, kept))
        raise click.ClickException(
            f"the log of worker {missing[0]} was not kept, only that of worker {known}"
        )
    for index in request.workers or kept:
        lines = gzip.decompress(base64.b64decode(data[children.log_key(index)])).decode().splitlines()
        for line in lines[max(0, len(lines) - request.tail) if request.tail is not None else 0 :]:
            click.echo(f"{_label(index) if len(request.workers or kept) > 1 else ''}{as_text(line)}")


async def follow(session: Session, name: str, request: LogOptions) -> None:
    """Follows the logs across restarts and new pods, until the job has ended."""
    job = await session.job(name)
    count = len(request.workers) or (job.spec.workers if job.spec else 1)
    if count > _MAX_FOLLOWED:
        raise click.ClickException(f"at most {_MAX_FOLLOWED} workers can be followed; choose with --worker")
    printer = _Printer(session, request, labelled=count > 1)
    streams: dict[str, asyncio.Task[None]] = {}
    read_to_end: set[str] = set()

    async def follow_one(worker: WorkerPod) -> None:
        try:
            await printer.print(worker, follow=True)
        except ApiError as error:
            if error.status == 403:
                raise
            note(f"worker {worker.index}: {describe_error(error)}")
        if not worker.is_running(request.container):
            read_to_end.add(worker.pod.meta.uid)

    try:
        while True:
            for uid in [uid for uid, stream in streams.items() if stream.done()]:
                streams.pop(uid).result()
            try:
                job = await session.job(name)
                workers = await session.workers(job, request.workers)
            except ApiError as error:
                if not error.retryable:
                    raise
                note(describe_error(error))
            else:
                for worker in workers:
                    uid = worker.pod.meta.uid
                    if _has_log(worker, request.container) and uid not in read_to_end | streams.keys():
                        streams[uid] = asyncio.create_task(follow_one(worker))
                # The stream of a pod on a dead node never ends, but that pod is removed.
                reading = any(worker.pod.meta.uid in streams for worker in workers)
                if job.status.completion_time is not None and not reading:
                    return
            await asyncio.sleep(_POLL_SECONDS)
    finally:
        for stream in streams.values():
            stream.cancel()
        await asyncio.gather(*streams.values(), return_exceptions=True)
