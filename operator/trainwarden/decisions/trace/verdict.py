"""Where a job's time goes: the roles of its processes, and the one sentence that a trace ends with."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from trainwarden.model.trace import Cause, Process, Thread

WORDS = {
    Cause.RUNNING: "on the CPU",
    Cause.CPU_WAIT: "waiting for a CPU",
    Cause.FILE_READS: "in file reads",
    Cause.PAGE_FAULTS: "in page faults",
    Cause.OTHER_FILE_IO: "opening, listing or writing files",
    Cause.NETWORK: "waiting for the network",
    Cause.LOCKS: "waiting for a lock",
    Cause.PIPES: "waiting on a pipe",
    Cause.POLL: "waiting in poll",
    Cause.CHILDREN: "waiting for a child process",
    Cause.SLEEP: "asleep",
    Cause.GPU_DRIVER: "waiting in the GPU's driver",
    Cause.STOPPED: "stopped",
    Cause.OTHER: "in other waits",
}
_CPU_HOLDERS = {
    "job": ", which the job's own threads are using",
    "others": ", which processes outside the job are using",
    "nobody": " although one is idle, as under a CPU limit",
}
_ACCESS = {Cause.FILE_READS: "read", Cause.PAGE_FAULTS: "mmap"}
_ON_ANOTHER_THREAD = (Cause.LOCKS, Cause.PIPES)
_PERHAPS_ON_PEERS = (*_ON_ANOTHER_THREAD, Cause.NETWORK, Cause.POLL, Cause.GPU_DRIVER)
_WORK = (Cause.RUNNING, Cause.CPU_WAIT, Cause.FILE_READS, Cause.PAGE_FAULTS, Cause.OTHER_FILE_IO)
_LAUNCHERS = ("launcher", "pt_elastic")  # ours, and torchrun
_AUTOGRAD = "pt_autograd"  # runs a GPU's backward pass for the main thread

_NOTABLE = 0.2  # the share of its time from which a thread's largest wait is named
_MAX_LINKS = 6


class Role(StrEnum):
    RANK = "rank"
    LOADER = "loader"  # any process below a rank
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class Member:
    worker: int
    role: Role
    rank: int | None  # a loader has its rank's
    process: Process

    @property
    def title(self) -> str:
        if self.role is Role.RANK and self.rank is not None:
            return f"rank {self.rank}"
        return f"{'loader' if self.role is Role.LOADER else self.process.main.name} (pid {self.process.pid})"


@dataclass(frozen=True, slots=True)
class Verdict:
    worker: int
    cause: Cause
    share: float
    sentence: str


@dataclass(frozen=True, slots=True)
class _Link:
    member: Member
    thread: Thread
    rests: bool = False  # its waits for locks and pipes are only the time between tasks

    @property
    def cause(self) -> Cause:
        waits = [cause for cause in self.thread.seconds if cause is not Cause.RUNNING]
        if self.rests:
            waits = [cause for cause in waits if cause not in _ON_ANOTHER_THREAD]
        largest = max(waits, key=self.thread.share, default=Cause.RUNNING)
        is_notable = self.thread.share(largest) >= min(_NOTABLE, self.thread.share(Cause.RUNNING))
        return largest if is_notable else Cause.RUNNING

    @property
    def share(self) -> float:
        return self.thread.share(self.cause)


def members(worker: int, processes: Sequence[Process], ranks: Mapping[int, int | None]) -> list[Member]:
    """`ranks` is by PID, from the Python profile. Without it, the topmost that launch nothing are ranks."""
    by_pid = {process.pid: process for process in processes}

    def lineage(process: Process) -> list[int]:
        pids = [process.pid]
        while (parent := by_pid[pids[-1]].parent) in by_pid and parent not in pids:
            pids.append(parent)
        return pids

    if not (ranks := {pid: rank for pid, rank in ranks.items() if pid in by_pid}):
        longest = max((each.main.traced_seconds for each in processes), default=0)
        working = {
            each.pid
            for each in processes
            if each.main.name not in _LAUNCHERS
            and each.main.share(Cause.CHILDREN) < 0.95
            and each.main.traced_seconds >= longest / 2  # not a probe, nor a `kubectl exec`
        }
        ranks = {pid: None for pid in working if working.isdisjoint(lineage(by_pid[pid])[1:])}
    found = []
    for process in processes:
        owner = next((pid for pid in lineage(process) if pid in ranks), None)
        role = Role.OTHER if owner is None else Role.RANK if owner == process.pid else Role.LOADER
        found.append(Member(worker, role, None if owner is None else ranks[owner], process))
    return sorted(found, key=lambda each: (each.role is Role.OTHER, each.rank or 0, each.role is Role.LOADER))


def judge(everyone: Sequence[Member]) -> Verdict:
    """Of the ranks' main threads. One with a cause of its own goes first: its peers only wait for it."""
    threads = {
        (member.worker, thread.tid): _Link(member, thread)
        for member in everyone
        for thread in member.process.threads
    }
    ranks = [each for each in everyone if each.role is Role.RANK] or everyone
    chains = [_chain(_Link(rank, rank.process.main), threads) for rank in ranks]
    chosen = max(chains, key=_weight)
    first, last = chosen[0], chosen[-1]
    sentence = f"On worker {first.member.worker}, {first.member.title} spends {_describe(first)}"
    if last is not first:
        joint = "behind" if first.thread.woken_by or first.cause is Cause.CHILDREN else "beside"
        sentence += f", {joint} {_title(last, first.member)}, which spends {_describe(last)}"
    if len(chains) > 1:
        unlike = [
            each[0].member for each in chains if (each[0].cause, each[-1].cause) != (first.cause, last.cause)
        ]
        sentence += f"; that holds for {len(chains) - len(unlike)} of {len(chains)} ranks"
        if len(unlike) == 1 and last.cause is Cause.NETWORK:  # the others may well be waiting for that one
            sentence += f", but not for {unlike[0].title} on worker {unlike[0].worker}"
    return Verdict(first.member.worker, _root_cause(chosen), first.share, f"{sentence}.")


