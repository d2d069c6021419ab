"""The Python client. docs/python.md is its manual."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar, Unpack

from trainwarden.api.base import printable
from trainwarden.api.job_status import Phase
from trainwarden.api.names import TRAINING_JOBS
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.sdk import background, logs, save, submission, waiting
from trainwarden.sdk.connection import Connection, connect, resolve_context
from trainwarden.sdk.errors import InvalidJob, JobFailed, JobNotFound, TrainwardenError
from trainwarden.sdk.manifests import Sweep
from trainwarden.sdk.results import Checkpoint, Job, LogLine
from trainwarden.sdk.settings import Options

log = logging.getLogger(__name__)

_T = TypeVar("_T")

_BUFFERED_LINES = 1000


class _Buffer(logs.Output):
    def __init__(self, lines: asyncio.Queue[LogLine | None]) -> None:
        self._lines = lines

    async def line(self, line: LogLine, *, is_one_of_several: bool) -> None:
        await self._lines.put(line)

    def note(self, message: str) -> None:
        log.warning("%s", printable(message))


class Client:
    """Acts on TrainingJobs in one namespace, with the rights of your kubeconfig or of the pod it runs in."""

    def __init__(self, namespace: str | None = None, context: str | None = None) -> None:
        self._context, own = resolve_context(context)
        self.namespace = namespace or own

    def submit(self, command: Sequence[str], **options: Unpack[Options]) -> Job:
        """Creates a job, and returns at once."""
        return self._create(submission.prepare(command, {}, options))[0]

    def sweep(self, values: Sweep, command: Sequence[str], **options: Unpack[Options]) -> list[Job]:
        """Creates a job for each combination of values, with each value in a variable of its name."""
        if not values:
            raise InvalidJob("a sweep needs at least one variable")
        return self._create(submission.prepare(command, values, options))

    def status(self, job: str | Job) -> Job:
        return Job.of(self._run(lambda cluster: cluster.job(self._name(job))))

    def jobs(self, selector: str = "") -> list[Job]:
        """All of the namespace, or those that a label selector picks."""
        return list(map(Job.of, self._run(lambda cluster: cluster.jobs(self.namespace, selector))))

    def wait(self, job: str | Job, timeout: float | None = None, *, check: bool = True) -> Job:
        """Until the job has ended. With `check`, one that has failed raises JobFailed."""
        result = self._run(lambda cluster: waiting.until_done(cluster, self._name(job), timeout))
        if check and result.phase == Phase.FAILED:
            raise JobFailed(result)
        return result

    def logs(self, job: str | Job, *, follow: bool = False, worker: int | None = None) -> Iterator[LogLine]:
        """The workers' lines so far. With `follow`, all of them across restarts, until the job has ended."""
        request = logs.LogOptions(workers=() if worker is None else (worker,))
        lines: asyncio.Queue[LogLine | None] = asyncio.Queue(_BUFFERED_LINES)

        async def read(cluster: Connection) -> None:
            await (logs.follow if follow else logs.show)(cluster, self._name(job), request, _Buffer(lines))

        async def read_and_mark_the_end() -> None:
            try:
                await self._connected(read)
            except Exception:
                await lines.put(None)
                raise
            await lines.put(None)

        with background.event_loop() as start:
            reading = start(read_and_mark_the_end())
            while line := start(lines.get()).result():
                yield line
            reading.result()

    def save(self, job: str | Job, timeout: float = 600) -> Checkpoint:
        """Has a running job write a checkpoint, and waits for it. The job trains on."""
        return self._run(lambda cluster: save.save(cluster, self._name(job), timeout))

    def suspend(self, job: str | Job | None = None, *, selector: str = "") -> list[Job]:
        """The jobs save, and give up their GPUs."""
        return self._for_each(job, selector, lambda cluster, each: cluster.set_suspend(each.meta, True))

    def resume(self, job: str | Job | None = None, *, selector: str = "") -> list[Job]:
        return self._for_each(job, selector, lambda cluster, each: cluster.set_suspend(each.meta, False))

    def delete(self, job: str | Job | None = None, *, selector: str = "") -> list[Job]:
        """Their pods, logs and code go with them. Their checkpoints stay."""
        return self._for_each(
            job,
            selector,
            lambda cluster, each: cluster.kube.delete(TRAINING_JOBS, each.meta.key, each.meta.uid),
        )

    def _create(self, prepared: submission.Submission) -> list[Job]:
        created = self._run(lambda cluster: submission.create(cluster, prepared))
        if code := prepared.code:
            level = logging.WARNING if code.keys or code.links else logging.INFO
            log.log(level, "%s", printable(" ".join(code.describe("Sent"))))
        return list(map(Job.of, created))

    def _for_each(
        self,
        job: str | Job | None,
        selector: str,
        act: Callable[[Connection, TrainingJob], Awaitable[TrainingJob | None]],
    ) -> list[Job]:
        if bool(job) == bool(selector.strip()):
            raise TrainwardenError("name a job or give a selector, but not both")

        async def run(cluster: Connection) -> list[Job]:
            found = (
                [await cluster.job(self._name(job))] if job else await cluster.jobs(self.namespace, selector)
            )
            return [Job.of(await act(cluster, each) or each) for each in found]

        return self._run(run)

    async def _connected(self, work: Callable[[Connection], Awaitable[_T]]) -> _T:
        async with connect(self._context) as kube:
            return await work(Connection(kube, self.namespace))

    def _run(self, work: Callable[[Connection], Awaitable[_T]]) -> _T:
        with background.event_loop() as start:
            return start(self._connected(work)).result()

    def _name(self, job: str | Job) -> str:
        if (
            isinstance(job, Job) and job.namespace != self.namespace
        ):  # it would be taken for its namesake here
            raise JobNotFound(f"{job.name} is in namespace {job.namespace}, not in {self.namespace}")
        return job.name if isinstance(job, Job) else job
