"""Adds the variables that tell the launcher and the hook how to save and resume."""

import copy
import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from trainwarden.api.base import Json
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.meta import Meta
from trainwarden.protocol import saving
from trainwarden.protocol.layout import TRAINER

_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh")
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|\d?>&\d""", re.DOTALL)
_USES_ARGUMENTS = re.compile(r"\$\{?[@*1]")


@dataclass(frozen=True)
class Run:
    submitted: int = 0  # Unix time
    placed: int = 0  # when this Job is created
    fence_old_pods: bool = False  # older pods may still write to the checkpoint volume


def with_saving(pod_spec: Json, owner: Meta, spec: TrainingJobSpec, run: Run) -> Json:
    """Raises ValueError if `resumeArgs` could not take effect."""
    checkpoints, resume_args = spec.checkpoints, spec.restarts.resume_args
    if not checkpoints:
        if resume_args:
            raise ValueError(
                "restarts.resumeArgs needs spec.checkpoints, to tell whether an attempt has saved"
            )
        return pod_spec
    pod = copy.deepcopy(pod_spec)
    pod.setdefault("terminationGracePeriodSeconds", spec.grace_seconds)
    trainer = next(container for container in pod["containers"] if container["name"] == TRAINER)
    argv = json.dumps([*trainer.get("command", []), *trainer.get("args", [])])
    values = {
        saving.INDEX_VARIABLE: PurePosixPath(checkpoints.mount_path, saving.INDEX_ROOT, owner.name),
        saving.RUN_VARIABLE: f"{run.submitted}-{owner.uid[:8]}",
        saving.COMMAND_DIGEST_VARIABLE: hashlib.sha256(argv.encode()).hexdigest()[:16],
        saving.SAVE_TIMEOUT_VARIABLE: min(spec.save_seconds, spec.grace_seconds),
        saving.SAVE_EVERY_VARIABLE: checkpoints.every and checkpoints.every.seconds,
        saving.PLACED_VARIABLE: run.placed,
        saving.FENCE_VARIABLE: int(run.fence_old_pods),
    }
    values = {name: value for name, value in values.items() if value}
    values |= {f"{saving.RESUME_ARGUMENT_VARIABLE}{number}": arg for number, arg in enumerate(resume_args)}
    # Last, so that `resumeArgs` can refer to the user's variables.
    trainer["env"] += [{"name": name, "value": str(value)} for name, value in values.items()]
    if resume_args:
        if not trainer.get("command") and not spec.collector.hook:
            raise ValueError("restarts.resumeArgs needs spec.command when collector.hook is false")
        _pass_through_shell(trainer)
    return pod


def _pass_through_shell(trainer: Json) -> None:
    """Appends "$@" to an `sh -c` script, which would otherwise drop `resumeArgs`."""
    command = trainer.get("command", [])
    argv = [*command, *trainer.get("args", [])]
    flag = next((at for at, arg in enumerate(argv[:-1]) if re.fullmatch(r"-[a-z]*c[a-z]*", arg)), 0)
    if not (command and flag and any(PurePosixPath(arg).name in _SHELLS for arg in argv[:flag])):
        return
    script, rest = argv[flag + 1].rstrip(), argv[flag + 2 :]
    if not _USES_ARGUMENTS.search(script):
        # If several commands could be the trainer, only the user knows where the arguments belong.
        unquoted = _QUOTED.sub(" ", script)
        commands = [
            each for each in re.split(r"&&|;|\n", unquoted) if each.strip() and each.strip()[0] != "#"
        ]
        programs = [
            each for each in commands if not re.match(r"\s*(cd|export|set|source|\.|mkdir|pip3?)\s", each)
        ]
        if (
            rest[1:]
            or programs != commands[-1:]
            or re.search(r"[|&#<]|\)\s*$", commands[-1])
            or unquoted.rstrip().endswith(";")
        ):
            raise ValueError(
                'restarts.resumeArgs would not reach the trainer behind `sh -c`. Put "$@" where they belong'
            )
        script += ' "$@"'
    trainer["command"], trainer["args"] = argv[: flag + 1], [script, *(rest or [argv[0]])]
