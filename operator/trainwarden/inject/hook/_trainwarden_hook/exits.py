"""Records when and how a process ended, which a shell may drop, and torchrun hides behind exit code 1."""

from __future__ import annotations

import _thread
import os
import sys
from functools import wraps
from time import monotonic

from . import counting, record, watcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SUPERVISORS = ("/torch/distributed/elastic/multiprocessing/", "/accelerate/commands/launch.py")
_OUT_OF_MEMORY = ("OutOfMemoryError", "CUDA out of memory", "HIP out of memory", "error: out of memory")
_LOST_PEER = ("closed by peer", "reset by peer", "DistNetworkError", "ncclRemoteError", "/gloo/transport/")

_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "busybox", "launcher")
# These pass the exit code on.
_WRAPPERS = ("time", "timeout", "uv", "sudo", "flock", "tini", "dumb-init", "catatonit")

_REPORT_SECONDS = 5

_is_attached = False
_ranks: list[Any] = []  # a supervisor's processes
_unreported: dict[Any, _thread.LockType] = {}  # those whose exit a thread awaits, and a lock that it holds


def watch_program() -> None:
    """For a Python process that no other one started."""
    record.values[record.PARENTAGE] = _parentage()
    for name in ("_exit", "execv", "execve"):
        counting.wrap(os, name, _leave)


def _parentage() -> int:
    pid, parentage = os.getppid(), record.PARENTAGE_SHELL
    while pid > 0:
        try:
            name = os.path.basename(os.readlink(f"/proc/{pid}/exe"))
        except OSError:
            break
        if name == "launcher":
            return parentage
        if name not in _SHELLS + _WRAPPERS:
            break
        parentage = record.PARENTAGE_TIMEOUT if name == "timeout" else parentage
        pid = record.parent_of(pid)
    return record.PARENTAGE_OTHER


def _leave(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Past the exit handlers. Without a status, it would be taken to have been killed."""
    code = (args or (kwargs.get("status"),))[0]
    record.values[record.EXIT_STATUS] = (code & 0xFF if isinstance(code, int) else 0) + 1
    try:
        return original(*args, **kwargs)
    finally:
        record.values[record.EXIT_STATUS] = 0


def note_ending() -> None:
    """At exit. The process lives on for a while yet, long enough for a peer to fail and be gone first."""
    error = getattr(sys, "last_value", None)
    text = f"{type(error).__name__}: {error}"
    if any(sign in text for sign in _OUT_OF_MEMORY) or "RESOURCE_EXHAUSTED: Out of memory" in text:
        record.values[record.ENDING] = record.ENDING_OUT_OF_MEMORY
    elif any(sign in text for sign in _LOST_PEER):
        record.values[record.ENDING] = record.ENDING_LOST_PEER
    record.values[record.ENDED_AT] = monotonic()
    # The preloaded library puts the exact code in its place, which Python does not tell us.
    record.values[record.EXIT_STATUS] = 2 if has_failed() else 1
    # Python stops the threads next, and one may not yet have reported the rank that ended this supervisor.
    for process, reporting in _unreported.copy().items():
        if process.returncode:
            reporting.acquire(timeout=_REPORT_SECONDS)


def has_failed() -> bool:
    """By an exception that nothing caught. pytest and notebooks set `last_value` for those that they do."""
    trace = getattr(sys, "last_traceback", None)
    return trace is not None and trace.tb_frame.f_back is None


def attach(_: object) -> None:
    global _is_attached
    if _is_attached:
        return
    _is_attached = True
    popen: Any = __import__("subprocess").Popen
    original = popen.__init__

    @wraps(original)
    def wrapper(process: Any, *args: Any, **kwargs: Any) -> None:
        caller = sys._getframe(1).f_code.co_filename
        is_rank = any(supervisor in caller for supervisor in _SUPERVISORS)
        if is_rank:
            record.values[record.ROLE] = record.ROLE_SUPERVISOR
        original(process, *args, **kwargs)
        if is_rank:
            _follow(process, kwargs.get("env"))

    popen.__init__ = wrapper


@counting.guarded
def _follow(process: Any, env: dict[str, str] | None) -> None:
    env = env or {}
    _ranks[:] = [*(each for each in _ranks if each.returncode is None), process]
    counting.wrap(process, "poll", _poll)
    # With restarts of its own left, torchrun deals with the failure and the command goes on.
    if int(env.get("TORCHELASTIC_RESTART_COUNT", 0)) >= int(env.get("TORCHELASTIC_MAX_RESTARTS", 0)):
        _unreported[process] = _thread.allocate_lock()
        _unreported[process].acquire()
        _thread.start_new_thread(_await_exit, (process,))


def _poll(original: Any) -> Any:
    """In a stop, the first rank to end would have the supervisor end the others, and their loaders."""
    code = original()
    if code is not None and record.values[record.STOP_ASKED]:
        return None if any(type(each).poll(each) is None for each in _ranks) else code
    return code


def _await_exit(process: Any) -> None:
    _report_exit(process)
    _unreported.pop(process).release()


@counting.guarded
def _report_exit(process: Any) -> None:
    watcher.block_signals()
    try:
        # Sooner than the supervisor's next poll, and it leaves the exit status for that to collect.
        ending = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    except ChildProcessError:
        ending = None
    moment = monotonic()
    if ending is None:  # the supervisor was quicker
        code = process.wait()
    else:
        code = ending.si_status if ending.si_code == os.CLD_EXITED else -ending.si_status
    if code:
        record.report_exit(process.pid, code if code > 0 else 128 - code, moment)
