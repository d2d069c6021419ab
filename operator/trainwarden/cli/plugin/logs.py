"""`logs`: prints the workers' lines as plain text."""

import click

from trainwarden.api.base import printable
from trainwarden.cli.plugin.terminal import note
from trainwarden.clients.logs import MAX_LINE
from trainwarden.sdk.logs import Output
from trainwarden.sdk.results import LogLine

_COLOURS = ("cyan", "magenta", "green", "yellow", "blue")


def as_text(line: str) -> str:
    return printable(line.expandtabs(), MAX_LINE)


class Printer(Output):
    def __init__(self, *, timestamps: bool = False) -> None:
        self._timestamps = timestamps

    async def line(self, line: LogLine, *, is_one_of_several: bool) -> None:
        colour = _COLOURS[line.worker % len(_COLOURS)]
        label = click.style(f"[worker {line.worker}] ", fg=colour) if is_one_of_several else ""
        stamp = f"{as_text(line.time)} " if self._timestamps else ""
        click.echo(f"{label}{stamp}{as_text(line.text)}")

    def note(self, message: str) -> None:
        note(message)
