"""The `trainwarden` command. Each subcommand imports what it needs when it runs."""

from typing import Any

import click

from trainwarden.cli import commands, options
from trainwarden.cli.convert_command import convert
from trainwarden.cli.run import run


class _Main(click.Group):
    def make_context(self, info_name: str | None, *arguments: Any, **settings: Any) -> click.Context:
        as_typed = info_name and info_name.replace("kubectl-", "kubectl ")
        return super().make_context(as_typed, *arguments, **settings)


@click.group(
    cls=_Main,
    commands=[*commands.ALL, convert, run],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@options.cluster
@click.version_option(package_name="trainwarden")
@click.pass_context
def main(invocation: click.Context, /, **flags: str | None) -> None:
    """Keeps GPUs doing useful work."""
    # As with kubectl, these flags may also come before the subcommand.
    given = {name: value for name, value in flags.items() if value}
    invocation.default_map = {invocation.invoked_subcommand or "": given}
