"""What is read from, and done to, the nodes that a pool turns off."""

from collections.abc import Sequence
from dataclasses import replace

from trainwarden.api.base import Json
from trainwarden.api.monitor_reasons import ActionReason
from trainwarden.api.names import KEEP_ANNOTATION, NODES, PODS, POWER_ANNOTATION, Kind
from trainwarden.clients.kube import ApiError, Kube, path_of
from trainwarden.controllers.context import Context
from trainwarden.decisions.pool.steps import SetPower
from trainwarden.decisions.reporting import Event, pod_name
from trainwarden.model.cluster import Pod
from trainwarden.model.node_contents import NodeContents, NodePod, PersistentVolume

_VOLUMES = Kind("", "v1", "persistentvolumes", "PersistentVolume", namespaced=False)
_LONGHORN_REPLICAS = Kind("longhorn.io", "v1beta2", "replicas", "Replica")


async def list_node(context: Context, node: str, *, with_storage: bool) -> NodeContents:
    kube = context.kube
    volumes = await list_volumes(kube) if with_storage else ()
    replicas = await _storage_replicas(kube, node) if with_storage else 0
    # Last, so that it is as fresh as can be when it is acted on.
    pods = [NodePod.from_body(body) async for body in kube.list(PODS, fields=f"spec.nodeName={node}")]
    with_claims = (replace(each, pod=context.dra.with_claims(each.pod)) for each in pods)
    return NodeContents(tuple(with_claims), volumes, replicas)


async def list_volumes(kube: Kube) -> tuple[PersistentVolume, ...]:
    return tuple(filter(None, [PersistentVolume.from_body(body) async for body in kube.list(_VOLUMES)]))


async def _storage_replicas(kube: Kube, node: str) -> int:
    try:
        return sum([body["spec"].get("nodeID") == node async for body in kube.list(_LONGHORN_REPLICAS)])
    except ApiError as error:
        if error.status == 404:  # Longhorn is not installed
            return 0
        raise


async def set_power(context: Context, step: SetPower) -> bool:
    """Writes nothing, and returns False, if the node is no longer as the plan saw it."""
    node, current = step.node, context.nodes.get(step.node.meta.key)
    if not current or (current.meta.uid, current.meta.annotations) != (node.meta.uid, node.meta.annotations):
        return False
    annotations = {**step.annotations, POWER_ANNOTATION: step.power and step.power.encode()}
    patch: Json = {"metadata": {"annotations": annotations}}
    if step.power and current.is_scaled_down:
        # A provider's answer must be stored even as the node goes down in response.
        patch["metadata"]["uid"] = current.meta.uid
    elif (current.unschedulable, current.ready) == (node.unschedulable, node.ready):
        patch["metadata"]["resourceVersion"] = current.meta.version
        patch["spec"] = {"unschedulable": True if step.power else None}
    else:
        return False
    context.nodes.put(await context.kube.patch(NODES, current.meta.key, patch))
    return True


async def evict_all(context: Context, pods: Sequence[Pod]) -> str:
    """Returns why an eviction was refused, if one was. None is evicted unless all pass a dry run."""
    for pod in pods:
        if refusal := await evict(context.kube, pod, dry_run=True):
            return refusal
    for pod in pods:
        if refusal := await evict(context.kube, pod):
            return refusal
        message = f"Evicted, to turn off the idle node {pod.node}. To prevent that, annotate the pod "
        event = Event(ActionReason.EVICTED, f"{message}{KEEP_ANNOTATION}=true.")
        await context.events.post(PODS, pod.meta, event)
    return ""


async def evict(kube: Kube, pod: Pod, *, dry_run: bool = False) -> str:
    """Never falls back to deleting."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.meta.namespace, "name": pod.meta.name},
        "deleteOptions": {"preconditions": {"uid": pod.meta.uid}, "dryRun": ["All"] if dry_run else None},
    }
    try:
        await kube.request("POST", path_of(PODS, *pod.meta.key, "eviction"), eviction)
    except ApiError as error:
        if error.status not in (404, 409):  # gone, or replaced by another of its name
            causes = (error.body.get("details") or {}).get("causes") or [{}]
            why = causes[0].get("message") or str(error)
            return f"pod {pod_name(pod)} cannot be evicted: {why.removesuffix('.')}"
    return ""
