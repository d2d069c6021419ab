"""What keeps an idle node on. Each answer has the cause, and after a semicolon how to let the node go."""

import re

from trainwarden.api.names import KEEP_ANNOTATION, NO_REMEDIATION_ANNOTATION, POWER_OFF_FAILED_ANNOTATION
from trainwarden.decisions.monitor import opt_outs
from trainwarden.decisions.pool.snapshot import PoolSnapshot
from trainwarden.decisions.pool.storage import storage_blocker
from trainwarden.decisions.reporting import pod_name
from trainwarden.decisions.scheduling import has_labels
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.node_contents import NodeContents, NodePod

ALLOW_EVICTION = f'to allow its eviction, annotate it {opt_outs.SAFE_TO_EVICT}: "true"'

_CONTROL_PLANE = {f"node-role.kubernetes.io/{role}" for role in ("control-plane", "master", "etcd")}
# By an annotation or a label of the node. Their health checks replace a machine that is not Ready.
_MACHINE_MANAGERS = {
    "cluster.x-k8s.io/machine": "Cluster API",
    "machine.openshift.io/machine": "OpenShift's Machine API",
    "node.gardener.cloud/machine-name": "Gardener",
}
_STATELESS_KINDS = (("apps/v1", "ReplicaSet"), ("v1", "ReplicationController"))
# In a pod's name, its labels' names or its images.
_INTERACTIVE = re.compile(r"notebook|jupyter|code-server|vscode|rstudio|com\.coder\.workspace|devworkspace")


def ownership_blocker(snapshot: PoolSnapshot, node: Node) -> str:
    """Why the node is not this pool's to turn off or on. Empty if it is."""
    if not snapshot.inventory:
        return "its pool cannot be inspected; see the Ready condition"
    if snapshot.inventory.owner:
        return f"{snapshot.inventory.owner} owns the pool, and is left to remove it"
    if node.name in snapshot.inventory.non_members:
        return "the pool's provider does not have this machine; add it there, or narrow nodeSelector"
    if _CONTROL_PLANE & {*node.meta.labels, *(taint.key for taint in node.taints)}:
        return "it is a control-plane node, which is never turned off; leave it out of nodeSelector"
    if opt_out := opt_outs.node_opt_out(node):
        return f"it has the annotation {opt_out}; remove that to let it go"
    for other, selector in snapshot.other_pools.items():
        if has_labels(node.meta.labels, selector):
            return f"the pool of GPUMonitor {other} claims it too; narrow one of the two nodeSelectors"
    return "it is being deleted" if node.meta.deleted else ""


def node_blocker(snapshot: PoolSnapshot, node: Node) -> str:
    """What can be told without listing the node's pods."""
    if why := ownership_blocker(snapshot, node):
        return why
    for claim in snapshot.claims.get(node.name, ()):
        name = "/".join(claim.meta.key)
        return f"ResourceClaim {name} holds one of its GPUs; the node can go when that is released or deleted"
    annotations = node.meta.annotations
    if POWER_OFF_FAILED_ANNOTATION in annotations:
        return (
            "it stayed up after its last power-off, which may have reached another machine; check its entry "
            f"with the provider, and run: kubectl annotate node {node.name} {POWER_OFF_FAILED_ANNOTATION}-"
        )
    for key, manager in _MACHINE_MANAGERS.items():
        is_managed = key in annotations or key in node.meta.labels
        if is_managed and annotations.get(NO_REMEDIATION_ANNOTATION) != "true":
            return (
                f"{manager} manages it, and may replace a machine that is off; exempt it from the machine "
                f'health checks, and annotate the node {NO_REMEDIATION_ANNOTATION}: "true"'
            )
    if gpu := snapshot.gpu_with_memory_in_use(node):
        return (
            f"the memory of GPU {gpu} is in use, though no pod asks for the GPU; stop the process that "
            "nvidia-smi or amd-smi shows, or set idle.memoryBelow"
        )
    return ""


def must_leave(contents: NodeContents) -> list[Pod]:
    """The pods that have to be gone before the node is. The others go with it."""
    return [each.pod for each in contents.pods if not each.pod.belongs_to_node]


def contents_blocker(snapshot: PoolSnapshot, node: Node, contents: NodeContents) -> str:
    for node_pod in contents.pods:
        if why := _pod_blocker(node_pod, snapshot.now):
            return f"pod {pod_name(node_pod.pod)} {why}"
    if why := storage_blocker(snapshot, node, contents):
        return why
    if any(pod.node == node.name for pod in snapshot.pending_writers):
        return "what its pods wrote to its disks is not annotated yet; if this lasts, see Ready"
    return ""


def _pod_blocker(node_pod: NodePod, now: float) -> str:
    pod, meta = node_pod.pod, node_pod.pod.meta
    if pod.wants_gpus:
        return "holds a GPU; the node can go when the pod has"
    if meta.deleted:
        return ""
    if pod.belongs_to_node:
        kept = opt_outs.is_kept(meta.annotations)
        return f'has the annotation {KEEP_ANNOTATION}: "true"; remove that to let it go' if kept else ""
    if opt_out := opt_outs.pod_opt_out(pod, now):
        return f"has the annotation {opt_out}; remove that to let it go"
    if pod.training_job:
        return "is a TrainingJob's worker; the node can go when the job has ended or is suspended"
    if meta.labels.get("longhorn.io/component") == "share-manager":
        return (
            "serves a Longhorn volume to pods on other nodes; it ends once none mounts the volume, and "
            "the StorageClass's shareManagerNodeSelector keeps the next one off GPU nodes"
        )
    loss = "" if opt_outs.is_safe_to_evict(pod) else _loss_by_eviction(node_pod)
    return loss and f"{loss}; {ALLOW_EVICTION}"


def _loss_by_eviction(node_pod: NodePod) -> str:
    pod, owner = node_pod.pod, node_pod.pod.meta.owner
    if node_pod.gpu_variable:
        return f"uses the node's GPUs through {node_pod.gpu_variable}"
    if _INTERACTIVE.search(" ".join([pod.meta.name, *pod.meta.labels, *node_pod.images])):
        return "looks like a notebook or an editor, which would lose what it has in memory"
    if not owner:
        return "has no controller to replace it"
    if (owner.api_version, owner.kind) not in _STATELESS_KINDS:
        return f"belongs to a {owner.kind}, which would lose its work"
    for volume in node_pod.local_volumes:
        if not opt_outs.is_disposable(pod, volume):
            return f"keeps data on the node, in volume {volume}"
    return ""
