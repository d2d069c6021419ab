"""Reports when and how a process ended: a shell may drop the exit code, and torchrun turns it into 1."""

from __future__ import annotations

import _thread
import os
import sys
from functools import wraps
from time import monotonic

from . import counting, stats, watcher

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
    stats.values[stats.PARENT_KIND] = _parent_kind()
    for name in ("_exit", "execv", "execve"):
        counting.wrap(os, name, _exit_or_exec)


def _parent_kind() -> int:
    pid, parent_kind = os.getppid(), stats.PARENT_KIND_SHELL
    while pid > 0:
        try:
            name = os.path.basename(os.readlink(f"/proc/{pid}/exe"))
        except OSError:
            break
        if name == "launcher":
            return parent_kind
        if name not in _SHELLS + _WRAPPERS:
            break
        parent_kind = stats.PARENT_KIND_TIMEOUT if name == "timeout" else parent_kind
        pid = stats.parent_of(pid)
    return stats.PARENT_KIND_OTHER


def _exit_or_exec(original: Any, *args: Any, **kwargs: Any) -> Any:
    """These calls skip the exit handlers, and a process with no exit status would count as killed."""
    code = (args or (kwargs.get("status"),))[0]
    stats.values[stats.EXIT_STATUS] = (code & 0xFF if isinstance(code, int) else 0) + 1
    try:
        return original(*args, **kwargs)
    finally:
        stats.values[stats.EXIT_STATUS] = 0


def note_ending() -> None:
    """At exit. The process lives on for a while yet, long enough for a peer to fail and be gone first."""
    error = getattr(sys, "last_value", None)
    text = f"{type(error).__name__}: {error}"
    if any(sign in text for sign in _OUT_OF_MEMORY) or "RESOURCE_EXHAUSTED: Out of memory" in text:
        stats.values[stats.ENDING] = stats.ENDING_OUT_OF_MEMORY
    elif any(sign in text for sign in _LOST_PEER):
        stats.values[stats.ENDING] = stats.ENDING_LOST_PEER
    stats.values[stats.ENDED_AT] = monotonic()
    # The preloaded library puts the exact code in its place, which Python does not tell us.
    stats.values[stats.EXIT_STATUS] = 2 if has_failed() else 1
    # Python stops the threads next, and one may not yet have reported the rank that ended this supervisor.
    for process, reporting in _unreported.copy().items():
        if process.returncode:
            reporting.acquire(timeout=_REPORT_SECONDS)


def has_failed() -> bool:
    """Whether an exception went uncaught. pytest and notebooks set `last_value` for caught ones too."""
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
            stats.values[stats.ROLE] = stats.ROLE_SUPERVISOR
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
    if code is not None and stats.values[stats.STOP_ASKED]:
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
        stats.report_exit(process.pid, code if code > 0 else 128 - code, moment)
