"""Profiles as the launcher writes them to the pod log. Each line names the process that it is about.

    [trainwarden] profile 7: 27 rank 1 synchronous
    [trainwarden] profile 7: 27 frame 0 1 <module> /app/train.py
    [trainwarden] profile 7: 27 frame 1 38 step /app/train.py
    [trainwarden] profile 7: 27 stack 4210 compute 0,1
    [trainwarden] profile 7: end

A frame has a number, the line where its function begins, a name and a file. A stack has milliseconds, a
phase and its frames, outermost first. The training program can write such lines too.
"""

import re
from dataclasses import dataclass, field
from enum import StrEnum

from trainwarden.protocol.stacks import PREFIX, Frame

MAX_PROFILE_BYTES = 1024 * 1024

_MAX_PROCESSES = 64
_MAX_LINES = 50_000
_LINE = re.compile(
    r"profile (?P<number>\d{1,9}): (?P<pid>\d{1,9}) (?:"
    r"rank (?P<rank>-1|\d{1,9}) (?P<timing>a?synchronous)"
    r"|frame (?P<frame>\d{1,6}) (?P<line>\d{1,9}) (?P<function>\S{1,200}) (?P<file>.{1,500})"
    r"|stack (?P<milliseconds>\d{1,9}) (?P<phase>\w{1,20}) (?P<frames>(?:\d{1,6},){0,199}\d{1,6}|-))",
    re.ASCII,
)


class ProfilePhase(StrEnum):
    DATA_WAIT = "data_wait"
    COMPUTE = "compute"
    COMMUNICATION = "communication"
    CHECKPOINT = "checkpoint"


@dataclass(frozen=True, slots=True)
class Stack:
    seconds: float
    phase: ProfilePhase
    frames: tuple[Frame, ...]  # outermost first; none for the rare stacks that there was no room for


@dataclass(slots=True)
class Profile:
    """Where the training thread of one process spent its time."""

    pid: int
    rank: int | None = None
    asynchronous: bool = True  # as in `Measurements`
    stacks: list[Stack] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return sum(stack.seconds for stack in self.stacks)

    def share(self, phase: ProfilePhase) -> float:
        return sum(stack.seconds for stack in self.stacks if stack.phase is phase) / (self.seconds or 1)


def parse(log: str, number: int) -> list[Profile]:
    """The processes in one worker's profile, by rank."""
    profiles: dict[int, Profile] = {}
    frames: dict[tuple[int, int], Frame] = {}
    matches = (_LINE.fullmatch(line.rstrip("\r").partition(PREFIX)[2]) for line in log.split("\n"))
    for found in [each for each in matches if each and int(each["number"]) == number][:_MAX_LINES]:
        pid = int(found["pid"])
        if found["rank"] and len(profiles) < _MAX_PROCESSES:
            rank = int(found["rank"])
            profiles[pid] = Profile(pid, rank if rank >= 0 else None, found["timing"] == "asynchronous")
        elif found["frame"]:
            frames[pid, int(found["frame"])] = Frame(found["file"], int(found["line"]), found["function"])
        elif found["frames"] and pid in profiles:
            keys = [(pid, int(each)) for each in found["frames"].split(",") if each != "-"]
            phase = next((known for known in ProfilePhase if known == found["phase"]), ProfilePhase.COMPUTE)
            stack = tuple(frames[key] for key in keys if key in frames)
            profiles[pid].stacks.append(Stack(int(found["milliseconds"]) / 1000, phase, stack))
    return sorted(profiles.values(), key=lambda profile: (profile.rank or 0, profile.pid))
