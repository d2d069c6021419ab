"""The hook's one thread: it samples the stack, and answers requests for dumps and profiles.

It reads stacks while holding the GIL, and is the only thread that the launcher ever signals, so the
training threads see neither a torn frame nor an interrupted system call.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import faulthandler
import gc
import sys
from time import clock_gettime_ns, monotonic
from types import FrameType

from . import phases, profiler, record, stacks

_SAMPLE_SECONDS = 0.2
_GOLDEN_RATIO = 0.6180339887
_DUMP_SIGNAL = _signal.SIGURG

_main_thread = _followed = (0, 0)  # a thread, as Python and the kernel number it
_locks: tuple[_thread.LockType, _thread.LockType] | None = None  # held until told to stop, and until it has


def start(role: int) -> None:
    global _main_thread, _locks
    record.create(role)
    follow_this_thread()
    _main_thread = _followed
    faulthandler.register(_DUMP_SIGNAL, file=record.fd, all_threads=True)
    _locks = (_thread.allocate_lock(), _thread.allocate_lock())
    for lock in _locks:
        lock.acquire()
    starting = _thread.allocate_lock()
    starting.acquire()
    _thread.start_new_thread(_watch, (*_locks, starting))
    starting.acquire(timeout=0.5)  # or a program that at once keeps the GIL would leave no thread to signal


def stop() -> None:
    """A thread that wakes while Python shuts down is ended by force, which not every C library survives."""
    if _locks:
        _locks[0].release()
        _locks[1].acquire(timeout=0.5)


def leave_to_parent() -> None:
    global _locks
    _locks = None
    faulthandler.unregister(_DUMP_SIGNAL)
    record.leave_to_parent()


def follow_this_thread() -> None:
    _follow((_thread.get_ident(), _thread.get_native_id()))


def block_signals() -> None:
    """The program's signals must reach the program's threads."""
    _signal.pthread_sigmask(_signal.SIG_SETMASK, _signal.valid_signals() - {_DUMP_SIGNAL})


def _follow(thread: tuple[int, int]) -> None:
    global _followed
    _followed = thread
    record.values[record.THREAD_ID] = thread[0]


def _watch(keep_going: _thread.LockType, running: _thread.LockType, starting: _thread.LockType) -> None:
    try:
        block_signals()
        values = record.values
        values[record.WATCHER_ID] = _thread.get_native_id()
        starting.release()
        movement, sampler = _MovementCheck(), _PhaseSampler()
        while not keep_going.acquire(timeout=sampler.delay()) and not values[record.IS_OFF]:
            sampler.sample()
            if monotonic() - values[record.SAMPLED_AT] < _SAMPLE_SECONDS / 2:  # a profile is being taken
                continue
            is_quiet = monotonic() - values[record.PROGRESSED_AT] > _SAMPLE_SECONDS
            if values[record.ROLE] == record.ROLE_LOADER or not is_quiet or movement.has_moved():
                values[record.MOVED_AT] = monotonic()
            values[record.SAMPLED_AT] = monotonic()
            request = values[record.DUMP_ASKED]
            if request != values[record.DUMP_DONE]:
                movement.has_moved()  # for what it is waiting for just now
                record.append(stacks.describe(_threads()))
                values[record.DUMP_DONE] = request
    except Exception as error:
        record.turn_off(error)
    finally:
        running.release()


def _threads() -> dict[int, FrameType]:
    # Python 3.11 deadlocks if a collection begins inside this call.
    pause_gc = sys.version_info[:2] == (3, 11) and gc.isenabled()
    if pause_gc:
        gc.disable()
    try:
        threads = sys._current_frames()
    finally:
        if pause_gc:
            gc.enable()
    del threads[_thread.get_ident()]  # this very frame would tie them all into a cycle
    return threads


def _cpu_time(native_id: int) -> int:
    try:
        return clock_gettime_ns(~native_id << 3 | 6)  # Linux's number for one thread's CPU clock
    except OSError:
        return 0


class _PhaseSampler:
    """Puts the time since the last sample down to what the training thread does now."""

    def __init__(self) -> None:
        self._sampled_at = monotonic()
        self._turn = 0.0
        self._request = 0.0
        self._profile: profiler.Profile | None = None

    def delay(self) -> float:
        """Uneven, or else it could fall on the same part of every step."""
        self._turn = (self._turn + _GOLDEN_RATIO) % 1
        if self._profile:
            return profiler.SAMPLE_SECONDS * (0.5 + self._turn)
        return _SAMPLE_SECONDS * (0.5 + self._turn / 2) if _has_stepped() else _SAMPLE_SECONDS

    def sample(self) -> None:
        values, before, self._sampled_at = record.values, self._sampled_at, monotonic()
        if self._profile or _has_stepped():
            self._attribute(self._sampled_at - before)
        if values[record.PROFILE_ASKED] != self._request:
            self._request = values[record.PROFILE_ASKED]
            self._profile = profiler.Profile(values[record.PROFILE_SECONDS])
        elif self._profile and self._sampled_at >= self._profile.ends_at:
            record.leave_profile(self._profile.describe())
            self._profile = None

    def _attribute(self, seconds: float) -> None:
        blocked = phases.is_blocked(_followed[1])  # first: this lets go of the GIL
        frames = stacks.frames_of(_threads().get(_followed[0]))
        if not frames:
            return
        phase = phases.phase_of(frames, blocked)
        if _has_stepped():
            phases.count(phase, seconds)
        if self._profile:
            self._profile.add(frames, phase, seconds)


def _has_stepped() -> bool:
    return record.values[record.STEPPED_AT] > 0


def _times_blocked(native_id: int) -> bytes:
    """Tells one call that spins from a loop of short ones, which often has to stop while we hold the GIL."""
    try:
        with open(f"/proc/self/task/{native_id}/status", "rb", buffering=0) as status:
            return status.read().partition(b"\nvoluntary_ctxt_switches:")[2].partition(b"\n")[0]
    except OSError:
        return b""


class _MovementCheck:
    """A thread that runs at all is working, unless it is in a wait that is known to poll or spin."""

    def __init__(self) -> None:
        self._last: object = None

    def has_moved(self) -> bool:
        threads = _threads()
        if _followed[0] not in threads:
            _follow(_main_thread)
        frames = stacks.frames_of(threads.get(_followed[0]))
        if not frames:
            return True
        waiting, polling_depth = stacks.find_wait(frames)
        record.values[record.WAITING] = waiting
        outer = frames[polling_depth or 0 :]
        # A rank that waits for others may spin. Inside a frame that polls, not even the line means anything.
        activity = _times_blocked if waiting == record.WAITING_FOR_RANKS else _cpu_time
        inner = (outer[0].f_lasti, activity(_followed[1])) if polling_depth is None else None
        sample = (inner, id(outer[0].f_code), [(id(frame.f_code), frame.f_lasti) for frame in outer[1:]])
        last, self._last = self._last, sample
        return (
            stacks.is_new_call(outer[0])
            or sample != last
            or stacks.is_saving(frames)
            or any(stacks.is_compiling(stacks.frames_of(top)) for top in threads.values())
        )
