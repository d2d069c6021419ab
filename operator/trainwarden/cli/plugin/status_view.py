"""Renders `status`: a summary, then hardware, workload and model metrics, then earlier attempts."""

import time
from collections.abc import Iterator, Sequence
from statistics import fmean, median

from rich.console import Group, RenderableType
from rich.text import Text

from trainwarden.api.base import format_duration
from trainwarden.api.diagnosis import Cause, Diagnosis
from trainwarden.api.job_reasons import JobCondition, JobReason
from trainwarden.api.job_status import Phase, TrainingJobStatus
from trainwarden.cli.plugin import status_peers
from trainwarden.cli.plugin.gpu_readings import mean_of, total_of, values_of
from trainwarden.cli.plugin.plot import Plot
from trainwarden.cli.plugin.profile import GPU_CAVEAT
from trainwarden.cli.plugin.status import JobList, JobReport, WorkerReport
from trainwarden.cli.plugin.terminal import (
    ABSENT,
    BAD,
    DIM,
    GOOD,
    WARN,
    Cell,
    age,
    number,
    percent,
    seconds,
    section,
    size,
    table,
    text,
    unread_section,
)
from trainwarden.decisions.job.goodput import seconds_by_activity
from trainwarden.decisions.placement.reservations import EXACT_POSITIONS
from trainwarden.protocol.measurements import MeasurementReport

_HISTORY_SHOWN = 5
_PHASE_STYLES = {Phase.RUNNING: GOOD, Phase.SUCCEEDED: GOOD, Phase.FAILED: BAD}
_PHASES = ("data_wait", "compute", "communication", "checkpoint", "cpu_wait")
_WORRYING = (JobReason.STALLED, JobReason.WAITING, JobReason.WORLD_SIZE_MISMATCH)
_ENDINGS = (JobCondition.COMPLETE, JobCondition.FAILED)
# Once a job has ended, these say only that it has, or what would happen while it ran.
_ONLY_WHILE_UNFINISHED = (
    JobCondition.SCHEDULED, JobCondition.PROGRESSING, JobCondition.SPEC_APPLIED, JobCondition.WATCHED,
)  # fmt: skip

Parts = Iterator[RenderableType]


def view_list(jobs: JobList, *, with_namespace: bool) -> RenderableType:
    rows = (
        [
            job.namespace if with_namespace else "",
            job.name,
            _phase(job.status),
            job.status.reason or ABSENT,
            job.priority_class_name or ABSENT,
            _queue_position(job.status),
            _step(job),
            number(job.progress.loss),
            _cause(_diagnosis(job.status)),
            number(job.status.goodput.percent if job.status.goodput else None, "%"),
            age(job.created),
        ]
        for job in jobs.items
    )
    headings = ["NAMESPACE", "NAME", "PHASE", "REASON", "PRIORITY", "POSITION"]
    return table([*headings, "STEP", "LOSS", "DIAGNOSIS", "GOODPUT", "AGE"], rows)


def view(job: JobReport) -> RenderableType:
    workers = job.workers or []
    sections = {
        "Hardware": _hardware(workers),
        "Workload": _workload(workers, job.worker_count or 0),
        "Collectives": status_peers.collectives(workers),
        "Traffic": _traffic(workers),
        "Links": status_peers.links(workers),
        "Storage": _storage(workers),
        "Model": _model(job, workers),
        "History": _history(job.status),
    }
    return Group(
        _headline(job),
        table(["", ""], _summary(job), prose=True),
        *(section(title, *parts) for title, lazy in sections.items() if (parts := list(lazy))),
        *unread_section(job.unread or []),
    )


def _phase(status: TrainingJobStatus) -> Text:
    if not status.phase or status.reason in _WORRYING:
        return text(status.phase or "New", WARN)
    return text(status.phase, _PHASE_STYLES.get(status.phase, WARN))


def _diagnosis(status: TrainingJobStatus) -> Diagnosis | None:
    """`Unknown` asks for more training, which is of no use to know about a job that is not running."""
    is_unknown = status.diagnosis and status.diagnosis.cause is Cause.UNKNOWN
    return None if is_unknown and status.phase is not Phase.RUNNING else status.diagnosis


def _cause(diagnosis: Diagnosis | None) -> Text:
    if not diagnosis:
        return text(ABSENT)
    return text(diagnosis.cause, {Cause.NONE: GOOD, Cause.UNKNOWN: DIM}.get(diagnosis.cause, f"bold {BAD}"))


def _queue_position(status: TrainingJobStatus) -> str:
    if not (position := status.queue_position):
        return ABSENT
    return str(position) if position <= EXACT_POSITIONS else f"<={position}"


def _step(job: JobReport) -> str:
    progress = job.progress
    return ABSENT if progress.step is None else f"{progress.step}/{progress.total_steps or ''}".rstrip("/")


