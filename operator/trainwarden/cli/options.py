"""The flags and arguments that the plugin's commands share, as kubectl spells them."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from trainwarden.cli import completion

Command = TypeVar("Command", bound=Callable[..., Any])

_KIND_PREFIX = r"(?i:(?:tj|trainingjobs?)(?:\.trainwarden\.dev)?/)?"
_NAME = r"[a-z0-9](?:[-.a-z0-9]{0,251}[a-z0-9])?"


def _use_kubeconfig(_: click.Context, __: click.Parameter, path: str | None) -> None:
    if path:
        os.environ["KUBECONFIG"] = path  # the client library reads it once, when it is imported


def checked_namespace(name: str, advice: str = "") -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
        raise click.BadParameter(f"{name!a} is not the name of a namespace{advice}")
    return name


def _namespace(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    return checked_namespace(name) if name else None


def _job(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is None:
        return None
    if not (match := re.fullmatch(f"{_KIND_PREFIX}({_NAME})", name)):
        raise click.BadParameter(f"{name!a} is not the name of a TrainingJob")
    return match[1]


def _seconds(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    from trainwarden.api.base import Duration

    try:
        return None if text is None else Duration(text).seconds
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def duration(flag: str, default: str | None, help: str) -> Callable[[Command], Command]:
    """Its value is passed on in seconds."""
    return click.option(
        flag, metavar="DURATION", default=default, show_default=True, callback=_seconds, help=help
    )


def _file(_: click.Context, __: click.Parameter, file: Path | None) -> Path | None:
    if file and not file.parent.is_dir():
        raise click.BadParameter(f"there is no folder {file.parent}")
    return file


def flame_graph(command: Command) -> Command:
    kind = click.option(
        "--format",
        "kind",
        type=click.Choice(["speedscope", "perfetto", "none"]),
        default="speedscope",
        show_default=True,
        help="The format of the saved file.",
    )
    file = click.option(
        "--file",
        type=click.Path(dir_okay=False, writable=True, path_type=Path),
        callback=_file,
        help="Where to save it, instead of JOB-TIME.FORMAT.json.",
    )
    return kind(file(command))


def cluster(command: Command) -> Command:
    kubeconfig = click.option(
        "--kubeconfig",
        metavar="FILE",
        callback=_use_kubeconfig,
        expose_value=False,
        shell_complete=completion.files,
        help="The kubeconfig.",
    )
    context = click.option(
        "--context", metavar="NAME", shell_complete=completion.contexts, help="The kubeconfig context to use."
    )
    namespace = click.option(
        "-n",
        "--namespace",
        metavar="NAME",
        callback=_namespace,
        shell_complete=completion.namespaces,
        help="The namespace.",
    )
    return namespace(context(kubeconfig(command)))


job = click.argument("job", callback=_job, shell_complete=completion.jobs)
optional_job = click.argument("job", required=False, callback=_job, shell_complete=completion.jobs)
all_namespaces = click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")
output = click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Print data, not tables.")
timeout = duration("--timeout", "10m", "How long to wait.")
watch = click.option("-w", "--watch", is_flag=True, help="Refresh every two seconds.")
workers = click.option(
    "--worker",
    "workers",
    metavar="INDEX",
    type=click.IntRange(min=0),
    multiple=True,
    help="Only this worker. May be repeated.",
)
