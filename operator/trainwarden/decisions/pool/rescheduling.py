"""Whether the pods that must leave a node would find room on others."""

from collections.abc import Sequence
from dataclasses import replace

from trainwarden.decisions.monitor.opt_outs import is_safe_to_evict
from trainwarden.decisions.pool.blockers import ALLOW_EVICTION
from trainwarden.decisions.pool.snapshot import PoolSnapshot, in_service
from trainwarden.decisions.pool.steps import ListNode, ListPods
from trainwarden.decisions.pool.storage import claims_of, reaches
from trainwarden.decisions.pool.topology import barred_domains, conflicting_keys, pod_lists_for
from trainwarden.decisions.reporting import pod_name
from trainwarden.decisions.scheduling import admits, copies_that_fit, free_on
from trainwarden.model.cluster import Node, Pod, Taint
from trainwarden.model.node_contents import NodeContents, NodePod

_DESTINATIONS_TRIED = 8
_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


def rescheduling_blocker(
    snapshot: PoolSnapshot, node: Node, contents: NodeContents
) -> str | ListNode | ListPods:
    """Which pod would fit on no other node, if any; or the list that is needed to tell."""
    if not (moving := [one for one in contents.pods if _is_rescheduled(one.pod)]):
        return ""
    # Other kinds of node first: one of this pool may be the next to go.
    members = {member.name for member in snapshot.members}
    others = [other for other in snapshot.cluster if other.name != node.name and in_service(other)]
    others.sort(key=lambda other: (other.name in members, other.name))
    nodes = {each.name: each for each in snapshot.cluster}
    nodes[node.name] = replace(node, taints=(*node.taints, _CORDON))
    arrivals: list[NodePod] = []
    for node_pod in moving:
        name = pod_name(node_pod.pod)
        if node_pod.has_pod_affinity and not is_safe_to_evict(node_pod.pod):
            return f"pod {name} has a required pod affinity, and may fit nowhere else; {ALLOW_EVICTION}"
        if unlisted := [each for each in pod_lists_for(node_pod) if each not in snapshot.listed_pods]:
            return unlisted[0]
        staying = [*_related_pods(snapshot, node, node_pod), *(one.pod for one in arrivals)]
        barred = barred_domains(node_pod, staying, nodes)
        keys = {key for key, _ in barred}
        admitting = [other for other in others if _can_run(other, node_pod.pod, contents)]
        allowed = [one for one in admitting if not any((k, one.meta.labels.get(k)) in barred for k in keys)]
        if admitting and not allowed:
            rules = "anti-affinity or a spread constraint bars the rest"
            return f"pod {name} has no other node to go to: {rules}; relax that, or add a node"
        for other in allowed[:_DESTINATIONS_TRIED]:
            if (destination := snapshot.contents_of(other.name)) is None:
                return ListNode(other.name)
            there = [*destination.pods, *(one for one in arrivals if one.pod.node == other.name)]
            if _has_room(other, node_pod, there):
                arrivals.append(replace(node_pod, pod=replace(node_pod.pod, node=other.name)))
                break
        else:
            return f"pod {name} has no other node to go to; make room for it on one that would admit it"
    return ""


def _is_rescheduled(pod: Pod) -> bool:
    return bool(pod.meta.owner) and not pod.meta.deleted and not pod.belongs_to_node


def _related_pods(snapshot: PoolSnapshot, leaving: Node, node_pod: NodePod) -> list[Pod]:
    """Those that its rules are about, and those whose rules may be about it."""
    found = (pod for pod_list in pod_lists_for(node_pod) for pod in snapshot.listed_pods[pod_list])
    pods = {pod.meta.key: pod for pod in (*(pod for pod in snapshot.pods if pod.anti_affinity), *found)}
    return [pod for pod in pods.values() if pod.node != leaving.name and not pod.finished]


def _can_run(node: Node, pod: Pod, contents: NodeContents) -> bool:
    claims = claims_of([pod])
    volumes = (volume for volume in (contents.volumes if claims else ()) if volume.claim in claims)
    return admits(node, pod.demand, node.taints) and all(reaches(volume, node) for volume in volumes)


def _has_room(node: Node, node_pod: NodePod, there: Sequence[NodePod]) -> bool:
    if len(there) >= node.allocatable.get("pods", len(there) + 1):
        return False
    for other in there:
        if node_pod.host_ports & other.host_ports or any(conflicting_keys(node_pod.pod, other.pod)):
            return False
    return bool(copies_that_fit(node_pod.pod.demand.requests, free_on(node, (one.pod for one in there)), 1))
