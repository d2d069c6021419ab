"""Which nodes must be started or added for pending pods, once those that are on or coming are full."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from trainwarden.api.names import TEMPLATE_ANNOTATION
from trainwarden.api.vendors import GPU_RESOURCES, PRODUCT_LABELS
from trainwarden.decisions.placement.hardware import is_model
from trainwarden.decisions.pool.shape import new_node, new_nodes, when_started
from trainwarden.decisions.pool.snapshot import START_TIMEOUT, PoolSnapshot, in_service
from trainwarden.decisions.scheduling import admits, copies_that_fit, lasting_taints, less
from trainwarden.model.cluster import Demand, Node, Pod, Resources
from trainwarden.model.gpu_types import GpuFilter, gpu_type
from trainwarden.model.power import Stage, power_state_of

_REBOOT_SECONDS = 5 * 60
_SCHEDULER_RETRY = 60  # after a node changes, the scheduler has tried every waiting pod again by then


@dataclass(frozen=True, slots=True)
class PendingPods:
    """Pods that ask for the same."""

    first: Pod
    unschedulable: int  # how many the scheduler has tried, and found no node for


@dataclass(frozen=True, slots=True)
class NodeNeeds:
    pending: list[PendingPods]
    to_start: Mapping[str, Pod | None]  # nodes that are off, and the pod that needs each (None: minNodes)
    to_add: list[Pod | None]  # likewise, one entry for each new machine
    beyond_max: Pod | None  # a pod that gets no node because of maxNodes

    def wanted_by(self, node: Node) -> Pod | None:
        pods = (group.first for group in self.pending)
        return next((pod for pod in pods if _copies(pod.demand, node, node.allocatable, 1)), None)


@dataclass(frozen=True, slots=True)
class _Capacity:
    node: Node
    free: Resources
    long_empty: bool = False  # so the scheduler has had every chance to fill it


def node_needs(snapshot: PoolSnapshot) -> NodeNeeds:
    pending, keeps = _pending(snapshot), snapshot.pool.keeps_nodes
    groups = [group for group in pending if group.unschedulable and group.first.demand.gpus]
    capacities = list(_capacities(snapshot)) if groups else []
    size, powered_off = pool_size(snapshot), _powered_off(snapshot)
    limit = 10_000 if snapshot.pool.max_nodes is None else snapshot.pool.max_nodes - size
    offered = powered_off if keeps else new_nodes(snapshot, 1)
    wanted: list[tuple[str, Pod | None]] = []  # nodes to start or add, and for whom
    beyond_max = None
    for node, pod in _bound_while_off(snapshot, powered_off):
        if len(wanted) >= limit:
            beyond_max = beyond_max or pod
            continue
        offered.remove(node)
        wanted.append((node.name, pod))
        capacities.append(_Capacity(node, snapshot.free_on(node)))
    for group in groups:
        pod, demand = group.first, group.first.demand
        broken = _broken_node(capacities, pod, snapshot.now)
        capacities, left = _fill(capacities, demand, group.unschedulable, broken)
        while left and (fit := next((n for n in offered if _copies(demand, n, n.allocatable, 1)), None)):
            if len(wanted) >= limit:
                beyond_max = beyond_max or pod
                break
            if keeps:
                offered.remove(fit)
            wanted.append((fit.name, pod))
            added, left = _fill([_Capacity(fit, fit.allocatable)], demand, left)
            capacities += added
    # Should the replacements be dead too, the pool stops at twice its minimum.
    dead = sum(_is_dead(node, snapshot.now) for node in snapshot.members)
    alive = size - (dead if keeps else min(dead, snapshot.pool.min_nodes))
    short = max(0, min(snapshot.pool.min_nodes - alive, limit) - len(wanted))
    if keeps:
        wanted += [(node.name, None) for node in offered[:short]]
        return NodeNeeds(pending, dict(wanted), [], beyond_max)
    return NodeNeeds(pending, {}, [pod for _, pod in wanted] + [None] * short, beyond_max)


def _fill(
    capacities: list[_Capacity], demand: Demand, left: int, skip: _Capacity | None = None
) -> tuple[list[_Capacity], int]:
    """What remains of the capacities, and how many of `left` pods, once as many as fit are placed."""
    remaining = []
    for each in capacities:
        taken = _copies(demand, each.node, each.free, left) if left and each is not skip else 0
        if taken:
            each = replace(each, free=less(each.free, _requests_on(each.node, demand, each.free), taken))
        remaining.append(each)
        left -= taken
    return remaining, left


def _bound_while_off(snapshot: PoolSnapshot, powered_off: list[Node]) -> list[tuple[Node, Pod]]:
    """A pod that names its node, or tolerates every taint, is bound to it though it is off."""
    waiting = (pod for pod in snapshot.pods if not (pod.finished or pod.meta.deleted or pod.belongs_to_node))
    by_node = {pod.node: pod for pod in waiting} if powered_off else {}
    return [(node, by_node[node.name]) for node in powered_off if node.name in by_node]


def _is_dead(node: Node, now: float) -> bool:
    """We did not turn it off, and yet it has been unusable for longer than a reboot takes."""
    if node.is_scaled_down or (node.ready and node.gpus) or now - node.meta.created < START_TIMEOUT:
        return False
    return now - node.ready_changed > (START_TIMEOUT if node.ready else _REBOOT_SECONDS)


def _broken_node(capacities: list[_Capacity], pod: Pod, now: float) -> _Capacity | None:
    """One empty node that the pod is not scheduled to may be broken. With two, the pod is the problem."""
    unused = [each for each in capacities if each.long_empty and _copies(pod.demand, each.node, each.free, 1)]
    return unused[0] if len(unused) == 1 and now - pod.meta.created > 2 * _SCHEDULER_RETRY else None


def pool_size(snapshot: PoolSnapshot) -> int:
    """The machines that are on, or on their way."""
    if snapshot.pool.keeps_nodes or not snapshot.inventory:
        states = (power_state_of(node) for node in snapshot.members)
        return sum(not power or power.stage in (Stage.DRAINING, Stage.STARTING) for power in states)
    return max(snapshot.inventory.size, snapshot.growth.size if snapshot.growth else 0)


def _pending(snapshot: PoolSnapshot) -> list[PendingPods]:
    alike = defaultdict(list)
    for pod in snapshot.pods:
        # No node helps a pod whose claim is missing or unbound.
        stuck = pod.gates or pod.meta.deleted or "persistentvolumeclaim" in pod.unschedulable.lower()
        if not (pod.node or stuck or pod.devices) and pod.wants_gpus:
            alike[repr(pod.demand)].append(pod)
    groups = []
    for pods in alike.values():
        first = min(pods, key=lambda pod: (pod.meta.created, pod.meta.key))
        groups.append(PendingPods(first, sum(bool(pod.unschedulable) for pod in pods)))
    return sorted(groups, key=lambda group: (-sum(group.first.demand.gpus.values()), group.first.meta.key))


def _capacities(snapshot: PoolSnapshot) -> Iterator[_Capacity]:
    """Where pending pods will go with no further help."""
    members = {node.name for node in snapshot.members}
    for node in snapshot.cluster:
        power, held = power_state_of(node), snapshot.is_held(node)
        changed = max(snapshot.last_held(node.name), node.ready_changed)
        # One that was told to start before it went down may stay cordoned for long.
        booting = power and power.stage is Stage.STARTING and power.went_down
        if power and power.monitor and (booting or power.stage is Stage.DRAINING):
            yield _Capacity(back := when_started(node, power), back.allocatable)
        elif node.name in members and not held and (in_service(node) or is_joining(node, snapshot.now)):
            up_for = snapshot.now - max(node.ready_changed, node.meta.created)
            long_empty = up_for > START_TIMEOUT and snapshot.now - changed > _SCHEDULER_RETRY
            yield _Capacity(like := _with_new_node_shape(snapshot, node), like.allocatable, long_empty)
        elif in_service(node) and node.gpus and snapshot.now - changed < _SCHEDULER_RETRY:
            # After that, a pod that seems to fit but stays away lacks what we do not count, such as CPU.
            yield _Capacity(node, snapshot.free_on(node))
    for node in [*snapshot.expected_nodes, *requested_nodes(snapshot)]:
        yield _Capacity(node, node.allocatable)


def is_joining(node: Node, now: float) -> bool:
    """New, and still joining or installing its drivers."""
    young = now - node.meta.created < START_TIMEOUT
    return young and not (node.gpus or node.unschedulable or node.is_scaled_down)


def _with_new_node_shape(snapshot: PoolSnapshot, node: Node) -> Node:
    if snapshot.pool.keeps_nodes or not (new := new_node(snapshot, node.name)):
        return node
    labels = {**node.meta.labels, **new.meta.labels}
    return replace(new, meta=replace(new.meta, labels=labels))


def requested_nodes(snapshot: PoolSnapshot) -> list[Node]:
    """Machines that the cloud has been asked for, and that have no Node yet."""
    if not snapshot.inventory or snapshot.pool.keeps_nodes:
        return []
    return new_nodes(snapshot, snapshot.inventory.starting + pool_size(snapshot) - snapshot.inventory.size)


def _powered_off(snapshot: PoolSnapshot) -> list[Node]:
    """Those that can be powered on: first the ones that are already down, and the smallest."""
    if not snapshot.pool.keeps_nodes:
        return []
    scaled_down = snapshot.in_stage(Stage.OFF, Stage.STOPPING)
    scaled_down.sort(
        key=lambda pair: (pair[1].stage is not Stage.OFF, sum(pair[1].gpus.values()), pair[0].name)
    )
    return [
        when_started(node, power) for node, power in scaled_down if not snapshot.paused(("start", node.name))
    ]


def _copies(demand: Demand, node: Node, free: Resources, at_most: int) -> int:
    fitting = copies_that_fit(_requests_on(node, demand, free), free, at_most)
    return fitting if fitting and admits(node, demand, lasting_taints(node)) else 0


def _requests_on(node: Node, demand: Demand, free: Resources) -> Resources:
    """With each request that DRA devices could serve under the name of the node's most plentiful ones."""
    if not demand.gpu_filters:
        return demand.requests
    requests = dict(demand.requests)
    for name, wanted in demand.gpu_filters:
        if suitable := [each for each in node.gpus if _could_serve(node, each, wanted)]:
            best, amount = max(suitable, key=lambda each: free.get(each, 0)), requests.pop(name)
            requests[best] = requests.get(best, 0) + amount
        elif gpu_type(name):
            return {name: math.inf}  # it may have the product, but with too little memory
    return requests


def _could_serve(node: Node, resource: str, wanted: GpuFilter) -> bool:
    if offered := gpu_type(resource):
        return wanted.accepts(offered, node.gpu_memory.get(resource))
    # A `nodeTemplate` does not say how its nodes will offer their GPUs.
    vendor = wanted.driver.vendor
    model = node.meta.labels.get(PRODUCT_LABELS[vendor])
    is_whole = resource == GPU_RESOURCES[vendor] and not (wanted.sliced or wanted.profile)
    is_that_model = not (model and wanted.product) or is_model(model, wanted.product)
    return TEMPLATE_ANNOTATION in node.meta.annotations and is_whole and is_that_model
