"""The files that the hook and the launcher write to the shared volume for the collector.

The trainer can write these files too, so reading one never raises, whatever it holds.
Times are on the node's monotonic clock, and 0 means never.
"""

import math
import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

STATS_BYTES = 4096
TEXT_OFFSET = 512  # the numbers come before this, and what it waits for after

_MAX_NUMBER = 2.0**53


class Role(IntEnum):
    PROGRAM = 0  # a Python process that no other one started
    RANK = 1  # has taken a step, is in a process group, or was started by a supervisor
    SUPERVISOR = 2  # torchrun or accelerate
    LOADER = 3  # a DataLoader worker
    HELPER = 4  # any other child of a Python process


class WaitingFor(IntEnum):
    NOT = 0
    FOR_RANKS = 1
    FOR_DATA = 2


class PhaseCode(IntEnum):
    COMPUTE = 0
    DATA_WAIT = 1
    COMMUNICATION = 2
    CHECKPOINT = 3


class ExitKind(IntEnum):
    PLAIN = 0
    OUT_OF_MEMORY = 1
    LOST_PEER = 2


class ParentKind(IntEnum):
    """Who gets a process's exit code."""

    OTHER = 0  # a program, which is trusted to deal with it
    SHELL = 1  # a shell or the like, which may drop it
    TIMEOUT = 2  # the same, but one that is meant to kill it


class ProcessStats(NamedTuple):
    """The start of one Python process's stats file: native doubles in this order. Add to the end only."""

    role: float = Role.PROGRAM
    rank: float = -1
    watcher_id: float = 0  # the kernel's number for the hook's thread
    thread_id: float = 0  # Python's number for the thread that trains
    file_descriptor: float = 0  # of this file, in that process
    dump_asked: float = 0  # written by the launcher
    dump_done: float = 0
    waiting: float = WaitingFor.NOT
    sampled_at: float = 0
    moved_at: float = 0  # last seen in a state in which it may be producing output
    is_off: float = 0
    is_attached: float = 0  # to a framework
    steps: float = 0
    loop_steps: float = 0  # tqdm's, which stand in where there is no optimizer
    batches: float = 0
    first_step_at: float = 0
    stepped_at: float = 0
    progressed_at: float = 0
    data_wait: float = 0  # seconds in all
    world_size: float = 0
    loss_readings: float = 0
    loss: float = 0
    gradient_readings: float = 0
    gradient_norm: float = 0
    ended_at: float = 0
    ending: float = ExitKind.PLAIN
    open_loops: float = 0  # tqdm bars that have counted steps and are not finished
    phase: float = PhaseCode.COMPUTE  # of the latest sample, like those below only once it has taken a step
    sampled_seconds: float = 0
    data_seconds: float = 0
    communication_seconds: float = 0
    checkpoint_seconds: float = 0
    is_synchronous: float = 0  # known to train on the CPU, so that the host's time is all the time there is
    learning_rate: float = 0
    rate_readings: float = 0
    profile_seconds: float = 0  # these two are written by the launcher
    profile_asked: float = 0
    backward_steps: float = 0  # backward passes, in a program that has no optimizer
    step_readings: float = 0
    step: float = 0  # as Trainer, Lightning or Keras counts
    total_steps: float = 0
    parent: float = 0  # of a DataLoader worker: the PID of the rank that it serves
    is_elastic: float = 0  # torchrun may restart it
    first_step: float = 0  # the first that the framework named
    started_at: float = 0
    parent_kind: float = ParentKind.OTHER
    has_trained: float = 0  # it, or a process below it, has taken a step
    exit_status: float = 0  # its exit code plus 1; 0 while it runs, and if a signal ended it
    can_save: float = 0  # it would, at its next step
    is_writing: float = 0  # a checkpoint of the script's own
    stop_asked: float = 0  # these two are written by the launcher
    save_asked: float = 0
    collectives: float = 0  # from the flight recorder, like the rest
    collective_size: float = 0  # the mean of the recent ones, in bytes
    collective_sampled_seconds: float = 0
    collective_seconds: float = 0  # of those, with a collective unfinished
    are_collectives_timed: float = 0  # so that time begins when the GPU starts one, and not the host

    @classmethod
    def decode(cls, content: bytes) -> Self | None:
        if len(content) < _STATS.size:
            return None
        stats = cls(*_STATS.unpack_from(content))
        counts = stats._replace(loss=0, gradient_norm=0, learning_rate=0, rank=stats.rank + 1)
        return stats if all(0 <= value < _MAX_NUMBER for value in counts) else None


