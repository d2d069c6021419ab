"""Sorts the fleet into the groups of like nodes on which a job could run."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trainwarden.api.base import Json
from trainwarden.api.job_spec import Accelerator
from trainwarden.api.names import TEMPLATE_ANNOTATION
from trainwarden.api.vendors import PRODUCT_LABELS, Vendor
from trainwarden.decisions.job.preemption import is_going
from trainwarden.decisions.placement.hardware import Match, match, stated_models
from trainwarden.decisions.scheduling import barring_taints, lasting_taints, selects
from trainwarden.model.cluster import Demand, Node, Pod


@dataclass(frozen=True)
class Fleet:
    nodes: Sequence[Node]
    pods: Sequence[Pod] = ()
    possible_nodes: Sequence[Node] = ()  # that a pool could add
    faults: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Option:
    """One entry of `accelerators`, with what a worker would then ask of a node."""

    choice: int
    accelerator: Accelerator
    demand: Demand


@dataclass
class NodeGroup:
    """Nodes of one vendor and model."""

    option: Option
    model: str | None
    terms: list[Json]
    ready: list[Node] = field(default_factory=list)
    later: list[Node] = field(default_factory=list)  # turned off, or yet to be made
    down: list[Node] = field(default_factory=list)  # cordoned or not ready


@dataclass
class Survey:
    """The fleet as one option sees it."""

    option: Option
    groups: list[NodeGroup]
    unhealthy: list[str]
    passed_over: Counter[str]  # nodes by what is wrong with them


def is_unhealthy(node: Node, faults: Mapping[str, str]) -> bool:
    labels = node.meta.labels
    return (
        node.name in faults
        or "XidCriticalError" in node.problems
        or any(
            key.startswith("metricsexporter.amd.com.gpu.") and labels[key] == "unhealthy" for key in labels
        )
    )


def survey(option: Option, workers: int, fleet: Fleet) -> Survey:
    accelerator = option.accelerator
    result = Survey(option, [], [], Counter())
    # One worker cannot end up on two models, so it is left free to take any node.
    pinned = workers > 1 or bool(accelerator.models or accelerator.min_memory)
    alike: defaultdict[Match, list[tuple[Node, bool]]] = defaultdict(list)
    for node, exists in [
        *((node, True) for node in fleet.nodes),
        *((n, False) for n in fleet.possible_nodes),
    ]:
        if accelerator.resource and accelerator.resource not in node.allocatable:
            continue
        verdict = _barred(option, node) or match(accelerator, node.meta.labels)
        if accelerator.vendor is not Vendor.CPU and is_unhealthy(node, fleet.faults):
            result.unhealthy.append(node.name)
            verdict = "GPU fault"
        elif is_going(node):
            result.unhealthy.append(node.name)
            verdict = "about to be shut down"
        if isinstance(verdict, str):
            result.passed_over[verdict] += exists
        else:
            alike[_by_real_labels(verdict, node) if pinned else Match()].append((node, exists))
    for likeness in sorted(alike, key=lambda m: (m.preference, m.model is None, m.labels)):
        group = NodeGroup(option, likeness.model, _terms(likeness, alike, accelerator.vendor))
        for node, exists in alike[likeness]:
            if not exists or node.parked:
                group.later.append(node)
            elif node.unschedulable or not node.ready or barring_taints(option.demand, node.taints):
                group.down.append(node)
                result.passed_over["cordoned" if node.unschedulable else "not ready"] += 1
            else:
                group.ready.append(node)
        result.groups.append(group)
    return result


def _barred(option: Option, node: Node) -> str:
    if not selects(option.demand, node):
        return "not selected by nodeSelector or affinity"
    if taints := barring_taints(option.demand, lasting_taints(node)):
        return f"taint {taints[0].key} is not tolerated"
    return ""


def _by_real_labels(likeness: Match, node: Node) -> Match:
    """A template's model label is made up, so its pool is named by the labels that its nodes will have."""
    if TEMPLATE_ANNOTATION not in node.meta.annotations:
        return likeness
    labels = tuple(
        item for item in sorted(node.meta.labels.items()) if item[0] not in PRODUCT_LABELS.values()
    )
    return Match(labels, likeness.model, likeness.preference)


def _terms(likeness: Match, alike: Mapping[Match, list[tuple[Node, bool]]], vendor: Vendor) -> list[Json]:
    expressions: list[Json] = [
        {"key": key, "operator": "In", "values": [value]} for key, value in likeness.labels
    ]
    if likeness.model is None:
        # Nodes that state no model are known only by not being one of the others.
        others = {
            (key, node.meta.labels[key])
            for other, nodes in alike.items()
            if other.model
            for node, _ in nodes
            for key in list(stated_models(node.meta.labels, vendor))[:1]
        }
        expressions += [{"key": key, "operator": "NotIn", "values": [value]} for key, value in sorted(others)]
    return [{"matchExpressions": expressions}] if expressions else []
