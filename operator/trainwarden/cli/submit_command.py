"""The `submit` command and its flags."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import click

from trainwarden.cli import completion, options


def _pairs(flag: str, texts: tuple[str, ...]) -> dict[str, str]:
    if bare := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"{bare[0]!a} must be NAME=VALUE", param_hint=flag)
    return dict(text.split("=", 1) for text in texts)


def _variables(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if unset := [text for text in texts if "=" not in text and text not in os.environ]:
        raise click.BadParameter(f"{unset[0]!a} is neither NAME=VALUE nor a variable that is set here")
    return _pairs("--env", tuple(text if "=" in text else f"{text}={os.environ[text]}" for text in texts))


def _images(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> str | dict[str, str]:
    if len(texts) > 1 and not all("=" in text for text in texts):
        raise click.BadParameter("give one image, or VENDOR=IMAGE for each vendor")
    return texts[0] if texts and "=" not in texts[0] else _pairs("--image", texts)


def _sweep(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for text in texts:
        ((name, listed),) = _pairs("--sweep", (text,)).items()
        values.setdefault(name, []).extend(_split(listed))
    return values


def _labels(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    return _pairs("--label", texts)


def _names(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [name for text in texts for name in _split(text)]


def _split(listed: str) -> list[str]:
    return [each.strip() for each in listed.split(",") if each.strip()]


_repeated = partial(click.option, multiple=True)
_path = partial(click.option, shell_complete=completion.files)


# What follows the program's name is its own, with or without `--`.
@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, type=click.UNPROCESSED, shell_complete=completion.files)
@click.option("--name", help="The job's name, or the sweep's. By default, the script's with a random ending.")
@_repeated("--image", metavar="[VENDOR=]IMAGE", callback=_images, help="The image, or one for each vendor.")
@click.option(
    "--gpus", type=click.IntRange(min=0), metavar="N", help="For each worker: 1 by default, 0 for CPU."
)
@click.option("--workers", type=click.IntRange(min=1), metavar="N", help="The number of pods: 1 by default.")
@_repeated(
    "--vendor", "vendors", metavar="NAME", callback=_names, help="CUDA or ROCm, in order of preference."
)
@_repeated("--model", "models", metavar="NAME", callback=_names, help="A GPU model, such as H100 or MI300X.")
@click.option("--cpu", metavar="CORES", help="The CPU to request for each worker.")
@click.option("--memory", metavar="SIZE", help="The memory to request for each worker, such as 64Gi.")
@_path("--code", metavar="FOLDER", help="Ship this folder, and run the command in it.")
@_path("--include", metavar="PATH", multiple=True, help="Ship this part of it, though it would be left out.")
@_repeated("--exclude", metavar="PATTERN", help="Leave this out too, written as in .gitignore.")
@_repeated("--data", metavar="CLAIM[:PATH][:rw]", help="Mount a PersistentVolumeClaim, by default at /data.")
@click.option("--checkpoints", metavar="SIZE|CLAIM", help="A new or an existing claim, for /checkpoints.")
@_repeated(
    "-e", "--env", metavar="NAME[=VALUE]", callback=_variables, help="A variable. Without a value, yours."
)
@_repeated("--secret", "secrets", metavar="NAME|VAR=NAME/KEY", help="Variables from a Secret: all, or one.")
@click.option("--priority", metavar="CLASS", help="A PriorityClass.")
@_repeated("--label", "labels", metavar="KEY=VALUE", callback=_labels, help="A label for the job.")
@_repeated("--sweep", metavar="NAME=A,B,C", callback=_sweep, help="A job for each value, as $(NAME).")
@_path("--defaults", metavar="FILE", help="A file of defaults, instead of trainwarden.yaml.")
@click.option("--wait", is_flag=True, help="Wait for the end, and exit with 1 if it failed.")
@click.option("-f", "--follow", is_flag=True, help="The same, and stream the logs meanwhile.")
@click.option("--dry-run", is_flag=True, help="Print the manifests, and create nothing.")
@options.cluster
def submit(
    *,
    command: tuple[str, ...],
    sweep: dict[str, list[str]],
    wait: bool,
    follow: bool,
    dry_run: bool,
    context: str | None,
    namespace: str | None,
    **flags: Any,
) -> None:
    """Run a command as a TrainingJob, on whichever vendor has room.

    \b
    kubectl trainwarden submit --image pytorch/pytorch --gpus 2 --code . --follow -- torchrun train.py
    kubectl trainwarden submit --code . --sweep LR=0.1,0.01 --wait -- python train.py --lr '$(LR)'

    Without COMMAND, the image's entrypoint runs. trainwarden.yaml can hold defaults for the flags.
    """
    from trainwarden.cli.plugin import session, submit, terminal
    from trainwarden.sdk import settings, submission

    given: Any = {name: value for name, value in flags.items() if value or value == 0}
    if "defaults" not in given and (found := settings.find_defaults(Path.cwd())):
        given["defaults"] = found
        terminal.note(f"Using the defaults in {found}.")
    prepared = submission.prepare(command, sweep, given, repeatable=dry_run)
    if dry_run:
        submit.print_manifests(prepared, namespace)
    else:
        session.run(partial(submit.submit, prepared=prepared, wait=wait, follow=follow), context, namespace)
