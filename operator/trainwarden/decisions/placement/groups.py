"""Finds the nodes that a job could run on, and groups them by GPU model."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trainwarden.api.base import Json
from trainwarden.api.job_spec import Accelerator
from trainwarden.api.names import TEMPLATE_ANNOTATION
from trainwarden.api.vendors import PRODUCT_LABELS, Vendor
from trainwarden.decisions.job.preemption import is_being_preempted
from trainwarden.decisions.placement.hardware import Match, match, model_labels
from trainwarden.decisions.scheduling import barring_taints, lasting_taints, selects
from trainwarden.model.cluster import Demand, Node, Pod


@dataclass(frozen=True)
class Fleet:
    nodes: Sequence[Node]
    pods: Sequence[Pod] = ()
    possible_nodes: Sequence[Node] = ()  # that a pool could add
    faults: Mapping[str, str] = field(default_factory=dict)  # by node


@dataclass(frozen=True)
class Option:
    """One entry of `accelerators`, with the requests and constraints that a worker then has."""

    choice: int  # its index
    accelerator: Accelerator
    demand: Demand


@dataclass
class NodeGroup:
    """Nodes of one vendor and model."""

    option: Option
    model: str | None
    terms: list[Json]  # the node affinity that selects them
    nodes: list[Node] = field(default_factory=list)  # all, also those that are cordoned or not ready
    ready: list[Node] = field(default_factory=list)
    startable: list[Node] = field(default_factory=list)  # a pool could turn them on, or create them


@dataclass
class Candidates:
    """The nodes that suit one option."""

    option: Option
    groups: list[NodeGroup]
    unhealthy: list[str]
    rejected: Counter[str]  # the number of nodes, by the reason


def _has_gpu_fault(node: Node, faults: Mapping[str, str]) -> bool:
    amd = (value for key, value in node.meta.labels.items() if key.startswith("metricsexporter.amd.com.gpu."))
    return node.name in faults or "XidCriticalError" in node.problems or "unhealthy" in amd


def find_candidates(option: Option, workers: int, fleet: Fleet) -> Candidates:
    accelerator = option.accelerator
    result = Candidates(option, [], [], Counter())
    # One worker cannot end up on two models, so it may take any node.
    pinned = workers > 1 or bool(accelerator.models or accelerator.min_memory)
    by_match: defaultdict[Match, list[tuple[Node, bool]]] = defaultdict(list)
    for node, exists in [(n, True) for n in fleet.nodes] + [(n, False) for n in fleet.possible_nodes]:
        if accelerator.resource and accelerator.resource not in node.allocatable:
            continue
        outcome = _why_excluded(option, node) or match(accelerator, node.meta.labels)
        if accelerator.vendor is not Vendor.CPU and _has_gpu_fault(node, fleet.faults):
            result.unhealthy.append(node.name)
            outcome = "GPU fault"
        elif is_being_preempted(node):
            result.unhealthy.append(node.name)
            outcome = "about to be shut down"
        if isinstance(outcome, str):
            result.rejected[outcome] += exists
        else:
            by_match[_by_real_labels(outcome, node) if pinned else Match()].append((node, exists))
    for matched in sorted(by_match, key=lambda m: (m.preference, m.model is None, m.labels)):
        group = NodeGroup(option, matched.model, _affinity_terms(matched, by_match, accelerator.vendor))
        for node, exists in by_match[matched]:
            group.nodes.append(node)
            if not exists or node.is_scaled_down:
                group.startable.append(node)
            elif node.unschedulable or not node.ready or barring_taints(option.demand, node.taints):
                result.rejected["cordoned" if node.unschedulable else "not ready"] += 1
            else:
                group.ready.append(node)
        result.groups.append(group)
    return result


def _why_excluded(option: Option, node: Node) -> str:
    """Why the scheduler would never put a worker there, or an empty string."""
    if not selects(option.demand, node):
        return "not selected by nodeSelector or affinity"
    if taints := barring_taints(option.demand, lasting_taints(node)):
        return f"taint {taints[0].key} is not tolerated"
    return ""


def _by_real_labels(matched: Match, node: Node) -> Match:
    """A `nodeTemplate`'s model label is made up, so select its nodes by their other labels."""
    if TEMPLATE_ANNOTATION not in node.meta.annotations:
        return matched
    labels = tuple(
        item for item in sorted(node.meta.labels.items()) if item[0] not in PRODUCT_LABELS.values()
    )
    return Match(labels, matched.model, matched.preference)


def _affinity_terms(
    matched: Match, by_match: Mapping[Match, list[tuple[Node, bool]]], vendor: Vendor
) -> list[Json]:
    expressions: list[Json] = [
        {"key": key, "operator": "In", "values": [value]} for key, value in matched.labels
    ]
    if matched.model is None:
        # Nodes without a model label can be selected only by excluding the other models.
        others = {
            (key, node.meta.labels[key])
            for other, nodes in by_match.items()
            if other.model
            for node, _ in nodes
            for key in list(model_labels(node.meta.labels, vendor))[:1]
        }
        expressions += [{"key": key, "operator": "NotIn", "values": [value]} for key, value in sorted(others)]
    return [{"matchExpressions": expressions}] if expressions else []
