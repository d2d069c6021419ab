"""Names the cause of a wait, from the kernel's stack and from what ended the wait."""

import functools
import re
from collections.abc import Iterator, Mapping
from enum import IntEnum

from trainwarden.model.trace import Cause


class Wakeup(IntEnum):
    """As in tracer/trace.bpf.c."""

    UNSEEN = 0
    JOB = 1
    TIMER = 2
    NETWORK = 3
    OTHER = 4


# The first that matches any frame. A read from NFS also waits on a socket, and one from a pipe is a vfs_read.
_RULES = [
    (cause, re.compile(frames))
    for cause, frames in {
        Cause.STOPPED: r"do_signal_stop|ptrace_stop|do_freezer_trap|__refrigerator",
        Cause.GPU_DRIVER: r".*\[(nvidia\w*|amdgpu|amdkcl)\]|(kfd|amdgpu)_\w+",
        Cause.PAGE_FAULTS: r"(__)?handle_mm_fault|do_user_addr_fault|(exc|do)_page_fault|filemap_fault",
        Cause.LOCKS: r"(__)?futex_\w+|do_futex|\w*_sys_(futex\w*|flock|semtimedop|semop)|fcntl_setlk",
        Cause.SLEEP: r"\w*nanosleep\w*|\w*_sys_(pause|rt_sigsuspend)",
        Cause.CHILDREN: r"do_wait|kernel_wait\w+|\w*_sys_(wait4|waitid)|wait_for_vfork_done",
        Cause.PIPES: r"(anon_|fifo_)?pipe_(read|write)|unix_\w+|eventfd_read",
        Cause.NETWORK: r"sock_(read|write)_iter|\w*_sys_(recv\w+|send(to|m+sg)|connect|accept4?)",
        Cause.POLL: r"do_sys_poll|(do|core_sys)_select|ep_poll|do_epoll_wait|\w*sigtimedwait|\w*tty_read",
        Cause.FILE_READS: r"vfs_readv?|\w*_sys_(p?readv?2?|pread64|readahead|sendfile64)|filemap_read",
        Cause.OTHER_FILE_IO: (
            r"vfs_\w+|path_(openat|lookupat)|iterate_dir|do_fsync|__fput|\w*_sys_close|\w+_file_mmap"
            r"|(fuse|nfs4?|ext4|xfs|ceph)_.+"
        ),
    }.items()
]
_BY_WAKEUP = {Wakeup.JOB: Cause.PIPES, Wakeup.NETWORK: Cause.NETWORK}

Ending = tuple[Wakeup, int]  # and the waking thread, or 0


def attribute(frames: tuple[str, ...], times: Mapping[Ending, int]) -> Iterator[tuple[Cause, int, int]]:
    """The cause, the waker and the time of one thread's waits with one stack."""
    cause = _cause_of(frames)
    answered = [ending for ending in times if ending[0] in _BY_WAKEUP]
    for ending, time in times.items():
        if cause is not Cause.POLL:
            yield cause, ending[1], time
        elif ending[0] is Wakeup.TIMER and any("select" in frame for frame in frames):
            yield Cause.SLEEP, 0, time  # time.sleep, before Python 3.11
        elif ending in answered:
            yield _BY_WAKEUP[ending[0]], ending[1], time
        elif answered and ending[0] is not Wakeup.OTHER:  # it timed out and polled again, as Gloo does
            wakeup, waker = max(answered, key=times.__getitem__)
            yield _BY_WAKEUP[wakeup], waker, time
        else:
            yield Cause.POLL, 0, time


@functools.lru_cache(maxsize=4096)
def _cause_of(frames: tuple[str, ...]) -> Cause:
    """A frame is `function` or `function [module]`. A compiler may have added a suffix, such as `.isra.0`."""
    names = [re.sub(r"\.\S+", "", frame) for frame in frames]
    return next((cause for cause, rule in _RULES if any(map(rule.fullmatch, names))), Cause.OTHER)
