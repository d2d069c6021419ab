"""The commands of `kubectl trainwarden`. Each imports what it needs when it runs, so that help is quick."""

from collections.abc import Awaitable, Callable
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trainwarden.cli import options
from trainwarden.protocol import layout
from trainwarden.protocol.requests import MAX_PROFILE_SECONDS

if TYPE_CHECKING:
    from trainwarden.cli.plugin.session import Session


def _command(action: Callable[..., Awaitable[None]]) -> click.Command:
    """A command that is handed a session with the cluster that its flags name."""

    @wraps(action)
    def connect(*, context: str | None, namespace: str | None, **arguments: Any) -> None:
        from trainwarden.cli.plugin import session

        session.run(partial(action, **arguments), context, namespace)

    return click.command()(options.cluster(connect))


@_command
@options.optional_job
@options.all_namespaces
@options.workers
@options.watch
@options.output
async def status(
    session: "Session",
    *,
    job: str | None,
    all_namespaces: bool,
    workers: tuple[int, ...],
    watch: bool,
    output: str | None,
) -> None:
    """Show how a job is doing, and why.

    Gives its diagnosis and goodput, its hardware, workload and model side by side, and its history.
    Without JOB, lists the jobs. With --watch it ends when the job does, with exit code 1 if that failed.
    """
    from trainwarden.cli.plugin import status, status_view, terminal

    if job and all_namespaces:
        raise click.UsageError("a job cannot be found by name across all namespaces; use -n")
    if workers and not job:
        raise click.UsageError("--worker needs a JOB")
    if not job:
        listing = partial(status.gather_list, session, "" if all_namespaces else session.namespace)
        view = partial(status_view.view_list, with_namespace=all_namespaces)
        if watch:
            await terminal.watch(session, listing, view, output)
        elif (jobs := await listing()).items or output:
            terminal.show(jobs, view, output)
        else:
            terminal.note(f"No TrainingJobs in {'any' if all_namespaces else session.namespace} namespace.")
        return
    gather = partial(status.gather, session, job, workers)
    if not watch:
        terminal.show(await gather(), status_view.view, output)
        return
    last = await terminal.watch(
        session, gather, status_view.view, output, lambda report: report.status.completion_time is not None
    )
    if last.status.holds("Failed"):
        raise click.exceptions.Exit(1)


@_command
@options.all_namespaces
@options.watch
@options.output
async def top(session: "Session", *, all_namespaces: bool, watch: bool, output: str | None) -> None:
    """Show the GPU nodes, who holds their GPUs, and what is wasted.

    Without -n or -A, holders are from all namespaces if you may list them, and otherwise from your own.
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
@click.option("-f", "--follow", is_flag=True, help="Go on, through restarts, until the job ends.")
@click.option("--tail", metavar="LINES", type=click.IntRange(min=-1), default=-1, help="Only the last lines.")
@click.option("--since", metavar="DURATION", callback=options.seconds, help="Only newer lines, as in 10m.")
@click.option("--timestamps", is_flag=True, help="Begin each line with its time.")
@click.option("-c", "--container", metavar="NAME", default=layout.TRAINER, help="Another than the trainer.")
@click.option("--attempt", metavar="N", type=click.IntRange(min=1), help="What was kept of that attempt.")
@click.option("-p", "--previous", is_flag=True, help="The same for the attempt before the present one.")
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
    from trainwarden.cli.plugin import logs

    request = logs.LogOptions(container, workers, tail if tail >= 0 else None, since, timestamps)
    if not (attempt or previous):
        await (logs.follow if follow else logs.show)(session, job, request)
    elif follow or (attempt and previous) or not request.is_plain:
        raise click.UsageError("--attempt and --previous go only with --worker and --tail")
    else:
        await logs.show_attempt(session, job, attempt, request)


@_command
@options.job
@click.option("--wait", is_flag=True, help="Return when it runs again.")
@click.option(
    "--timeout",
    metavar="DURATION",
    default="10m",
    show_default=True,
    callback=options.seconds,
    help="How long to wait.",
)
async def restart(session: "Session", *, job: str, wait: bool, timeout: int) -> None:
    """Restart all workers of a job.

    It is not charged to restarts.limit. The job saves first, if it can.
    """
    from trainwarden.cli.plugin import restart

    await restart.restart(session, job, timeout if wait else None)


@_command
@options.job
@click.option(
    "--timeout",
    metavar="DURATION",
    default="10m",
    show_default=True,
    callback=options.seconds,
    help="How long to wait.",
)
async def save(session: "Session", *, job: str, timeout: int) -> None:
    """Have a job write a checkpoint now. It trains on.

    For Hugging Face Trainer, Lightning and Keras.
    """
    from trainwarden.cli.plugin import save

    await save.save(session, job, timeout)


@_command
@options.job
@options.workers
@options.output
async def stacks(session: "Session", *, job: str, workers: tuple[int, ...], output: str | None) -> None:
    """Show the Python stack of every rank. The job runs on."""
    from trainwarden.cli.plugin import stacks, terminal

    dump = await stacks.gather(session, job, workers)
    terminal.show(dump, stacks.view, output)
    if not dump.processes:
        raise click.exceptions.Exit(1)


@_command
@options.job
@options.workers
@click.option(
    "--duration",
    metavar="DURATION",
    default="10s",
    show_default=True,
    callback=options.seconds,
    help="How long to sample.",
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["speedscope", "perfetto", "none"]),
    default="speedscope",
    show_default=True,
    help="The viewer to save it for.",
)
@click.option(
    "--file",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Where to save it, instead of JOB-TIME.FORMAT.json.",
)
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

    Samples which Python functions take the time, and the share spent in collectives. The job runs on.
    """
    from trainwarden.cli.plugin import profile, terminal

    if duration > MAX_PROFILE_SECONDS:
        raise click.BadParameter(f"must be {MAX_PROFILE_SECONDS}s at most", param_hint="--duration")
    if file and not file.parent.is_dir():
        raise click.BadParameter(f"there is no folder {file.parent}", param_hint="--file")
    found = await profile.sample(session, job, workers, duration)
    terminal.show(profile.summarise(found, session.unread), profile.view, output)
    if kind != "none":
        profile.save(found, job, kind, file)


@_command
@options.output
async def doctor(session: "Session", *, output: str | None) -> None:
    """Check the installation, and name the fix for each fault.

    Covers CRDs, the operator, RBAC, node labels, exporters and reachability. Exits with 1 if a check fails.
    """
    from trainwarden.cli.plugin import terminal
    from trainwarden.cli.plugin.doctor.checkup import gather, view

    checkup = await gather(session)
    terminal.show(checkup, view, output)
    if checkup.failed:
        raise click.exceptions.Exit(1)


ALL = (status, top, logs, restart, save, stacks, profile, doctor)
