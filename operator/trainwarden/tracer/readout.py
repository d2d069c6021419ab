"""Turns the maps of a finished trace into its processes: the heaviest of everything, within fixed limits."""

import functools
import posixpath
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import takewhile
from typing import get_args

from trainwarden.api.base import printable
from trainwarden.decisions.trace.causes import Ending, Wakeup, attribute
from trainwarden.model import trace
from trainwarden.model.trace import Calls, Cause, CpuHolder, KernelStack, Process, Reads, Thread
from trainwarden.protocol import layout
from trainwarden.tracer import maps
from trainwarden.tracer.container import Mount
from trainwarden.tracer.libbpf import Programs
from trainwarden.tracer.libraries import FUNCTIONS

_NANOSECOND = 1e-9
_IDLE = (Cause.LOCKS, Cause.PIPES, Cause.POLL, Cause.SLEEP, Cause.CHILDREN)

_Wait = tuple[Cause, tuple[str, ...]]


def processes(programs: Programs, mounts: Mapping[int, Mount]) -> list[Process]:
    """The busiest first."""
    raw = {key.value: value for key, value in programs.items("threads", maps.Id, maps.Thread)}
    waits, wakers = _waits(programs)
    calls = _calls(programs)
    threads: dict[int, list[Thread]] = defaultdict(list)
    for key, each in raw.items():
        waker = next((raw[other].tid for other, _ in wakers[key].most_common(1) if other in raw), None)
        threads[each.pid].append(_thread(each, waits[key], waker, calls[key]))
    parents = {each.pid: each.parent for each in raw.values()}
    of_mounts, of_files = _reads(programs, mounts)
    found = [
        Process(
            pid=pid,
            parent=parents[pid] or None,
            threads=_most_telling(pid, its_threads),
            mounts=_slowest(of_mounts[pid]),
            files=_slowest(of_files[pid]),
        )
        for pid, its_threads in threads.items()
    ]
    # By whole seconds of life first, so that a crowd of short commands never displaces a rank that waits.
    return sorted(
        found, key=lambda each: (-round(each.main.traced_seconds), -sum(map(_activity, each.threads)))
    )


def _seconds(nanoseconds: int) -> float:
    return round(nanoseconds * _NANOSECOND, 6)


def _text(raw: bytes) -> str:
    return printable(raw.decode(errors="replace")).replace("\n", " ")


def _waits(programs: Programs) -> tuple[dict[int, Counter[_Wait]], dict[int, Counter[int]]]:
    """For each thread: its time by stack, and its time on locks and pipes by the thread that ended it."""

    @functools.cache
    def name(address: int) -> str:
        programs.call("name_symbol", symbol := maps.Symbol(address))
        return "?" if symbol.name.startswith(b"0x") else _text(symbol.name)  # never a kernel address

    stacks = {
        key.value: tuple(map(name, takewhile(bool, stack.frames)))[::-1]
        for key, stack in programs.items("stacks", maps.Number, maps.Stack)
    }
    waits: dict[int, Counter[_Wait]] = defaultdict(Counter)
    wakers: dict[int, Counter[int]] = defaultdict(Counter)
    endings: dict[tuple[int, int], Counter[Ending]] = defaultdict(Counter)
    for key, time in programs.items("waits", maps.WaitKey, maps.Number):
        endings[key.thread, key.stack][Wakeup(key.wakeup), key.waker] += time.value
    for (thread, stack), times in endings.items():
        frames = stacks.get(stack, ())
        for cause, waker, nanoseconds in attribute(frames, times):
            waits[thread][cause, frames] += nanoseconds
            if cause in (Cause.LOCKS, Cause.PIPES):
                wakers[thread][waker] += nanoseconds
    return waits, wakers


def _calls(programs: Programs) -> dict[int, list[Calls]]:
    found = defaultdict(list)
    for key, each in programs.items("calls", maps.CallKey, maps.Calls):
        function = FUNCTIONS[key.function]
        found[key.thread].append(
            Calls(
                library=function.library,
                function=function.name,
                count=each.count,
                timed=each.timed,
                seconds=_seconds(each.time),
            )
        )
    return found


def _thread(raw: maps.Thread, waits: Counter[_Wait], waker: int | None, calls: list[Calls]) -> Thread:
    time = Counter({Cause.RUNNING: raw.running, Cause.CPU_WAIT: sum(raw.runnable)})
    for (cause, _), nanoseconds in waits.items():
        time[cause] += nanoseconds
    time[Cause.OTHER] += max(0, raw.blocked - raw.unsampled - waits.total())  # what the maps had no room for
    holders: dict[CpuHolder, int] = dict(zip(get_args(CpuHolder), raw.runnable, strict=True))
    return Thread(
        tid=raw.tid,
        name=_text(raw.name),
        seconds={cause: _seconds(nanoseconds) for cause, nanoseconds in time.most_common() if nanoseconds},
        woken_by=waker,
        cpu_held_by=max(holders, key=holders.__getitem__) if any(raw.runnable) else None,
        calls=sorted(calls, key=lambda each: -each.seconds),
        stacks=[
            KernelStack(cause=cause, seconds=_seconds(nanoseconds), frames=list(frames))
            for (cause, frames), nanoseconds in waits.most_common(trace.MAX_STACKS)
        ],
    )


def _activity(thread: Thread) -> float:
    busy = sum(seconds for cause, seconds in thread.seconds.items() if cause not in _IDLE)
    return busy + sum(each.seconds for each in thread.calls)


def _most_telling(pid: int, threads: list[Thread]) -> list[Thread]:
    """The main thread, those that it waits for, and then the busiest."""
    rest = {each.tid: each for each in sorted(threads, key=_activity, reverse=True)}
    chain = [rest.pop(pid if pid in rest else next(iter(rest)))]
    while (waker := chain[-1].woken_by) in rest:
        chain.append(rest.pop(waker))
    return [*chain, *rest.values()][: trace.MAX_THREADS]


def _reads(programs: Programs, mounts: Mapping[int, Mount]) -> tuple[dict[int, list[Reads]], ...]:
    def record(key: maps.ReadKey, reads: maps.Reads, file: str | None) -> Reads:
        mount = mounts.get(key.mount)
        return Reads(
            mount=printable(mount.path, 256) if mount else "?",
            file_system=printable(mount.file_system, 64) if mount else "?",
            file=file and printable(file, 512),
            access="mmap" if key.access else "read",
            count=reads.count,
            bytes=reads.bytes,
            seconds=_seconds(reads.time),
            slowest=_seconds(reads.slowest),
        )

    of_mounts, of_files = defaultdict(list), defaultdict(list)
    for key, reads in programs.items("mounts", maps.ReadKey, maps.Reads):
        of_mounts[key.pid].append(record(key, reads, None))
    for key, entry in programs.items("files", maps.ReadKey, maps.FileReads):
        of_files[key.pid].append(record(key, entry.reads, _path(entry, mounts.get(key.mount))))
    return of_mounts, of_files


def _path(entry: maps.FileReads, mount: Mount | None) -> str:
    """As the container sees it. Of a file on a mount that is not the container's, only the name."""
    names = [_text(name) for name in takewhile(bool, (each.value for each in entry.names))]
    if not mount:
        return posixpath.join("...", *names[:1])
    return posixpath.join(mount.path, *([] if entry.is_whole_path else ["..."]), *reversed(names))


def _slowest(reads: list[Reads]) -> list[Reads]:
    """Without the files that the hook and the launcher share."""
    reads = [each for each in reads if not each.mount.startswith(f"{layout.ROOT}/")]
    return sorted(reads, key=lambda each: -each.seconds)[: trace.MAX_READS]
