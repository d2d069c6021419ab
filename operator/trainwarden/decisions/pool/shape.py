"""What a node that the pool has yet to add will look like."""

import re
from collections.abc import Iterable
from dataclasses import replace

from trainwarden.api.meta import Meta
from trainwarden.api.monitor_spec import GPUMonitorSpec
from trainwarden.api.monitor_status import MAX_SHAPE_ENTRIES, NodeShape
from trainwarden.api.names import TEMPLATE_ANNOTATION
from trainwarden.api.updating import updated
from trainwarden.api.vendors import GPU_RESOURCES, PRODUCT_LABELS
from trainwarden.decisions.pool.snapshot import START_TIMEOUT, PoolSnapshot
from trainwarden.decisions.scheduling import has_labels, lasting_taints
from trainwarden.model.cluster import Node, Taint, gpus_in
from trainwarden.model.power import PowerState, Stage

# A template says nothing of these, so they are taken to suffice until a real node shows otherwise.
_AMPLE_RESOURCES = {"cpu": 1e6, "memory": 1e18, "ephemeral-storage": 1e18, "pods": 110.0}
_PER_NODE_LABELS = ("kubernetes.io/hostname", "nvidia.com/gfd.timestamp")
# Taints that an agent, such as Cilium's, removes once it runs on the node.
_STARTUP_TAINT = re.compile(r"not-ready$|^(startup|ignore|status)-taint\.cluster-autoscaler\.")
_MAX_LABEL_BYTES = 8192
_MAX_TAINTS = 16
_LABEL_DELAY = 120  # a new node's GPU labels come some time after its GPUs
_MAX_POSSIBLE = 256


def learned_shape(snapshot: PoolSnapshot) -> NodeShape | None:
    """From the nodes in service, or else as it was. Pools that keep their Nodes need none."""
    if snapshot.pool.keeps_nodes:
        return None
    stored = snapshot.shape
    known = stored if stored and has_labels(stored.labels, snapshot.spec.node_selector) else None
    nodes = [node for node in snapshot.working if snapshot.now - node.meta.created > _LABEL_DELAY]
    if not (nodes := nodes or ([] if known else snapshot.working)):
        return known
    shared = set.intersection(*(set(node.meta.labels.items()) for node in nodes))
    taints = set.intersection(*(set(lasting_taints(node)) for node in nodes))
    largest = max(nodes, key=lambda node: sum(node.gpus.values()))
    taint_texts = (f"{t.key}={t.value}:{t.effect}" for t in taints if "ClusterAutoscaler" not in t.key)
    shape = NodeShape(
        labels=_limited_labels(shared, snapshot.spec),
        taints=sorted(taint_texts)[:_MAX_TAINTS],
        allocatable=dict(sorted(item for item in largest.allocatable.items() if item[1])[:MAX_SHAPE_ENTRIES]),
        gpu_memory=dict(sorted(largest.gpu_memory.items())[:MAX_SHAPE_ENTRIES]),
    )
    if not known or any(snapshot.now - node.meta.created < START_TIMEOUT for node in nodes):
        return shape
    # A taint that an old node gains, or a GPU that it loses, is damage that a new one will not have.
    fewer = sum(largest.gpus.values()) < sum(gpus_in(known.allocatable).values())
    return updated(
        shape,
        taints=[taint for taint in shape.taints if taint in known.taints],
        allocatable=known.allocatable if fewer else shape.allocatable,
        gpu_memory=known.gpu_memory if fewer else shape.gpu_memory,
    )


def _limited_labels(labels: Iterable[tuple[str, str]], spec: GPUMonitorSpec) -> dict[str, str]:
    """Feature discovery adds a hundred labels that few pods select by, so those are the ones to lose."""
    kept: dict[str, str] = {}
    size = 0
    for key, value in sorted(
        labels, key=lambda label: (label[0] not in spec.node_selector, label[0].startswith("feature."), label)
    ):
        size += len(key) + len(value)
        if size < _MAX_LABEL_BYTES and len(kept) < MAX_SHAPE_ENTRIES and key not in _PER_NODE_LABELS:
            kept[key] = value
    return kept


def new_node(snapshot: PoolSnapshot, name: str) -> Node | None:
    if shape := snapshot.shape:
        taints = tuple(map(_taint, shape.taints))
        return Node(Meta(name, labels=shape.labels), shape.allocatable, taints, gpu_memory=shape.gpu_memory)
    if not (template := snapshot.pool.node_template):
        return None
    model = {PRODUCT_LABELS[template.vendor]: template.model} if template.model else {}
    labels = {"kubernetes.io/os": "linux", **model, **template.labels, **snapshot.spec.node_selector}
    meta = Meta(name, labels=labels, annotations={TEMPLATE_ANNOTATION: "true"})
    return Node(meta, {**_AMPLE_RESOURCES, GPU_RESOURCES[template.vendor]: template.gpus})


def new_nodes(snapshot: PoolSnapshot, count: int) -> list[Node]:
    return [node] * count if count and (node := new_node(snapshot, "new")) else []


def _taint(text: str) -> Taint:
    rest, _, effect = text.rpartition(":")
    key, _, value = rest.partition("=")
    return Taint(key, value, effect)


def when_started(node: Node, power: PowerState) -> Node:
    taints = tuple(taint for taint in node.taints if not _STARTUP_TAINT.search(taint.key))
    allocatable, memory = {**node.allocatable, **power.gpus}, {**node.gpu_memory, **power.gpu_memory}
    return replace(node, allocatable=allocatable, taints=taints, gpu_memory=memory)


def possible_nodes(snapshot: PoolSnapshot) -> tuple[Node, ...]:
    if snapshot.spec.dry_run:
        return ()
    if snapshot.pool.keeps_nodes:
        # Placement knows these nodes, but not the GPUs of one whose device plugin stopped before its kubelet.
        scaled_down = snapshot.in_stage(Stage.OFF, Stage.STARTING)
        return tuple(when_started(node, power) for node, power in scaled_down if not node.gpus)
    max_nodes = snapshot.pool.max_nodes
    count = _MAX_POSSIBLE if max_nodes is None else min(_MAX_POSSIBLE, max_nodes - len(snapshot.working))
    return tuple(filter(None, (new_node(snapshot, f"{snapshot.name}-new-{n}") for n in range(count))))
