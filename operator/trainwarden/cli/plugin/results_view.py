"""The table of a sweep: each job's values and its final numbers."""

import math
import re
from collections.abc import Mapping

import click
from rich.console import RenderableType

from trainwarden.api.base import printable
from trainwarden.api.job_status import Phase
from trainwarden.cli.plugin.status import JobList, JobReport
from trainwarden.cli.plugin.terminal import ABSENT, BAD, GOOD, WARN, name_some, number, table, text

_MAX_METRICS = 4
_ABOUT_SPEED = re.compile(r"runtime|per_second|flos|epoch|learning_rate|grad_norm|time")
_PHASE_STYLES = {Phase.SUCCEEDED: GOOD, Phase.RUNNING: GOOD, Phase.FAILED: BAD}


def view(jobs: JobList, sort_by: str = "") -> RenderableType:
    variables = list(dict.fromkeys(name for job in jobs.items for name in job.values or {}))
    known = dict.fromkeys(name for job in jobs.items for name in job.progress.metrics or {} if name != "loss")
    wanted = sort_by.removeprefix("-").lower()
    by_interest = sorted(known, key=lambda name: (name.lower() != wanted, bool(_ABOUT_SPEED.search(name))))
    metrics = [name for name in known if name in by_interest[:_MAX_METRICS]]
    namespaces = {job.namespace for job in jobs.items}
    rows = (
        [
            job.namespace if len(namespaces) > 1 else "",
            job.name,
            text(job.status.phase or "New", _PHASE_STYLES.get(job.status.phase or Phase.PENDING, WARN)),
            job.status.reason or ABSENT,
            *((job.values or {}).get(name, ABSENT) for name in variables),
            number(job.progress.step, digits=12),
            number(job.progress.loss),
            *(number((job.progress.metrics or {}).get(name)) for name in metrics),
        ]
        for job in jobs.items
    )
    named = [printable(name).upper() for name in (*variables, "step", "loss", *metrics)]
    return table(["NAMESPACE", "NAME", "PHASE", "REASON", *named], rows)


def sorted_by(jobs: JobList, column: str) -> JobList:
    """The lowest first, or with `-` in front the highest. Jobs without that number come last."""
    name, sign = column.removeprefix("-").lower(), -1 if column.startswith("-") else 1
    known = dict.fromkeys(each for job in jobs.items for each in _columns(job))
    # A result is there only once a job has ended.
    if name not in known and any(job.status.completion_time for job in jobs.items):
        raise click.BadParameter(
            printable(f"there are only {name_some(list(known), 30)}"), param_hint="--sort-by"
        )
    present = [job for job in jobs.items if _key(_columns(job).get(name))]
    ordered = sorted(present, key=lambda job: _key(_columns(job)[name]), reverse=sign < 0)
    return JobList(items=[*ordered, *(job for job in jobs.items if not _key(_columns(job).get(name)))])


def _columns(job: JobReport) -> Mapping[str, str | float | None]:
    progress = job.progress
    fixed = {"name": job.name, "step": progress.step, "loss": progress.loss}
    named = {**(progress.metrics or {}), **fixed, **(job.values or {})}
    return {name.lower(): value for name, value in named.items()}


def _key(value: str | float | None) -> tuple[float | str, ...]:
    """Numbers by their value, then text. It is empty where there is nothing to compare."""
    if value is None:
        return ()
    try:
        return () if math.isnan(float(value)) else (0, float(value))
    except ValueError:
        return 1, value