def _headline(job: JobReport) -> Text:
    status, count = job.status, job.worker_count
    facts = [f"attempt {status.attempt}", f"age {age(job.created)}"]
    if count and status.accelerator:
        facts.insert(0, f"{count} {status.accelerator.vendor} worker{'s' * (count > 1)}")
    if job.progress.step is not None:
        end = job.progress.estimated_completion_time
        left = f" (about {format_duration(end - time.time())} to go)" if end and end > time.time() else ""
        facts.insert(0, f"step {_step(job)}{left}")
    return Text.assemble(
        text(f"{job.namespace}/{job.name}", "bold"), "  ", _phase(status), "  ", text(", ".join(facts)), "\n"
    )


def _conditions(job: JobReport) -> Iterator[Sequence[Cell]]:
    """How it ended, and what is amiss. Nothing is said twice, nor what the headline has said."""
    status, said = job.status, {job.problem or "", ""}
    for condition in status.conditions:
        is_ending = condition.type in _ENDINGS
        is_over = status.completion_time is not None and condition.type in _ONLY_WHILE_UNFINISHED
        if (condition.status == "True") != is_ending or is_over or condition.message in said:
            continue
        said.add(condition.message)
        if condition.type == JobCondition.COMPLETE:
            yield "Ended", f"{age(status.completion_time)} ago. {condition.message}"
        else:
            label = "Reason" if condition.reason == status.phase else condition.reason
            yield text(label, BAD if is_ending else WARN), condition.message


def _summary(job: JobReport) -> Iterator[Sequence[Cell]]:
    status, diagnosis, goodput = job.status, _diagnosis(job.status), job.status.goodput
    if job.problem:
        yield "Spec", text(job.problem, BAD)
    if not status.phase:
        yield "Waiting", "The operator has not seen it yet. If that lasts, try `kubectl trainwarden doctor`."
    yield from _conditions(job)
    if status.queue_position:
        yield (
            "Queue",
            f"Position {_queue_position(status)} among the jobs that wait for the same nodes or quota.",
        )
    if job.priority_class_name:
        yield "Priority", job.priority_class_name
    # While it lasts, the condition above says the same.
    if status.preemption and status.reason != JobReason.PREEMPTING:
        yield "Preemption", f"{age(status.preemption.time)} ago: {status.preemption.message}"
    if diagnosis:
        where = "" if diagnosis.worker is None else f" at worker {diagnosis.worker}"
        found = diagnosis.since and diagnosis.cause not in (Cause.NONE, Cause.UNKNOWN)
        since = f", found {age(diagnosis.since)} ago" if found else ""
        yield "Diagnosis", Text.assemble(_cause(diagnosis), f"{where}{since}. ", text(diagnosis.message))
    if (saved := status.checkpoints) and saved.path and saved.last_save_time:
        step = "" if saved.step is None else f"Step {saved.step}, "
        yield "Checkpoint", text(f"{step}{age(saved.last_save_time)} ago: {saved.path}")
    if saved and saved.kept_path:
        yield "Kept", text(saved.kept_path)
    if metrics := status.progress and status.progress.metrics:
        yield "Results", text(", ".join(f"{name} {number(value)}" for name, value in metrics.items()))
    if goodput:
        spent = seconds_by_activity(goodput)
        parts = ", ".join(f"{name} {format_duration(length)}" for name, length in spent.items() if length)
        share = "" if goodput.percent is None else f"{goodput.percent}%. "
        yield "Goodput", f"{share}{goodput.lost_gpu_hours:.2f} GPU-hours lost. {parts.capitalize()}"


def _hardware(workers: Sequence[WorkerReport]) -> Parts:
    rows: list[list[Cell]] = []
    for worker in (worker for worker in workers if worker.gpus):
        gpus = worker.gpus
        used, total = total_of(gpus, "memory_used_bytes"), total_of(gpus, "memory_total_bytes")
        problems = {
            "faulty": sum(gpu.healthy is False for gpu in gpus),
            "throttled": sum(gpu.throttled is True for gpu in gpus),
        }
        rows.append(
            [
                str(worker.worker),
                str(len(gpus)),
                percent(mean_of(gpus, "utilization_ratio")),
                percent(mean_of(gpus, "tensor_activity_ratio")),
                size(used) + (f"/{size(total)}" if used is not None and total else ""),
                number(total_of(gpus, "power_watts"), "W"),
                number(max(values_of(gpus, "temperature_celsius"), default=None), "C", digits=2),
                text(", ".join(f"{count} {what}" for what, count in problems.items() if count), BAD),
            ]
        )
    if rows:
        yield table(["WORKER", "GPUS", "UTIL", "TENSOR", "MEMORY", "POWER", "TEMP", "TROUBLE"], rows)


def _share(worker: WorkerReport, phase: str) -> float | None:
    shares = [share for rank in worker.recent.ranks if (share := getattr(rank, phase)) is not None]
    return fmean(shares) if shares else None


