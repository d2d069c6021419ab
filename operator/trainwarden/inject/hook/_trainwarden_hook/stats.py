"""This process's stats: an array of doubles in a memory-mapped file, so counting needs no system call."""

from __future__ import annotations

import mmap
import os
from time import monotonic

# A test compares all of these with protocol/shared_files.py and protocol/layout.py.
STATS_BYTES = 4096
TEXT_OFFSET = 512
(
    ROLE,
    RANK,
    WATCHER_ID,
    THREAD_ID,
    FILE_DESCRIPTOR,
    DUMP_ASKED,
    DUMP_DONE,
    WAITING,
    SAMPLED_AT,
    MOVED_AT,
    IS_OFF,
    IS_ATTACHED,
    STEPS,
    LOOP_STEPS,
    BATCHES,
    FIRST_STEP_AT,
    STEPPED_AT,
    PROGRESSED_AT,
    DATA_WAIT,
    WORLD_SIZE,
    LOSS_READINGS,
    LOSS,
    GRADIENT_READINGS,
    GRADIENT_NORM,
    ENDED_AT,
    ENDING,
    OPEN_LOOPS,
    PHASE,
    SAMPLED_SECONDS,
    DATA_SECONDS,
    COMMUNICATION_SECONDS,
    CHECKPOINT_SECONDS,
    IS_SYNCHRONOUS,
    LEARNING_RATE,
    RATE_READINGS,
    PROFILE_SECONDS,
    PROFILE_ASKED,
    BACKWARD_STEPS,
    STEP_READINGS,
    STEP,
    TOTAL_STEPS,
    PARENT,
    IS_ELASTIC,
    FIRST_STEP,
    STARTED_AT,
    PARENT_KIND,
    HAS_TRAINED,
    EXIT_STATUS,
    CAN_SAVE,
    IS_WRITING,
    STOP_ASKED,
    SAVE_ASKED,
    COLLECTIVES,
    COLLECTIVE_SIZE,
    COLLECTIVE_SAMPLED_SECONDS,
    COLLECTIVE_SECONDS,
    ARE_COLLECTIVES_TIMED,
) = range(57)
ROLE_PROGRAM, ROLE_RANK, ROLE_SUPERVISOR, ROLE_LOADER, ROLE_HELPER = range(5)
WAITING_NOT, WAITING_FOR_RANKS, WAITING_FOR_DATA = range(3)
PHASE_COMPUTE, PHASE_DATA_WAIT, PHASE_COMMUNICATION, PHASE_CHECKPOINT = range(4)
ENDING_PLAIN, ENDING_OUT_OF_MEMORY, ENDING_LOST_PEER = range(3)
PARENT_KIND_OTHER, PARENT_KIND_SHELL, PARENT_KIND_TIMEOUT = range(3)
NOTES_DIR = "shared/notes"
FENCED = "shared/state/fenced"
STATS_DIR = "shared/records"
RANK_EXITS = "shared/state/exits"
DOORBELL = "shared/state/doorbell"
PROFILE_PREFIX = "shared/state/profile."
PROGRESS_FILE = "progress/progress.jsonl"

_ROOT = os.path.normpath(os.path.join(os.path.abspath(__file__), "../../../.."))

_ONE = bytes.fromhex("000000000000f03f")  # 1.0, on the little-endian machines that we run on

values = memoryview(bytearray(STATS_BYTES)).cast("d")
fd = -1  # of the file behind `values`, to which stacks are appended; -1 while there is none
created_at = 0.0


def path_of(name: str) -> str:
    return f"{_ROOT}/{name}"


