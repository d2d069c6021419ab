"""Printing. All text passes through `text`, so none of it is ever taken for markup or an escape code."""

import asyncio
import json
import math
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

import click
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from trainwarden.api.base import Model, format_duration, printable
from trainwarden.cli.manifest_yaml import as_yaml
from trainwarden.cli.plugin.session import Session
from trainwarden.clients.kube import ApiError
from trainwarden.sdk.connection import describe_error

Report = TypeVar("Report", bound=Model)
Cell = str | Text

ABSENT = "-"
GOOD, WARN, BAD, DIM = "green", "yellow", "red", "dim"

_WATCH_SECONDS = 2
_PIPE_WIDTH = 10_000  # in a pipe a row stays on one line, for grep and awk


def text(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, prose: bool = False
) -> RenderableType:
    """Like kubectl's. Columns with no value are left out. With `prose`, only the last column wraps."""
    cells = [[cell if isinstance(cell, Text) else text(cell) for cell in row] for row in rows]
    for cell in (cell for row in cells for cell in row):
        cell.plain = cell.plain.replace("\n", " ")
    shown = [at for at in range(len(headings)) if any(row[at].plain not in (ABSENT, "") for row in cells)]
    grid = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headings))
    for at in shown:
        grid.add_column(headings[at], overflow="fold", no_wrap=prose and at < len(headings) - 1)
    for row in cells:
        grid.add_row(*(row[at] for at in shown))
    return grid


def section(title: str, *parts: RenderableType) -> RenderableType:
    return Group(Text(), text(title, "bold cyan"), indented(*parts))


def indented(*parts: RenderableType) -> RenderableType:
    return Padding(Group(*parts), (0, 0, 0, 2), expand=False)


def unread_section(unread: Sequence[str]) -> list[RenderableType]:
    return [section("Could not read", *(text(line, WARN) for line in unread))] if unread else []


def name_some(names: Sequence[str], limit: int = 5) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def number(value: float | None, unit: str = "", digits: int = 4) -> str:
    if value is None:
        return ABSENT
    return (f"{value:.0f}" if 10**digits - 0.5 <= abs(value) < 1e12 else f"{value:.{digits}g}") + unit


def percent(ratio: float | None) -> str:
    return ABSENT if ratio is None else f"{ratio:.0%}"


def seconds(value: float | None) -> str:
    if value is None:
        return ABSENT
    if value >= 60:
        return format_duration(value)
    return f"{value:.3g}s" if value >= 0.9995 else f"{value * 1000:.3g}ms"


def size(count: float | None) -> str:
    if count is None:
        return ABSENT
    power = min(4, int(math.log(max(count, 1), 1024)))
    return number(count / 1024**power, digits=3) + ("B", "KiB", "MiB", "GiB", "TiB")[power]


def age(moment: float | None) -> str:
    return ABSENT if moment is None else format_duration(time.time() - moment)


def note(value: str) -> None:
    """Prints to stderr, so that it stays out of piped output."""
    click.echo(printable(value), err=True)


def show(report: Report, view: Callable[[Report], RenderableType], output: str | None) -> None:
    if output == "json":
        click.echo(json.dumps(report.to_json(), indent=2))
    elif output == "yaml":
        click.echo(as_yaml([report.to_json()]), nl=False)
    else:
        console = _console()
        with console.capture() as capture:
            console.print(view(report))
        click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))


async def watch(
    session: Session,
    gather: Callable[[], Awaitable[Report]],
    view: Callable[[Report], RenderableType],
    output: str | None,
    is_last: Callable[[Report], bool] = lambda _: False,
) -> Report:
    """Redraws in a terminal, and prints one report after another anywhere else."""
    report = await gather()
    live = None
    if output is None and sys.stdout.isatty():
        live = Live(console=_console(), auto_refresh=False, screen=True)
        live.start()
    try:
        problem = ""
        while not is_last(report):
            if live:
                live.update(Group(*([text(problem, BAD)] if problem else []), view(report)), refresh=True)
            elif problem:
                note(problem)
            else:
                show(report, view, output)
                click.echo({"json": "", "yaml": "---\n"}.get(output or "", "\n"), nl=False)
            await asyncio.sleep(_WATCH_SECONDS)
            session.unread.clear()
            try:
                report, problem = await gather(), ""
            except ApiError as error:
                if not error.retryable:
                    raise
                problem = f"Could not refresh, retrying: {describe_error(error)}"
    finally:
        if live:
            live.stop()
            show(report, view, output)
    if not live:
        show(report, view, output)
    return report


def _console() -> Console:
    on_terminal = sys.stdout.isatty()
    return Console(
        force_terminal=on_terminal,
        width=None if on_terminal else _PIPE_WIDTH,
        markup=False,
        emoji=False,
        highlight=False,
    )
