"""`logs`: what the workers print, side by side."""

import asyncio
import codecs
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

import click

from trainwarden.api.base import printable
from trainwarden.api.names import PODS
from trainwarden.cli.plugin.session import Session, Worker, reason_of
from trainwarden.cli.plugin.terminal import note
from trainwarden.clients.kube import ApiError, path_of

_COLOURS = ("cyan", "magenta", "green", "yellow", "blue")
_MAX_LINE = 64 * 1024
_MAX_FOLLOWED = 32
_LOOK_SECONDS = 1


@dataclass(frozen=True)
class Request:
    container: str
    workers: tuple[int, ...] = ()
    tail: int | None = None
    since_seconds: int | None = None
    timestamps: bool = False


async def lines_of(session: Session, worker: Worker, query: dict[str, str]) -> AsyncGenerator[str, None]:
    decoder, rest = codecs.getincrementaldecoder("utf-8")("replace"), ""
    async for piece in session.kube.stream(path_of(PODS, *worker.pod.meta.key, "log"), query):
        *lines, rest = (rest + decoder.decode(piece)).split("\n")
        for line in lines:
            yield line
        if len(rest) > _MAX_LINE:  # a progress bar can go on for days without ending its line
            rest = rest[: _MAX_LINE // 2] + rest[-_MAX_LINE // 2 :]
    if rest:
        yield rest


def as_text(line: str) -> str:
    """A progress bar as it was last drawn, and nothing that a terminal would act on."""
    return printable(line.rstrip("\r").rpartition("\r")[2].expandtabs(), _MAX_LINE)


@dataclass
class _Printer:
    session: Session
    request: Request
    labelled: bool
    last_printed: dict[str, str] = field(default_factory=dict)  # the node's timestamp, by the pod's UID

    async def print(self, worker: Worker, *, follow: bool) -> None:
        request, uid = self.request, worker.pod.meta.uid
        query = {"container": request.container, "timestamps": "true", "follow": "true" if follow else ""}
        if resumed := self.last_printed.get(uid, ""):
            query["sinceTime"] = resumed
        else:
            query["tailLines"] = "" if request.tail is None else str(request.tail)
            query["sinceSeconds"] = str(request.since_seconds or "")
        label = click.style(f"[worker {worker.index}] ", fg=_COLOURS[worker.index % len(_COLOURS)])
        async for line in lines_of(self.session, worker, query):
            moment, _, said = line.partition(" ")
            if not moment[:4].isdecimal():  # the kubelet's own remark
                note(line)
            elif moment > resumed:  # `sinceTime` is rounded down to the second
                self.last_printed[uid] = moment
                stamp = f"{as_text(moment)} " if request.timestamps else ""
                click.echo(f"{label if self.labelled else ''}{stamp}{as_text(said)}")


def _has_log(worker: Worker, container: str) -> bool:
    return any(
        each.name == container and (each.running or each.exit_code is not None)
        for each in worker.pod.containers
    )


async def show(session: Session, name: str, request: Request) -> None:
    job = await session.job(name)
    workers = await session.workers(job, request.workers)
    if not any(_has_log(worker, request.container) for worker in workers):
        phase = job.status.phase or "new"
        raise click.ClickException(f"{name} is {phase}, and no pod of it has a {request.container} log")
    printer = _Printer(session, request, labelled=len(workers) > 1)
    for worker in workers:
        with session.reading(f"worker {worker.index}"):
            await printer.print(worker, follow=False)
    if session.unread:
        raise click.ClickException("\n".join(session.unread))


async def follow(session: Session, name: str, request: Request) -> None:
    """Through restarts and new pods, until the job has ended."""
    job = await session.job(name)
    count = len(request.workers) or (job.spec.workers if job.spec else 1)
    if count > _MAX_FOLLOWED:
        raise click.ClickException(f"at most {_MAX_FOLLOWED} workers can be followed; choose with --worker")
    printer = _Printer(session, request, labelled=count > 1)
    streams: dict[str, asyncio.Task[None]] = {}
    read_to_end: set[str] = set()

    async def follow_one(worker: Worker) -> None:
        try:
            await printer.print(worker, follow=True)
        except ApiError as error:
            if error.status == 403:
                raise
            note(f"worker {worker.index}: {reason_of(error)}")
        if not worker.runs(request.container):
            read_to_end.add(worker.pod.meta.uid)

    try:
        while True:
            for uid in [uid for uid, stream in streams.items() if stream.done()]:
                streams.pop(uid).result()
            try:
                job = await session.job(name)
                workers = await session.workers(job, request.workers)
            except ApiError as error:
                if not error.passing:
                    raise
                note(reason_of(error))
            else:
                for worker in workers:
                    uid = worker.pod.meta.uid
                    if _has_log(worker, request.container) and uid not in read_to_end | streams.keys():
                        streams[uid] = asyncio.create_task(follow_one(worker))
                # The stream of a pod on a dead node never ends, but that pod is removed.
                reading = any(worker.pod.meta.uid in streams for worker in workers)
                if job.status.completion_time is not None and not reading:
                    return
            await asyncio.sleep(_LOOK_SECONDS)
    finally:
        for stream in streams.values():
            stream.cancel()
        await asyncio.gather(*streams.values(), return_exceptions=True)
