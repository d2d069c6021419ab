"""Shell completion of names in the cluster and the kubeconfig. It is quick, and silent when it fails."""

import os
import signal
import subprocess

import click
from click.shell_completion import CompletionItem

from trainwarden.api.names import GROUP, TRAINING_JOBS

TIMEOUT = 3


def jobs(invocation: click.Context, _: click.Parameter, typed: str) -> list[str]:
    kind, slash, start = typed.rpartition("/")
    names = _objects(invocation, f"{TRAINING_JOBS.plural}.{GROUP}")
    return [kind + slash + name for name in names if name.startswith(start)]


def namespaces(invocation: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return [name for name in _objects(invocation, "namespaces") if name.startswith(typed)]


def contexts(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    return [name for name in _kubectl("config", "get-contexts", "--output=name") if name.startswith(typed)]


def files(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def _objects(invocation: click.Context, resource: str) -> list[str]:
    # The flags may be before the subcommand or after it. --kubeconfig has already set KUBECONFIG.
    flags = [
        f"--{flag}={value}"
        for flag in ("context", "namespace")
        if (value := invocation.params.get(flag) or invocation.find_root().params.get(flag))
    ]
    return [line.partition("/")[2] for line in _kubectl("get", resource, "--output=name", *flags)]


def _kubectl(*arguments: str) -> list[str]:
    """The lines that it prints. kubectl answers in less time than our own client takes to import.

    In a session of its own, a credential plugin cannot prompt on the terminal, and is ended with kubectl.
    """
    quiet = subprocess.DEVNULL
    try:
        child = subprocess.Popen(
            ["kubectl", *arguments], stdin=quiet, stdout=subprocess.PIPE, stderr=quiet, start_new_session=True
        )
    except OSError:
        return []
    with child:
        try:
            output, _ = child.communicate(timeout=TIMEOUT)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            os.killpg(child.pid, signal.SIGKILL)
            return []
    return [line for line in output.decode(errors="replace").splitlines() if line.isprintable()]
