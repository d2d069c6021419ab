"""The queue of pending jobs: allocates free GPUs to them, oldest first.

The scheduler binds pods one at a time, so two large jobs could each get half of their GPUs, and small jobs
could take every GPU as it comes free. So the oldest job that does not fit reserves the nodes with the most
free GPUs. Younger jobs run on other nodes, or wait without pods.
"""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from trainwarden.api.job_status import ChosenAccelerator, Target
from trainwarden.api.meta import Key
from trainwarden.api.names import UID_LABEL
from trainwarden.decisions.placement.groups import Candidates, Fleet, NodeGroup, Option, find_candidates
from trainwarden.decisions.placement.hardware import terms_for_unseen_nodes
from trainwarden.decisions.placement.shortage import describe_shortage
from trainwarden.decisions.scheduling import copies_that_fit, less
from trainwarden.model.cluster import Node, Pod, Resources

_Free = Mapping[str, Resources]  # by node


@dataclass(frozen=True)
class GpuRequest:
    """What a job needs. Jobs with equal requests share one search for nodes."""

    digest: str  # of `options`
    options: tuple[Option, ...] = field(compare=False)
    workers: int = 1
    one_node: bool = False
    suspect_nodes: frozenset[str] = frozenset()  # nodes to avoid, unless it could never run without them


@dataclass(frozen=True)
class PendingJob:
    key: Key
    uid: str
    since: float
    request: GpuRequest
    target: Target | None = None  # of its Job, if it has one
    unbound_pods: int = 0  # pods of that Job that have no node yet
    unschedulable: bool = False  # one of them is unschedulable
    unschedulable_too_long: bool = False  # for so long that our count of free GPUs must be wrong
    uses_kueue: bool = False  # Kueue decides when it runs
    backing_off: bool = False  # it has released its GPUs, and is backing off


@dataclass(frozen=True)
class Allocation:
    target: Target
    accelerator: ChosenAccelerator
    fits: bool
    shortage: str = ""
    unsatisfiable: bool = False  # no known node or pool could ever run it
    blocked_by: Key | None = None  # it must not have pods until that job has started


@dataclass(frozen=True)
class _Reservation:
    """The nodes that an older job is waiting for."""

    job: PendingJob
    group: NodeGroup
    nodes: frozenset[str]
    unsatisfiable: bool  # then it may wait for ever, so it blocks only other unsatisfiable jobs


def allocate(fleet: Fleet, jobs: Iterable[PendingJob]) -> dict[Key, Allocation]:
    """An allocation for each job, except those whose pods the scheduler is binding right now."""
    allocator = _Allocator(fleet)
    queue = []
    for job in sorted(jobs, key=lambda job: (job.since, job.key)):
        if job.target and not job.unschedulable:
            allocator.assume_bound(job, job.target)
        else:
            queue.append(job)
    return {job.key: allocator.allocate(job) for job in queue}


