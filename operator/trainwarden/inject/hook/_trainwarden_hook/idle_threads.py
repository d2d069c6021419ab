"""Ends a script that has finished or failed, but is kept alive by idle non-daemon threads."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import os
import sys
from time import monotonic, process_time, sleep, thread_time, time

from . import counting, exits, kernel, notes, private, source, stacks, stats, watcher
from .connections import Transfers
from .threads import OWN_JOB, TIMER, Thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_POLL_SECONDS = 1.0
# Idle timeouts: if all threads wait for each other, if one wakes periodically, and if one waits for a host.
_BLOCKED_SECONDS, _PERIODIC_SECONDS, _SILENT_SECONDS = 10, 60, 600
_BUSY_SHARE = 0.05
_BUSY_BYTES = 16 * 1024
_SIGNAL = _signal.SIGRTMAX - 3


class _GivenUp(BaseException):
    pass


def attach(threading: Any) -> None:
    """Python calls this function at exit, to wait for the threads."""
    if hasattr(threading, private.THREADING_SHUTDOWN):
        counting.wrap(threading, private.THREADING_SHUTDOWN, _shutdown)


def _shutdown(original: Any) -> None:
    threading = sys.modules["threading"]
    if stats.fd < 0 or stats.values[stats.IS_OFF] or not _non_daemon_threads(threading):
        return original()  # type: ignore[no-any-return]
    watch = _IdleWatcher(threading)

    def give_up(*_: object) -> None:
        if not watch.is_over:
            _hide_traceback()
            raise _GivenUp

    try:
        _signal.signal(_SIGNAL, give_up)
        watch.running.acquire()
        _thread.start_new_thread(watch.run, ())
    except (RuntimeError, ValueError):
        return original()  # type: ignore[no-any-return]
    try:
        original()
    except _GivenUp:
        return None
    finally:
        watch.is_over = True
        watch.running.acquire(timeout=0.5)
    return None


def _hide_traceback() -> None:
    """From 3.13 Python prints what interrupts its wait for the threads, which would read as a crash."""
    report = sys.unraisablehook
    sys.unraisablehook = lambda error: None if error.exc_type is _GivenUp else report(error)


def _non_daemon_threads(threading: Any) -> list[Any]:
    return [each for each in threading.enumerate() if not each.daemon and each is not threading.main_thread()]


class _IdleWatcher:
    def __init__(self, threading: Any) -> None:
        self.is_over, self.running = False, _thread.allocate_lock()
        self._threading, self._main = threading, _thread.get_ident()
        self._ended_at = monotonic()
        self._has_failed = exits.has_failed()
        progress = stats.path_of(stats.PROGRESS_FILE)
        self._has_trained = bool(stats.values[stats.STEPPED_AT]) or bool(kernel.read(progress))
        self._threads: dict[int, Thread] = {}
        self._transfers = Transfers()
        self._use = self._read_use()

    def run(self) -> None:
        try:
            watcher.block_signals()
            counting.guarded(self._watch)()
        finally:
            self.running.release()

    def _watch(self) -> None:
        moved_at = polled_at = monotonic()
        while not self.is_over:
            sleep(0.02)
            if monotonic() < polled_at + _POLL_SECONDS:
                continue
            polled_at = monotonic()
            if self._trains_elsewhere() and not self._has_failed:
                return
            timeout = self._idle_timeout()
            if timeout is None or self._is_moving():
                moved_at = polled_at
            if self._has_trained:  # the stall rules would run a finished script again
                counting.count_progress()
            if timeout is not None and polled_at - moved_at >= timeout:
                names = ", ".join(each.name for each in _non_daemon_threads(self._threading)[:5])
                notes.log(f"the script has ended, so it is no longer kept alive by its idle threads: {names}")
                _signal.pthread_kill(self._main, _SIGNAL)
                return

    def _trains_elsewhere(self) -> bool:
        """The main thread may only have started the one that does the work."""
        written = os.stat(stats.path_of(stats.PROGRESS_FILE))
        has_written = written.st_size and time() - written.st_mtime < monotonic() - self._ended_at
        return bool(has_written) or stats.values[stats.THREAD_ID] != self._main

    def _idle_timeout(self) -> float | None:
        """For how long the threads may be idle. None while they wait for something that will end."""
        tops, timeout = stacks.threads(), _BLOCKED_SECONDS
        is_awaited = False
        for each in _non_daemon_threads(self._threading):
            frames = stacks.frames_of(tops.get(each.ident), detailed=True)
            thread = self._threads.setdefault(each.native_id, Thread(each.native_id))
            if not frames:
                continue
            thread.sample(frames)
            wait = thread.blocked_on(frames, self._ended_at)
            is_periodic = thread.has_returned or thread.loop != source.NO_LOOP
            if wait and wait.kind == OWN_JOB and not thread.has_returned:
                continue
            if wait and wait.kind in (OWN_JOB, TIMER) and is_periodic:
                timeout = max(timeout, _BLOCKED_SECONDS if self._has_failed else _PERIODIC_SECONDS)
            elif thread.call.kind in (kernel.CHILD, kernel.OTHER) or (wait and wait.kind == TIMER):
                is_awaited = True
            else:
                timeout = max(timeout, _PERIODIC_SECONDS if self._has_failed else _SILENT_SECONDS)
        if self._transfers.silent_peer(asked_after=self._ended_at - _PERIODIC_SECONDS):
            timeout = _SILENT_SECONDS
        # A thread that polls may be all the work of a script that never trains.
        is_the_work = timeout > _BLOCKED_SECONDS and not (self._has_trained or self._has_failed)
        return None if is_awaited or is_the_work else timeout

    def _is_moving(self) -> bool:
        before, self._use = self._use, self._read_use()
        is_busy = (
            self._use[0] - before[0] > _BUSY_SHARE * _POLL_SECONDS or self._use[1] - before[1] > _BUSY_BYTES
        )
        return bool(self._transfers.busy_peer()) or is_busy

    def _read_use(self) -> tuple[float, int]:
        written = kernel.read("/proc/self/io").partition(b"wchar:")[2].partition(b"\n")[0]
        return process_time() - thread_time(), int(written or 0)
