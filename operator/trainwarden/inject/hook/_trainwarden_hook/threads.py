"""Follows one thread from sample to sample, and says what it is blocked on."""

from __future__ import annotations

import sys
from time import monotonic

from . import connections, kernel, private, source, stacks
from .stacks import FrameCopy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A test compares these with protocol/waits.py.
UNKNOWN = "unknown"
COMPUTING = "computing"
IMPORTING = "importing"
COMPILING = "compiling"
SAVING = "saving"
OUTSIDE = "outside"
POLLING = "polling"
LOCK_FILE = "lock_file"
TIMER = "timer"
PEERS = "peers"
DATA = "data"
OWN_JOB = "own_job"

_LOCKS = ("/threading.py", "/queue.py", "/concurrent/futures/")
_AWAITED = {
    "join": "a thread",
    private.THREADING_SHUTDOWN: "a thread",
    "get": "a queue",
    "put": "a queue",
    "result": "a future",
}

_GPU_DEVICES = ("/dev/kfd", "/dev/dri/", "/dev/nvidia")

_probe: Any = None  # never freed, since the interpreter may write to it at any time


class ThreadWait:
    def __init__(self, kind: str, detail: str, ends_at: float | None = None) -> None:
        """`detail` follows "rank 3 is". A wait on the job itself is a timer if it `ends_at` some time."""
        self.kind = TIMER if ends_at is not None else kind
        self.detail, self.ends_at = detail, ends_at
        self.is_on_network = False
        self.ends_by_itself = False  # a reply or a disk will end the wait, whatever the job does


class Thread:
    def __init__(self, native_id: int) -> None:
        self.native_id = native_id
        self.usage = self._usage_at_start = kernel.Usage(native_id)
        self.call = kernel.Call(kernel.UNKNOWN)
        self.loop = source.NO_LOOP
        self.since = monotonic()  # in the same call, or the same idle loop
        self.has_moved = True  # to another place, since the last sample
        self.has_run = True  # any Python, since the last sample
        self.has_returned = False  # to this place, since it first came here
        self.busy_samples = 0
        self._position: object = None

    def sample(self, frames: list[FrameCopy], has_run: bool | None = None) -> None:
        """Without `has_run`, any wake-up counts as running."""
        depth = stacks.caller_depth(frames)
        caller, outer = frames[depth], [(id(each.code), each.offset) for each in frames[depth + 1 :]]
        line, offset, is_new = caller.line, caller.offset, caller.is_new
        before, self.usage, self.call = (
            self.usage,
            kernel.Usage(self.native_id),
            kernel.call_of(self.native_id),
        )
        self.has_run = self.usage.wakeups != before.wakeups if has_run is None else has_run
        # The source is read only for a function that has lasted from one sample to the next.
        self.loop, start = (
            (source.NO_LOOP, 0) if is_new else source.loop_around(caller.code.co_filename, line)
        )
        position = (id(caller.code), -start if self.is_in_idle_loop else offset, outer)
        is_elsewhere, self._position = position != self._position, position
        self.has_moved = is_elsewhere or is_new
        self.has_returned = not is_elsewhere and (self.has_returned or self.has_run)
        if self.has_moved or (self.has_run and not self.is_in_idle_loop):
            self.since, self._usage_at_start = monotonic(), self.usage
        elif self.usage.has_worked_since(self._usage_at_start):  # one call may work first, and then wait
            self._usage_at_start = self.usage

    @property
    def is_in_idle_loop(self) -> bool:
        return self.loop in (source.IDLE_LOOP, source.COLLECTIVE_LOOP)

    @property
    def only_yields(self) -> bool:
        return self.usage.only_yields_since(self._usage_at_start)

    def blocked_on(self, frames: list[FrameCopy], began_after: float) -> ThreadWait | None:
        """None if it runs, or waits inside a native library for something that we cannot see."""
        call, is_renewed = self.call, self.is_in_idle_loop and self.has_returned
        ends_at = call.deadline if call.length is None else began_after + call.length
        ends_at = None if is_renewed else ends_at
        if call.kind == kernel.CHILD:
            return ThreadWait(OUTSIDE, "waiting for a child process")
        if call.kind == kernel.OTHER:
            return _on_storage()
        if call.kind == kernel.FILES:
            return _wait_for_descriptors(frames, call.descriptors, ends_at)
        if call.kind == kernel.FUTEX and stacks.has_frame_in(frames[:1], ("/multiprocessing/",)):
            return ThreadWait(OUTSIDE, "waiting for another process")
        if call.kind == kernel.FUTEX and _is_python_lock(frames[0]):
            return ThreadWait(OWN_JOB, f"waiting for {_awaited(frames)}", ends_at)
        if is_renewed:
            return ThreadWait(OWN_JOB, "in a loop that does nothing but wait")
        return ThreadWait(OWN_JOB, "sleeping", ends_at) if call.kind == kernel.SLEEP else None


