"""The `trainwarden` command. Each subcommand imports what it needs when it runs."""

import click

from trainwarden.cli.run import run


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="trainwarden")
def main() -> None:
    """Keeps GPUs doing useful work."""


main.add_command(run)
