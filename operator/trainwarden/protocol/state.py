"""The collector's answer to `GET /state`.

Every time is an age in seconds on the node's monotonic clock, so a wrong wall clock changes nothing.
Fields may be added but never changed: a running pod outlives operator upgrades.
"""

import dataclasses
import json
import math
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from trainwarden.protocol import replies, waits
from trainwarden.protocol.measurements import Measurements, Reported, reported_from_json
from trainwarden.protocol.saving import Saving
from trainwarden.protocol.waits import RankWait

VERSION = 1
MAX_BYTES = 16 * 1024
_MAX_BRIEF_BYTES = 3000  # the containers of a pod share 12 KiB


class Hook(StrEnum):
    """Whether the trainer has the hook, or else why not."""

    UNKNOWN = ""
    ATTACHED = "attached"
    NO_LAUNCHER = "no_launcher"
    NO_PYTHON = "no_python"
    NOT_LOADED = "not_loaded"  # into the Python that runs
    OFF = "off"  # after an error of its own


@dataclass(frozen=True, slots=True)
class WorkerState:
    pod_uid: str = ""  # an address can pass to another pod

    # The launcher. Without one, `attempt` is 0 and the rest keep their defaults.
    attempt: int = 0  # the one that it runs, or ran last
    takes_commands: bool = False  # alive and PID 1, so it can restart in place
    stopped: bool = False  # no process of `attempt` is left, and it waits to be told to run
    exit_code: int | None = None  # set only when the command ended by itself
    rank_exit_code: int | None = None  # of the first rank to fail, which torchrun reports as 1
    exit_age: float | None = None  # since the first of the two above
    out_of_memory: bool = False
    dumped: int = 0  # the last stack dump that has been written to the log in full
    terminating: bool = False  # it has had SIGTERM, so the pod is ending, and not by the program's doing

    # Progress within this attempt.
    age: float = 0  # since the attempt began in this pod
    steps: int = 0  # optimizer steps, or progress-file lines: real training
    first_step_age: float | None = None
    has_signal: bool = False  # something here could report progress, or has
    quiet: float = 0  # observed without progress of any kind, checkpoint writes included
    unobserved: float = 0  # since the last progress, and not in `quiet`: the collector was not running
    longest_pause: float = 0  # the longest quiet after the first step that ended in progress
    pause_left: float = 0  # of a declared pause, which counts as progress while it lasts
    still: float | None = None  # for how long no rank here has been able to go on; None without the hook
    hook: str = Hook.UNKNOWN
    checkpoint_wait: float = 0  # for how long the checkpoint volume has not answered; `quiet` waits with it
    checkpoint_age: float | None = None  # since the last write to it in this attempt

    waits: tuple[RankWait, ...] = ()  # of every rank, once there has been no progress for a moment

    # For display.
    step: int | None = None
    first_step: int | None = None  # the first that the script or its framework named in this attempt
    total_steps: int | None = None
    loss: float | None = None
    world_size: int | None = None

    measurements: Measurements | None = None  # for the diagnosis
    # Only with a launcher that saves before a stop, and never exits with 0 after SIGTERM.
    saving: Saving | None = None
    reported: tuple[Reported, ...] = ()  # only in the collector's termination message

    @property
    def needs_token(self) -> bool:
        """Whether a request without the token would have lost places, paths or messages."""
        return any(wait.seconds for wait in self.waits) or bool(self.saving and self.saving.private_parts())

    def encode(self) -> bytes:
        fields = dataclasses.asdict(self)
        fields = {
            name: value for name, value in fields.items() if name not in _TYPES or _is_sane(name, value)
        }
        reply = json.dumps({"version": VERSION, **fields}).encode()
        if len(reply) <= MAX_BYTES or not self.waits:
            return reply
        # The least useful parts are dropped first. Without any waits, its ranks count as unknown.
        if (measured := self.measurements) and (measured.ranks or measured.links):
            brief = dataclasses.replace(measured, ranks=(), links=(), addresses=())
            return dataclasses.replace(self, measurements=brief).encode()
        plain = tuple(dataclasses.replace(wait, entered=()) for wait in self.waits)
        if plain == self.waits:
            plain = tuple(dataclasses.replace(wait, pending=(), place="") for wait in self.waits)
        return dataclasses.replace(self, waits=plain if plain != self.waits else ()).encode()

    def encode_briefly(self) -> bytes:
        """Short enough for a termination message, which the kubelet truncates."""
        whole = json.loads(dataclasses.replace(self, waits=()).encode())
        plain = json.loads(WorkerState().encode())
        fields = {name: value for name, value in whole.items() if name == "version" or value != plain[name]}
        reply = json.dumps(fields, separators=(",", ":")).encode()
        if len(reply) <= _MAX_BRIEF_BYTES or not (self.reported or self.saving):
            return reply
        saving = self.saving if self.reported else None
        return dataclasses.replace(self, reported=self.reported[1:], saving=saving).encode_briefly()

    @classmethod
    def decode(cls, reply: bytes) -> Self:
        """Raises ValueError unless the reply is small, well typed and in range."""
        fields = replies.fields_of(reply, MAX_BYTES, VERSION, "the pod protocol")
        known = {name: value for name, value in fields.items() if name in _TYPES}
        for name, value in known.items():
            if not _is_sane(name, value):
                raise ValueError(f"{name} is of the wrong type or out of range")
        with suppress(ValueError):  # healing does not depend on them
            known["measurements"] = Measurements.from_json(fields.get("measurements"))
        with suppress(ValueError):
            known["waits"] = waits.from_json(fields.get("waits", []))
        with suppress(ValueError):
            known["saving"] = Saving.from_json(fields.get("saving"))
        with suppress(ValueError):
            known["reported"] = reported_from_json(fields.get("reported", []))
        return cls(**known)


_TYPES: dict[str, Any] = {
    field.name: field.type
    for field in dataclasses.fields(WorkerState)
    if field.name not in ("measurements", "waits", "saving", "reported")
}
_MAX_COUNT = 2**53
_MAX_SECONDS = 10 * 365 * 86400


def _is_sane(name: str, value: object) -> bool:
    expected = _TYPES[name]
    if value is None or isinstance(value, bool):
        return expected is bool if value is not None else isinstance(None, expected)
    if isinstance(value, str):
        return expected is str and len(value) <= 64
    if not isinstance(value, int | float) or expected is bool:
        return False
    if name == "loss":
        return abs(value) < _MAX_COUNT if isinstance(value, int) else math.isfinite(value)
    if isinstance(0.0, expected):
        return 0 <= value <= _MAX_SECONDS
    return isinstance(value, expected) and 0 <= value <= _MAX_COUNT
