"""Works out what this process waits for, and writes that to its stats file. If unsure, it is not stuck."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
from time import monotonic, time

from . import background, flight_recorder, kernel, private, source, stacks, stats
from .connections import Transfers
from .stacks import FrameCopy
from .threads import (
    COMPILING,
    COMPUTING,
    DATA,
    IMPORTING,
    LOCK_FILE,
    OUTSIDE,
    OWN_JOB,
    PEERS,
    POLLING,
    SAVING,
    TIMER,
    UNKNOWN,
    Thread,
    ThreadWait,
    awaits_future,
    has_main_thread_run,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

_POLL_SECONDS = 0.9
_STUCK = (PEERS, DATA, OWN_JOB)
_RPC = ("/torch/distributed/rpc/",)
_FOR_RANKS = "waiting for other ranks"


class WaitReporter:
    def __init__(self) -> None:
        self._polled_at = 0.0
        self._analysis: _WaitAnalysis | None = None

    def sample(self, native_id: int, read_stack: Callable[..., list[FrameCopy]]) -> None:
        values, now = stats.values, monotonic()
        if values[stats.ROLE] == stats.ROLE_SUPERVISOR:
            return
        is_due = now - self._polled_at >= _POLL_SECONDS
        progressed_at = _last_progress() if is_due else values[stats.PROGRESSED_AT]
        analysis = self._analysis
        if analysis and (analysis.thread.native_id != native_id or analysis.is_before(progressed_at)):
            self._analysis = None
        if is_due:
            self._polled_at = now
            flight_recorder.note_membership()
            wanted = _needs_analysis(now - progressed_at)
            self._analysis = (self._analysis or _WaitAnalysis(native_id, progressed_at)) if wanted else None
        if not self._analysis:
            values[stats.WAITING], values[stats.MOVED_AT] = stats.WAITING_NOT, now
            # The current line, in case the process is stopped or keeps the GIL before the next sample.
            frames = read_stack() if values[stats.ROLE] != stats.ROLE_LOADER else []
            stats.write_rows([("place", stacks.place_of(frames))] if frames else [])
        elif is_due and (frames := read_stack(detailed=True)):
            stats.write_rows(self._analysis.sample(frames))


def _needs_analysis(quiet: float) -> bool:
    if stats.values[stats.ROLE] == stats.ROLE_LOADER:
        return stats.read_number(int(stats.values[stats.PARENT]), stats.WAITING) == stats.WAITING_FOR_DATA
    return quiet >= _POLL_SECONDS


def note_waiting(frames: list[FrameCopy]) -> None:
    """For a stack dump, which may be requested before the wait has been analysed."""
    if frames and stacks.is_waiting_for_data(frames):
        stats.values[stats.WAITING] = stats.WAITING_FOR_DATA
    elif frames and stacks.may_wait_for_ranks(frames):
        stats.values[stats.WAITING] = stats.WAITING_FOR_RANKS


def _last_progress() -> float:
    try:
        file = os.stat(stats.path_of(stats.PROGRESS_FILE))
        written_at = monotonic() - max(0, time() - file.st_ctime) if file.st_size else 0
    except OSError:
        written_at = 0
    return max(stats.values[stats.PROGRESSED_AT], written_at, stats.created_at)


class _WaitAnalysis:
    """Classifies the training thread's wait during one period without progress."""

    def __init__(self, native_id: int, progressed_at: float) -> None:
        self.thread, self.progressed_at = Thread(native_id), progressed_at
        self._background, self._transfers = background.Background(), Transfers()
        self._recorder = flight_recorder.FlightRecorder()
        self._collectives: flight_recorder.Collectives | None = None
        self._kind, self._since = "", 0.0

    def is_before(self, progressed_at: float) -> bool:
        return progressed_at > self.progressed_at + 0.1  # a file's time is converted again at each sample

    def sample(self, frames: list[FrameCopy]) -> list[tuple[object, ...]]:
        thread, values = self.thread, stats.values
        place = stacks.place_of(frames)
        thread.sample(frames, has_main_thread_run() if thread.native_id == os.getpid() else None)
        self._collectives = None
        own = self._own_wait(frames)
        wait = self._with_other_threads(own, frames) if own.kind in (PEERS, OWN_JOB, TIMER) else own
        if wait.kind not in (*_STUCK, LOCK_FILE, COMPILING) and stacks.is_saving(frames):
            wait = ThreadWait(SAVING, "saving")
        if wait.kind != self._kind or (wait.kind in (PEERS, OWN_JOB) and thread.since > self._since):
            self._kind, self._since = wait.kind, monotonic()
        self._since = max(self._since, self._recorder.changed_at)
        # Whether what is written now could be the program's output, and not just some thread's log.
        if wait.kind not in (*_STUCK, LOCK_FILE, TIMER) and not (wait is own and own.is_on_network):
            values[stats.MOVED_AT] = monotonic()
        waiting = {PEERS: stats.WAITING_FOR_RANKS, DATA: stats.WAITING_FOR_DATA}
        values[stats.WAITING] = waiting.get(own.kind, stats.WAITING_NOT)
        rows: list[tuple[object, ...]] = [
            ("place", place),
            ("wait", wait.kind, wait.detail, self._since, wait.ends_at or 0),
        ]
        if wait.kind in _STUCK and (collectives := self._collectives or self._recorder.read()):
            rows += [("pending", *row) for row in collectives.pending if wait.kind == PEERS]
            rows += [("entered", *row) for row in collectives.entered]
        return rows

    def _own_wait(self, frames: list[FrameCopy]) -> ThreadWait:
        thread = self.thread
        if stacks.is_waiting_for_data(frames):
            return ThreadWait(DATA, "waiting for data")
        if stats.values[stats.ROLE] == stats.ROLE_LOADER and _awaits_request(frames):
            return ThreadWait(DATA, "idle")
        if frames[0].code.co_filename.endswith("/file_baton.py"):
            return ThreadWait(LOCK_FILE, "waiting for a lock file to go")
        if stacks.is_compiling(frames):
            return ThreadWait(COMPILING, "compiling")
        # Only the innermost: autologging and sweep agents wrap the whole of the training.
        if stacks.is_in(frames[stacks.caller_depth(frames)].code.co_filename, background.TELEMETRY + _RPC):
            return ThreadWait(OUTSIDE, "waiting for a service")
        if thread.has_moved:
            return _running(frames)
        if thread.loop == source.COLLECTIVE_LOOP and thread.has_returned:
            self._collectives = self._recorder.read()
            return ThreadWait(PEERS, _FOR_RANKS)
        is_timed = thread.call.deadline is not None or thread.call.length is not None
        if thread.loop == source.POLLING_LOOP and thread.has_returned and is_timed:
            return ThreadWait(POLLING, "polling")
        if thread.has_run and not thread.is_in_idle_loop:
            return _running(frames)
        if stacks.is_in_collective(frames):
            self._collectives = self._recorder.read()
            if thread.call.kind != kernel.OTHER:
                return ThreadWait(PEERS, _FOR_RANKS)
        # A driver may wait for the GPU by sleeping or polling.
        if (
            flight_recorder.uses_gpu()
            and thread.call.kind != kernel.OTHER
            and stacks.may_wait_for_gpu(frames)
        ):
            return self._native_wait(frames)
        wait = thread.blocked_on(frames, self.progressed_at) or self._native_wait(frames)
        alarm, repeats = _signal.getitimer(_signal.ITIMER_REAL)
        if wait.kind in (OWN_JOB, TIMER) and alarm and not repeats:
            return ThreadWait(TIMER, wait.detail, min(monotonic() + alarm, wait.ends_at or float("inf")))
        return wait

    def _native_wait(self, frames: list[FrameCopy]) -> ThreadWait:
        """One long call into a library, which may be work. Its length alone does not make it a wait."""
        thread, uses_gpu = self.thread, flight_recorder.uses_gpu()
        is_running = thread.call.kind == kernel.RUNNING
        otherwise = _running(frames) if is_running else ThreadWait(UNKNOWN, "in a native call")
        if stats.values[stats.WORLD_SIZE] <= 1:
            return otherwise
        collectives = self._collectives = self._recorder.read()
        if collectives is None:
            return otherwise
        if collectives.blocks_gpu:
            return ThreadWait(PEERS, _FOR_RANKS)
        if uses_gpu and collectives.has_gpu_entries and not collectives.pending:
            return otherwise  # whatever the GPU does, it is no collective
        if uses_gpu and (stacks.may_wait_for_gpu(frames) or stacks.may_wait_for_ranks(frames)):
            return ThreadWait(PEERS, _FOR_RANKS)
        if is_running:
            is_waiting = thread.only_yields and (uses_gpu or bool(collectives.pending))
        else:
            is_waiting = thread.call.kind == kernel.FUTEX and stacks.may_wait_for_ranks(frames)
        if is_waiting and not self._background.native_threads_work(thread):
            return ThreadWait(PEERS, _FOR_RANKS)
        return otherwise

    def _with_other_threads(self, own: ThreadWait, frames: list[FrameCopy]) -> ThreadWait:
        is_awaited = own.kind != PEERS and (
            self.thread.call.kind != kernel.SLEEP or self.thread.is_in_idle_loop
        )
        other = self._background.find_work(self.thread, frames, self.progressed_at, is_awaited=is_awaited)
        if other and other.kind not in (PEERS, TIMER):
            return other
        if peer := self._transfers.busy_peer():
            return ThreadWait(OUTSIDE, f"exchanging data with {peer}")
        if own.kind == OWN_JOB and not other and awaits_future(frames):
            if peer := self._transfers.silent_peer(asked_after=self.progressed_at):
                return ThreadWait(OUTSIDE, f"waiting for {peer}, in another thread")
            if stacks.is_saving(frames) or self._background.native_threads_work(self.thread):
                return ThreadWait(COMPUTING, "computing, in another thread")
        timers = [wait for wait in (own, other) if wait and wait.kind == TIMER]
        return min(timers, key=lambda wait: wait.ends_at or 0, default=other or own)


def _running(frames: list[FrameCopy]) -> ThreadWait:
    if any(frame.code.co_filename.startswith("<frozen importlib") for frame in frames):
        return ThreadWait(IMPORTING, "importing")
    return ThreadWait(COMPUTING, "running")


def _awaits_request(frames: list[FrameCopy]) -> bool:
    return frames[stacks.caller_depth(frames)].code.co_name == private.WORKER_LOOP
