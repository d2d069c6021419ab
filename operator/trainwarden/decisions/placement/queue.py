"""Shares the free GPUs among the jobs that wait, oldest first.

The scheduler binds pods one at a time, so two large jobs could each get half of their GPUs, and small
ones could take every GPU as it comes free. So the oldest job that does not fit lays claim to the nodes
that it is nearest to getting. Younger jobs run elsewhere, or wait without pods.
"""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from trainwarden.api.job_status import ChosenAccelerator, Target
from trainwarden.api.meta import Key
from trainwarden.api.names import UID_LABEL
from trainwarden.decisions.placement.groups import Fleet, NodeGroup, Option, Survey, survey
from trainwarden.decisions.placement.hardware import terms_for_unseen_nodes
from trainwarden.decisions.placement.shortage import describe_shortage
from trainwarden.decisions.scheduling import copies_that_fit, less
from trainwarden.model.cluster import Node, Pod, Resources


@dataclass(frozen=True)
class GpuRequest:
    """What a job needs. Equal asks are answered from one survey of the fleet."""

    digest: str  # of `options`
    options: tuple[Option, ...] = field(compare=False)
    workers: int = 1
    one_node: bool = False
    shunned: frozenset[str] = frozenset()  # nodes to use only if it could never run otherwise


@dataclass(frozen=True)
class PendingJob:
    key: Key
    uid: str
    since: float
    ask: GpuRequest
    target: Target | None = None  # of its Job, if it has one
    unbound: int = 0  # pods of that Job that have no node yet
    refused: bool = False  # the scheduler has found no node for one of them
    doubted: bool = False  # for so long that our own count must be missing something
    queued: bool = False  # Kueue decides when it runs
    resting: bool = False  # it has given its GPUs back


@dataclass(frozen=True)
class Allocation:
    target: Target
    accelerator: ChosenAccelerator
    fits: bool
    shortage: str = ""
    hopeless: bool = False  # no known node or pool could ever supply it
    behind: Key | None = None  # it must not have pods until that job has started


@dataclass(frozen=True)
class _Claim:
    holder: PendingJob
    group: NodeGroup
    nodes: frozenset[str]
    hopeless: bool  # then it may wait for ever, so it holds up only others like it


def allot(fleet: Fleet, contenders: Iterable[PendingJob]) -> dict[Key, Allocation]:
    """An allotment for each contender, except those whose pods the scheduler is binding just now."""
    ledger = _Ledger(fleet)
    waiting = []
    for contender in sorted(contenders, key=lambda contender: (contender.since, contender.key)):
        if contender.target and not contender.refused:
            ledger.reserve(contender, contender.target)
        else:
            waiting.append(contender)
    return {contender.key: ledger.serve(contender) for contender in waiting}


