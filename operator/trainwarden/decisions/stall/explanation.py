"""Says who waits for what, and which ranks hold up the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainwarden.decisions.stall.collectives import OpenCollective, count_ranks, match
from trainwarden.decisions.stall.ranks import WorkerWait
from trainwarden.protocol.waits import Collective, WaitKind

_MAX_CLAUSES = 3
_MAX_DESCRIPTION = 700


@dataclass(frozen=True, slots=True)
class Explanation:
    worker: int | None  # None when no worker stands out
    description: str
    gist: str  # changes only with the suspects, their kind of wait, and whether a line or collective is known


def explain(waiters: Sequence[WorkerWait]) -> Explanation | None:
    waiters = [waiter for waiter in waiters if waiter.wait.detail or waiter.wait.place]
    if not waiters:
        return None
    collectives = match(waiters)
    suspects = _suspects(waiters, collectives)
    workers = {waiter.worker for waiter in suspects or waiters}
    inside = {waiter: (each, own) for each in reversed(collectives) for waiter, own in each.entries}
    chosen = set(suspects)
    groups = [_groups(suspects), _groups([waiter for waiter in waiters if waiter not in chosen])]
    clauses = [_clause(group, inside.get(group[0])) for some in groups for group in some[:_MAX_CLAUSES]]
    if any(len(some) > _MAX_CLAUSES for some in groups):
        clauses.append("more are elsewhere")
    gist = f"{_who(suspects)} {suspects[0].wait.kind}"[:100] if suspects else ""
    gist += " (no line)" * (not any(waiter.wait.place for waiter in waiters))
    gist += " (collective)" * bool(inside)
    return Explanation(
        workers.pop() if len(workers) == 1 else None, "; ".join(clauses)[:_MAX_DESCRIPTION], gist
    )


def _suspects(waiters: Sequence[WorkerWait], collectives: Sequence[OpenCollective]) -> list[WorkerWait]:
    if halted := [each for each in waiters if each.wait.kind in (WaitKind.STOPPED, WaitKind.HOLDING_GIL)]:
        return halted
    missing = {waiter for collective in collectives for waiter in collective.missing.values()}
    elsewhere = [each for each in waiters if each.wait.kind not in (WaitKind.PEERS, WaitKind.ENDED)]
    ended = [each for each in waiters if each.wait.kind == WaitKind.ENDED]
    candidates = [each for each in elsewhere if each.wait.ranks] or ended or elsewhere
    if candidates:
        return _rarest([each for each in candidates if each in missing] or candidates) or candidates
    for collective in collectives:
        if len(versions := collective.versions()) > 1:
            return versions[0] if count_ranks(versions[0]) < count_ranks(versions[1]) else []
    # All wait, so those stand out that are missing from the collective which most are in.
    fullest = sorted((each for each in collectives if each.missing), key=lambda each: -each.size)
    if fullest and (len(fullest) == 1 or fullest[0].size > fullest[1].size):
        return list(dict.fromkeys(fullest[0].missing.values()))
    return _rarest(waiters)


def _rarest(waiters: Sequence[WorkerWait]) -> list[WorkerWait]:
    """The ranks at the least common place. Empty if all places are equally common."""
    groups = _groups(waiters)
    fewest = min(map(count_ranks, groups))
    rarest = [waiter for group in groups if count_ranks(group) == fewest for waiter in group]
    return rarest if len(rarest) < len(waiters) else []


def _groups(waiters: Sequence[WorkerWait]) -> list[list[WorkerWait]]:
    groups: dict[object, list[WorkerWait]] = {}
    for waiter in waiters:
        wait = waiter.wait
        groups.setdefault((wait.kind, wait.detail, wait.place, wait.pending[:1]), []).append(waiter)
    return list(groups.values())


def _who(waiters: Sequence[WorkerWait]) -> str:
    first, more = waiters[0], count_ranks(waiters) - 1
    name = f"rank {first.wait.ranks[0]}" if first.wait.ranks else f"worker {first.worker}"
    return f"{name} and {more} more" if more else name


def _clause(group: Sequence[WorkerWait], inside: tuple[OpenCollective, Collective] | None) -> str:
    wait = group[0].wait
    doing = _in_collective(*inside) if inside else wait.detail
    words = [
        _who(group),
        "is" if count_ranks(group) == 1 else "are",
        doing,
        wait.place and f"at {wait.place}",
    ]
    return " ".join(filter(None, words))


def _in_collective(collective: OpenCollective, own: Collective) -> str:
    missing = sorted(collective.missing) or collective.absent
    awaited = "other ranks" if not missing else f"rank {missing[0]}"
    if len(missing) > 1:
        awaited += f" and {len(missing) - 1} more"
    number = f" #{own.sequence}" if own.sequence else ""
    shape = f" ({own.shape})" if own.shape and len(collective.versions()) > 1 else ""
    return f"waiting for {awaited} in {own.operation}{number}{shape} of process group {own.group}"
