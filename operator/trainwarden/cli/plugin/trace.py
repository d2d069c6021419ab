"""`trace`: what a job's processes wait for, as the kernel sees it, with a Python profile of the same time."""

import asyncio
import time
from collections.abc import Mapping, Sequence

import click

from trainwarden.api import names
from trainwarden.api.base import Model
from trainwarden.api.job_reasons import JobCondition
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.cli.plugin import profile, trace_requests
from trainwarden.cli.plugin.profile_files import Graph
from trainwarden.cli.plugin.session import Session
from trainwarden.cli.plugin.terminal import note, seconds
from trainwarden.decisions.trace import verdict
from trainwarden.decisions.trace.verdict import WORDS, Role
from trainwarden.model.trace import Cause, Process, Recording, TraceSummary
from trainwarden.protocol import requests
from trainwarden.protocol.stacks import Frame
from trainwarden.protocol.traces import TraceRequest
from trainwarden.sdk.connection import WorkerPod

MAX_WORKERS = 64  # each answer is stored in the cluster until its Event expires
_LATE_PROFILE_SECONDS = 15


class TracedProcess(Process):
    worker: int
    role: Role
    rank: int | None = None


class TraceReport(Model):
    finding: str
    cause: Cause
    share: float
    worker: int
    seconds: float
    processes: list[TracedProcess]
    unread: list[str]


async def gather(
    session: Session, name: str, only: tuple[int, ...], duration: int
) -> tuple[TraceReport, dict[str, Graph]]:
    job = await session.job(name)
    request = TraceRequest(requests.number_at(time.time()), duration)
    workers = await trace_requests.start(session, await _running_workers(session, job, only), request)
    note(f"Tracing {name} for {seconds(duration)}...")
    sampling = asyncio.create_task(_python_profile(session, job, workers, duration))
    try:
        recordings = await trace_requests.collect(session, workers, request)
        end = time.time()
        await asyncio.wait([sampling], timeout=_LATE_PROFILE_SECONDS)
        if not sampling.done():
            session.unread.append("the Python profile, and so the ranks' numbers: it did not come in time")
        profiles = sampling.result() if sampling.done() else {}
    finally:
        sampling.cancel()
    report = summarize(recordings, profiles)
    with session.best_effort("the span for OpenTelemetry"):
        summary = span_summary(report, end).model_dump_json(by_alias=True)
        await session.annotate(job.meta, {names.TRACE_SUMMARY_ANNOTATION: summary}, names.TRAINING_JOBS)
    graphs = {f"{title} Python": graph for title, graph in profile.graphs(profiles).items()}
    graphs |= kernel_graphs(report.processes)
    report = report.model_copy(update={"unread": session.unread + report.unread})
    return report, dict(sorted(graphs.items()))


async def _running_workers(session: Session, job: TrainingJob, only: tuple[int, ...]) -> list[WorkerPod]:
    workers = await session.workers(job, only)
    if not (running := [each for each in workers if each.is_running()]):
        raise click.ClickException(
            f"{job.meta.name} is {job.status.phase or 'new'}, and no worker is running"
        )
    session.unread += [f"worker {each.index}: it is not running" for each in workers if not each.is_running()]
    if more := running[MAX_WORKERS:]:
        why = f"a trace covers {MAX_WORKERS} workers; choose them with --worker"
        session.unread.append(f"{len(more)} workers, from {more[0].index} on: {why}")
    return running[:MAX_WORKERS]


async def _python_profile(
    session: Session, job: TrainingJob, workers: list[WorkerPod], duration: int
) -> profile.ByWorker:
    """Empty if there is none, as for a program that is not Python."""
    watched = job.status.condition(JobCondition.WATCHED)
    if watched and watched.status == "False":
        return {}
    try:
        return await profile.sample_workers(Session(session.kube, session.namespace), workers, duration)
    except click.ClickException:
        return {}


def summarize(recordings: Mapping[int, Recording], profiles: profile.ByWorker) -> TraceReport:
    members = [
        member
        for index, recording in recordings.items()
        for member in verdict.members(
            index, recording.processes, {each.pid: each.rank for each in profiles.get(index, ())}
        )
    ]
    if not members:
        raise click.ClickException("the trainers ended before anything was recorded")
    found = verdict.judge(members)
    return TraceReport(
        finding=found.sentence,
        cause=found.cause,
        share=round(found.share, 4),
        worker=found.worker,
        seconds=max(recording.seconds for recording in recordings.values()),
        processes=[
            TracedProcess(worker=each.worker, role=each.role, rank=each.rank, **dict(each.process))
            for each in members
        ],
        unread=[f"worker {index}: {line}" for index in recordings for line in recordings[index].notes],
    )


def span_summary(report: TraceReport, end: float) -> TraceSummary:
    ranks = [each.main for each in report.processes if each.role is Role.RANK]
    percents = {cause: round(100 * sum(each.share(cause) / len(ranks) for each in ranks)) for cause in Cause}
    return TraceSummary(
        end=round(end, 3),
        seconds=min(report.seconds, 3600),
        cause=report.cause,
        percent=round(100 * report.share),
        worker=report.worker,
        percent_by_cause={cause: percent for cause, percent in percents.items() if percent},
    )


def kernel_graphs(processes: Sequence[TracedProcess]) -> dict[str, Graph]:
    """For each rank and loader: thread, cause, kernel stack. A thread is as wide as its traced time."""
    graphs: dict[str, Graph] = {}
    for process in (each for each in processes if each.role is not Role.OTHER):
        stacks = []
        for thread in process.threads:
            for cause, total in thread.seconds.items():
                known = [(each.frames, each.seconds) for each in thread.stacks if each.cause is cause]
                rest = round(total - sum(time for _, time in known), 6)
                root = (f"{thread.name} (thread {thread.tid})", f"[{WORDS[cause]}]")
                stacks += [
                    (tuple(Frame("", 0, name) for name in (*root, *frames)), time)
                    for frames, time in [*known, ([], rest)]
                    if time > 0
                ]
        rank = "" if process.rank is None else f" rank {process.rank}"
        loader = " loader" * (process.role is Role.LOADER)
        graphs[f"worker {process.worker}{rank}{loader} pid {process.pid} kernel"] = stacks
    return graphs
