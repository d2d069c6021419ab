"""Reads the workers' logs, from their pods or from the Secret of an attempt that has ended."""

import asyncio
import base64
import gzip
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from trainwarden.api.job_spec import MAX_WORKERS
from trainwarden.api.names import SECRETS
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.clients.kube import ApiError
from trainwarden.clients.logs import stream_lines
from trainwarden.model import children
from trainwarden.protocol.layout import TRAINER
from trainwarden.sdk.connection import Connection, WorkerPod, describe_error
from trainwarden.sdk.errors import ClusterError, TrainwardenError
from trainwarden.sdk.results import Job, LogLine

MAX_FOLLOWED = 32
# A new job is asked about more often, so that its first lines come soon.
_POLL_SECONDS, _FIRST_POLL_SECONDS, _NEW_SECONDS = 1, 0.25, 30


class Output(ABC):
    @abstractmethod
    async def line(self, line: LogLine, *, is_one_of_several: bool) -> None: ...

    @abstractmethod
    def note(self, message: str) -> None:
        """Something that is no part of the log."""

    def status(self, job: Job) -> None:  # noqa: B027
        """While following: each reading of the job."""


@dataclass(frozen=True)
class LogOptions:
    container: str = TRAINER
    workers: tuple[int, ...] = ()
    tail: int | None = None
    since_seconds: int | None = None
    timestamps: bool = False  # whether they are wanted

    @property
    def needs_live_pod(self) -> bool:
        """A stored log is only the trainer's, and has no timestamps."""
        return self.container != TRAINER or bool(self.since_seconds) or self.timestamps


def last_drawn(line: str) -> str:
    """Only the last state of a progress bar."""
    return line.rstrip("\r").rpartition("\r")[2]


@dataclass
class _Reader:
    cluster: Connection
    request: LogOptions
    output: Output
    several: bool
    last_read: dict[str, str] = field(default_factory=dict)  # the node's timestamp, by the pod's UID

    async def read(self, worker: WorkerPod, *, follow: bool) -> None:
        request, uid = self.request, worker.pod.meta.uid
        query = {"container": request.container, "timestamps": "true", "follow": "true" if follow else ""}
        if resumed := self.last_read.get(uid, ""):
            query["sinceTime"] = resumed
        else:
            query["tailLines"] = "" if request.tail is None else str(request.tail)
            query["sinceSeconds"] = str(request.since_seconds or "")
        async for line in stream_lines(self.cluster.kube, worker.pod.meta, query):
            timestamp, _, content = line.partition(" ")
            if not timestamp[:4].isdecimal():  # a message from the kubelet
                self.output.note(line)
            elif timestamp > resumed:  # `sinceTime` is rounded down to the second
                self.last_read[uid] = timestamp
                found = LogLine(worker.index, last_drawn(content), timestamp)
                await self.output.line(found, is_one_of_several=self.several)


def _has_log(worker: WorkerPod, container: str) -> bool:
    return any(
        each.name == container and (each.running or each.exit_code is not None)
        for each in worker.pod.containers
    )


async def show(cluster: Connection, name: str, request: LogOptions, output: Output) -> None:
    job = await cluster.job(name)
    workers = await cluster.workers(job, request.workers)
    if not any(_has_log(worker, request.container) for worker in workers):
        has_ended = job.status.completion_time is not None
        if not request.needs_live_pod and (has_ended or job.status.history):
            attempt = job.status.attempt if has_ended else job.status.history[-1].attempt
            output.note(f"{name} has no pod with a log. Showing the stored log of attempt {attempt}.")
            return await _show_stored(cluster, job, attempt, request, output)
        phase = job.status.phase or "new"
        raise TrainwardenError(f"{name} is {phase}, and no pod of it has a {request.container} log")
    reader, unread = _Reader(cluster, request, output, several=len(workers) > 1), []
    for worker in workers:
        try:
            await reader.read(worker, follow=False)
        except ApiError as error:
            unread.append(f"worker {worker.index}: {describe_error(error)}")
    if unread:
        raise ClusterError("\n".join(unread))
    return None