class _Allocator:
    """Tracks what is free and what is reserved, during one pass over the queue."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._free: dict[str, Resources] = {node.name: node.allocatable for node in fleet.nodes}
        # What will be free once all terminating pods and all Jobs have ended.
        self._free_later = dict(self._free)
        self._pods_of: dict[tuple[str, str], list[Pod]] = {}  # by a job's namespace and UID
        self._reservations: list[_Reservation] = []
        # Caches, so that a long queue does not cost a scan of all nodes for each job.
        self._searches: dict[tuple[str, int], list[Candidates]] = {}
        self._not_full: dict[int, deque[Node]] = {}  # by the id of their group
        self._shortages: dict[tuple[GpuRequest, bool], Allocation] = {}
        for pod in fleet.pods:
            if pod.node in self._free and not pod.finished:
                self._free[pod.node] = less(self._free[pod.node], pod.demand.requests)
                if pod.training_job:
                    job = pod.meta.namespace, pod.meta.labels.get(UID_LABEL, "")
                    self._pods_of.setdefault(job, []).append(pod)
                if not (pod.meta.deleted or (pod.meta.owner and pod.meta.owner.kind == "Job")):
                    self._free_later[pod.node] = less(self._free_later[pod.node], pod.demand.requests)

    def assume_bound(self, job: PendingJob, target: Target) -> None:
        """Counts the job's unbound pods as if they had their nodes."""
        for group in self._groups(job.request):
            if _is_target(group, target):
                nodes = (node for node in self._skip_full(group) if node.name not in target.avoid_nodes)
                for name, copies in _pack(group, nodes, job.unbound_pods, self._free).items():
                    self._free[name] = less(self._free[name], group.option.demand.requests, copies)

    def allocate(self, job: PendingJob) -> Allocation:
        """Takes the job's GPUs if it fits. If not, it queues behind an older job, or reserves nodes."""
        own_pods = self._pods_of.get((job.key[0], job.uid), [])
        # Free GPUs only decrease during a pass, so a request that did not fit once does not fit again.
        if not own_pods and (known := self._shortages.get((job.request, job.backing_off))):
            return replace(known, blocked_by=self._blocked_by(job, known))
        # Its own pods would be deleted if it moved.
        free = dict(self._free) if own_pods else self._free
        for pod in own_pods:
            free[pod.node] = less(free[pod.node], pod.demand.requests, -1)
        if fit := self._find_fit(job, free):
            group, packing, target = fit
            for name, copies in packing.items():
                # Other jobs must not count on its own pods' GPUs until those pods are gone.
                left = less(free[name], group.option.demand.requests, copies)
                self._free[name] = {key: min(amount, left[key]) for key, amount in self._free[name].items()}
            return Allocation(target, _accelerator(group), fits=True)
        shortage = self._shortages[job.request, job.backing_off] = self._shortage(job.request, free)
        if older := self._blocked_by(job, shortage):
            return replace(shortage, blocked_by=older)
        if not job.uses_kueue:
            self._reserve(job, shortage, free)
        return shortage

    def _find_fit(self, job: PendingJob, free: _Free) -> tuple[NodeGroup, dict[str, int], Target] | None:
        """The first group with room for all workers, the workers on each node, and the Job's target."""
        request, current = job.request, job.target
        groups = self._groups(request)
        if current:
            # Its current target comes first, or last if the scheduler has refused that for a while.
            groups = sorted(
                groups, key=lambda group: _is_target(group, current) == job.unschedulable_too_long
            )
        reservations = [] if job.uses_kueue else self._reservations
        reserved = {name for each in reservations if not each.unsatisfiable for name in each.nodes}
        for group in groups:
            avoid = self._nodes_to_avoid(request, group)
            if reserved:
                avoid |= reserved & {node.name for node in group.ready}
            usable = self._skip_full(group) if free is self._free else group.ready
            nodes = (node for node in usable if node.name not in avoid)
            packing = _pack(group, nodes, request.workers, free, request.one_node)
            if sum(packing.values()) < request.workers:
                continue
            if current and _is_target(group, current) and packing.keys().isdisjoint(current.avoid_nodes):
                return group, packing, current
            return group, packing, _target(request, group, avoid)
        return None

    def _shortage(self, request: GpuRequest, free: _Free) -> Allocation:
        """For a request that does not fit: the group to wait for, and a message that says what is missing."""
        candidates, groups = self._candidates(request), self._groups(request)
        able = next((g for g in groups if _could_hold(request, g, g.ready + g.startable)), None)
        able = able or next((g for g in groups if _could_hold(request, g, g.nodes)), None)
        # An autoscaler that we do not know of may still add nodes, so the pods ask for the first choice.
        first = candidates[0].option
        unseen = NodeGroup(first, None, terms_for_unseen_nodes(first.accelerator, request.workers))
        group = able or next(iter(groups), unseen)
        message = ". Or it ".join(describe_shortage(each, request.workers, free) for each in candidates)
        target = _target(request, group, self._nodes_to_avoid(request, group))
        return Allocation(target, _accelerator(group), fits=False, shortage=message, unsatisfiable=not able)

    def _blocked_by(self, job: PendingJob, shortage: Allocation) -> Key | None:
        """The older job whose reservation this job's pods could take."""
        if job.uses_kueue:
            return None
        group = self._group_of(job.request, shortage.target)
        binding = (each for each in self._reservations if shortage.unsatisfiable or not each.unsatisfiable)
        return next((each.job.key for each in binding if _competes(group, each)), None)

    def _reserve(self, job: PendingJob, shortage: Allocation, free: _Free) -> None:
        group = self._group_of(job.request, shortage.target)
        nodes = [node for node in group.ready if node.name not in shortage.target.avoid_nodes]
        resource = group.option.accelerator.resource or "cpu"
        nodes.sort(key=lambda node: (-free[node.name].get(resource, 0), node.name))
        packing = _pack(group, nodes, job.request.workers, self._free_later, job.request.one_node)
        # A job that is backing off blocks others only if waiting is sure to get it its GPUs.
        if not job.backing_off or sum(packing.values()) == job.request.workers:
            self._reservations.append(_Reservation(job, group, frozenset(packing), shortage.unsatisfiable))

    def _nodes_to_avoid(self, request: GpuRequest, group: NodeGroup) -> set[str]:
        unhealthy = next(each.unhealthy for each in self._candidates(request) if each.option is group.option)
        suspects = request.suspect_nodes
        fits_elsewhere = suspects and any(
            _could_hold(request, g, [node for node in g.ready + g.startable if node.name not in suspects])
            for g in self._groups(request)
        )
        return {*unhealthy, *(suspects if fits_elsewhere else ())}

    def _candidates(self, request: GpuRequest) -> list[Candidates]:
        key = request.digest, min(request.workers, 2)
        if key not in self._searches:
            self._searches[key] = [find_candidates(o, request.workers, self._fleet) for o in request.options]
        return self._searches[key]

    def _groups(self, request: GpuRequest) -> list[NodeGroup]:
        return [group for each in self._candidates(request) for group in each.groups]

    def _group_of(self, request: GpuRequest, target: Target) -> NodeGroup:
        unseen = NodeGroup(request.options[0], None, target.node_terms)
        return next((group for group in self._groups(request) if _is_target(group, target)), unseen)

    def _skip_full(self, group: NodeGroup) -> Iterable[Node]:
        """Its ready nodes, from the first with room. Nodes fill in order, so a full one is checked once."""
        if id(group) not in self._not_full:
            self._not_full[id(group)] = deque(group.ready)
        nodes = self._not_full[id(group)]
        while nodes and not copies_that_fit(group.option.demand.requests, self._free[nodes[0].name], 1):
            nodes.popleft()
        return nodes


