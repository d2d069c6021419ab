"""The message that says why a pending job does not fit."""

from collections.abc import Sequence
from enum import Enum, auto

from trainwarden.decisions.placement.capacity import Capacity, FreeResources
from trainwarden.decisions.placement.groups import Candidates, NodeGroup
from trainwarden.decisions.placement.node_index import union
from trainwarden.decisions.placement.requests import Option
from trainwarden.decisions.reporting import count_of

MAX_LISTED = 8


class Detail(Enum):
    """Each change of a message is a status write, so the further back a job is, the less it is told."""

    NEEDS = auto()
    NODES = auto()  # also which nodes match
    FREE = auto()  # also what is free on them


def join_some(first: Sequence[object], total: int) -> str:
    words = [str(item) for item in first[:MAX_LISTED]]
    if total > len(words):
        words.append(f"{total - len(words)} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def describe_shortage(
    option: Option, workers: int, candidates: Candidates, capacity: Capacity, detail: Detail
) -> str:
    """As in `needs 2 x 8 H100; 3 nodes match, with 8, 4 and 0 free`."""
    accelerator, requests = option.accelerator, option.demand.requests
    resource, groups, rejected = accelerator.resource, candidates.groups, candidates.rejected
    if resource:
        kind = " or ".join(accelerator.models) or accelerator.resource_name or accelerator.vendor
        memory = f" with {accelerator.min_memory}" if accelerator.min_memory else ""
        parts = [f"needs {workers} x {requests.get(resource, 0):.0f} {kind}{memory}"]
    else:
        parts = [f"needs {count_of(workers, 'CPU worker')}"]
    if detail is Detail.NEEDS:
        return parts[0]
    if nodes := union(group.ready for group in groups):
        parts.append(f"{count_of(nodes.bit_count(), 'node')} {'match' if nodes & nodes - 1 else 'matches'}")
        if resource and detail is Detail.FREE:
            parts[-1] += f", with {_free_counts(capacity.now, resource, groups)} free"
        if len(ready := [group for group in groups if group.ready]) > 1 and workers > 1:
            is_mixed = len({group.devices is None for group in ready}) > 1
            parts[-1] += ", but only some use DRA" if is_mixed else ", but they differ in model"
        free = capacity.now if detail is Detail.FREE else capacity.later
        for name, amount in requests.items():
            if name != resource and (short := nodes & ~free.with_room({name: amount}, nodes)):
                parts.append(f"{count_of(short.bit_count(), 'node')}: too little {name}")
    else:
        known = groups or rejected or not resource
        parts.append("no ready node matches" if known else f"no node offers {resource}")
    if startable := sum(group.startable.bit_count() for group in groups):
        parts.append(f"a pool can start {startable} more")
    parts += [f"{count_of(n, 'node')}: {why}" for why, n in rejected.most_common(MAX_LISTED) if n]
    return "; ".join(parts)


def _free_counts(free: FreeResources, resource: str, groups: Sequence[NodeGroup]) -> str:
    counts: list[int] = []
    for group in groups:
        for amount, alike in free.most_free_first(group.devices or resource, group.ready):
            counts += [max(0, int(amount))] * min(alike.bit_count(), MAX_LISTED)
    return join_some(sorted(counts, reverse=True), sum(group.ready.bit_count() for group in groups))
