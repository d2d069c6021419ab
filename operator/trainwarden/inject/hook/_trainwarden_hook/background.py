"""Whether any thread beside the one that trains is at work, or could end that one's wait.

Real processes always have threads on timers and sockets, so those count only with a further reason.
"""

from __future__ import annotations

import _thread
import os
import sys

from . import kernel, private, stacks
from .stacks import FrameCopy
from .threads import COMPILING, COMPUTING, OWN_JOB, PEERS, SAVING, TIMER, UNKNOWN, Thread, ThreadWait

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Logging libraries: they send the trainer's data, and never produce any that it waits for.
TELEMETRY = (
    "/tqdm/_monitor.py", "/wandb/", "/tensorboard/", "/tensorboardX/", "/mlflow/", "/comet_ml/", "/clearml/",
    "/neptune/", "/sentry_sdk/", "/opentelemetry/",
)  # fmt: skip
# Waits for these threads are classified by other rules.
_SERVICE_THREADS = (
    "/torch/utils/data/_utils/pin_memory.py",
    "/torch/_inductor/compile_worker/",
    "/multiprocessing/resource_sharer.py",
)
_RELEASES = frozenset((
    "put", "put_nowait", "get_nowait", "task_done", "set", "set_result", "set_exception", "release", "notify",
    "notify_all", "call_soon_threadsafe", "append", "write",
))  # fmt: skip
_DISPATCHERS = ("/multiprocessing/pool.py", "/concurrent/futures/process.py", "/asyncio/", "/socketserver.py")
_SAMPLES_TO_COUNT = 3  # a heartbeat is at work for a moment, too
_START_ERROR = 0.05  # seconds of error in a thread's start time
_MAX_THREADS = 256


class Background:
    def __init__(self) -> None:
        self._threads: dict[int, Thread] = {}
        self._native: dict[int, kernel.Usage] = {}

    def find_work(
        self, trainer: Thread, frames: list[FrameCopy], progressed_at: float, *, is_awaited: bool
    ) -> ThreadWait | None:
        """The wait that is likeliest to end. `is_awaited` if the trainer waits for one of these threads."""
        joined = stacks.owner_of(frames, "join")
        is_exiting = frames[-1].code.co_name == private.THREADING_SHUTDOWN
        all_frames = {each: stacks.frames_of(top, detailed=True) for each, top in stacks.threads().items()}
        known, self._threads = self._threads, {}
        found = []
        for native_id, each in _python_threads().items():
            own = all_frames.get(each.ident)
            if (
                not own
                or native_id == trainer.native_id
                or stacks.has_frame_in(own, TELEMETRY + _SERVICE_THREADS)
            ):
                continue
            thread = self._threads[native_id] = known.get(native_id) or Thread(native_id)
            thread.sample(own)
            is_new = progressed_at - _START_ERROR < thread.usage.started_at <= trainer.since
            is_needed = is_new or each is joined or (is_exiting and not each.daemon)
            found.append(_work_of(thread, own, progressed_at, is_needed=is_needed, is_awaited=is_awaited))
        return min(filter(None, found), key=_likeliest_to_end_first, default=None)

    def native_threads_work(self, trainer: Thread) -> bool:
        """NCCL's threads only spin and yield. A thread that spins without yielding counts as working."""
        ours = {trainer.native_id, _thread.get_native_id()}
        before = self._native
        numbers = kernel.numbers_in("/proc/self/task")[:_MAX_THREADS]
        running = {
            each: usage for each in numbers if each not in ours and (usage := kernel.Usage(each)).is_active
        }
        # Each is measured from its last work, so that work once done does not count for ever.
        self._native = {
            each: before[each] if each in before and not usage.has_worked_since(before[each]) else usage
            for each, usage in running.items()
        }
        return any(
            each in before and not usage.only_yields_since(before[each]) for each, usage in running.items()
        )


def _python_threads() -> dict[int, Any]:
    """By the kernel's thread ID, which Python does not update in a forked child."""
    threading = sys.modules.get("threading")
    if threading is None or not hasattr(threading, "main_thread"):
        return {}
    found = [each for each in threading.enumerate()[:_MAX_THREADS] if getattr(each, "native_id", None)]
    return {os.getpid() if each is threading.main_thread() else each.native_id: each for each in found}


def _likeliest_to_end_first(wait: ThreadWait) -> tuple[bool, bool, float]:
    return wait.kind == PEERS, wait.kind == TIMER, wait.ends_at or 0


def _work_of(
    thread: Thread, frames: list[FrameCopy], progressed_at: float, *, is_needed: bool, is_awaited: bool
) -> ThreadWait | None:
    is_running = thread.call.kind == kernel.RUNNING
    if stacks.is_in_collective(frames) and not thread.has_run:
        return ThreadWait(PEERS, "waiting for other ranks") if is_awaited else None
    if stacks.is_compiling(frames):
        return ThreadWait(COMPILING, "compiling, in another thread")
    wait = thread.blocked_on(frames, progressed_at)
    if (wait and wait.kind == OWN_JOB) or (is_running and thread.only_yields):
        thread.busy_samples = 0
        return None
    wait = wait or (
        ThreadWait(COMPUTING, "computing") if is_running else ThreadWait(UNKNOWN, "in a native call")
    )
    is_periodic, is_task = thread.has_returned, _has_task(frames)
    if stacks.is_saving(frames) and (is_needed or is_task or not is_periodic):
        return ThreadWait(SAVING, "saving, in another thread")
    is_at_work = is_running or wait.ends_by_itself or (is_task and not is_periodic)
    is_at_work = is_at_work or (is_awaited and wait.kind == TIMER and not is_periodic)
    thread.busy_samples = thread.busy_samples + 1 if is_at_work else 0
    may_release = is_awaited and (is_task or _may_release(frames))
    if not (is_needed or may_release or thread.busy_samples >= _SAMPLES_TO_COUNT):
        return None
    wait.detail += ", in another thread"
    return wait


def _has_task(frames: list[FrameCopy]) -> bool:
    """A pool's thread that is not idle."""
    codes = [frame.code for frame in frames]
    return any(
        (code.co_name == "run" and code.co_filename.endswith("/concurrent/futures/thread.py"))
        or (code.co_name == "worker" and code.co_filename.endswith("/multiprocessing/pool.py"))
        for code in codes
    )


def _may_release(frames: list[FrameCopy]) -> bool:
    return any(
        stacks.is_in(code.co_filename, _DISPATCHERS)
        if stacks.is_standard(code.co_filename)
        else not _RELEASES.isdisjoint(code.co_names)
        for code in (frame.code for frame in frames)
    )