def _pack(
    group: NodeGroup, nodes: Iterable[Node], workers: int, free: _Free, one_node: bool = False
) -> dict[str, int]:
    """The number of workers on each node, for as many as fit."""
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


def _could_hold(request: GpuRequest, group: NodeGroup, nodes: Sequence[Node]) -> bool:
    """Whether all workers would fit if the nodes were empty."""
    needs = group.option.demand.requests
    # A node that does not exist yet may list nothing but its GPUs.
    sizes = [copies_that_fit(needs, {**needs, **node.allocatable}, request.workers) for node in nodes]
    return (max(sizes, default=0) if request.one_node else sum(sizes)) >= request.workers


def _competes(group: NodeGroup, older: _Reservation) -> bool:
    """Whether pending pods for `group` could take what an older job is waiting for."""
    theirs, ours = older.group.option, group.option
    resource = theirs.accelerator.resource
    their_size, our_size = (each.demand.requests.get(resource or "cpu", 0) for each in (theirs, ours))
    if older.job.request.workers == 1 and their_size <= our_size:
        return False  # it fits wherever we would, and the scheduler tries it first
    if any(node.name in older.nodes for node in group.ready):
        return True
    awaits_new_nodes = bool(older.group.startable) or not older.group.ready
    return awaits_new_nodes and resource == ours.accelerator.resource and older.group.terms == group.terms


def _is_target(group: NodeGroup, target: Target) -> bool:
    return group.option.choice == target.choice and group.terms == target.node_terms


def _target(request: GpuRequest, group: NodeGroup, avoid: Iterable[str]) -> Target:
    choice = group.option.choice
    return Target(choice=choice, node_terms=group.terms, avoid_nodes=sorted(avoid), one_node=request.one_node)


def _accelerator(group: NodeGroup) -> ChosenAccelerator:
    return ChosenAccelerator(vendor=group.option.accelerator.vendor, model=group.model)
