"""The `trainwarden` command. Each subcommand imports what it needs when it runs."""

from typing import Any

import click

from trainwarden.cli import commands, options
from trainwarden.cli.convert_command import convert
from trainwarden.cli.run import run
from trainwarden.cli.submit_command import submit
from trainwarden.sdk.errors import TrainwardenError


class _Main(click.Group):
    def make_context(self, info_name: str | None, *arguments: Any, **settings: Any) -> click.Context:
        as_typed = info_name and info_name.replace("kubectl-", "kubectl ")
        return super().make_context(as_typed, *arguments, **settings)

    def get_command(self, invocation: click.Context, name: str) -> click.Command | None:
        is_plugin = (invocation.info_name or "").startswith("kubectl")
        return _run_in_plugin if is_plugin and name == run.name else super().get_command(invocation, name)

    def invoke(self, invocation: click.Context) -> Any:
        try:
            return super().invoke(invocation)
        except TrainwardenError as error:
            from trainwarden.api.base import printable

            raise click.ClickException(printable(str(error))) from None
        except KeyboardInterrupt:
            raise click.exceptions.Exit(130) from None


@click.command("run", hidden=True, add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def _run_in_plugin(arguments: tuple[str, ...]) -> None:
    raise click.ClickException(
        "to run a job, use `kubectl trainwarden submit --image IMAGE --code . -- python train.py`. "
        "`trainwarden run` starts the operator"
    )


@click.group(
    cls=_Main,
    commands=[submit, *commands.ALL, convert, run],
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
