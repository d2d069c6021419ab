"""The hook's one thread: it samples the stack, and answers requests for dumps and profiles.

It reads stacks while holding the GIL, and is the only thread that the launcher ever signals, so the
training threads see neither a torn frame nor an interrupted system call.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import faulthandler
from time import monotonic

from . import collectives, flight_recorder, phases, profiler, stacks, stats, waits
from .stacks import FrameCopy

_SAMPLE_SECONDS = 0.2
_GOLDEN_RATIO = 0.6180339887
_DUMP_SIGNAL = _signal.SIGURG

_main_thread = _followed = (0, 0)  # a thread, as Python and the kernel number it
_locks: tuple[_thread.LockType, _thread.LockType] | None = None  # held until told to stop, and until it has


def start(role: int) -> None:
    global _main_thread, _locks
    stats.create(role)
    follow_this_thread()
    _main_thread = _followed
    faulthandler.register(_DUMP_SIGNAL, file=stats.fd, all_threads=True)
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


def reset_after_fork() -> None:
    global _locks
    _locks = None
    faulthandler.unregister(_DUMP_SIGNAL)
    flight_recorder.reset_after_fork()
    stats.reset_after_fork()


def follow_this_thread() -> None:
    _follow((_thread.get_ident(), _thread.get_native_id()))


def block_signals() -> None:
    """The program's signals must reach the program's threads."""
    _signal.pthread_sigmask(_signal.SIG_SETMASK, _signal.valid_signals() - {_DUMP_SIGNAL})


def _follow(thread: tuple[int, int]) -> None:
    global _followed
    _followed = thread
    stats.values[stats.THREAD_ID] = thread[0]


def _watch(keep_going: _thread.LockType, running: _thread.LockType, starting: _thread.LockType) -> None:
    try:
        block_signals()
        values = stats.values
        values[stats.WATCHER_ID] = _thread.get_native_id()
        starting.release()
        reporter, sampler, meter = waits.WaitReporter(), _PhaseSampler(), collectives.CollectiveMeter()
        while _pause(keep_going, sampler.delay(), meter) and not values[stats.IS_OFF]:
            sampler.sample()
            if monotonic() - values[stats.SAMPLED_AT] < _SAMPLE_SECONDS / 2:  # a profile is being taken
                continue
            if _has_stepped() and values[stats.WORLD_SIZE] > 1:
                meter.sample()
            reporter.sample(_followed[1], _followed_frames)
            values[stats.SAMPLED_AT] = monotonic()
            request = values[stats.DUMP_ASKED]
            if request != values[stats.DUMP_DONE]:
                waits.note_waiting(_followed_frames())
                stats.append(stacks.describe(stacks.threads()))
                values[stats.DUMP_DONE] = request
    except Exception as error:
        stats.turn_off(error)
    finally:
        running.release()


def _pause(keep_going: _thread.LockType, seconds: float, meter: collectives.CollectiveMeter) -> bool:
    """False if told to stop."""
    ends_at = monotonic() + seconds
    if meter.settles_at and meter.settles_at < ends_at:
        if keep_going.acquire(timeout=max(0, meter.settles_at - monotonic())):
            return False
        meter.settle()
    return not keep_going.acquire(timeout=max(0, ends_at - monotonic()))


def _followed_frames(*, detailed: bool = False) -> list[FrameCopy]:
    threads = stacks.threads()
    if _followed[0] not in threads:
        _follow(_main_thread)
    return stacks.frames_of(threads.get(_followed[0]), detailed=detailed)


class _PhaseSampler:
    """Attributes the time since the last sample to what the training thread does now."""

    def __init__(self) -> None:
        self._sampled_at = monotonic()
        self._turn = 0.0
        self._request = 0.0
        self._profile: profiler.Profiler | None = None

    def delay(self) -> float:
        """Uneven, or else it could fall on the same part of every step."""
        self._turn = (self._turn + _GOLDEN_RATIO) % 1
        if self._profile:
            return profiler.SAMPLE_SECONDS * (0.5 + self._turn)
        return _SAMPLE_SECONDS * (0.5 + self._turn / 2) if _has_stepped() else _SAMPLE_SECONDS

    def sample(self) -> None:
        values, before, self._sampled_at = stats.values, self._sampled_at, monotonic()
        if self._profile or _has_stepped():
            self._attribute(self._sampled_at - before)
        if values[stats.PROFILE_ASKED] != self._request:
            self._request = values[stats.PROFILE_ASKED]
            self._profile = profiler.Profiler(values[stats.PROFILE_SECONDS])
        elif self._profile and self._sampled_at >= self._profile.ends_at:
            stats.write_profile(self._profile.describe())
            self._profile = None

    def _attribute(self, seconds: float) -> None:
        blocked = phases.is_blocked(_followed[1])  # first: this lets go of the GIL
        frames = _followed_frames()
        if not frames:
            return
        phase = phases.phase_of(frames, blocked)
        if _has_stepped():
            phases.count(phase, seconds)
        if self._profile:
            self._profile.add(frames, phase, seconds)


def _has_stepped() -> bool:
    return stats.values[stats.STEPPED_AT] > 0
