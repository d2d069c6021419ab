"""`submit`: creates the jobs, says what it sent, and reports on them until they end."""

import asyncio
from collections.abc import Sequence

import click

from trainwarden.api.job_reasons import JobReason
from trainwarden.api.job_status import Phase
from trainwarden.api.names import GROUP, SWEEP_LABEL
from trainwarden.cli.manifest_yaml import as_yaml
from trainwarden.cli.plugin import results_view, status, terminal
from trainwarden.cli.plugin.logs import Printer
from trainwarden.cli.plugin.session import Session
from trainwarden.clients.kube import ApiError
from trainwarden.sdk import logs, submission, waiting
from trainwarden.sdk.errors import JobFailed
from trainwarden.sdk.results import Job
from trainwarden.sdk.submission import Submission

_POLL_SECONDS = 1
# These pass in a moment, or say nothing that the log does not.
_ROUTINE = (
    "",
    JobReason.SCHEDULING,
    JobReason.STARTING,
    JobReason.AWAITING_FIRST_STEP,
    JobReason.ADVANCING,
    JobReason.WAITING,
)


def print_manifests(prepared: Submission, namespace: str | None) -> None:
    where = {"namespace": namespace} if namespace else {}
    bodies = [each | {"metadata": each["metadata"] | where} for each in (*prepared.jobs, *prepared.secrets)]
    click.echo(as_yaml(bodies), nl=False)
    for line in prepared.code.describe("Packed") if prepared.code else ():
        terminal.note(line)
    if prepared.code:
        terminal.note("The Secrets hold the code, and outlast the job. Apply them with --server-side.")


class _Reporter(Printer):
    """Says each change of a job's state once."""

    def __init__(self) -> None:
        super().__init__()
        self._last: tuple[str, int, int | None] | None = None

    def status(self, job: Job) -> None:
        state = job.reason, job.attempt, job.queue_position
        if not (job.reason in _ROUTINE or job.done or state == self._last):
            place = f" Its place in the queue is {job.queue_position}." if job.queue_position else ""
            self.note(f"{job.name} is {job.phase} ({job.reason}). {job.message}{place}")
            self._last = state


async def submit(session: Session, prepared: Submission, *, wait: bool, follow: bool) -> None:
    created = await submission.create(session, prepared)
    for line in prepared.code.describe("Sent") if prepared.code else ():
        terminal.note(line)
    for job in created:
        click.echo(f"trainingjob.{GROUP}/{job.meta.name} created")
    first = created[0]
    is_sweep = first.meta.name != prepared.name
    target = f"-l {SWEEP_LABEL}={prepared.name}" if is_sweep else prepared.name
    target += f" -n {session.namespace}"
    watch = f"kubectl trainwarden {'status' if is_sweep else 'logs -f'} {target}"
    if not (wait or follow):
        return terminal.note(f"To watch it: {watch}")
    try:
        if is_sweep:
            return await _wait_for_sweep(session, prepared.name, [each.meta.uid for each in created])
        reporter = _Reporter()
        if follow:
            is_large = first.spec is not None and first.spec.workers > logs.MAX_FOLLOWED
            if is_large:
                terminal.note("Following worker 0 only. `kubectl trainwarden logs --worker` shows others.")
            await logs.follow(session, prepared.name, logs.LogOptions(workers=(0,) * is_large), reporter)
        ended = await waiting.until_done(session, prepared.name, seen=reporter.status)
    except asyncio.CancelledError:  # Ctrl-C
        terminal.note(f"\n{prepared.name} goes on in the cluster.")
        terminal.note(f"To watch it: {watch}\nTo stop it:  kubectl trainwarden delete {target}")
        raise
    if ended.phase == Phase.FAILED:
        raise JobFailed(ended)
    return terminal.note(f"{ended.name} has succeeded.")


async def _wait_for_sweep(session: Session, name: str, uids: Sequence[str]) -> None:
    said = ""
    while True:
        try:
            found = await session.jobs(session.namespace, f"{SWEEP_LABEL}={name}")
        except ApiError as error:
            if not error.retryable:
                raise
        else:
            ours = [each for each in found if each.meta.uid in uids]
            jobs = list(map(Job.of, ours))
            if all(job.done for job in jobs):
                break
            if (summary := _summary(jobs)) != said:
                terminal.note(said := summary)
        await asyncio.sleep(_POLL_SECONDS)
    terminal.show(status.JobList(items=list(map(status.from_status, ours))), results_view.view, None)
    if unsuccessful := len(uids) - sum(job.phase == Phase.SUCCEEDED for job in jobs):
        raise click.ClickException(f"{unsuccessful} of {len(uids)} jobs failed or were deleted")


def _summary(jobs: Sequence[Job]) -> str:
    """With the reasons of those that wait."""
    states = [
        f"Pending ({job.reason})" if job.phase == Phase.PENDING and job.reason not in _ROUTINE else job.phase
        for job in jobs
    ]
    return ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))
