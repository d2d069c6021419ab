"""`kubectl_complete-trainwarden`, which kubectl runs to complete what follows `kubectl trainwarden`.

It gets the words so far, of which the last is unfinished and may be empty. It prints a candidate on each
line, with a tab before its description, and last a directive of Cobra's that says whether to offer files.
"""

import sys

import click
from click.shell_completion import ShellComplete

from trainwarden.cli.main import main as trainwarden

_FILES, _NO_FILES, _FOLDERS = 0, 4, 16


def main() -> None:
    *words, typed = sys.argv[1:] or [""]
    items = ShellComplete(trainwarden, {}, "kubectl-trainwarden", "").get_completions(words, typed)
    for item in items:
        if item.type == "plain":
            click.echo(item.value + (f"\t{' '.join(item.help.split())}" if item.help else ""))
    kinds = {item.type for item in items}
    click.echo(f":{_FILES if 'file' in kinds else _FOLDERS if 'dir' in kinds else _NO_FILES}")
