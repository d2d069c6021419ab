"""Finds the nodes that a job could run on, and groups them by GPU model."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from trainwarden.api.base import Json
from trainwarden.api.names import TEMPLATE_ANNOTATION
from trainwarden.api.vendors import PRODUCT_LABELS, Vendor
from trainwarden.decisions.job.preemption import is_being_preempted
from trainwarden.decisions.placement.hardware import (
    HARDWARE_LABELS,
    Match,
    could_be,
    match,
    match_devices,
    model_labels,
    terms_for_unseen_nodes,
)
from trainwarden.decisions.placement.node_index import NodeIndex, NodeSet, union
from trainwarden.decisions.placement.requests import Option
from trainwarden.decisions.scheduling import barring_taints, lasting_taints
from trainwarden.model.cluster import Node
from trainwarden.model.dra import DeviceClass
from trainwarden.model.gpu_types import GpuType, gpu_type

_MAX_SEARCHES = 4096


@dataclass(frozen=True)
class NodeGroup:
    """Nodes of one vendor and model, which offer it in the same way."""

    model: str | None
    terms: list[Json]  # the node affinity that selects them
    nodes: NodeSet = 0  # all, also those that are cordoned or not ready
    ready: NodeSet = 0
    startable: NodeSet = 0  # a pool could turn them on, or create them
    devices: str | None = None  # the type of DRA devices to claim
    spill: NodeSet = 0  # DRA nodes outside it, on which the scheduler would serve its plain requests too


@dataclass(frozen=True)
class Candidates:
    """The nodes that suit one option."""

    groups: list[NodeGroup]
    unhealthy: NodeSet
    rejected: Counter[str]  # the number of nodes, by the reason


class NodeFinder:
    """It remembers its answers, so it is kept for as long as no node changes."""

    def __init__(
        self,
        nodes: Sequence[Node],
        possible_nodes: Sequence[Node] = (),
        faulty: Collection[str] = (),
        classes: Sequence[DeviceClass] = (),
    ) -> None:
        self.index = index = NodeIndex(nodes, possible_nodes)
        self._classes = {each.meta.name: each for each in classes}
        self._gpu_types = list(filter(None, map(gpu_type, sorted(index.resources))))
        self._by_hardware = index.classes(_hardware)
        self._by_taints = index.classes(lambda node: node.taints)
        self._faulty = index.where(lambda node: node.name in faulty or _reports_gpu_fault(node))
        # A claim could get a card there that the device plugin has given away.
        self.unsafe_for_claims = index.where(lambda node: node.has_both_mechanisms)
        self._going = index.where(is_being_preempted)
        self._startable = index.where(lambda node: node.is_scaled_down) | index.all & ~index.existing
        self._cordoned = index.where(lambda node: node.unschedulable)
        self._unready = index.where(lambda node: not node.ready)
        self._found: dict[tuple[str, bool], Candidates] = {}

    def candidates(self, option: Option, workers: int) -> Candidates:
        # One worker cannot end up on two models, so it may take any node.
        pinned = workers > 1 or bool(option.accelerator.models or option.accelerator.min_memory)
        if (key := (option.node_filter, pinned)) not in self._found:
            if len(self._found) >= _MAX_SEARCHES:
                self._found.clear()
            self._found[key] = self._search(option, pinned)
        return self._found[key]

    def unseen_group(self, option: Option, workers: int) -> NodeGroup:
        """What to ask for if no node suits: a claim, where nothing else could get such GPUs."""
        accelerator = option.accelerator
        gpus = gpu_type(f"{accelerator.resource}@") if option.may_claim else None
        is_served = not gpus or self.index.offering(option.resource) or self._is_mapped(option, gpus)
        # Such a claim names no product, so only the clouds' labels keep it to the model.
        devices = gpus.name if gpus and gpus.device_class in self._classes and not is_served else None
        return NodeGroup(None, terms_for_unseen_nodes(accelerator, workers), devices=devices)

    def _search(self, option: Option, pinned: bool) -> Candidates:
        index, accelerator, demand = self.index, option.accelerator, option.demand
        plain = index.offering(accelerator.resource) if accelerator.resource else index.all
        types = {each: index.offering(each.name) for each in self._gpu_types if could_be(accelerator, each)}
        left = plain | union(types.values())
        faulty = 0 if accelerator.vendor is Vendor.CPU else self._faulty
        unhealthy, rejected = left & (faulty | self._going), Counter[str]()

        def reject(nodes: NodeSet, why: str) -> None:
            nonlocal left
            if nodes & left:
                rejected[why] += (nodes & left & index.existing).bit_count()
                left &= ~nodes

        reject(faulty, "GPU fault")
        reject(self._going, "about to be shut down")
        selected = index.selected(demand.node_selector, demand.node_terms)
        reject(~selected, "not selected by nodeSelector or affinity")
        for node, alike in self._by_taints:
            if alike & left and (taints := barring_taints(demand, lasting_taints(node))):
                reject(alike, f"taint {taints[0].key} is not tolerated")
        by_match: defaultdict[Match, list[tuple[Node, NodeSet]]] = defaultdict(list)
        for node, alike in (each for each in self._by_hardware if each[1] & left):
            outcomes = [(_match_labels(option, node, pinned), alike & plain)] if alike & plain else []
            outcomes += [(self._match_devices(option, t, node), alike) for t in types if alike & types[t]]
            matching = [(outcome, nodes) for outcome, nodes in outcomes if isinstance(outcome, Match)]
            for outcome, nodes in matching:
                by_match[outcome].append((node, nodes & left))
            reject(alike & ~union(nodes for _, nodes in matching), str(outcomes[0][0]))
        startable = left & self._startable
        left &= ~startable
        reject(self._cordoned, "cordoned")
        barred = union(alike for node, alike in self._by_taints if barring_taints(demand, node.taints))
        reject(self._unready | barred, "not ready")
        groups = []
        mapped = union(nodes for gpus, nodes in types.items() if self._is_mapped(option, gpus))
        for matched in sorted(by_match, key=_rank):
            nodes = union(alike for _, alike in by_match[matched])
            terms = _affinity_terms(matched, by_match, accelerator.vendor)
            spill = 0 if matched.devices else mapped & selected & index.selected({}, terms)
            groups.append(
                NodeGroup(
                    matched.model, terms, nodes, nodes & left, nodes & startable, matched.devices, spill
                )
            )
        return Candidates(groups, unhealthy, rejected)

    def _is_mapped(self, option: Option, gpus: GpuType) -> bool:
        found = self._classes.get(gpus.device_class)
        return found is not None and found.extended_resource == option.resource

    def _match_devices(self, option: Option, gpus: GpuType, node: Node) -> Match | str:
        if gpus.device_class not in self._classes:
            return f"DeviceClass {gpus.device_class} does not exist"
        if not option.may_claim:
            return "GPUs are offered through DRA, but the template asks a device plugin for some"
        return match_devices(option.accelerator, gpus, node)


def _match_labels(option: Option, node: Node, pinned: bool) -> Match | str:
    if isinstance(outcome := match(option.accelerator, node.meta.labels), str):
        return outcome
    return _by_real_labels(outcome, node) if pinned else Match()


def _rank(matched: Match) -> tuple[object, ...]:
    return matched.preference, matched.devices or "", matched.model is None, matched.labels


def _hardware(node: Node) -> tuple[object, ...]:
    labels = node.meta.labels
    is_template = TEMPLATE_ANNOTATION in node.meta.annotations
    devices = sorted((name, node.gpu_memory.get(name)) for name in node.allocatable if "@" in name)
    return *(labels.items() if is_template else map(labels.get, HARDWARE_LABELS)), *devices


def _reports_gpu_fault(node: Node) -> bool:
    labels = node.meta.labels
    return "XidCriticalError" in node.problems or (
        "unhealthy" in labels.values()
        and any(k.startswith("metricsexporter.amd.com.gpu.") and v == "unhealthy" for k, v in labels.items())
    )


def _by_real_labels(matched: Match, node: Node) -> Match:
    """A `nodeTemplate`'s model label is made up, so select its nodes by their other labels."""
    if TEMPLATE_ANNOTATION not in node.meta.annotations:
        return matched
    labels = tuple(
        item for item in sorted(node.meta.labels.items()) if item[0] not in PRODUCT_LABELS.values()
    )
    return Match(labels, matched.model, matched.preference)


def _affinity_terms(
    matched: Match, by_match: Mapping[Match, list[tuple[Node, NodeSet]]], vendor: Vendor
) -> list[Json]:
    expressions: list[Json] = [
        {"key": key, "operator": "In", "values": [value]} for key, value in matched.labels
    ]
    if matched.model is None:
        # Nodes without a model label can be selected only by excluding the other models.
        others = {
            (key, node.meta.labels[key])
            for other, nodes in by_match.items()
            if other.model and other.devices == matched.devices
            for node, _ in nodes
            for key in list(model_labels(node.meta.labels, vendor))[:1]
        }
        expressions += [{"key": key, "operator": "NotIn", "values": [value]} for key, value in sorted(others)]
    return [{"matchExpressions": expressions}] if expressions else []
