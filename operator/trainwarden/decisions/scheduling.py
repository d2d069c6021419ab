"""The scheduler's own node filters, so that we never count on a node that it would refuse."""

from collections.abc import Iterable, Mapping

from trainwarden.api.base import Json
from trainwarden.model.cluster import Demand, Node, Pod, Resources, Taint

# HAMi's own scheduler counts these, and no node advertises them.
HAMI_SHARES = ("nvidia.com/gpumem", "nvidia.com/gpucores", "nvidia.com/priority")


def has_labels(labels: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return all(labels.get(key) == value for key, value in wanted.items())


def meets(labels: Mapping[str, str], requirement: Json) -> bool:
    """One entry of `matchExpressions`."""
    value, values = labels.get(requirement.get("key", "")), requirement.get("values") or []
    match requirement.get("operator"):
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt" as operator:
            try:
                difference = int(value or "") - int(values[0])
            except (ValueError, IndexError):
                return False
            return difference > 0 if operator == "Gt" else difference < 0
    return False


def selects(demand: Demand, node: Node) -> bool:
    """Whether the node selector and the required node affinity accept the node."""
    labels = node.meta.labels
    return has_labels(labels, demand.node_selector) and (
        not demand.node_terms
        or any(
            all(meets(labels, requirement) for requirement in term.get("matchExpressions") or [])
            and all(meets({"metadata.name": node.name}, field) for field in term.get("matchFields") or [])
            for term in demand.node_terms
            if term
        )
    )


def tolerates(toleration: Json, taint: Taint) -> bool:
    if toleration.get("effect") not in (None, "", taint.effect):
        return False
    if toleration.get("operator") == "Exists":
        return toleration.get("key") in (None, "", taint.key)
    return (toleration.get("key"), toleration.get("value", "")) == (taint.key, taint.value)


def barring_taints(demand: Demand, taints: Iterable[Taint]) -> list[Taint]:
    return [
        taint
        for taint in taints
        if taint.effect != "PreferNoSchedule" and not any(tolerates(t, taint) for t in demand.tolerations)
    ]


def admits(node: Node, demand: Demand, taints: Iterable[Taint]) -> bool:
    return selects(demand, node) and not barring_taints(demand, taints)


def lasting_taints(node: Node) -> list[Taint]:
    """Without those that Kubernetes adds while a node is cordoned, down or under pressure."""
    transient = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")
    return [taint for taint in node.taints if not taint.key.startswith(transient)]


def copies_that_fit(requests: Resources, free: Resources, at_most: int) -> int:
    counts = [
        free.get(name, 0) / amount + 1e-9  # the allowance absorbs rounding in sums of millicores
        for name, amount in requests.items()
        if amount > 0 and (name in free or not name.startswith(HAMI_SHARES))
    ]
    return int(max(0, min([at_most, *counts])))


def less(free: Resources, requests: Resources, copies: int = 1) -> Resources:
    return {name: amount - requests.get(name, 0) * copies for name, amount in free.items()}


def selector_matches(selector: Json, labels: Mapping[str, str]) -> bool:
    return has_labels(labels, selector.get("matchLabels") or {}) and all(
        meets(labels, requirement) for requirement in selector.get("matchExpressions") or ()
    )


def free_on(node: Node, pods: Iterable[Pod]) -> Resources:
    free = node.allocatable
    for pod in pods:
        free = less(free, pod.demand.requests)
    return free
