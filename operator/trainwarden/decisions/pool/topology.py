"""The scheduler's filters that look at other pods: anti-affinity, and topology spread constraints."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from trainwarden.api.base import Json
from trainwarden.decisions.pool.steps import ListPods
from trainwarden.decisions.scheduling import barring_taints, selector_matches, selects
from trainwarden.model.cluster import HOSTNAME, Node, Pod
from trainwarden.model.node_contents import NodePod

Domain = tuple[str, str | None]  # a topology key, and a node's value for it


def pod_lists_for(node_pod: NodePod) -> Iterator[ListPods]:
    """The pods that its own rules are about. Those on a single node come with that node's contents."""
    pod = node_pod.pod
    terms = (term for term in pod.anti_affinity if term["topologyKey"] != HOSTNAME)
    for rule in (*terms, *node_pod.spread):
        if (selector := rule.get("labelSelector")) is not None:
            is_wider = rule.get("namespaces") or "namespaceSelector" in rule
            yield ListPods("" if is_wider else pod.meta.namespace, _selector_text(selector))


def _selector_text(selector: Json) -> str:
    """The server narrows the list by this, and the whole selector is applied here."""
    equal = (f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items())
    expressions = selector.get("matchExpressions") or ()
    among = (f"{e['key']} in ({','.join(e['values'])})" for e in expressions if e["operator"] == "In")
    return ",".join([*equal, *among, *(e["key"] for e in expressions if e["operator"] == "Exists")])


def barred_domains(node_pod: NodePod, others: Sequence[Pod], nodes: Mapping[str, Node]) -> set[Domain]:
    """`others` are the pods that stay, each with the node that it will be on."""
    placed = [(other, nodes[other.node]) for other in others if other.node in nodes]
    barred: set[Domain] = {
        (key, node.meta.labels[key])
        for other, node in placed
        for key in conflicting_keys(node_pod.pod, other)
        if key in node.meta.labels
    }
    for constraint in node_pod.spread:
        barred |= _over_max_skew(node_pod, constraint, placed, nodes)
    return barred


def conflicting_keys(one: Pod, other: Pod) -> Iterator[str]:
    """The topology keys by which the anti-affinity of either keeps the two apart."""
    for owner, target in ((one, other), (other, one)):
        for term in owner.anti_affinity:
            # Namespaces' labels are not at hand, so a selector of them is taken to match.
            namespaces = term.get("namespaces") or [owner.meta.namespace]
            is_in_scope = "namespaceSelector" in term or target.meta.namespace in namespaces
            if is_in_scope and _matches(term, target):
                yield term["topologyKey"]


def _matches(rule: Json, pod: Pod) -> bool:
    return (selector := rule.get("labelSelector")) is not None and selector_matches(selector, pod.meta.labels)


def _over_max_skew(
    node_pod: NodePod, constraint: Json, placed: Sequence[tuple[Pod, Node]], nodes: Mapping[str, Node]
) -> set[Domain]:
    """A node that is cordoned or off still makes a domain, and an empty one caps all the others."""
    pod, key = node_pod.pod, constraint["topologyKey"]
    counted = {
        name
        for name, node in nodes.items()
        if all(each["topologyKey"] in node.meta.labels for each in node_pod.spread)
        and (constraint.get("nodeAffinityPolicy") == "Ignore" or selects(pod.demand, node))
        and not (constraint.get("nodeTaintsPolicy") == "Honor" and barring_taints(pod.demand, node.taints))
    }
    same = [label for label in constraint.get("matchLabelKeys") or () if label in pod.meta.labels]
    counts = Counter({nodes[name].meta.labels[key]: 0 for name in counted})
    counts.update(
        node.meta.labels[key]
        for other, node in placed
        if node.name in counted
        and other.meta.namespace == pod.meta.namespace
        and not other.meta.deleted
        and _matches(constraint, other)
        and all(other.meta.labels.get(label) == pod.meta.labels[label] for label in same)
    )
    least = min(counts.values()) if len(counts) >= constraint.get("minDomains", 1) else 0
    most = least + constraint["maxSkew"] - _matches(constraint, pod)
    return {(key, None), *((key, value) for value, count in counts.items() if count > most)}
