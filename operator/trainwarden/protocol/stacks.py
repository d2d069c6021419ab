"""Stack dumps as the launcher writes them to the pod log.

    [trainwarden] dump 3: rank 1 (pid 27, parent 9) is waiting for other ranks
    [trainwarden]   File "/app/train.py", line 41 in step
    [trainwarden]   another thread:
    [trainwarden]     File "/usr/lib/python3.11/threading.py", line 320 in wait
    [trainwarden] dump 3: end

The training program can write such lines too, so a dump is a hint and never grounds for more than that.
"""

import re
from dataclasses import dataclass, replace
from enum import StrEnum

PREFIX = "[trainwarden] "
MAX_DUMP_BYTES = 128 * 1024

_MAX_PROCESSES = 256
_MAX_FRAMES = 100
_HEADER = re.compile(
    r"dump (?P<dump>\d{1,9}): (?P<role>rank|program|supervisor|loader|helper)(?: (?P<rank>\d{1,9}))?"
    r" \(pid (?P<pid>\d{1,9}), parent (?P<parent>\d{1,9})\) is (?P<activity>[a-zA-Z ]{1,40})"
)
_FRAME = re.compile(r'  File "(?P<file>.{1,500})", line (?P<line>\d{1,9}) in (?P<function>.{1,200})')


class Activity(StrEnum):
    RUNNING = "in its own code"
    WAITING_FOR_RANKS = "waiting for other ranks"
    WAITING_FOR_DATA = "waiting for data"
    HOLDING_GIL = "holding the GIL"
    STOPPED = "stopped by a signal"
    SILENT = "not answering"


@dataclass(frozen=True, slots=True)
class Frame:
    file: str
    line: int
    function: str


@dataclass(frozen=True, slots=True)
class RankStack:
    rank: int | None  # None for a program that has no rank
    pid: int
    activity: Activity
    frames: tuple[Frame, ...]  # of the thread that trains, innermost first; a stopped process gives none
    loader_frames: tuple[Frame, ...] = ()  # of one of its DataLoader workers that is fetching a batch


def is_trainwarden_line(line: str) -> bool:
    # Anywhere in the line: it may follow a timestamp, or a progress bar that never ended its own.
    return PREFIX in line


def parse(log: str, dump: int) -> list[RankStack]:
    """The ranks in one worker's dump; failing those, its Python programs; failing those, torchrun itself."""
    processes = _processes(log, dump)
    fetching = {
        process.parent: tuple(process.frames)
        for process in processes
        if process.role == "loader" and any(frame.function == "fetch" for frame in process.frames)
    }
    for role in ("rank", "program", "supervisor"):
        stacks = [
            replace(each.stack, frames=tuple(each.frames), loader_frames=fetching.get(each.stack.pid, ()))
            for each in processes
            if each.role == role
        ]
        if stacks:
            return sorted(stacks, key=lambda stack: (stack.rank or 0, stack.pid))
    return []


@dataclass(slots=True)
class _Process:
    role: str
    parent: int
    stack: RankStack
    frames: list[Frame]


def _processes(log: str, dump: int) -> list[_Process]:
    found: dict[int, _Process] = {}
    current: _Process | None = None
    for line in log.split("\n"):
        text = line.rstrip("\r").partition(PREFIX)[2]
        if text.startswith("dump "):
            current = _read_header(text, dump) if len(found) < _MAX_PROCESSES else None
            if current:
                found[current.stack.pid] = current
        elif current and len(current.frames) < _MAX_FRAMES and (frame := _FRAME.fullmatch(text)):
            current.frames.append(Frame(frame["file"], int(frame["line"]), frame["function"]))
    return list(found.values())


def _read_header(text: str, dump: int) -> _Process | None:
    header = _HEADER.fullmatch(text)
    if not header or int(header["dump"]) != dump:
        return None
    activity = next((known for known in Activity if known == header["activity"]), Activity.RUNNING)
    rank = int(header["rank"]) if header["rank"] else None
    stack = RankStack(rank, int(header["pid"]), activity, frames=())
    return _Process(header["role"], int(header["parent"]), stack, frames=[])


def start_line(attempt: int) -> str:
    """What the launcher writes at a restart in place."""
    return f"{PREFIX}starting attempt {attempt}"


def log_of_attempt(log: str, attempt: int) -> str:
    return log.rpartition(f"{start_line(attempt)}\n")[2].partition(f"{start_line(attempt + 1)}\n")[0]
