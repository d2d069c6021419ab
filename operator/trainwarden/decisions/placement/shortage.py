"""Puts into words what a waiting job lacks."""

from collections.abc import Mapping, Sequence

from trainwarden.decisions.placement.groups import Survey
from trainwarden.decisions.reporting import count_of
from trainwarden.decisions.scheduling import copies_that_fit
from trainwarden.model.cluster import Resources

_MOST_LISTED = 8


def listed(items: Sequence[object]) -> str:
    words = [str(item) for item in items[:_MOST_LISTED]]
    if len(items) > _MOST_LISTED:
        words.append(f"{len(items) - _MOST_LISTED} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def describe_shortage(survey: Survey, workers: int, free: Mapping[str, Resources]) -> str:
    """As in `needs 2 x 8 H100; 3 nodes match, with 8, 4 and 0 free`."""
    accelerator, requests = survey.option.accelerator, survey.option.demand.requests
    resource = accelerator.resource
    nodes = [node for group in survey.groups for node in group.ready]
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
            parts[-1] += f", with {listed(counts)} free"
        if sum(bool(group.ready) for group in survey.groups) > 1 and workers > 1:
            parts[-1] += ", but they differ in model"
        for name, amount in requests.items():
            short = sum(not copies_that_fit({name: amount}, free[node.name], 1) for node in nodes)
            if short and name != resource:
                parts.append(f"{count_of(short, 'node')}: too little {name}")
    else:
        known = survey.groups or survey.passed_over or not resource
        parts.append("no ready node matches" if known else f"no node offers {resource}")
    if later := sum(len(group.later) for group in survey.groups):
        parts.append(f"a pool can start {later} more")
    parts += [f"{count_of(n, 'node')}: {why}" for why, n in survey.passed_over.most_common(_MOST_LISTED) if n]
    return "; ".join(parts)