def _workload(workers: Sequence[WorkerReport], count: int) -> Parts:
    if not workers:
        return
    rows = (
        [
            str(worker.worker),
            worker.node or ABSENT,
            "" if worker.state == "Running" else worker.state,
            seconds(worker.recent.step_seconds),
            *(percent(_share(worker, name)) for name in _PHASES),
            percent(worker.recent.cpu_throttled),
            seconds(worker.quiet_seconds if (worker.quiet_seconds or 0) >= 10 else None),
        ]
        for worker in workers
    )
    shares = ["DATA", "COMPUTE", "COMMS", "CHECKPOINT", "CPU WAIT", "THROTTLED"]
    yield table(["WORKER", "NODE", "STATE", "STEP", *shares, "QUIET"], rows)
    if any(worker.recent.ranks and worker.recent.asynchronous for worker in workers):
        yield text(GPU_CAVEAT, DIM)
    elif any(worker.measured for worker in workers) and not any(each.recent.ranks for each in workers):
        yield text("Step time and its breakdown appear after 30s of training.", DIM)
    if len(workers) < count:
        yield text(f"Showing {len(workers)} of {count} workers. Use --worker for others.", DIM)


def _sent_and_received(sent: float | None, received: float | None) -> str:
    return ABSENT if sent is None and received is None else f"{size(sent)} / {size(received)}"


def _traffic(workers: Sequence[WorkerReport]) -> Parts:
    rows = []
    for worker in workers:
        recent, gpus = worker.recent, worker.gpus
        row = [
            _sent_and_received(recent.ethernet_sent, recent.ethernet_received),
            _sent_and_received(recent.rdma_sent, recent.rdma_received),
            _sent_and_received(
                *(total_of(gpus, f"link_{way}_bytes_per_second") for way in ("transmit", "receive"))
            ),
            ABSENT if recent.retransmitted is None else f"{recent.retransmitted:.1%}",
        ]
        if set(row) != {ABSENT}:
            rows.append([str(worker.worker), *row])
    if rows:
        yield table(["WORKER", "ETHERNET", "RDMA", "IN NODE", "RESENT"], rows)
        notes = ["Sent / received per second.", "RDMA is for whole devices.", "IN NODE is NVLink or XGMI."]
        relevant = [note for at, note in enumerate(notes, start=1) if any(row[at] != ABSENT for row in rows)]
        yield from [text(" ".join(relevant), DIM)] if relevant else []


def _storage(workers: Sequence[WorkerReport]) -> Parts:
    probes: dict[str, dict[int, float]] = {}
    for worker in workers:
        for volume in worker.recent.volumes:
            probes.setdefault(volume.path, {})[worker.worker] = volume.latency
    rows = []
    for path, latencies in probes.items():
        slowest = max(latencies, key=latencies.__getitem__)
        worst = f"{seconds(latencies[slowest])} (worker {slowest})" if len(latencies) > 1 else ""
        rows.append([path, seconds(median(latencies.values())), worst])
    if rows:
        yield table(["VOLUME", "LATENCY", "SLOWEST"], rows)


def _relevance(report: MeasurementReport) -> tuple[bool, ...]:
    """A worker with NaNs comes first, then the one that reports the most."""
    return report.recent.non_finite_readings > 0, bool(report.reported), bool(report.losses)


def _model(job: JobReport, workers: Sequence[WorkerReport]) -> Parts:
    measured = [(worker.worker, worker.measured) for worker in workers if worker.measured]
    index, report = max(measured, key=lambda each: _relevance(each[1]), default=(0, MeasurementReport()))
    recent = report.recent
    values = {
        "loss": recent.loss if report.losses else job.progress.loss,
        "gradient norm": recent.gradient_norm,
        "learning rate": recent.learning_rate,
    }
    facts = [text(f"{name} {number(value)}") for name, value in values.items() if value is not None]
    facts += [
        text(f"{own.name} {'not finite' if own.value is None else number(own.value)}")
        for own in report.reported
    ]
    if recent.non_finite_readings:
        facts.insert(0, text(f"NaN or infinite readings: {recent.non_finite_readings}", f"bold {BAD}"))
    if facts:
        yield Text.assemble(Text(", ").join(facts), (f"  (worker {index})" if len(measured) > 1 else "", DIM))
    points = [(point.step, point.loss) for point in report.losses if point.loss is not None]
    if len(points) > 1:
        yield Plot(points, "loss, step")


def _history(status: TrainingJobStatus) -> Parts:
    if not status.history:
        return
    rows = (
        [str(each.attempt), f"{age(each.end_time)} ago", text(each.reason, WARN), each.message]
        for each in status.history[-_HISTORY_SHOWN:]
    )
    yield table(["ATTEMPT", "ENDED", "REASON", "MESSAGE"], rows, prose=True)
    if len(status.history) > _HISTORY_SHOWN:
        yield text(f"-o json has the last {len(status.history)}.", DIM)