def awaits_future(frames: list[FrameCopy]) -> bool:
    """A native library's own threads may be working on that future, as in TensorStore or the AWS CRT."""
    return (
        _awaited(frames) == _AWAITED["result"] or stacks.owner_of(frames, private.RUN_EVENT_LOOP) is not None
    )


def _on_storage() -> ThreadWait:
    wait = ThreadWait(OUTSIDE, "waiting for storage")
    wait.ends_by_itself = True
    return wait


def _is_python_lock(frame: FrameCopy) -> bool:
    file = frame.code.co_filename
    if stacks.is_standard(file):
        return stacks.is_in(file, _LOCKS)
    line = stacks.line_of(frame)
    names = source.names_called(line)
    return names == {"acquire"} or (line.startswith("with ") and not names)


def _awaited(frames: list[FrameCopy]) -> str:
    names = [frame.code.co_name for frame in frames[: stacks.caller_depth(frames) or len(frames)]]
    return next((_AWAITED[name] for name in reversed(names) if name in _AWAITED), "a lock or an event")


def _wait_for_descriptors(
    frames: list[FrameCopy], descriptors: list[int], ends_at: float | None
) -> ThreadWait | None:
    if any(kernel.target_of(each).startswith(_GPU_DEVICES) for each in descriptors):
        return None  # a driver that blocks, where another would spin
    loop = stacks.owner_of(frames, private.RUN_EVENT_LOOP)
    waker = getattr(loop, private.LOOP_WAKEUP_SOCKET, None)  # through which other threads wake an event loop
    descriptors = [each for each in descriptors if waker is None or each != waker.fileno()]
    found = [each for each in map(connections.connection_at, descriptors) if each]
    if found:
        connection = max(found, key=lambda each: each.awaits_reply)
        wait = ThreadWait(OUTSIDE, f"waiting for {connection.peer}")
        wait.is_on_network, wait.ends_by_itself = True, connection.awaits_reply
        return wait
    for descriptor in descriptors:
        target = kernel.target_of(descriptor)
        if target.startswith("/") and not target.startswith("/dev/"):
            return _on_storage()
        if not connections.is_private_pipe(descriptor):
            return ThreadWait(OUTSIDE, "waiting for another process or host")
    return ThreadWait(
        OWN_JOB, "waiting for a pipe of its own" if descriptors else "in an idle event loop", ends_at
    )


def has_main_thread_run() -> bool | None:
    """Whether it has run Python since the last call. The kernel cannot tell one spinning call from many.

    The interpreter is asked to call `sigemptyset` on a buffer of ours as soon as that thread runs again.
    """
    global _probe
    ctypes: Any = sys.modules.get("ctypes")  # PyTorch and NumPy import it
    try:
        add_pending_call, clear = ctypes.pythonapi["Py_AddPendingCall"], ctypes.pythonapi["sigemptyset"]
    except AttributeError:
        return None
    if _probe is None:
        _probe = ctypes.create_string_buffer(128)
    if _probe[0] != b"\0":
        return False
    _probe[0] = b"?"
    if add_pending_call(clear, _probe):
        _probe[0] = b"\0"
    return True
