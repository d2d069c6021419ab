"""Tells the launcher and the hook how to save and resume."""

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
    submitted: int = 0
    placed: int = 0  # when this Job is made
    fences: bool = False  # earlier pods may still write to the checkpoint volume


def with_saving(pod_spec: Json, owner: Meta, spec: TrainingJobSpec, run: Run) -> Json:
    """Raises ValueError if `resumeArgs` could not take effect."""
    checkpoints, appended = spec.checkpoints, spec.restarts.resume_args
    if not checkpoints:
        if appended:
            raise ValueError(
                "restarts.resumeArgs needs spec.checkpoints, to tell whether an attempt has saved"
            )
        return pod_spec
    pod = copy.deepcopy(pod_spec)
    pod.setdefault("terminationGracePeriodSeconds", spec.grace_seconds)
    trainer = next(container for container in pod["containers"] if container["name"] == TRAINER)
    words = json.dumps([*trainer.get("command", []), *trainer.get("args", [])])
    values = {
        saving.INDEX_VARIABLE: PurePosixPath(checkpoints.mount_path, saving.INDEX_ROOT, owner.name),
        saving.RUN_VARIABLE: f"{run.submitted}-{owner.uid[:8]}",
        saving.COMMAND_DIGEST_VARIABLE: hashlib.sha256(words.encode()).hexdigest()[:16],
        saving.SAVE_TIMEOUT_VARIABLE: min(spec.save_seconds, spec.grace_seconds),
        saving.SAVE_EVERY_VARIABLE: checkpoints.every and checkpoints.every.seconds,
        saving.PLACED_VARIABLE: run.placed,
        saving.FENCE_VARIABLE: int(run.fences),
    }
    values = {name: value for name, value in values.items() if value}
    values |= {f"{saving.RESUME_ARGUMENT_VARIABLE}{number}": word for number, word in enumerate(appended)}
    # Last, so that `resumeArgs` can refer to the user's variables.
    trainer["env"] += [{"name": name, "value": str(value)} for name, value in values.items()]
    if appended:
        if not trainer.get("command") and not spec.collector.hook:
            raise ValueError("restarts.resumeArgs needs spec.command when collector.hook is false")
        _pass_through_shell(trainer)
    return pod


def _pass_through_shell(trainer: Json) -> None:
    """`sh -c` takes what follows its script for the script's own arguments, and so would drop ours."""
    command = trainer.get("command", [])
    words = [*command, *trainer.get("args", [])]
    flag = next((at for at, word in enumerate(words[:-1]) if re.fullmatch(r"-[a-z]*c[a-z]*", word)), 0)
    if not (command and flag and any(PurePosixPath(word).name in _SHELLS for word in words[:flag])):
        return
    script, rest = words[flag + 1].rstrip(), words[flag + 2 :]
    if not _USES_ARGUMENTS.search(script):
        # With more than one command that could be the trainer, only its author knows where they go.
        plain = _QUOTED.sub(" ", script)
        commands = [each for each in re.split(r"&&|;|\n", plain) if each.strip() and each.strip()[0] != "#"]
        programs = [
            each for each in commands if not re.match(r"\s*(cd|export|set|source|\.|mkdir|pip3?)\s", each)
        ]
        if (
            rest[1:]
            or programs != commands[-1:]
            or re.search(r"[|&#<]|\)\s*$", commands[-1])
            or plain.rstrip().endswith(";")
        ):
            raise ValueError(
                'restarts.resumeArgs would not reach the trainer behind `sh -c`. Put "$@" where they belong'
            )
        script += ' "$@"'
    trainer["command"], trainer["args"] = words[: flag + 1], [script, *(rest or [words[0]])]
