"""The commands of `kubectl trainwarden`. Each imports what it needs when it runs, so that --help is fast."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trainwarden.api.job_reasons import JobCondition
from trainwarden.api.names import GROUP
from trainwarden.cli import options
from trainwarden.protocol import layout, traces
from trainwarden.protocol.requests import MAX_PROFILE_SECONDS

if TYPE_CHECKING:
    from trainwarden import Client, Job
    from trainwarden.cli.plugin.session import Session


def _command(action: Callable[..., Awaitable[None]]) -> click.Command:
    """A command that gets a Session, connected as --kubeconfig, --context and --namespace say."""

    @wraps(action)
    def connect(*, context: str | None, namespace: str | None, **arguments: Any) -> None:
        from trainwarden.cli.plugin import session

        session.run(partial(action, **arguments), context, namespace)

    return click.command()(options.cluster(connect))


def _client_command(action: Callable[..., None]) -> click.Command:
    """The same, for a command that gets the Python client."""

    @wraps(action)
    def connect(*, context: str | None, namespace: str | None, **arguments: Any) -> None:
        from trainwarden import Client

        action(Client(namespace, context), **arguments)

    return click.command()(options.cluster(connect))


_selector = click.option("-l", "--selector", metavar="LABEL=VALUE", help="The jobs with these labels.")


@_command
@options.optional_job
@options.all_namespaces
@_selector
@click.option(
    "--sort-by", metavar="[-]COLUMN", help="Sort by a value or a result. With -, the highest first."
)
@options.workers
@options.watch
@options.output
async def status(
    session: "Session",
    *,
    job: str | None,
    all_namespaces: bool,
    selector: str | None,
    sort_by: str | None,
    workers: tuple[int, ...],
    watch: bool,
    output: str | None,
) -> None:
    """Show how a job is doing, and why.

    Shows its diagnosis, goodput, hardware, workload and model metrics, and earlier attempts.
    Without JOB, lists the jobs: with -l or --sort-by, each with its sweep's values and its results.
    With --watch, exits when the job ends, with code 1 if it failed.
    """
    from trainwarden.cli.plugin import results_view, status, status_view, terminal

    if job and all_namespaces:
        raise click.UsageError("a job cannot be found by name across all namespaces; use -n")
    if workers and not job:
        raise click.UsageError("--worker needs a JOB")
    if job and (selector or sort_by):
        raise click.UsageError("--selector and --sort-by are for a list, so leave out JOB")
    if not job:

        async def listing() -> status.JobList:
            found = await status.gather_list(
                session, "" if all_namespaces else session.namespace, selector or ""
            )
            return results_view.sorted_by(found, sort_by) if sort_by else found

        view = partial(status_view.view_list, with_namespace=all_namespaces)
        if selector or sort_by:
            view = partial(results_view.view, sort_by=sort_by or "")
        if watch:
            await terminal.watch(session, listing, view, output)
        elif (jobs := await listing()).items or output:
            terminal.show(jobs, view, output)
        else:
            where = f"{'any' if all_namespaces else session.namespace} namespace"
            terminal.note(f"No TrainingJobs{f' with {selector}' if selector else ''} in {where}.")
        return
    gather = partial(status.gather, session, job, workers)
    if not watch:
        terminal.show(await gather(), status_view.view, output)
        return
    last = await terminal.watch(
        session, gather, status_view.view, output, lambda report: report.status.completion_time is not None
    )
    if last.status.holds(JobCondition.FAILED):
        raise click.exceptions.Exit(1)


@_command
@options.all_namespaces
@options.watch
@options.output
async def top(session: "Session", *, all_namespaces: bool, watch: bool, output: str | None) -> None:
    """Show GPU use and waste, by node and by workload.

    Without -n or -A, shows all namespaces if you may list their pods, and otherwise the current one.
    """
    from trainwarden.cli.plugin import terminal, top, top_view

    namespace = "" if all_namespaces else click.get_current_context().params["namespace"]
    gather = partial(top.gather, session, namespace)
    if watch:
        await terminal.watch(session, gather, top_view.view, output)
    else:
        terminal.show(await gather(), top_view.view, output)


@_command
@options.job
@options.workers
@click.option("-f", "--follow", is_flag=True, help="Stream the logs, across restarts, until the job ends.")
@click.option("--tail", metavar="LINES", type=click.IntRange(min=-1), default=-1, help="Only the last lines.")
@options.duration("--since", None, "Only lines newer than this, such as 10m.")
@click.option("--timestamps", is_flag=True, help="Begin each line with its time.")
@click.option("-c", "--container", metavar="NAME", default=layout.TRAINER, help="Instead of the trainer.")
@click.option("--attempt", metavar="N", type=click.IntRange(min=1), help="The stored log of that attempt.")
@click.option("-p", "--previous", is_flag=True, help="The stored log of the previous attempt.")
async def logs(
    session: "Session",
    *,
    job: str,
    workers: tuple[int, ...],
    follow: bool,
    tail: int,
    since: int | None,
    timestamps: bool,
    container: str,
    attempt: int | None,
    previous: bool,
) -> None:
    """Print the logs of a job's workers."""
    from trainwarden.cli.plugin.logs import Printer
    from trainwarden.sdk import logs

    printer = Printer(timestamps=timestamps)
    request = logs.LogOptions(container, workers, tail if tail >= 0 else None, since, timestamps)
    if not (attempt or previous):
        await (logs.follow if follow else logs.show)(session, job, request, printer)
    elif follow or (attempt and previous) or request.needs_live_pod:
        raise click.UsageError("--attempt and --previous can be combined only with --worker and --tail")
    else:
        await logs.show_attempt(session, job, attempt, request, printer)