_STATS = struct.Struct(f"{len(ProcessStats._fields)}d")
PROFILE_SLOT = ProcessStats._fields.index("profile_seconds")
LIFECYCLE_SLOT = ProcessStats._fields.index("started_at")
EXIT_SLOT = ProcessStats._fields.index("exit_status")


class ProcessUsage(NamedTuple):
    is_stopped: bool
    cpu_seconds: float
    written_bytes: float  # -1 if the launcher may not see
    is_python: bool = False
    is_blocked_for_good: bool = False  # its main thread, in `pause` or on a mutex
    cpu_wait: float = -1  # seconds that its main thread has spent in a run queue; -1 if unknown


class RankExit(NamedTuple):
    pid: int
    code: int
    seen_at: float
    supervisor: int = 0  # its PID


@dataclass(frozen=True, slots=True)
class LauncherReport:
    """A line of `name=number` words, then `pid state cpu_seconds written_bytes cpu_wait` for each process.

    The kernel's letter for the state may be followed by `p` for Python and `b` for blocked for good.
    """

    attempt: int
    is_init: bool
    child: int
    exit_code: int | None
    stopped: bool
    oom_kills: int
    dumped: int
    began_at: float
    exited_at: float
    stopping_at: float
    written_at: float
    processes: dict[int, ProcessUsage]
    runs_once: bool = False  # an image's entry point, which is never restarted in place
    terminating: bool = False  # it has had SIGTERM
    cpu_periods: float = 0  # of the container's CPU limit, if it has one
    throttled_periods: float = 0

    @classmethod
    def decode(cls, content: bytes) -> Self | None:
        try:
            first, *rest = content.decode().splitlines()
            words = {name: _number(value) for name, value in (word.split("=") for word in first.split())}
            return cls(
                attempt=int(words["attempt"]),
                is_init=bool(words["is_init"]),
                child=int(words["child"]),
                exit_code=int(words["exit_code"]) if words["exit_code"] >= 0 else None,
                stopped=bool(words["stopped"]),
                oom_kills=int(words["oom_kills"]),
                dumped=int(words["dumped"]),
                began_at=words["began_at"],
                exited_at=words["exited_at"],
                stopping_at=words["stopping_at"],
                written_at=words["written_at"],
                processes={
                    int(pid): ProcessUsage(
                        state[0] in "Tt", _number(cpu), _number(io), "p" in state, "b" in state, _number(wait)
                    )
                    for pid, state, cpu, io, wait in map(str.split, rest)
                    if state[0] != "Z"
                },
                runs_once=bool(words.get("runs_once")),
                terminating=bool(words.get("terminating")),
                cpu_periods=words["cpu_periods"],
                throttled_periods=words["throttled_periods"],
            )
        except (ValueError, KeyError):
            return None


def decode_rank_exits(content: bytes) -> list[RankExit]:
    """Lines of `pid code time supervisor`."""
    exits = []
    for line in content.splitlines():
        try:
            pid, code, moment, supervisor = line.decode().split()
            exits.append(RankExit(int(pid), int(code), _number(moment), int(supervisor)))
        except ValueError:
            continue
    return [each for each in exits if 0 < each.code < 256]


def _number(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not finite")
    return number
