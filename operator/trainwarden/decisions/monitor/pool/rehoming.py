"""Whether the pods that must leave a node would find room on others."""

from collections.abc import Sequence

from trainwarden.api.cluster import Node
from trainwarden.api.residents import Listing, Resident
from trainwarden.decisions.monitor.pool.blockers import is_waived, must_leave, reaches
from trainwarden.decisions.monitor.pool.steps import Look
from trainwarden.decisions.monitor.pool.view import View, in_service
from trainwarden.decisions.reporting import pod_name
from trainwarden.decisions.scheduling import (
    barring_taints,
    copies_that_fit,
    free_on,
    selector_matches,
    selects,
)

_DESTINATIONS_TRIED = 8


def homeless(view: View, node: Node, listing: Listing) -> str | Look:
    """Names a pod that would have nowhere to go; or asks for the listing that it takes to tell."""
    moving = [one for one in must_leave(listing) if one.pod.meta.owner and not one.pod.meta.deleted]
    # Other kinds of node first: one of this pool may be the next to go.
    members = {member.name for member in view.members}
    others = sorted(
        (other for other in view.cluster if moving and other.name != node.name and in_service(other)),
        key=lambda other: (other.name in members, other.name),
    )
    arrivals: dict[str, list[Resident]] = {}
    for resident in moving:
        if resident.needs_company and not is_waived(resident):
            return f"pod {pod_name(resident.pod)} has a required pod affinity, and may fit nowhere else"
        for other in [other for other in others if _admits(other, resident, listing)][:_DESTINATIONS_TRIED]:
            if (destination := view.listing(other.name)) is None:
                return Look(other.name)
            there = [*destination.residents, *arrivals.get(other.name, ())]
            if _has_room(other, resident, there):
                arrivals.setdefault(other.name, []).append(resident)
                break
        else:
            return f"pod {pod_name(resident.pod)} has no other node to go to"
    return ""


def _admits(node: Node, resident: Resident, listing: Listing) -> bool:
    demand, claims = resident.pod.demand, {(resident.pod.meta.namespace, name) for name in resident.claims}
    return (
        selects(demand, node)
        and not barring_taints(demand, node.taints)
        and all(reaches(volume, node) for volume in listing.volumes if volume.claim in claims)
    )


def _has_room(node: Node, resident: Resident, there: Sequence[Resident]) -> bool:
    if len(there) >= node.allocatable.get("pods", len(there) + 1):
        return False
    if any(resident.host_ports & other.host_ports or _shun(resident, other) for other in there):
        return False
    return bool(copies_that_fit(resident.pod.demand.requests, free_on(node, (one.pod for one in there)), 1))


def _shun(one: Resident, other: Resident) -> bool:
    return any(
        selector_matches(term.get("labelSelector") or {}, shunned.pod.meta.labels)
        for shunning, shunned in ((one, other), (other, one))
        for term in shunning.shuns
    )
