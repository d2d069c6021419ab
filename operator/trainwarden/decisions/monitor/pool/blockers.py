"""What keeps an idle node on."""

from collections.abc import Mapping

from trainwarden.api.cluster import Demand, Node
from trainwarden.api.names import KEEP_ANNOTATION
from trainwarden.api.residents import Listing, Resident, Volume
from trainwarden.decisions.monitor.pool.view import View
from trainwarden.decisions.reporting import pod_name
from trainwarden.decisions.scheduling import has_labels, selects

_AUTOSCALER = "cluster-autoscaler.kubernetes.io/"
_NODE_OPT_OUTS = {
    KEEP_ANNOTATION: "true",
    f"{_AUTOSCALER}scale-down-disabled": "true",
    "karpenter.sh/do-not-disrupt": "true",
}
_POD_OPT_OUTS = {
    KEEP_ANNOTATION: "true",
    f"{_AUTOSCALER}safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
_CONTROL_PLANE = tuple(f"node-role.kubernetes.io/{role}" for role in ("control-plane", "master", "etcd"))
_REPLACING_KINDS = ("ReplicaSet", "ReplicationController", "StatefulSet")
_HOSTNAME = "kubernetes.io/hostname"


def node_blocker(view: View, node: Node) -> str:
    """What can be told without listing the node's pods. Empty if nothing keeps it on."""
    if not view.inventory:
        return "its pool cannot be inspected (see the Ready condition)"
    if view.inventory.owner:
        return f"{view.inventory.owner} owns the pool, and is left to remove it"
    if node.name in view.inventory.strangers:
        return "the pool's provider does not have this machine"
    if any(
        role in node.meta.labels or role in {taint.key for taint in node.taints} for role in _CONTROL_PLANE
    ):
        return "it is a control-plane node"
    if opt_out := _opt_out(node.meta.annotations, _NODE_OPT_OUTS):
        return f"it has the annotation {opt_out}"
    for rival, selector in view.rivals.items():
        if has_labels(node.meta.labels, selector):
            return f"the pool of GPUMonitor {rival} claims it too; narrow one of the two nodeSelectors"
    return "it is being deleted" if node.meta.deleted else ""


def _opt_out(annotations: Mapping[str, str], opt_outs: Mapping[str, str]) -> str:
    return next(
        (f'{key}: "{value}"' for key, value in opt_outs.items() if annotations.get(key, "").lower() == value),
        "",
    )


def must_leave(listing: Listing) -> list[Resident]:
    """The pods that have to be gone before the node is. The others belong to the node, and go with it."""
    return [resident for resident in listing.residents if not _belongs_to_node(resident)]


def _belongs_to_node(resident: Resident) -> bool:
    meta = resident.pod.meta
    # Longhorn's own pods matter only if they serve replicas, and those are counted apart.
    longhorn = meta.labels.get("longhorn.io/component") == "instance-manager"
    return resident.mirror or longhorn or bool(meta.owner and meta.owner.kind == "DaemonSet")


def resident_blocker(node: Node, listing: Listing) -> str:
    for resident in listing.residents:
        if why := _why_it_stays(resident):
            return f"pod {pod_name(resident.pod)} {why}"
    if listing.storage_replicas:
        return "it holds Longhorn replicas"
    mounted = {(one.pod.meta.namespace, claim) for one in must_leave(listing) for claim in one.claims}
    for volume in listing.volumes:
        # A hostPath volume often names no node. Its data is then where its pod is.
        if _is_pinned(volume, node) if volume.node_terms else volume.claim in mounted:
            return f"it holds the local volume {volume.name} of claim {'/'.join(volume.claim)}"
    return ""


def _why_it_stays(resident: Resident) -> str:
    meta = resident.pod.meta
    if resident.pod.wants_gpus:
        return "holds a GPU"
    if meta.deleted:
        return ""
    if _belongs_to_node(resident):
        opt_out = _opt_out(meta.annotations, {KEEP_ANNOTATION: "true"})
        return opt_out and f"has the annotation {opt_out}"
    if opt_out := _opt_out(meta.annotations, _POD_OPT_OUTS):
        return f"has the annotation {opt_out}"
    if resident.pod.training_job:
        return "is a TrainingJob's worker"
    if is_waived(resident):
        return ""
    waive = f'; to allow its eviction, annotate it {_AUTOSCALER}safe-to-evict: "true"'
    if not meta.owner:
        return f"has no controller to replace it{waive}"
    if meta.owner.kind not in _REPLACING_KINDS or meta.owner.api_version not in ("apps/v1", "v1"):
        return f"belongs to a {meta.owner.kind}, which would lose its work{waive}"
    disposable = meta.annotations.get(f"{_AUTOSCALER}safe-to-evict-local-volumes", "").split(",")
    for volume in resident.local_volumes:
        if volume not in map(str.strip, disposable):
            return f"keeps data on the node, in volume {volume}{waive}"
    return ""


def is_waived(resident: Resident) -> bool:
    return resident.pod.meta.annotations.get(f"{_AUTOSCALER}safe-to-evict") == "true"


def _is_pinned(volume: Volume, node: Node) -> bool:
    """As opposed to a disk that any node of a zone can attach."""
    names = {node.name, node.meta.labels.get(_HOSTNAME, node.name)}
    requirements = (
        requirement
        for term in volume.node_terms
        for requirement in (*(term.get("matchExpressions") or ()), *(term.get("matchFields") or ()))
    )
    return reaches(volume, node) and (
        volume.on_host
        or any(names.intersection(requirement.get("values") or ()) for requirement in requirements)
    )


def reaches(volume: Volume, node: Node) -> bool:
    return selects(Demand(node_terms=volume.node_terms), node)
