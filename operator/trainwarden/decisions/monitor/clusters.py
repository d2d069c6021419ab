"""Which series are this cluster's, where a server holds several whose nodes may have the same names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from trainwarden.decisions.monitor.attribution import Labels

Cluster = tuple[tuple[str, str], ...]  # the labels by which a server tells it from others

_CLUSTER_LABELS = {
    *("cluster", "cluster_id", "cluster_name", "clustername", "k8s_cluster", "k8s_cluster_name"),
    *("kube_cluster", "kubernetes_cluster", "origin_prometheus", "project_id", "tenant_id"),
    *("__tenant_id__", "site", "datacenter", "env", "environment"),
}
# Of a series of `queries.utilization` that has no such label: it may aggregate all clusters.
UNLABELLED: Cluster = (("", ""),)
_MAX_PODS = 200
# Names with a random part, which no other cluster has.
_GENERATED_NODE = re.compile(r"gke-.+-[0-9a-f]{8}-\w{4}|aks-.+-\d{8}-vmss\w{6}")
_GENERATED_POD = re.compile(r".+-[bcdfghjklmnpqrstvwxz2456789]{5}")


def cluster_of(labels: Labels) -> Cluster:
    return tuple((name, labels[name]) for name in sorted(_CLUSTER_LABELS.intersection(labels)))


@dataclass(slots=True)
class SeenClusters:
    """What the series of a round say about where they come from."""

    clusters: set[Cluster] = field(default_factory=set)
    label_names: set[str] = field(default_factory=set)  # as the server spells them
    # For each cluster that has series under our nodes' names: pods that those name, each with its node.
    pods: dict[Cluster, set[tuple[str, str]]] = field(default_factory=dict)
    with_generated_nodes: set[Cluster] = field(default_factory=set)

    def add(self, cluster: Cluster, node: str, labels: Labels, raw_labels: Mapping[str, str]) -> None:
        if cluster not in self.clusters and cluster != UNLABELLED:
            self.clusters.add(cluster)
            self.label_names.update(name for name in raw_labels if name.lower() in _CLUSTER_LABELS)
        if node and len(pods := self.pods.setdefault(cluster, set())) < _MAX_PODS:
            pods.update((labels[name], node) for name in ("pod", "exported_pod") if name in labels)
        if cluster not in self.with_generated_nodes and _GENERATED_NODE.fullmatch(node):
            self.with_generated_nodes.add(cluster)


@dataclass(frozen=True, slots=True)
class ClusterOwnership:
    own: frozenset[Cluster] = frozenset()  # their series have named a pod of this cluster
    foreign: frozenset[Cluster] = frozenset()  # their series under our nodes' names are not read
    pods_to_find: frozenset[str] = frozenset()  # one of these would settle it


def classify_clusters(
    seen: SeenClusters, before: ClusterOwnership, matchers: Mapping[str, str], pod_nodes: Mapping[str, str]
) -> ClusterOwnership:
    """Node names and addresses repeat between clusters. The names of exporters' pods do not.

    `pod_nodes` has the nodes of those pods that were looked for and found.
    """
    if chosen := dict(cluster_of({name.lower(): value for name, value in matchers.items()})):
        # The user has said which it is, but matchers are not added to their own query.
        others = (each for each in seen.pods if any(chosen.get(k, value) != value for k, value in each))
        return ClusterOwnership(foreign=frozenset(others))
    if seen.clusters <= {()}:
        return ClusterOwnership(before.own)
    several = len(seen.clusters) > 1

    def is_ours(pod: str, node: str) -> bool:
        is_relay = not several and pod in pod_nodes and _GENERATED_POD.fullmatch(pod)
        return pod_nodes.get(pod) == node or bool(is_relay)

    own = before.own | {each for each, pods in seen.pods.items() if any(is_ours(*pod) for pod in pods)}
    if len(seen.with_generated_nodes - {UNLABELLED}) <= 1:
        own |= seen.with_generated_nodes
    # The only cluster of a server is ours, unless it names pods that we do not have.
    foreign = {each for each, pods in seen.pods.items() if several or (pods and each != UNLABELLED)} - own
    wanted = (pod for each in foreign for pod, _ in seen.pods[each])
    return ClusterOwnership(own, frozenset(foreign), frozenset(wanted))


def foreign_message(foreign: frozenset[Cluster]) -> str:
    named = sorted(", ".join(f"{name}: {value}" for name, value in each) for each in foreign - {UNLABELLED})
    found = " and ".join(f"{{{each}}}" for each in named[:3])[:200] or "none"
    return (
        f"GPU series under these nodes' names are left out as another cluster's (labels: {found}). "
        "If they are not, set prometheus.matchers to this cluster's label, and select by it in "
        "queries.utilization too."
    )
