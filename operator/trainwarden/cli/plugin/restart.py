"""`restart`: asks the operator to end the current attempt and begin another."""

import asyncio
import time

import click

from trainwarden.api.base import format_duration, printable
from trainwarden.api.job_status import Phase
from trainwarden.api.names import GROUP, RESTART_ANNOTATION
from trainwarden.cli.plugin.session import Session

_POLL_SECONDS = 0.5


async def restart(session: Session, name: str, wait_seconds: int | None) -> None:
    job = await session.job(name)
    if job.status.phase in (Phase.SUCCEEDED, Phase.FAILED):
        raise click.ClickException(
            f"{name} has {job.status.phase.lower()}. To run it again, give spec.runID a new value"
        )
    if job.spec and job.spec.suspend:
        raise click.ClickException(f"{name} is suspended. To run it, set spec.suspend to false")
    await session.request(job, RESTART_ANNOTATION)
    click.echo(f"trainingjob.{GROUP}/{name} restart requested")
    if wait_seconds is None:
        return None
    deadline = time.monotonic() + wait_seconds
    while True:
        status = (await session.job(name)).status
        accepted = status.restart_request not in (None, job.status.restart_request)
        if accepted and status.phase in (Phase.RUNNING, Phase.SUCCEEDED):
            return click.echo(f"trainingjob.{GROUP}/{name} is {status.phase} in attempt {status.attempt}")
        if status.completion_time is not None or time.monotonic() > deadline:
            state = f"is {status.phase} ({status.reason})"
            if not accepted and status.completion_time is None:
                state = "has not been restarted; `kubectl trainwarden doctor` checks the operator"
            waited = "" if status.completion_time else f"after {format_duration(wait_seconds)}, "
            raise click.ClickException(printable(f"{waited}{name} {state}"))
        await asyncio.sleep(_POLL_SECONDS)
