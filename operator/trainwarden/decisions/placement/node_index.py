"""Sets of nodes as the bits of an integer, so that a job's filters cost a few operations in any fleet."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, reduce
from operator import or_
from typing import TypeVar

from trainwarden.api.base import Json
from trainwarden.model.cluster import Node

NodeSet = int  # bit n stands for `NodeIndex.nodes[n]`

_K = TypeVar("_K", bound=Hashable)


def members(nodes: NodeSet) -> Iterator[int]:
    while nodes:
        lowest = nodes & -nodes
        yield lowest.bit_length() - 1
        nodes ^= lowest


def union(sets: Iterable[NodeSet]) -> NodeSet:
    return reduce(or_, sets, 0)


def set_of(numbers: Iterable[int]) -> NodeSet:
    return union(1 << number for number in numbers)


def sets_by_value(values: Iterable[_K]) -> dict[_K, NodeSet]:
    """From one value for each node."""
    numbers: defaultdict[_K, list[int]] = defaultdict(list)
    for number, value in enumerate(values):
        numbers[value].append(number)
    return {value: set_of(each) for value, each in numbers.items()}


class NodeIndex:
    def __init__(self, nodes: Sequence[Node], possible_nodes: Sequence[Node] = ()) -> None:
        """`possible_nodes` are those that a pool could add."""
        self.nodes = [*nodes, *possible_nodes]
        self.numbers = {node.name: number for number, node in enumerate(nodes)}
        self.all: NodeSet = (1 << len(self.nodes)) - 1
        self.existing: NodeSet = (1 << len(nodes)) - 1
        self.names = lru_cache(maxsize=256)(self._names)
        self.named = lru_cache(maxsize=256)(self._named)
        self._by_label: dict[str, Mapping[str | None, NodeSet]] = {}
        self._by_number: dict[str, list[tuple[int, NodeSet]]] = {}
        self._offering: dict[str, NodeSet] = {}

    def _names(self, nodes: NodeSet) -> frozenset[str]:
        return frozenset(self.nodes[number].name for number in members(nodes))

    def _named(self, names: frozenset[str]) -> NodeSet:
        return set_of(self.numbers[name] for name in names if name in self.numbers)

    def where(self, test: Callable[[Node], object]) -> NodeSet:
        return set_of(number for number, node in enumerate(self.nodes) if test(node))

    def classes(self, key: Callable[[Node], Hashable]) -> list[tuple[Node, NodeSet]]:
        """The nodes that are alike by `key`, each set with one of its nodes."""
        sets = sets_by_value(map(key, self.nodes)).values()
        return [(self.nodes[next(members(each))], each) for each in sets]

    @cached_property
    def resources(self) -> set[str]:
        return set().union(*(node.allocatable for node in self.nodes))

    def offering(self, resource: str) -> NodeSet:
        if resource in self.resources and resource not in self._offering:
            self._offering[resource] = self.where(lambda node: resource in node.allocatable)
        return self._offering.get(resource, 0)

    def selected(self, selector: Mapping[str, str], terms: Sequence[Json]) -> NodeSet:
        """What `scheduling.selects` accepts."""
        nodes = union(self._matching(term) for term in terms if term) if terms else self.all
        for key, value in selector.items():
            nodes &= self._labelled(key).get(value, 0)
        return nodes

    def _matching(self, term: Json) -> NodeSet:
        nodes = self.all
        for requirement in term.get("matchExpressions") or []:
            nodes = nodes and nodes & self._meeting(requirement)
        for field in term.get("matchFields") or []:
            named = self._named(frozenset(field.get("values") or []))
            nodes &= named if field.get("operator") == "In" else ~named
        return nodes

    def _meeting(self, requirement: Json) -> NodeSet:
        key, values = requirement.get("key", ""), requirement.get("values") or []
        match operator := requirement.get("operator"):
            case "In" | "NotIn":
                listed = union(self._labelled(key).get(value, 0) for value in values)
                return listed if operator == "In" else ~listed
            case "Exists" | "DoesNotExist":
                without = self._labelled(key).get(None, 0)
                return ~without if operator == "Exists" else without
            case "Gt" | "Lt" if values and (bound := _integer(values[0])) is not None:
                sign = 1 if operator == "Gt" else -1
                return union(nodes for number, nodes in self._numbered(key) if sign * (number - bound) > 0)
        return 0

    @cached_property
    def _label_keys(self) -> set[str]:
        return set().union(*(node.meta.labels for node in self.nodes))

    def _labelled(self, key: str) -> Mapping[str | None, NodeSet]:
        """By the label's value. None stands for the nodes without it."""
        if key not in self._label_keys:
            return {None: self.all}
        if key not in self._by_label:
            self._by_label[key] = sets_by_value(node.meta.labels.get(key) for node in self.nodes)
        return self._by_label[key]

    def _numbered(self, key: str) -> list[tuple[int, NodeSet]]:
        if key in self._label_keys and key not in self._by_number:
            values = ((_integer(value or ""), nodes) for value, nodes in self._labelled(key).items())
            self._by_number[key] = [(number, nodes) for number, nodes in values if number is not None]
        return self._by_number.get(key, [])


def _integer(text: str) -> int | None:
    try:
        return int(text)
    except ValueError:
        return None