async def show_attempt(
    cluster: Connection, name: str, attempt: int | None, request: LogOptions, output: Output
) -> None:
    """`attempt` defaults to the previous one."""
    job = await cluster.job(name)
    current = job.status.attempt
    if (attempt := attempt or current - 1) == current and job.status.completion_time is None:
        return await show(cluster, name, request, output)
    if not 0 < attempt <= current:
        raise TrainwardenError(
            f"{name} is in attempt {current}, so it has no {'such' if attempt else 'earlier'} attempt"
        )
    return await _show_stored(cluster, job, attempt, request, output)


async def _show_stored(
    cluster: Connection, job: TrainingJob, attempt: int, request: LogOptions, output: Output
) -> None:
    secret = await cluster.kube.get(SECRETS, (job.meta.namespace, children.logs_name(job.meta, attempt)))
    if not secret:
        raise TrainwardenError(
            f"no log of attempt {attempt} of {job.meta.name} has been kept: its pods are still stopping, or "
            "they were unreachable or gone when it ended"
        )
    data = secret.get("data") or {}
    kept = [index for index in range(MAX_WORKERS) if children.log_key(index) in data]
    if missing := [index for index in request.workers if index not in kept]:
        known = " and ".join(map(str, kept))
        raise TrainwardenError(f"the log of worker {missing[0]} was not kept, only that of worker {known}")
    for index in request.workers or kept:
        lines = gzip.decompress(base64.b64decode(data[children.log_key(index)])).decode().splitlines()
        for line in lines[max(0, len(lines) - request.tail) if request.tail is not None else 0 :]:
            await output.line(
                LogLine(index, last_drawn(line)), is_one_of_several=len(request.workers or kept) > 1
            )


async def follow(cluster: Connection, name: str, request: LogOptions, output: Output) -> None:
    """Follows the logs across restarts and new pods, until the job has ended."""
    job = await cluster.job(name)
    count = len(request.workers) or (job.spec.workers if job.spec else 1)
    if count > MAX_FOLLOWED:
        raise TrainwardenError(f"at most {MAX_FOLLOWED} workers can be followed; choose with --worker")
    reader = _Reader(cluster, request, output, several=count > 1)
    streams: dict[str, asyncio.Task[None]] = {}
    read_to_end: set[str] = set()
    began = time.monotonic()

    async def follow_one(worker: WorkerPod) -> None:
        try:
            await reader.read(worker, follow=True)
        except ApiError as error:
            if error.status == 403:
                raise
            output.note(f"worker {worker.index}: {describe_error(error)}")
        if not worker.is_running(request.container):
            read_to_end.add(worker.pod.meta.uid)

    try:
        while True:
            for uid in [uid for uid, stream in streams.items() if stream.done()]:
                streams.pop(uid).result()
            try:
                job = await cluster.job(name)
                workers = await cluster.workers(job, request.workers)
            except ApiError as error:
                if not error.retryable:
                    raise
                output.note(describe_error(error))
            else:
                output.status(Job.of(job))
                for worker in workers:
                    uid = worker.pod.meta.uid
                    if _has_log(worker, request.container) and uid not in read_to_end | streams.keys():
                        streams[uid] = asyncio.create_task(follow_one(worker))
                # The stream of a pod on a dead node never ends, but that pod is removed.
                reading = any(worker.pod.meta.uid in streams for worker in workers)
                if job.status.completion_time is not None and not reading:
                    return
            is_new = len(streams) < count and time.monotonic() < began + _NEW_SECONDS
            await asyncio.sleep(_FIRST_POLL_SECONDS if is_new else _POLL_SECONDS)
    finally:
        for stream in streams.values():
            stream.cancel()
        await asyncio.gather(*streams.values(), return_exceptions=True)
