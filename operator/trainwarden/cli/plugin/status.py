"""`status`: what is known of a job, from its status, its collectors and the operator's GPU readings."""

import asyncio
import dataclasses
import time
from collections.abc import Sequence

from pydantic import field_serializer
from pydantic.alias_generators import to_camel

from trainwarden.api.base import Model, Time
from trainwarden.api.job_status import Progress, TrainingJobStatus
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.api.updating import updated
from trainwarden.api.vendors import Vendor
from trainwarden.cli.plugin import gpu_readings
from trainwarden.cli.plugin.gpu_readings import Gpu, OperatorReadings
from trainwarden.cli.plugin.session import Session, WorkerPod, reason_of
from trainwarden.clients.kube import ApiError
from trainwarden.decisions.job.goodput import accounted
from trainwarden.protocol import layout, measurements, state
from trainwarden.protocol.measurements import MeasurementReport
from trainwarden.protocol.state import WorkerState

MAX_WORKERS = 16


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

    @field_serializer("measured")
    def _measured(self, report: MeasurementReport | None) -> object:
        return report and _camel_case(dataclasses.asdict(report))


class JobReport(Model):
    namespace: str
    name: str
    created: Time
    worker_count: int | None
    problem: str | None
    status: TrainingJobStatus
    workers: list[WorkerReport] | None = None
    unread: list[str] | None = None

    @property
    def progress(self) -> Progress:
        """From the workers, since the status is up to a minute behind. Only it has `logPattern`'s steps."""
        recorded = self.status.progress or Progress()
        leading = max(self.workers or (), key=lambda worker: worker.step or 0, default=None)
        if not leading or (leading.step or 0) <= (recorded.step or 0):
            return recorded
        return updated(recorded, step=leading.step, total_steps=leading.total_steps or recorded.total_steps)


class JobList(Model):
    items: list[JobReport]


def _camel_case(value: object) -> object:
    if isinstance(value, dict):
        return {to_camel(name): _camel_case(inner) for name, inner in value.items() if inner is not None}
    return [_camel_case(each) for each in value] if isinstance(value, tuple) else value


def outline(job: TrainingJob) -> JobReport:
    status, placement = job.status, job.status.placement
    if status.goodput and job.spec and status.completion_time is None:
        # The operator writes it only along with other changes.
        status = updated(status, goodput=accounted(status, status, job.spec, time.time()))
    return JobReport(
        namespace=job.meta.namespace,
        name=job.meta.name,
        created=job.meta.created,
        worker_count=placement.workers if placement else job.spec.workers if job.spec else None,
        problem=job.problem or None,
        status=status,
    )


async def gather_list(session: Session, namespace: str) -> JobList:
    return JobList(items=[outline(job) for job in await session.jobs(namespace)])


async def gather(session: Session, name: str, only: tuple[int, ...]) -> JobReport:
    job, workers = await session.job(name), []
    with session.reading("its pods"):
        workers = await session.workers(job, only)
    if not only:
        workers = _most_telling(workers, job.status.diagnosis.worker if job.status.diagnosis else None)
    readings, *replies = await asyncio.gather(
        _hardware(session, job, workers), *(_ask(session, worker) for worker in workers)
    )
    assert isinstance(readings, OperatorReadings)
    held, reports = readings.by_holder(), []
    silent: dict[str, list[str]] = {}
    for worker, reply in zip(workers, replies, strict=True):
        report = WorkerReport(
            worker=worker.index,
            pod=worker.pod.meta.name,
            node=worker.pod.node or None,
            state=_state_of(worker),
            gpus=held.get(worker.pod.meta.key, []),
        )
        if isinstance(reply, tuple):
            now, measured = reply
            quiet = now.quiet if now.has_signal else None
            report = updated(
                report, step=now.step, total_steps=now.total_steps, quiet_seconds=quiet, measured=measured
            )
        elif isinstance(reply, str):
            silent.setdefault(reply, []).append(str(worker.index))
        reports.append(report)
    unread = [f"the collector of worker {', '.join(who)}: {why}" for why, who in silent.items()]
    return updated(outline(job), workers=reports, unread=session.unread + unread)


def _most_telling(workers: Sequence[WorkerPod], blamed: int | None) -> list[WorkerPod]:
    chosen = sorted(workers, key=lambda worker: (worker.index != blamed, worker.runs()))[:MAX_WORKERS]
    return sorted(chosen, key=lambda worker: worker.index)


def _state_of(worker: WorkerPod) -> str:
    trainer = next((each for each in worker.pod.containers if each.name == layout.TRAINER), None)
    return "Running" if worker.runs() else (trainer and trainer.reason) or worker.pod.phase


async def _hardware(session: Session, job: TrainingJob, workers: Sequence[WorkerPod]) -> OperatorReadings:
    accelerator = job.status.accelerator
    if accelerator and accelerator.vendor is not Vendor.CPU and any(worker.runs() for worker in workers):
        with session.reading("GPU readings"):
            readings = await gpu_readings.read(session)
            if not readings.by_holder().keys() & {worker.pod.meta.key for worker in workers}:
                raise ApiError(
                    0, "no GPUMonitor has any of these pods; `kubectl trainwarden doctor` says why"
                )
            return readings
    return OperatorReadings()


async def _ask(session: Session, worker: WorkerPod) -> tuple[WorkerState, MeasurementReport] | str | None:
    """Its answers, or why there are none; None if it has no collector to ask."""
    if not worker.runs(layout.COLLECTOR):
        return None
    pod, port = worker.pod.meta, layout.COLLECTOR_PORT
    try:
        now = WorkerState.decode(await session.ask_pod(pod, port, layout.STATE_PATH, state.MAX_BYTES))
        if worker.pod.host_network and now.pod_uid != pod.uid:
            port = layout.spare_port(pod.uid)
            now = WorkerState.decode(await session.ask_pod(pod, port, layout.STATE_PATH, state.MAX_BYTES))
        return now, MeasurementReport.decode(
            await session.ask_pod(pod, port, measurements.PATH, measurements.MAX_BYTES)
        )
    except ApiError as error:
        return reason_of(error)
    except ValueError as error:
        return f"its reply is not valid: {str(error)[:100]}"