def create(role: int) -> None:
    global values, fd, created_at
    path = f"{_ROOT}/{STATS_DIR}/{os.getpid()}"
    if os.path.lexists(path):  # the same process before an exec
        os.unlink(path)
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND)
    os.fchmod(fd, 0o666)
    # Written rather than sized: on a full volume, touching a page that has no backing is SIGBUS.
    os.write(fd, bytes(STATS_BYTES))
    values = memoryview(mmap.mmap(fd, STATS_BYTES)).cast("d")
    rank = os.environ.get("RANK", "")
    values[RANK] = int(rank) if rank.isdecimal() and len(rank) < 9 else -1
    values[ROLE] = role
    values[FILE_DESCRIPTOR] = fd
    values[SAMPLED_AT] = values[MOVED_AT] = values[STARTED_AT] = created_at = monotonic()
    values[IS_ELASTIC] = os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0") != "0"


def reset_after_fork() -> None:
    """After a fork. The descriptor stays open, as its number may no longer be ours to close."""
    global values, fd
    was_off = values[IS_OFF]
    values, fd = memoryview(bytearray(STATS_BYTES)).cast("d"), -1
    values[IS_OFF] = was_off


def read_number(pid: int, slot: int) -> float | None:
    """From another process's stats file."""
    try:
        with open(f"{_ROOT}/{STATS_DIR}/{pid}", "rb", buffering=0) as file:
            return memoryview(file.read(TEXT_OFFSET)).cast("d")[slot]
    except (OSError, IndexError, TypeError):
        return None


def note_training() -> None:
    """Sets HAS_TRAINED here and in every Python ancestor, whose exit code is then the training's."""
    pid = os.getpid()
    while pid > 1:
        try:
            with open(f"{_ROOT}/{STATS_DIR}/{pid}", "r+b", buffering=0) as file:
                os.pwrite(file.fileno(), _ONE, 8 * HAS_TRAINED)
        except OSError:
            pass  # a shell
        pid = parent_of(pid)


def parent_of(pid: int) -> int:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return int(file.read().rpartition(b") ")[2].split()[1])
    except (OSError, IndexError, ValueError):
        return 0


def write_rows(rows: list[tuple[object, ...]]) -> None:
    """In the format of protocol/waits.py. One copy, so that the collector almost never reads half of it."""
    lines = ("\t".join(ascii(str(cell))[1:-1] for cell in row) for row in rows)
    text = "".join(f"{line}\n" for line in lines).encode()[: STATS_BYTES - TEXT_OFFSET - 1] + b"\0"
    values.cast("B")[TEXT_OFFSET : TEXT_OFFSET + len(text)] = text


def append(text: str) -> None:
    if os.path.samestat(os.fstat(fd), os.stat(f"{_ROOT}/{STATS_DIR}/{os.getpid()}")):
        os.write(fd, text.encode("ascii", "backslashreplace"))


def write_profile(text: str) -> None:
    path = f"{_ROOT}/{PROFILE_PREFIX}{os.getpid()}"
    try:
        with open(f"{path}.new", "w", encoding="ascii") as file:
            file.write(text)
        os.rename(f"{path}.new", path)
    except OSError:
        return  # the launcher says that this process did not answer


def report_exit(pid: int, code: int, moment: float) -> None:
    exits = os.open(f"{_ROOT}/{RANK_EXITS}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    try:
        os.fchmod(exits, 0o644)
        os.write(exits, f"{pid} {code} {moment:.6f} {os.getpid()}\n".encode())
    finally:
        os.close(exits)
    ring_doorbell()


def ring_doorbell() -> None:
    try:
        # Open for reading too, so that a missing collector means neither a wait nor SIGPIPE.
        doorbell = os.open(f"{_ROOT}/{DOORBELL}", os.O_RDWR | os.O_NONBLOCK)
        try:
            os.write(doorbell, b"!")
        finally:
            os.close(doorbell)
    except OSError:
        pass  # the collector looks every second anyway


def turn_off(error: Exception) -> None:
    """Disables the hook. The collector sees this, and does not treat the lack of progress as a stall."""
    if values[IS_OFF]:
        return
    values[IS_OFF] = 1
    cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
    try:
        os.write(2, f"[trainwarden] the hook is off in process {os.getpid()}: {cause!a}\n".encode())
    except OSError:
        return