@_command
@options.job
@click.option("--wait", is_flag=True, help="Wait until the job is running again.")
@options.timeout
async def restart(session: "Session", *, job: str, wait: bool, timeout: int) -> None:
    """Restart all workers of a job.

    The restart does not count toward restarts.limit. The job saves a checkpoint first, if it can.
    """
    from trainwarden.cli.plugin import restart

    await restart.restart(session, job, timeout if wait else None)


@_client_command
@options.job
@options.timeout
def save(client: "Client", *, job: str, timeout: int) -> None:
    """Make a job write a checkpoint now. It keeps training.

    Works with Hugging Face Trainer, Lightning and Keras.
    """
    saved = client.save(job, timeout)
    _say(job, f"saved step {saved.step} in {saved.path}")


@_client_command
@options.optional_job
@_selector
def suspend(client: "Client", *, job: str | None, selector: str | None) -> None:
    """Make jobs save, and give up their GPUs until they are resumed."""
    _report(client.suspend(job, selector=selector or ""), "suspended")


@_client_command
@options.optional_job
@_selector
def resume(client: "Client", *, job: str | None, selector: str | None) -> None:
    """Let suspended jobs run again."""
    _report(client.resume(job, selector=selector or ""), "resumed")


@_client_command
@options.optional_job
@_selector
def delete(client: "Client", *, job: str | None, selector: str | None) -> None:
    """Delete jobs with their pods, logs and code. Their checkpoints stay."""
    _report(client.delete(job, selector=selector or ""), "deleted")


def _report(jobs: Sequence["Job"], outcome: str) -> None:
    if not jobs:
        raise click.ClickException("no TrainingJob matches that selector")
    for job in jobs:
        _say(job.name, f"has already {job.phase.lower()}" if job.done and outcome != "deleted" else outcome)


def _say(name: str, outcome: str) -> None:
    from trainwarden.api.base import printable

    click.echo(printable(f"trainingjob.{GROUP}/{name} {outcome}"))


@_command
@options.job
@options.workers
@options.output
async def stacks(session: "Session", *, job: str, workers: tuple[int, ...], output: str | None) -> None:
    """Show the Python stack of every rank. The job keeps running."""
    from trainwarden.cli.plugin import stacks, terminal

    dump = await stacks.gather(session, job, workers)
    terminal.show(dump, stacks.view, output)
    if not dump.processes:
        raise click.exceptions.Exit(1)


@_command
@options.job
@options.workers
@options.duration("--duration", "10s", "How long to sample.")
@options.flame_graph
@options.output
async def profile(
    session: "Session",
    *,
    job: str,
    workers: tuple[int, ...],
    duration: int,
    kind: str,
    file: Path | None,
    output: str | None,
) -> None:
    """Show where a job's time goes.

    Samples the time spent in each Python function, and in collectives. The job keeps running.
    """
    from trainwarden.cli.plugin import profile, terminal

    if duration > MAX_PROFILE_SECONDS:
        raise click.BadParameter(f"must be {MAX_PROFILE_SECONDS}s at most", param_hint="--duration")
    found = await profile.sample(session, job, workers, duration)
    terminal.show(profile.summarize(found, session.unread), profile.view, output)
    if kind != "none":
        profile.save(profile.graphs(found), job, kind, file)


@_command
@options.job
@options.workers
@options.duration("--duration", "20s", "How long to trace.")
@options.flame_graph
@options.output
async def trace(
    session: "Session",
    *,
    job: str,
    workers: tuple[int, ...],
    duration: int,
    kind: str,
    file: Path | None,
    output: str | None,
) -> None:
    """Show what a job waits for in the kernel, with eBPF.

    Shows time off the CPU by cause, read latency by mount and file, and time in the waiting functions of
    libtorch, CUDA, HIP, NCCL and RCCL. Needs the chart's tracer.enabled. The job keeps running.
    """
    from trainwarden.cli.plugin import profile, terminal, trace, trace_view

    if duration > traces.MAX_SECONDS:
        raise click.BadParameter(f"must be {traces.MAX_SECONDS}s at most", param_hint="--duration")
    report, graphs = await trace.gather(session, job, workers, duration)
    try:
        if kind != "none":
            profile.save(graphs, job, kind, file)
    finally:
        terminal.show(report, trace_view.view, output)


@_command
@options.output
async def doctor(session: "Session", *, output: str | None) -> None:
    """Check the installation, and suggest a fix for each problem.

    Covers CRDs, the operator, RBAC, node labels, exporters, reachability and the tracer.
    Exits with 1 if a check fails.
    """
    from trainwarden.cli.plugin import terminal
    from trainwarden.cli.plugin.doctor.report import gather, view

    report = await gather(session)
    terminal.show(report, view, output)
    if report.failed:
        raise click.exceptions.Exit(1)


ALL = (status, top, logs, restart, save, suspend, resume, delete, stacks, profile, trace, doctor)