def _chain(first: _Link, threads: Mapping[tuple[int, int], _Link]) -> list[_Link]:
    """Follows waits for locks, pipes and children to who ends them, as from a rank to its loader."""
    chain = [first]
    while len(chain) < _MAX_LINKS and chain[-1].cause in (*_ON_ANOTHER_THREAD, Cause.CHILDREN):
        link = chain[-1]
        following = threads.get((link.member.worker, link.thread.woken_by or 0))
        if link.cause is Cause.CHILDREN:
            following = _longest_lived_child(link, threads.values())
        elif link.thread.woken_by is None and link is first:
            following = _busiest_sibling(link)
        if not following or any(each.thread is following.thread for each in chain):
            break
        work, waits = following.thread.share(*_WORK), following.thread.share(*_ON_ANOTHER_THREAD)
        takes_turns = work >= _NOTABLE and following.thread.woken_by == link.thread.tid
        chain.append(replace(following, rests=takes_turns or work > waits))
    return chain


def _longest_lived_child(link: _Link, others: Iterable[_Link]) -> _Link | None:
    children = (
        each
        for each in others
        if (each.member.worker, each.member.process.parent) == (link.member.worker, link.member.process.pid)
        and each.thread is each.member.process.main
    )
    return max(children, key=lambda each: each.thread.traced_seconds, default=None)


def _busiest_sibling(link: _Link) -> _Link | None:
    siblings = [each for each in link.member.process.threads[1:] if each.share(*_WORK) >= _NOTABLE]
    return _Link(link.member, max(siblings, key=lambda each: each.share(*_WORK))) if siblings else None


def _root_cause(chain: Sequence[_Link]) -> Cause:
    """Where the other thread merely computes or sleeps, the wait for it is the finding."""
    is_blocker = chain[-1].cause in (Cause.RUNNING, Cause.SLEEP) and not chain[-1].thread.name.startswith(
        _AUTOGRAD
    )
    return chain[0].cause if is_blocker else chain[-1].cause


def _weight(chain: Sequence[_Link]) -> tuple[bool, bool, float]:
    waits = _root_cause(chain) is not Cause.RUNNING
    return waits and chain[-1].cause not in _PERHAPS_ON_PEERS, waits, chain[0].share


def _title(link: _Link, rank: Member) -> str:
    if link.thread is link.member.process.main:
        return link.member.title
    thread = f"thread {link.thread.tid} ({link.thread.name})"
    return f"its {thread}" if link.member is rank else f"{thread} of {link.member.title}"


def _describe(link: _Link) -> str:
    thread, cause = link.thread, link.cause
    text = f"{link.share:.0%} of its time {WORDS[cause]}"
    if cause is Cause.CPU_WAIT and thread.cpu_held_by:
        text += _CPU_HOLDERS[thread.cpu_held_by]
    if cause in _ACCESS:
        text += _slowest_source(link.member.process, cause)
    call = max(thread.calls, key=lambda each: each.seconds, default=None)
    if call and (share := call.seconds / (thread.traced_seconds or 1)) >= _NOTABLE:
        text += f" ({min(share, 1):.0%} in {call.function})"
    return text


def _slowest_source(process: Process, cause: Cause) -> str:
    """The file that takes most of that time, or else the mount."""
    total = sum(thread.seconds.get(cause, 0) for thread in process.threads)
    for reads in (*process.files, *process.mounts):
        if reads.access == _ACCESS[cause] and reads.count and reads.seconds > total / 2:
            return f" on {reads.file or reads.mount} ({reads.seconds / reads.count * 1000:,.1f} ms each)"
    return ""
