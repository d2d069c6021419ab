"""Which node, GPU and pod a series is about."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from trainwarden.api.meta import Key
from trainwarden.decisions.monitor.exporters import CUSTOM, WHOLE_MODES, Exporter
from trainwarden.model.cluster import Node, Pod

Labels = Mapping[str, str]  # with the names in lower case: Azure returns them in any

_NODE_LABELS = ("node", "kubernetes_node", "node_name", "nodename", "k8s_node_name", "kubernetes_io_hostname")
_HOST_LABELS = ("hostname", "exported_hostname")
_POD_LABELS = (("exported_namespace", "exported_pod"), ("namespace", "pod"), ("pod_namespace", "pod_name"))
DIRECT_LABELS = (*_NODE_LABELS, *_HOST_LABELS, "Hostname")
LOCATING_LABELS = (*DIRECT_LABELS, "instance", *(name for pair in _POD_LABELS for name in pair))
# These differ between series of one and the same GPU.
_NOT_IDENTIFYING = {*LOCATING_LABELS, "__name__", "job", "container", "exported_container", "replica"}
_NOT_IDENTIFYING |= {"prometheus", "prometheus_replica", "pod_uid", "endpoint", "service"}


@dataclass(frozen=True, slots=True)
class Device:
    card: str
    part: str = ""  # the MIG slice or the partition

    @property
    def name(self) -> str:
        return f"{self.card}/{self.part}" if self.part else self.card


def device_of(labels: Labels, exporter: Exporter) -> Device | None:
    """None for a metric that merely has a GPU metric's name."""
    card = _first(labels, exporter.card_labels)
    if not card and exporter is CUSTOM:
        card = ",".join(labels[name] for name in sorted(labels.keys() - _NOT_IDENTIFYING)) or "0"
    if not card:
        return None
    part = _first(labels, exporter.slice_labels)
    if exporter.mode_label:
        part = "" if labels.get(exporter.mode_label, "").lower() in WHOLE_MODES else part or "0"
    elif labels.get("gpu_compute_partition_type", "other").lower() in WHOLE_MODES:
        part = ""
    return Device(_card(card), part[:16])


def _first(labels: Labels, names: Iterable[str]) -> str:
    for name in names:
        if value := labels.get(name.lower()):
            return value
    return ""


def unambiguous(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Aliases and their nodes, without any alias that two nodes share."""
    nodes: dict[str, str] = {}
    for alias, node in pairs:
        nodes[alias] = node if nodes.get(alias, node) == node else ""
    return {alias: node for alias, node in nodes.items() if alias and node}


class Location(NamedTuple):
    node: str  # empty if it is none of ours
    is_direct: bool = True  # DIRECT_LABELS were enough to tell
    unknown: tuple[str, ...] = ()  # names and addresses that a list of pods might explain


class Locator:
    """Finds a series' node from the most to the least trustworthy of its labels."""

    def __init__(
        self, nodes: Iterable[Node], pods: Iterable[Pod], other_pods: Mapping[str, str], label: str | None
    ) -> None:
        """`other_pods` has the nodes of possible exporters, by name and address. `label` is `nodeLabel`."""
        known = list(nodes)
        self._nodes = unambiguous((alias.lower(), node.name) for node in known for alias in _aliases(node))
        self._nodes.update((node.name, node.name) for node in known)
        holders = [pod for pod in pods if pod.node and pod.wants_gpus]
        self._holders = {pod.meta.key: pod.node for pod in holders}
        self._claimants = _claimants(known, holders)
        self._other_pods = other_pods
        self._node_label = (label or "").lower()

    def locate(self, labels: Labels) -> Location:
        if self._node_label in labels:
            return self._by_address(labels[self._node_label])
        host, named = _first(labels, _HOST_LABELS), _first(labels, _NODE_LABELS)
        if node := self._nodes.get(host.lower()):
            return Location(node)
        if named:  # if it is none of ours, it is another cluster's, whose addresses may equal ours
            return Location(self._nodes.get(named.lower(), ""))
        if node := self._other_pods.get(host):
            return Location(node)
        for key in _pods_named(labels):
            if node := self._holders.get(key):
                return Location(node, False)
        pod, instance = labels.get("pod", ""), self._by_address(labels.get("instance", ""))
        node = instance.node or self._other_pods.get(pod, "")
        return Location(node, False, instance.unknown if node else (*instance.unknown, host, pod))

    def holders(self, labels: Labels, node: str, device: Device) -> list[Key]:
        """A pod label may well name the exporter, so only a pod that holds GPUs there is believed."""
        profile = labels.get("gpu_i_profile", device.part) if device.part else ""
        claimants = self._claimants.get((node, device.card, profile))
        return claimants or [key for key in _pods_named(labels) if self._holders.get(key) == node][:1]

    def _by_address(self, address: str) -> Location:
        has_port = address.count(":") == 1 or "]:" in address
        host = address.rpartition(":")[0].strip("[]") if has_port else address
        node = self._nodes.get(host.lower()) or self._other_pods.get(host, "")
        return Location(node, unknown=() if node else (host,))


def _claimants(nodes: Iterable[Node], pods: Iterable[Pod]) -> dict[tuple[str, str, str], list[Key]]:
    """By node, card and MIG profile. That does not tell two slices of one profile on one card apart."""
    alike = Counter((n.name, gpu.card, gpu.type.profile) for n in nodes for gpu in n.devices if gpu.card)
    found: dict[tuple[str, str, str], list[Key]] = {}
    for pod in pods:
        for (card, profile), held in Counter((gpu.card, gpu.type.profile) for gpu in pod.devices).items():
            if held == alike[pod.node, card, profile]:
                found.setdefault((pod.node, _card(card), profile), []).append(pod.meta.key)
    return found


def _card(name: str) -> str:
    """NVIDIA's exporters differ only in this prefix, so two of them on one node describe the same GPUs."""
    return name.lower().removeprefix("gpu-")[:96]


def _pods_named(labels: Labels) -> list[Key]:
    return [(labels.get(namespace, ""), labels[pod]) for namespace, pod in _POD_LABELS if pod in labels]


def _aliases(node: Node) -> list[str]:
    return [node.name.partition(".")[0], node.meta.labels.get("kubernetes.io/hostname", ""), *node.addresses]
