"""Whether the pods that must leave a node would find room on others."""

from collections.abc import Sequence
from dataclasses import replace

from trainwarden.decisions.monitor.opt_outs import is_waived
from trainwarden.decisions.pool.blockers import WAIVE, must_leave
from trainwarden.decisions.pool.snapshot import PoolSnapshot, in_service
from trainwarden.decisions.pool.steps import FindPods, Look
from trainwarden.decisions.pool.storage import claims_of, reaches
from trainwarden.decisions.pool.topology import barred_domains, conflicting_keys, searches_for
from trainwarden.decisions.reporting import pod_name
from trainwarden.decisions.scheduling import barring_taints, copies_that_fit, free_on, selects
from trainwarden.model.cluster import Node, Pod, Taint
from trainwarden.model.node_contents import NodeContents, NodePod

_DESTINATIONS_TRIED = 8
_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


def homeless(view: PoolSnapshot, node: Node, listing: NodeContents) -> str | Look | FindPods:
    """Names a pod that would have nowhere to go; or asks for the list that it takes to tell."""
    moving = [one for one in must_leave(listing) if one.pod.meta.owner and not one.pod.meta.deleted]
    if not moving:
        return ""
    # Other kinds of node first: one of this pool may be the next to go.
    members = {member.name for member in view.members}
    others = sorted(
        (other for other in view.cluster if other.name != node.name and in_service(other)),
        key=lambda other: (other.name in members, other.name),
    )
    nodes = {each.name: each for each in view.cluster}
    nodes[node.name] = replace(node, taints=(*node.taints, _CORDON))
    arrivals: list[NodePod] = []
    for resident in moving:
        name = pod_name(resident.pod)
        if resident.needs_company and not is_waived(resident.pod):
            return f"pod {name} has a required pod affinity, and may fit nowhere else; {WAIVE}"
        if search := next((each for each in searches_for(resident) if each not in view.found), None):
            return search
        staying = [*_pods_that_matter(view, node, resident), *(one.pod for one in arrivals)]
        barred = barred_domains(resident, staying, nodes)
        keys = {key for key, _ in barred}
        admitting = [other for other in others if _admits(other, resident, listing)]
        allowed = [one for one in admitting if not any((k, one.meta.labels.get(k)) in barred for k in keys)]
        if admitting and not allowed:
            rules = "anti-affinity or a spread constraint bars the rest"
            return f"pod {name} has no other node to go to: {rules}; relax that, or add a node"
        for other in allowed[:_DESTINATIONS_TRIED]:
            if (destination := view.listing(other.name)) is None:
                return Look(other.name)
            there = [*destination.residents, *(one for one in arrivals if one.pod.node == other.name)]
            if _has_room(other, resident, there):
                arrivals.append(replace(resident, pod=replace(resident.pod, node=other.name)))
                break
        else:
            return f"pod {name} has no other node to go to; make room for it on one that would admit it"
    return ""


def _pods_that_matter(view: PoolSnapshot, leaving: Node, resident: NodePod) -> list[Pod]:
    """Those that its rules are about, and those whose rules may be about it."""
    found = (pod for search in searches_for(resident) for pod in view.found[search])
    pods = {pod.meta.key: pod for pod in (*(pod for pod in view.pods if pod.anti_affinity), *found)}
    return [pod for pod in pods.values() if pod.node != leaving.name and not pod.finished]


def _admits(node: Node, resident: NodePod, listing: NodeContents) -> bool:
    demand, claims = resident.pod.demand, claims_of([resident.pod])
    volumes = listing.volumes if claims else ()
    return (
        selects(demand, node)
        and not barring_taints(demand, node.taints)
        and all(reaches(volume, node) for volume in volumes if volume.claim in claims)
    )


def _has_room(node: Node, resident: NodePod, there: Sequence[NodePod]) -> bool:
    if len(there) >= node.allocatable.get("pods", len(there) + 1):
        return False
    for other in there:
        if resident.host_ports & other.host_ports or any(conflicting_keys(resident.pod, other.pod)):
            return False
    return bool(copies_that_fit(resident.pod.demand.requests, free_on(node, (one.pod for one in there)), 1))