class _Ledger:
    """What is free on each node, as the jobs in line take their shares."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._free: dict[str, Resources] = {node.name: node.allocatable for node in fleet.nodes}
        # What would be free once all work that ends by itself has ended.
        self._eventually_free = dict(self._free)
        self._pods_of: dict[tuple[str, str], list[Pod]] = {}  # by a job's namespace and UID
        self._surveys: dict[tuple[str, int], list[Survey]] = {}
        self._open: dict[int, deque[Node]] = {}  # by the id of their group
        self._claims: list[_Claim] = []
        self._shortages: dict[tuple[GpuRequest, bool], Allocation] = {}
        for pod in fleet.pods:
            if pod.node in self._free and not pod.finished:
                self._take(pod.node, pod.demand.requests)
                if pod.training_job:
                    job = pod.meta.namespace, pod.meta.labels.get(UID_LABEL, "")
                    self._pods_of.setdefault(job, []).append(pod)
                if not (pod.meta.deleted or (pod.meta.owner and pod.meta.owner.kind == "Job")):
                    self._eventually_free[pod.node] = less(
                        self._eventually_free[pod.node], pod.demand.requests
                    )

    def reserve(self, contender: PendingJob, target: Target) -> None:
        for group in self._groups(contender.ask):
            if _is_target(group, target):
                nodes = (node for node in self._unfilled(group) if node.name not in target.avoid_nodes)
                for name, copies in self._pack(group, nodes, contender.unbound, self._free).items():
                    self._take(name, group.option.demand.requests, copies)

    def serve(self, contender: PendingJob) -> Allocation:
        own_pods = self._pods_of.get((contender.key[0], contender.uid), [])
        # Free GPUs only get fewer in a round, so what did not fit once does not fit again.
        alike = (contender.ask, contender.resting)
        known = None if own_pods else self._shortages.get(alike)
        if known:
            return self._in_turn(contender, known, lay_claim=False)
        # Its own pods would make way if it moved.
        free = dict(self._free) if own_pods else self._free
        for pod in own_pods:
            free[pod.node] = less(free[pod.node], pod.demand.requests, -1)
        if fitting := self._fit(contender, free):
            return fitting
        shortage = self._shortages[alike] = self._shortage(contender.ask, free)
        return self._in_turn(contender, shortage, lay_claim=True, free=free)

    def _fit(self, contender: PendingJob, free: Mapping[str, Resources]) -> Allocation | None:
        ask, current = contender.ask, contender.target
        groups = self._groups(ask)
        if current:
            # The scheduler is about to bind it where it is; unless it has failed to for a while.
            groups = sorted(groups, key=lambda group: _is_target(group, current) == contender.doubted)
        claims = [] if contender.queued else [claim for claim in self._claims if not claim.hopeless]
        claimed = {name for claim in claims for name in claim.nodes}
        for group in groups:
            avoid = self._avoided(ask, group)
            if claimed:
                avoid |= claimed & {node.name for node in group.ready}
            candidates = self._unfilled(group) if free is self._free else group.ready
            nodes = (node for node in candidates if node.name not in avoid)
            packing = self._pack(group, nodes, ask.workers, free, ask.one_node)
            if sum(packing.values()) < ask.workers:
                continue
            for name, copies in packing.items():
                # Other jobs may not count on its own pods' GPUs until those pods are gone.
                left = less(free[name], group.option.demand.requests, copies)
                self._free[name] = {key: min(amount, left[key]) for key, amount in self._free[name].items()}
            stays = current and _is_target(group, current) and not packing.keys() & set(current.avoid_nodes)
            target = current if current and stays else _target(ask, group, avoid)
            return Allocation(target, _accelerator(group), fits=True)
        return None

    def _shortage(self, ask: GpuRequest, free: Mapping[str, Resources]) -> Allocation:
        surveys, groups = self._surveyed(ask), self._groups(ask)
        able = next((group for group in groups if _could_hold(ask, group, group.ready + group.later)), None)
        able = able or next((g for g in groups if _could_hold(ask, g, g.ready + g.later + g.down)), None)
        # An autoscaler that we do not know of may still add nodes, so it is shown the first choice.
        first = surveys[0].option
        unseen = NodeGroup(first, None, terms_for_unseen_nodes(first.accelerator, ask.workers))
        group = able or next(iter(groups), unseen)
        words = ". Or it ".join(describe_shortage(each, ask.workers, free) for each in surveys)
        target = _target(ask, group, self._avoided(ask, group))
        return Allocation(target, _accelerator(group), fits=False, shortage=words, hopeless=not able)

    def _in_turn(
        self, contender: PendingJob, short: Allocation, *, lay_claim: bool, free: Mapping[str, Resources] = {}
    ) -> Allocation:
        if contender.queued:
            return short
        ask = contender.ask
        unseen = NodeGroup(ask.options[0], None, short.target.node_terms)
        group = next((group for group in self._groups(ask) if _is_target(group, short.target)), unseen)
        for claim in self._claims:
            if (short.hopeless or not claim.hopeless) and _would_hinder(group, claim):
                return Allocation(
                    short.target, short.accelerator, False, short.shortage, short.hopeless, claim.holder.key
                )
        if lay_claim:
            nodes = [node for node in group.ready if node.name not in short.target.avoid_nodes]
            resource = group.option.accelerator.resource or "cpu"
            nodes.sort(key=lambda node: (-free[node.name].get(resource, 0), node.name))
            packing = self._pack(group, nodes, ask.workers, self._eventually_free, ask.one_node)
            # While it rests, it holds the line only if waiting is sure to get it its GPUs.
            if not contender.resting or sum(packing.values()) == ask.workers:
                self._claims.append(_Claim(contender, group, frozenset(packing), short.hopeless))
        return short

    def _avoided(self, ask: GpuRequest, group: NodeGroup) -> set[str]:
        unhealthy = {
            name for each in self._surveyed(ask) if each.option is group.option for name in each.unhealthy
        }
        if not ask.shunned:
            return unhealthy
        elsewhere = any(
            _could_hold(
                ask, other, [node for node in other.ready + other.later if node.name not in ask.shunned]
            )
            for other in self._groups(ask)
        )
        return unhealthy | (ask.shunned if elsewhere else set())

    def _surveyed(self, ask: GpuRequest) -> list[Survey]:
        key = ask.digest, min(ask.workers, 2)
        if key not in self._surveys:
            self._surveys[key] = [survey(option, ask.workers, self._fleet) for option in ask.options]
        return self._surveys[key]

    def _groups(self, ask: GpuRequest) -> list[NodeGroup]:
        return [group for each in self._surveyed(ask) for group in each.groups]

    def _unfilled(self, group: NodeGroup) -> Iterable[Node]:
        """Its ready nodes from the first with room. They fill in order, so no job looks at all again."""
        if id(group) not in self._open:
            self._open[id(group)] = deque(group.ready)
        nodes = self._open[id(group)]
        while nodes and not copies_that_fit(group.option.demand.requests, self._free[nodes[0].name], 1):
            nodes.popleft()
        return nodes

    def _take(self, node: str, requests: Resources, copies: int = 1) -> None:
        self._free[node] = less(self._free[node], requests, copies)

    @staticmethod
    def _pack(
        group: NodeGroup,
        nodes: Iterable[Node],
        workers: int,
        free: Mapping[str, Resources],
        one_node: bool = False,
    ) -> dict[str, int]:
        """Workers by node, for as many as fit."""
        packing: dict[str, int] = {}
        left = workers
        for node in nodes:
            copies = copies_that_fit(group.option.demand.requests, free[node.name], left)
            if copies and (copies == workers or not one_node):
                packing[node.name] = copies
                left -= copies
                if not left:
                    break
        return packing


def _could_hold(ask: GpuRequest, group: NodeGroup, nodes: Sequence[Node]) -> bool:
    requests = group.option.demand.requests
    # A node that does not exist yet may state nothing but its GPUs.
    sizes = [copies_that_fit(requests, {**requests, **node.allocatable}, ask.workers) for node in nodes]
    return (max(sizes, default=0) if ask.one_node else sum(sizes)) >= ask.workers


def _would_hinder(group: NodeGroup, claim: _Claim) -> bool:
    """Whether pending pods for `group` could take what an older job is waiting for."""
    theirs, ours = claim.group.option, group.option
    resource = theirs.accelerator.resource
    if claim.holder.ask.workers == 1 and theirs.demand.requests.get(resource or "cpu", 0) <= (
        ours.demand.requests.get(resource or "cpu", 0)
    ):
        return False  # it can use any opening that we could, and the scheduler tries it first
    if any(node.name in claim.nodes for node in group.ready):
        return True
    awaits_new_nodes = bool(claim.group.later) or not claim.group.ready
    return awaits_new_nodes and resource == ours.accelerator.resource and claim.group.terms == group.terms


def _is_target(group: NodeGroup, target: Target) -> bool:
    return group.option.choice == target.choice and group.terms == target.node_terms


def _target(ask: GpuRequest, group: NodeGroup, avoid: Iterable[str]) -> Target:
    return Target(
        choice=group.option.choice, node_terms=group.terms, avoid_nodes=sorted(avoid), one_node=ask.one_node
    )


def _accelerator(group: NodeGroup) -> ChosenAccelerator:
    return ChosenAccelerator(vendor=group.option.accelerator.vendor, model=group.model)
