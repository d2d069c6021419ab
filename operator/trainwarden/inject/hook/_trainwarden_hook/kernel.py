"""What the kernel says of this process's threads and descriptors."""

from __future__ import annotations

import os
import sys
import time

# A thread is in one of these calls. `FILES` is a wait for descriptors, and `OTHER` is mostly storage.
RUNNING, SLEEP, FUTEX, FILES, CHILD, OTHER, UNKNOWN = range(7)

_X86 = {
    "descriptor": (0, 1, 16, 19, 20, 42, 43, 44, 45, 46, 47, 288),  # read, write, ioctl and the socket calls
    "poll": (7,), "ppoll": (271,), "select": (23,), "pselect": (270,), "epoll": (232, 281),
    "pause": (34, 130), "nanosleep": (35,), "clock_nanosleep": (230,), "futex": (202,), "wait": (61, 247),
}  # fmt: skip
_ARM = {
    "descriptor": (29, 63, 64, 65, 66, 202, 203, 206, 207, 211, 212, 242),
    "ppoll": (73,), "pselect": (72,), "epoll": (22,),
    "pause": (133,), "nanosleep": (101,), "clock_nanosleep": (115,), "futex": (98,), "wait": (95, 260),
}  # fmt: skip
_TABLE = {"x86_64": _X86, "aarch64": _ARM}.get(os.uname().machine, {}) if sys.maxsize > 2**32 else {}
_CALLS = {number: name for name, numbers in _TABLE.items() for number in numbers}

_FUTEX_WAIT_BITSET, _FUTEX_REALTIME, _TIMER_ABSTIME = 9, 256, 1
_STRAY_FAULTS = 16  # a fork, or the kernel moving a page, makes even a spinning thread fault
_MAX_DESCRIPTORS = 4096
_TICKS = os.sysconf("SC_CLK_TCK")


class Call:
    """A timeout is either a `deadline` on the monotonic clock, or a `length` from an unknown start."""

    def __init__(self, kind: int, descriptors: list[int] | None = None, length: float | None = None) -> None:
        self.kind, self.descriptors, self.length = kind, descriptors or [], length
        self.deadline: float | None = None


class Usage:
    """A thread's counters."""

    def __init__(self, thread: int) -> None:
        folder = f"/proc/self/task/{thread}"
        stat = read(f"{folder}/stat").rpartition(b") ")[2].split() or [b"0"] * 20
        status, io = read(f"{folder}/status"), read(f"{folder}/io")
        self.is_active = stat[0] in (b"R", b"D")  # it runs, or waits for a disk
        self.user_ticks, self.system_ticks = int(stat[11]), int(stat[12])
        self.started_at = int(stat[19]) / _TICKS - time.clock_gettime(time.CLOCK_BOOTTIME) + time.monotonic()
        self.wakeups = _number_after(b"\nvoluntary_ctxt_switches:", status)
        self.preemptions = _number_after(b"\nnonvoluntary_ctxt_switches:", status)
        self.minor_faults = int(stat[7])
        self.transfers = (stat[9], _number_after(b"syscr:", io), _number_after(b"syscw:", io))
        try:
            self.cpu_seconds = time.clock_gettime(~thread << 3 | 6)  # Linux's number for a thread's CPU clock
        except OSError:
            self.cpu_seconds = 0

    def has_worked_since(self, earlier: Usage) -> bool:
        """It has read, written or touched new memory."""
        return self.transfers != earlier.transfers or self.minor_faults > earlier.minor_faults + _STRAY_FAULTS

    def only_yields_since(self, earlier: Usage) -> bool:
        """As in `while (!done) sched_yield()`: many context switches, or much system time."""
        if self.has_worked_since(earlier):
            return False
        user, system = self.user_ticks - earlier.user_ticks, self.system_ticks - earlier.system_ticks
        preemptions = self.preemptions - earlier.preemptions
        gives_way = preemptions > max(10, 5000 * (self.cpu_seconds - earlier.cpu_seconds))
        return gives_way or system > max(5, user / 3)


def read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(65536)
    except OSError:
        return b""


def numbers_in(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdecimal()][:_MAX_DESCRIPTORS]
    except OSError:
        return []


def target_of(descriptor: int, process: int | str = "self") -> str:
    try:
        return os.readlink(f"/proc/{process}/fd/{descriptor}")
    except OSError:
        return ""


def call_of(thread: int) -> Call:
    words = read(f"/proc/self/task/{thread}/syscall").split()
    if not words or not _CALLS:
        return Call(UNKNOWN)
    if words[0] == b"running":
        return Call(RUNNING)
    try:
        return _decode(_CALLS.get(int(words[0]), ""), [int(word, 16) for word in words[1:7]])
    except (OSError, OverflowError, TypeError, ValueError):  # it has moved on, and its arguments with it
        return Call(UNKNOWN)


def _decode(name: str, arguments: list[int]) -> Call:
    if not name:
        return Call(OTHER)
    first, second, third, fourth, fifth, _ = arguments
    if name == "descriptor":
        return Call(FILES, [first])
    if name == "wait":
        return Call(CHILD)
    if name == "pause":
        return Call(SLEEP)
    if name == "nanosleep":
        return Call(SLEEP, length=_seconds_at(first))
    if name == "clock_nanosleep":
        return _timed(SLEEP, _seconds_at(third), first if second & _TIMER_ABSTIME else None)
    if name == "futex":
        clock = time.CLOCK_REALTIME if second & _FUTEX_REALTIME else time.CLOCK_MONOTONIC
        return _timed(FUTEX, _seconds_at(fourth), clock if second & 127 == _FUTEX_WAIT_BITSET else None)
    if name == "epoll":
        lines = read(f"/proc/self/fdinfo/{first}").splitlines()
        descriptors = [int(line.split()[1]) for line in lines if line.startswith(b"tfd:")]
        length = _from_milliseconds(fourth)
    elif name.endswith("poll"):
        descriptors = list(memoryview(_memory(first, 8 * min(second, _MAX_DESCRIPTORS))).cast("i")[::2])
        length = _from_milliseconds(third) if name == "poll" else _seconds_at(third)
    else:
        count = min(first, _MAX_DESCRIPTORS)
        sets = [int.from_bytes(_memory(at, (count + 7) // 8), "little") for at in (second, third) if at]
        descriptors = [number for number in range(count) if any(bits >> number & 1 for bits in sets)]
        length = _seconds_at(fifth, 1e6 if name == "select" else 1e9)
    return Call(FILES if descriptors else SLEEP, descriptors, length)


def _timed(kind: int, seconds: float | None, clock: int | None) -> Call:
    if seconds is None or clock is None:
        return Call(kind, length=seconds)
    call = Call(kind)
    call.deadline = seconds - time.clock_gettime(clock) + time.monotonic()
    return call


def _from_milliseconds(argument: int) -> float | None:
    return None if argument & 0x80000000 else (argument & 0xFFFFFFFF) / 1000


def _seconds_at(address: int, parts: float = 1e9) -> float | None:
    if not address:
        return None
    seconds, fraction = memoryview(_memory(address, 16)).cast("q")
    return seconds + fraction / parts


def _memory(address: int, size: int) -> bytes:
    """Through the kernel, so that a stale address is an error and not a crash."""
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def _number_after(label: bytes, text: bytes) -> int:
    return int(text.partition(label)[2].partition(b"\n")[0] or 0)
