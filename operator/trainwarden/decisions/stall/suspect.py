"""Which rank the others are waiting for, judged from everyone's stacks. A hint, not a proof."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trainwarden.api.base import printable
from trainwarden.protocol.stacks import Activity, Frame, RankStack

_LIBRARY = re.compile(
    r"/(site|dist)-packages/|/lib(64)?/python3|/_trainwarden_hook/|/torch/|/torchinductor_|^<(?!string|stdin)"
)
_FRAMEWORK = re.compile(
    r"/(torch|transformers|accelerate|deepspeed|lightning)/|/python3[\d.]+/(?!(site|dist)-)|^<"
)
_MAX_PLACES = 3
_MAX_DESCRIPTION = 700


@dataclass(frozen=True, slots=True)
class Suspect:
    worker: int | None  # None when the stacks single no worker out
    description: str


@dataclass(frozen=True, slots=True)
class _Rank:
    worker: int
    name: str
    activity: Activity
    place: str


def find_suspect(stacks: Mapping[int, Sequence[RankStack]]) -> Suspect | None:
    """None when no worker gave a stack."""
    ranks = [_summarise(worker, stack) for worker in sorted(stacks) for stack in stacks[worker]]
    if not ranks:
        return None
    outliers = _outliers(ranks)
    rest = set(ranks) - set(outliers)
    workers = {rank.worker for rank in outliers} if len(stacks) > 1 else set(stacks)
    clauses = _describe(outliers) + _describe([rank for rank in ranks if rank in rest])
    worker = workers.pop() if len(workers) == 1 else None
    return Suspect(worker, printable("; ".join(clauses), _MAX_DESCRIPTION))


def _stands_out(rank: _Rank) -> bool:
    return rank.activity is not Activity.WAITING_FOR_RANKS


def _outliers(ranks: list[_Rank]) -> list[_Rank]:
    # No rank waits for another in these ways.
    for activity in (Activity.STOPPED, Activity.HOLDING_GIL):
        if stuck := [rank for rank in ranks if rank.activity is activity]:
            return stuck
    candidates = [rank for rank in ranks if _stands_out(rank)] or ranks
    counts = Counter(rank.place for rank in candidates)
    fewest = min(counts.values())
    rarest = [rank for rank in candidates if counts[rank.place] == fewest]
    if len(rarest) < len(candidates) or _stands_out(candidates[0]):
        return rarest
    return []


def _summarise(worker: int, stack: RankStack) -> _Rank:
    name = f"worker {worker}" if stack.rank is None else f"rank {stack.rank}"
    place = place_of(stack.frames, with_callee=stack.activity is not Activity.WAITING_FOR_DATA)
    place = place and f" at {place}"
    if stack.activity is Activity.WAITING_FOR_DATA and stack.loader_frames:
        place += f", and its DataLoader worker is at {place_of(stack.loader_frames)}"
    return _Rank(worker, name, stack.activity, place)


def place_of(frames: Sequence[Frame], with_callee: bool = True) -> str:
    """The user's innermost line, and the library function that it called."""
    if not frames:
        return ""
    # The user's code may be an installed package too.
    own = (
        at
        for theirs in (_LIBRARY, _FRAMEWORK)
        for at, each in enumerate(frames)
        if not theirs.search(each.file)
    )
    depth = next(own, 0)
    frame = frames[depth]
    called = [each.function for each in frames[:depth] if not each.function.startswith(("_", "<", "wrap"))]
    return f"{frame.file}:{frame.line} in {frame.function}" + (
        f" ({called[-1]})" if called and with_callee else ""
    )


def _describe(ranks: list[_Rank]) -> list[str]:
    groups: dict[tuple[Activity, str], list[str]] = {}
    for rank in ranks:
        groups.setdefault((rank.activity, rank.place), []).append(rank.name)
    clauses = []
    for (activity, place), names in list(groups.items())[:_MAX_PLACES]:
        who = f"{names[0]} is" if len(names) == 1 else f"{names[0]} and {len(names) - 1} more are"
        clauses.append(who + ("" if activity is Activity.RUNNING and place else f" {activity}") + place)
    if len(groups) > _MAX_PLACES:
        clauses.append("more are elsewhere")
    return clauses
