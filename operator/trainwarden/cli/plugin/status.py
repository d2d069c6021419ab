"""`status`: gathers a job's report from its status, its collectors and the operator's GPU readings."""

import asyncio
import dataclasses
import time
from collections.abc import Sequence
from functools import partial

from pydantic import field_serializer
from pydantic.alias_generators import to_camel

from trainwarden.api.base import Model, Time
from trainwarden.api.job_status import Progress, TrainingJobStatus
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.api.updating import updated
from trainwarden.api.vendors import Vendor
from trainwarden.cli.plugin import gpu_readings
from trainwarden.cli.plugin.gpu_readings import Gpu, OperatorReadings
from trainwarden.cli.plugin.session import Session
from trainwarden.clients.kube import ApiError
from trainwarden.decisions.job.goodput import accounted
from trainwarden.protocol import layout, measurements, state
from trainwarden.protocol.measurements import MeasurementReport
from trainwarden.protocol.state import WorkerState
from trainwarden.sdk.connection import WorkerPod, describe_error
from trainwarden.sdk.results import sweep_values

_MAX_SHOWN = 16
_Reply = tuple[WorkerState, MeasurementReport]


class WorkerReport(Model):
    worker: int
    pod: str
    node: str | None = None
    state: str
    step: int | None = None
    total_steps: int | None = None
    quiet_seconds: float | None = None
    gpus: list[Gpu]
    measured: MeasurementReport | None = None

    @property
    def recent(self) -> measurements.Measurements:
        return self.measured.recent if self.measured else measurements.Measurements()

    @field_serializer("measured")
    def _measured(self, report: MeasurementReport | None) -> object:
        return report and _camel_case(dataclasses.asdict(report))


class JobReport(Model):
    namespace: str
    name: str
    created: Time
    worker_count: int | None
    priority_class_name: str | None = None
    values: dict[str, str] | None = None  # its part of a sweep
    problem: str | None
    status: TrainingJobStatus
    workers: list[WorkerReport] | None = None
    unread: list[str] | None = None

    @property
    def progress(self) -> Progress:
        """The workers' step if that is higher: the status lags, but is the only source for `logPattern`."""
        stored = self.status.progress or Progress()
        leading = max(self.workers or (), key=lambda worker: worker.step or 0, default=None)
        if not leading or (leading.step or 0) <= (stored.step or 0):
            return stored
        return updated(stored, step=leading.step, total_steps=leading.total_steps or stored.total_steps)


class JobList(Model):
    items: list[JobReport]


def _camel_case(value: object) -> object:
    if isinstance(value, dict):
        return {to_camel(name): _camel_case(inner) for name, inner in value.items() if inner is not None}
    return [_camel_case(each) for each in value] if isinstance(value, tuple) else value


def from_status(job: TrainingJob) -> JobReport:
    status, placement = job.status, job.status.placement
    if status.goodput and job.spec and status.completion_time is None:
        # The operator updates goodput only along with other changes, so bring it up to date.
        status = updated(status, goodput=accounted(status, status, job.spec, time.time()))
    return JobReport(
        namespace=job.meta.namespace,
        name=job.meta.name,
        created=job.meta.created,
        worker_count=placement.workers if placement else job.spec.workers if job.spec else None,
        priority_class_name=(job.spec.priority_class or None) if job.spec else None,
        values=sweep_values(job.meta) or None,
        problem=job.problem or None,
        status=status,
    )


async def gather_list(session: Session, namespace: str, selector: str = "") -> JobList:
    return JobList(items=[from_status(job) for job in await session.jobs(namespace, selector)])


async def gather(session: Session, name: str, only: tuple[int, ...]) -> JobReport:
    job, workers = await session.job(name), []
    with session.best_effort("its pods"):
        workers = await session.workers(job, only)
    if not only:
        workers = _most_relevant(workers, job.status.diagnosis.worker if job.status.diagnosis else None)
    collectors = asyncio.gather(*(_read_collector(session, worker) for worker in workers))
    readings, replies = await asyncio.gather(_read_gpus(session, job, workers), collectors)
    held, reports = readings.by_pod(), []
    errors: dict[str, list[str]] = {}
    for worker, reply in zip(workers, replies, strict=True):
        report = WorkerReport(
            worker=worker.index,
            pod=worker.pod.meta.name,
            node=worker.pod.node or None,
            state=_state_of(worker),
            gpus=held.get(worker.pod.meta.key, []),
        )
        if isinstance(reply, tuple):
            latest, measured = reply
            quiet = latest.quiet if latest.has_signal else None
            report = updated(
                report,
                step=latest.step,
                total_steps=latest.total_steps,
                quiet_seconds=quiet,
                measured=measured,
            )
        elif isinstance(reply, str):
            errors.setdefault(reply, []).append(str(worker.index))
        reports.append(report)
    unread = [f"the collector of worker {', '.join(who)}: {why}" for why, who in errors.items()]
    return updated(from_status(job), workers=reports, unread=session.unread + unread)


def _most_relevant(workers: Sequence[WorkerPod], blamed: int | None) -> list[WorkerPod]:
    """Prefers the blamed worker, then those that are not running."""
    chosen = sorted(workers, key=lambda worker: (worker.index != blamed, worker.is_running()))[:_MAX_SHOWN]
    return sorted(chosen, key=lambda worker: worker.index)


def _state_of(worker: WorkerPod) -> str:
    trainer = next((each for each in worker.pod.containers if each.name == layout.TRAINER), None)
    return "Running" if worker.is_running() else (trainer and trainer.reason) or worker.pod.phase


async def _read_gpus(session: Session, job: TrainingJob, workers: Sequence[WorkerPod]) -> OperatorReadings:
    accelerator = job.status.accelerator
    if (
        accelerator
        and accelerator.vendor is not Vendor.CPU
        and any(worker.is_running() for worker in workers)
    ):
        with session.best_effort("GPU readings"):
            readings = await gpu_readings.read(session)
            if readings.by_pod().keys() & {worker.pod.meta.key for worker in workers}:
                return readings
            raise ApiError(0, "no GPUMonitor reads these pods' GPUs; `kubectl trainwarden doctor` says why")
    return OperatorReadings()


async def _read_collector(session: Session, worker: WorkerPod) -> _Reply | str | None:
    """The reply, or an error message, or None if the collector is not running."""
    if not worker.is_running(layout.COLLECTOR):
        return None
    pod, port = worker.pod.meta, layout.COLLECTOR_PORT
    get = partial(session.proxy_get, pod)
    try:
        latest = WorkerState.decode(await get(port, layout.STATE_PATH, state.MAX_BYTES))
        if worker.pod.host_network and latest.pod_uid != pod.uid:
            port = layout.spare_port(pod.uid)
            latest = WorkerState.decode(await get(port, layout.STATE_PATH, state.MAX_BYTES))
        return latest, MeasurementReport.decode(await get(port, measurements.PATH, measurements.MAX_BYTES))
    except ApiError as error:
        return describe_error(error)
    except ValueError as error:
        return f"its reply is not valid: {str(error)[:100]}"
