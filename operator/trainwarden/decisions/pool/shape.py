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
from trainwarden.model.power import PowerMark, Stage

# A template says nothing of these, so they are taken to suffice until a real node shows otherwise.
_PLENTY = {"cpu": 1e6, "memory": 1e18, "ephemeral-storage": 1e18, "pods": 110.0}
_PER_NODE_LABELS = ("kubernetes.io/hostname", "nvidia.com/gfd.timestamp")
# Taints that an agent, such as Cilium's, removes once it runs on the node.
_UNTIL_STARTED = re.compile(r"not-ready$|^(startup|ignore|status)-taint\.cluster-autoscaler\.")
_MAX_LABEL_BYTES = 8192
_MAX_TAINTS = 16
_SETTLING = 120  # a new node's GPU labels come some time after its GPUs
_MOST_POSSIBLE = 256


def learned_shape(view: PoolSnapshot) -> NodeShape | None:
    """From the nodes at work, or else as it was. Pools that keep their Nodes need none."""
    if view.pool.keeps_nodes:
        return None
    known = view.shape if view.shape and has_labels(view.shape.labels, view.spec.node_selector) else None
    nodes = [node for node in view.working if view.now - node.meta.created > _SETTLING]
    if not (nodes := nodes or ([] if known else view.working)):
        return known
    shared = set.intersection(*(set(node.meta.labels.items()) for node in nodes))
    taints = set.intersection(*(set(lasting_taints(node)) for node in nodes))
    largest = max(nodes, key=lambda node: sum(node.gpus.values()))
    shape = NodeShape(
        labels=_bounded(shared, view.spec),
        taints=sorted(
            f"{taint.key}={taint.value}:{taint.effect}"
            for taint in taints
            if "ClusterAutoscaler" not in taint.key
        )[:_MAX_TAINTS],
        allocatable=dict(sorted(item for item in largest.allocatable.items() if item[1])[:MAX_SHAPE_ENTRIES]),
    )
    if not known or any(view.now - node.meta.created < START_TIMEOUT for node in nodes):
        return shape
    # A taint that an old node gains, or a GPU that it loses, is damage that a new one will not have.
    fewer = sum(largest.gpus.values()) < sum(gpus_in(known.allocatable).values())
    return updated(
        shape,
        taints=[taint for taint in shape.taints if taint in known.taints],
        allocatable=known.allocatable if fewer else shape.allocatable,
    )


def _bounded(labels: Iterable[tuple[str, str]], spec: GPUMonitorSpec) -> dict[str, str]:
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


def new_node(view: PoolSnapshot, name: str) -> Node | None:
    if shape := view.shape:
        return Node(Meta(name, labels=shape.labels), shape.allocatable, tuple(map(_taint, shape.taints)))
    if not (template := view.pool.node_template):
        return None
    model = {PRODUCT_LABELS[template.vendor]: template.model} if template.model else {}
    labels = {"kubernetes.io/os": "linux", **model, **template.labels, **view.spec.node_selector}
    meta = Meta(name, labels=labels, annotations={TEMPLATE_ANNOTATION: "true"})
    return Node(meta, {**_PLENTY, GPU_RESOURCES[template.vendor]: template.gpus})


def _taint(text: str) -> Taint:
    rest, _, effect = text.rpartition(":")
    key, _, value = rest.partition("=")
    return Taint(key, value, effect)


def once_back(node: Node, mark: PowerMark) -> Node:
    taints = tuple(taint for taint in node.taints if not _UNTIL_STARTED.search(taint.key))
    return replace(node, allocatable={**node.allocatable, **mark.gpus}, taints=taints)


def possible_nodes(view: PoolSnapshot) -> tuple[Node, ...]:
    if view.spec.dry_run:
        return ()
    if view.pool.keeps_nodes:
        # Placement knows parked nodes, but not what one had whose device plugin stopped before its kubelet.
        return tuple(
            once_back(node, mark) for node, mark in view.at(Stage.OFF, Stage.STARTING) if not node.gpus
        )
    limit = _MOST_POSSIBLE if view.pool.max_nodes is None else view.pool.max_nodes - len(view.working)
    nodes = (new_node(view, f"{view.name}-new-{number}") for number in range(min(limit, _MOST_POSSIBLE)))
    return tuple(filter(None, nodes))
