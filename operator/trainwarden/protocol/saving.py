"""What a worker says of its checkpoints, and what a trainer is told about them.

`Saving` is part of `/state`. Fields may be added but never changed.
"""

import dataclasses
import typing
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from trainwarden.protocol import replies

# For the trainer. The launcher sets the first, and the pod's spec the rest.
RESUME_VARIABLE = "TRAINWARDEN_RESUME"
RESUME_ARGUMENT_VARIABLE = "TRAINWARDEN_RESUME_ARGUMENT_"  # and a number from 0
INDEX_VARIABLE = "TRAINWARDEN_CHECKPOINT_INDEX"  # this job's folder in INDEX_ROOT
WORKER_VARIABLE = "TRAINWARDEN_WORKER"
RUN_VARIABLE = "TRAINWARDEN_RUN"  # when the run was submitted, a dash, and the start of the job's UID
COMMAND_DIGEST_VARIABLE = "TRAINWARDEN_COMMAND_DIGEST"
SAVE_TIMEOUT_VARIABLE = "TRAINWARDEN_SAVE_TIMEOUT"  # seconds; unset with `save: Never`
SAVE_EVERY_VARIABLE = "TRAINWARDEN_SAVE_EVERY"
PLACED_VARIABLE = "TRAINWARDEN_PLACED"  # when this pod's Job was made
FENCE_VARIABLE = "TRAINWARDEN_FENCE"  # set if earlier pods may still run

# On the checkpoint volume.
INDEX_ROOT = ".trainwarden"
LATEST_FILE = "latest"  # in a run's folder: the path of the newest whole checkpoint
LINKED_FOLDER = "linked"  # there too: hard links to that checkpoint, in case a shell deletes it
FINAL_FOLDER = "final"  # there too: for each worker, the checkpoints of training that has ended
# And a time: an empty file in the job's folder, which ends the pods that were placed before that time.
# The name says it all, since mounted buckets cache lookups and contents but by default not listings.
FENCE_PREFIX = "fence-"
FENCE_POLL_SECONDS = 2
FENCE_WAIT_SECONDS = 5  # from writing that file to starting the trainer

MAX_TEXT = 400

_SCHEMA = replies.Schema(max_items={}, max_text=MAX_TEXT)


class SavingReason(StrEnum):
    # A save.
    SAVE_FAILED = "SaveFailed"
    VOLUME_FULL = "VolumeFull"
    SAVE_TIMED_OUT = "SaveTimedOut"
    RANK_SILENT = "RankDidNotAnswer"
    # The way in which the script is set up.
    NO_VOLUME = "NoCheckpointVolume"
    OUTPUT_ELSEWHERE = "OutputNotOnVolume"
    NOT_SUPPORTED = "NotSupported"
    # Why an attempt did not go on from a checkpoint.
    NO_CHECKPOINT = "NoCheckpoint"
    STARTED_OVER = "StartedOver"
    COMMAND_CHANGED = "CommandChanged"
    SEVERAL_TRAINERS = "SeveralTrainers"
    UNREADABLE = "CheckpointUnreadable"


FAILURES = (
    SavingReason.SAVE_FAILED,
    SavingReason.VOLUME_FULL,
    SavingReason.SAVE_TIMED_OUT,
    SavingReason.RANK_SILENT,
)


@dataclass(frozen=True, slots=True)
class Checkpoint:
    path: str = ""
    step: int | None = None
    age: float = 0  # since it was written
    seconds: float | None = None  # that the writing took


@dataclass(frozen=True, slots=True)
class Problem:
    reason: str = ""  # a SavingReason
    message: str = ""


@dataclass(frozen=True, slots=True)
class Saving:
    """Every field is about the current attempt."""

    on_demand: bool = False  # a rank here is in a framework's loop that saves when asked
    saved: Checkpoint | None = None  # the newest whole one
    failure: Problem | None = None  # of the latest save
    answered: int = 0  # the last `save=` of a command that has ended in one of those two
    caveat: Problem | None = None
    resumed: Checkpoint | None = None
    not_resumed: Problem | None = None
    kept: Checkpoint | None = None  # an earlier attempt's, which this one was about to destroy

    def private_parts(self) -> dict[str, Checkpoint | Problem]:
        """By field name. Their paths and messages are as private as the pod's log."""
        parts = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: part for name, part in parts.items() if isinstance(part, Checkpoint | Problem)}

    def redacted(self) -> Self:
        blank: dict[type, dict[str, typing.Any]] = {Checkpoint: {"path": ""}, Problem: {"message": ""}}
        changes: dict[str, typing.Any] = {
            name: dataclasses.replace(part, **blank[type(part)])
            for name, part in self.private_parts().items()
        }
        return dataclasses.replace(self, **changes)

    @classmethod
    def from_json(cls, fields: object) -> Self:
        """Raises ValueError unless all is well typed, in range and bounded."""
        return typing.cast(Self, _SCHEMA.read(cls, fields, "saving"))
