"""What is free on each node: now, once Jobs have ended, or if pods of lower priority were stopped."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import count

from trainwarden.decisions.placement.node_index import (
    NodeIndex,
    NodeSet,
    members,
    set_of,
    sets_by_value,
    union,
)
from trainwarden.decisions.scheduling import HAMI_SHARES
from trainwarden.model.cluster import Resources, gpus_in
from trainwarden.model.usage import JobId, Lifetime, Usage

Packing = dict[int, int]  # the number of workers, by the node's number

_TOLERANCE = 1 - 1e-9  # absorbs rounding in sums of millicores


class _Column:
    """The free amounts of one resource."""

    def __init__(self, amounts: list[float]) -> None:
        self.amounts, self.nodes_by_amount = amounts, sets_by_value(amounts)
        self._at_least: dict[float, NodeSet] = {}

    def at_least(self, wanted: float) -> NodeSet:
        if wanted not in self._at_least:
            least = wanted * _TOLERANCE
            self._at_least[wanted] = union(v for amount, v in self.nodes_by_amount.items() if amount >= least)
        return self._at_least[wanted]

    def take(self, node: int, amount: float) -> None:
        old, bit = self.amounts[node], 1 << node
        new = self.amounts[node] = old - amount
        if rest := self.nodes_by_amount.pop(old) ^ bit:
            self.nodes_by_amount[old] = rest
        self.nodes_by_amount[new] = self.nodes_by_amount.get(new, 0) | bit
        self._at_least.clear()


class FreeResources:
    """What the nodes have left beside the pods that `counts` accepts."""

    def __init__(self, index: NodeIndex, usages: Iterable[Usage], counts: Callable[[Usage], bool]) -> None:
        self._index, self.counts = index, counts
        self._taken = [(index.numbers[each.node], each.requests) for each in usages if counts(each)]
        self._columns: dict[str, _Column] = {}

    def _column(self, resource: str) -> _Column:
        # All resources that no node offers share one column, so that naming many costs nothing.
        is_share = resource.startswith(HAMI_SHARES)
        key = resource if resource in self._index.resources else HAMI_SHARES[0] if is_share else ""
        if key not in self._columns:
            # A node that does not exist yet may list nothing but its GPUs.
            existing = 0 if is_share else len(self._index.numbers)
            amounts = [
                node.allocatable.get(key, 0 if number < existing else math.inf)
                for number, node in enumerate(self._index.nodes)
            ]
            for node, requests in self._taken:
                amounts[node] -= requests.get(key, 0)
            self._columns[key] = _Column(amounts)
        return self._columns[key]

    def take(self, node: int, requests: Resources) -> None:
        self._taken.append((node, requests))
        for name, amount in requests.items():
            if amount and name in self._columns:
                self._columns[name].take(node, amount)

    def give_back(self, node: int, requests: Resources) -> None:
        self.take(node, times(requests, -1))

    def on_node(self, node: int, resources: Iterable[str]) -> dict[str, float]:
        return {name: self._column(name).amounts[node] for name in resources}

    def with_room(self, requests: Resources, nodes: NodeSet, workers: int = 1) -> NodeSet:
        for name, amount in requests.items():
            if nodes and amount > 0:
                nodes &= self._column(name).at_least(amount * workers)
        return nodes

    def count(self, requests: Resources, nodes: NodeSet, at_most: int) -> int:
        """How many such workers fit on these nodes together."""
        total = 0
        for workers in count(1):
            nodes = self.with_room(requests, nodes, workers)
            total += nodes.bit_count()
            if not nodes or total >= at_most:
                break
        return min(total, at_most)

    def pack(self, requests: Resources, workers: int, preferred: Iterable[NodeSet]) -> Packing:
        """As many as fit, taking the sets of nodes in their order."""
        packing: Packing = {}
        for node in (node for nodes in preferred for node in members(self.with_room(requests, nodes))):
            packing[node] = copies(requests, self.on_node(node, requests), workers)
            if not (workers := workers - packing[node]):
                break
        return packing

    def most_free_first(self, resource: str, nodes: NodeSet) -> Iterator[tuple[float, NodeSet]]:
        by_amount = sorted(self._column(resource).nodes_by_amount.items(), reverse=True)
        return ((amount, alike & nodes) for amount, alike in by_amount if alike & nodes)


class Capacity:
    """The fleet's free resources during one round of the queue."""

    def __init__(self, index: NodeIndex, usages: Iterable[Usage]) -> None:
        self.index = index
        self._on_node: dict[int, list[Usage]] = {}
        self._of_job: dict[JobId, list[Usage]] = {}
        self._below: dict[int, NodeSet] = {}
        self._without: dict[float, FreeResources] = {}
        known = [each for each in usages if each.node in index.numbers]
        for usage in known:
            self._note(usage)
        self.now = FreeResources(index, known, lambda _: True)
        self.later = FreeResources(index, known, lambda usage: usage.lifetime is Lifetime.LASTING)
        self.empty = FreeResources(index, (), lambda _: False)

    def _note(self, usage: Usage) -> None:
        self._on_node.setdefault(self.index.numbers[usage.node], []).append(usage)
        if usage.job:
            self._of_job.setdefault(usage.job, []).append(usage)

    def on_node(self, node: int) -> Sequence[Usage]:
        return self._on_node.get(node, ())

    def of_job(self, job: JobId) -> Sequence[Usage]:
        return self._of_job.get(job, ())

    @property
    def soon(self) -> FreeResources:
        """Once the pods that are terminating have gone."""
        return self.without_below(-math.inf)

    def without_below(self, priority: float) -> FreeResources:
        """The same, if all pods of a lower priority were stopped too."""
        if priority not in self._without:
            self._without[priority] = FreeResources(
                self.index,
                (usage for each in self._on_node.values() for usage in each),
                lambda usage: usage.priority >= priority and usage.lifetime is not Lifetime.TERMINATING,
            )
        return self._without[priority]

    def running_below(self, priority: int) -> NodeSet:
        """The nodes on which a worker or a GPU's holder has a lower priority."""
        if priority not in self._below:
            self._below[priority] = union(v for level, v in self._by_priority.items() if level < priority)
        return self._below[priority]

    @cached_property
    def _by_priority(self) -> dict[int, NodeSet]:
        nodes: dict[int, set[int]] = {}
        for node, usages in self._on_node.items():
            for usage in usages:
                if usage.job or gpus_in(usage.requests):
                    nodes.setdefault(usage.priority, set()).add(node)
        return {priority: set_of(numbers) for priority, numbers in nodes.items()}

    def promise(self, usage: Usage) -> None:
        """Counts pods that are not bound yet."""
        self._note(usage)
        for free in (self.now, *self._without.values()):
            if free.counts(usage):
                free.take(self.index.numbers[usage.node], usage.requests)

    @contextmanager
    def without_job(self, job: JobId) -> Iterator[Sequence[Usage]]:
        """A job can count on what its own pods hold, since they are deleted if it moves."""
        own = self._of_job.pop(job, [])
        for usage in own:
            self._on_node[self.index.numbers[usage.node]].remove(usage)
            for free in (self.now, *self._without.values()):
                if free.counts(usage):
                    free.give_back(self.index.numbers[usage.node], usage.requests)
        try:
            yield own
        finally:
            for usage in own:
                self.promise(usage)

    def terminate(self, usages: Iterable[Usage]) -> None:
        """Counts these pods as if they had been told to stop."""
        for usage in usages:
            node = self.index.numbers[usage.node]
            for listed in (self._on_node[node], *([self._of_job[usage.job]] if usage.job else [])):
                listed[listed.index(usage)] = usage._replace(lifetime=Lifetime.TERMINATING)
            for free in self._without.values():
                if free.counts(usage):
                    free.give_back(node, usage.requests)


def times(requests: Resources, factor: int) -> Resources:
    return {name: amount * factor for name, amount in requests.items()}


def copies(requests: Resources, free: Resources, at_most: int) -> int:
    counts = (free[name] / (amount * _TOLERANCE) for name, amount in requests.items() if amount > 0)
    return int(max(0, min([at_most, *counts])))
