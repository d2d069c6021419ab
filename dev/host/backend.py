"""Which backend runs the cluster with real pods on this machine: `sealed` or `kind`."""

import functools
import os
import shutil
import subprocess

from dev import SetupError
from dev.host.processes import run


@functools.cache
def chosen() -> str:
    """The one that CLUSTER names, or else the first that can run here."""
    checks = {"sealed": _why_not_sealed, "kind": _why_not_kind}
    wanted = os.environ.get("CLUSTER")
    if wanted and wanted not in checks:
        raise SetupError(f"CLUSTER is {wanted!r}; it must be sealed, kind or unset")
    problems = []
    for name in [wanted] if wanted else checks:
        if not (problem := checks[name]()):
            return name
        problems.append(f"The {name} cluster cannot run here: {problem}")
    raise SetupError("\n".join(problems))


@functools.cache
def docker_runs() -> bool:
    return _failure("docker", "info") is None


def check_user_namespaces() -> None:
    """Without root, the tests that imitate a pod with local processes need a user namespace."""
    if os.geteuid() and (failure := _failure("unshare", "--map-root-user", "--mount", "true")):
        raise SetupError(
            f"The tests need root or user namespaces, and {failure}\n"
            "Ubuntu 24.04 and later forbid them by default. To allow them until the next boot:\n"
            "  sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
        )


def _why_not_sealed() -> str | None:
    if os.geteuid():
        return "it needs root"
    if not shutil.which("apt-get"):
        return "it needs Debian or Ubuntu"
    if failure := _failure("unshare", "--net", "--mount", "--uts", "--pid", "--fork", "true"):
        return f"it needs to create namespaces, and {failure}"
    return None


def _why_not_kind() -> str | None:
    if failure := _failure("docker", "info"):
        return f"it needs a Docker engine, and {failure}"
    engine = run(["docker", "info", "--format={{.OperatingSystem}} {{.SecurityOptions}}"])
    if "Docker Desktop" in engine or "name=rootless" in engine:
        return (
            "pods must reach this machine over Docker's bridge, which Docker Desktop and rootless Docker hide"
        )
    return None


def _failure(*command: str) -> str | None:
    """How the command fails, or None if it succeeds."""
    if not shutil.which(command[0]):
        return f"{command[0]} is not installed"
    try:
        run(command, timeout=30)
    except (SetupError, subprocess.TimeoutExpired) as error:
        return f"`{' '.join(command)}` fails: {str(error).strip().splitlines()[-1]}"
    return None
