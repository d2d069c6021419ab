"""The message that says why a pending job does not fit."""

from collections.abc import Mapping, Sequence

from trainwarden.decisions.placement.groups import Candidates
from trainwarden.decisions.reporting import count_of
from trainwarden.decisions.scheduling import copies_that_fit
from trainwarden.model.cluster import Resources

_MAX_LISTED = 8


def _join(items: Sequence[object]) -> str:
    words = [str(item) for item in items[:_MAX_LISTED]]
    if len(items) > _MAX_LISTED:
        words.append(f"{len(items) - _MAX_LISTED} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def describe_shortage(candidates: Candidates, workers: int, free: Mapping[str, Resources]) -> str:
    """As in `needs 2 x 8 H100; 3 nodes match, with 8, 4 and 0 free`."""
    accelerator, requests = candidates.option.accelerator, candidates.option.demand.requests
    resource, groups, rejected = accelerator.resource, candidates.groups, candidates.rejected
    nodes = [node for group in groups for node in group.ready]
    if resource:
        kind = " or ".join(accelerator.models) or accelerator.resource_name or accelerator.vendor
        memory = f" with {accelerator.min_memory}" if accelerator.min_memory else ""
        parts = [f"needs {workers} x {requests.get(resource, 0):.0f} {kind}{memory}"]
    else:
        parts = [f"needs {count_of(workers, 'CPU worker')}"]
    if nodes:
        parts.append(f"{count_of(len(nodes), 'node')} {'matches' if len(nodes) == 1 else 'match'}")
        if resource:
            counts = sorted((max(0, int(free[node.name].get(resource, 0))) for node in nodes), reverse=True)
            parts[-1] += f", with {_join(counts)} free"
        if sum(bool(group.ready) for group in groups) > 1 and workers > 1:
            parts[-1] += ", but they differ in model"
        for name, amount in requests.items():
            short = sum(not copies_that_fit({name: amount}, free[node.name], 1) for node in nodes)
            if short and name != resource:
                parts.append(f"{count_of(short, 'node')}: too little {name}")
    else:
        known = groups or rejected or not resource
        parts.append("no ready node matches" if known else f"no node offers {resource}")
    if startable := sum(len(group.startable) for group in groups):
        parts.append(f"a pool can start {startable} more")
    parts += [f"{count_of(n, 'node')}: {why}" for why, n in rejected.most_common(_MAX_LISTED) if n]
    return "; ".join(parts)
