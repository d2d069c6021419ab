"""Which nodes the pods that wait for GPUs need, once those that are on or coming have been filled."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from trainwarden.decisions.pool.shape import new_node, once_back
from trainwarden.decisions.pool.snapshot import START_TIMEOUT, PoolSnapshot, in_service
from trainwarden.decisions.scheduling import (
    barring_taints,
    copies_that_fit,
    free_on,
    lasting_taints,
    less,
    selects,
)
from trainwarden.model.cluster import Demand, Node, Pod, Resources
from trainwarden.model.power import Stage, mark_of

_REBOOT = 5 * 60
_SCHEDULER_PATIENCE = 60  # after a node changes, the scheduler has tried every waiting pod again by then


@dataclass(slots=True)
class PendingPods:
    """Pods that ask for the same."""

    first: Pod
    refused: int = 0  # those that the scheduler has tried, and found no node for


@dataclass(slots=True)
class Need:
    waiting: list[PendingPods]
    wake: dict[str, Pod | None] = field(default_factory=dict)  # parked nodes, and for whom (None: minNodes)
    add: list[Pod | None] = field(default_factory=list)  # likewise, one entry for each new machine
    beyond_max: Pod | None = None

    def wanted_by(self, node: Node) -> Pod | None:
        pods = (group.first for group in self.waiting)
        return next((pod for pod in pods if _copies(pod.demand, node, node.allocatable, 1)), None)


@dataclass(slots=True)
class _Room:
    node: Node
    free: Resources
    long_empty: bool = False  # so the scheduler has had every chance to fill it


def need_of(view: PoolSnapshot) -> Need:
    need = Need(_waiting(view))
    refused = [group for group in need.waiting if group.refused and group.first.demand.gpus]
    rooms = list(_rooms(view)) if refused else []
    size = pool_size(view)
    limit = view.pool.max_nodes if view.pool.max_nodes is not None else size + 10_000
    asleep = _asleep(view)

    def open_room(pod: Pod | None) -> _Room | None:
        demand = pod.demand if pod else Demand()
        offer = asleep if view.pool.keeps_nodes else filter(None, [new_node(view, "new")])
        node = next((node for node in offer if not pod or _copies(demand, node, node.allocatable, 1)), None)
        if node is None and (pod or view.pool.keeps_nodes):
            return None
        if size + len(need.wake) + len(need.add) >= limit:
            need.beyond_max = need.beyond_max or pod
            return None
        if node and view.pool.keeps_nodes:
            asleep.remove(node)
            need.wake[node.name] = pod
        else:
            need.add.append(pod)
        return _Room(node, node.allocatable) if node else None

    for node, pod in _bound_while_off(view, asleep):
        if size + len(need.wake) >= limit:
            need.beyond_max = need.beyond_max or pod
            continue
        asleep.remove(node)
        need.wake[node.name] = pod
        rooms.append(_Room(node, free_on(node, view.holders.get(node.name, ()))))
    for group in refused:
        left = group.refused
        for room in _worth_waiting_for(rooms, group.first, view.now):
            left -= _take(room, group.first.demand, left) if left else 0
        while left and (opened := open_room(group.first)):
            left -= _take(opened, group.first.demand, left)
            rooms.append(opened)
    # Should the replacements be dead too, the pool stops at twice its minimum.
    dead = sum(_is_dead(node, view.now) for node in view.members)
    alive = size - (dead if view.pool.keeps_nodes else min(dead, view.pool.min_nodes))
    for _ in range(view.pool.min_nodes - alive - len(need.wake) - len(need.add)):
        open_room(None)
    return need


def _bound_while_off(view: PoolSnapshot, asleep: list[Node]) -> list[tuple[Node, Pod]]:
    """A pod that names its node, or tolerates every taint, is bound to it though it is off."""
    waiting = (pod for pod in view.pods if not (pod.finished or pod.meta.deleted or pod.belongs_to_node))
    by_node = {pod.node: pod for pod in waiting} if asleep else {}
    return [(node, by_node[node.name]) for node in asleep if node.name in by_node]


def _is_dead(node: Node, now: float) -> bool:
    """It is not off by our doing, and yet has been of no use for longer than a reboot takes."""
    if node.parked or (node.ready and node.gpus) or now - node.meta.created < START_TIMEOUT:
        return False
    return now - node.ready_changed > (START_TIMEOUT if node.ready else _REBOOT)


def _worth_waiting_for(rooms: list[_Room], pod: Pod, now: float) -> list[_Room]:
    """One empty node that will not take a pod may be at fault. If two will not, a third is of no use."""
    unwilling = [room for room in rooms if room.long_empty and _copies(pod.demand, room.node, room.free, 1)]
    if len(unwilling) == 1 and now - pod.meta.created > 2 * _SCHEDULER_PATIENCE:
        return [room for room in rooms if room is not unwilling[0]]
    return rooms


def pool_size(view: PoolSnapshot) -> int:
    """The machines that are on, or on their way."""
    if view.pool.keeps_nodes or not view.inventory:
        marks = (mark_of(node) for node in view.members)
        return sum(not mark or mark.stage in (Stage.DRAINING, Stage.STARTING) for mark in marks)
    return max(view.inventory.size, view.growth.size if view.growth else 0)


def _waiting(view: PoolSnapshot) -> list[PendingPods]:
    groups: dict[str, PendingPods] = {}
    for pod in view.pods:
        # No node helps a pod whose claim is missing or unbound.
        stuck = pod.gated or pod.meta.deleted or "persistentvolumeclaim" in pod.unschedulable.lower()
        if not pod.node and not stuck and pod.wants_gpus:
            group = groups.setdefault(repr(pod.demand), PendingPods(pod))
            group.refused += bool(pod.unschedulable)
            group.first = min(group.first, pod, key=lambda one: (one.meta.created, one.meta.key))
    return sorted(
        groups.values(), key=lambda group: (-sum(group.first.demand.gpus.values()), group.first.meta.key)
    )


def _rooms(view: PoolSnapshot) -> Iterator[_Room]:
    """Where waiting pods will go with no further help."""
    members = {node.name for node in view.members}
    for node in view.cluster:
        mark, held = mark_of(node), view.holders.get(node.name, ())
        changed = max(view.last_held(node.name), node.ready_changed)
        # One that was told to start before it went down may stay cordoned for long.
        coming = mark and (mark.stage is Stage.DRAINING or (mark.stage is Stage.STARTING and mark.went_down))
        if mark and mark.monitor and coming:
            yield _Room(back := once_back(node, mark), back.allocatable)
        elif node.name in members and not held and (in_service(node) or is_warming(node, view.now)):
            up_for = view.now - max(node.ready_changed, node.meta.created)
            long_empty = up_for > START_TIMEOUT and view.now - changed > _SCHEDULER_PATIENCE
            yield _Room(like := _as_new(view, node), like.allocatable, long_empty)
        elif in_service(node) and node.gpus and view.now - changed < _SCHEDULER_PATIENCE:
            # After that, a pod that seems to fit but stays away lacks what we do not count, such as CPU.
            yield _Room(node, free_on(node, held))
    for node in [*view.promised, *ordered_nodes(view)]:
        yield _Room(node, node.allocatable)


def is_warming(node: Node, now: float) -> bool:
    """New, and still joining or installing its drivers."""
    young = now - node.meta.created < START_TIMEOUT
    return young and not (node.gpus or node.unschedulable or node.parked)


def _as_new(view: PoolSnapshot, node: Node) -> Node:
    new = None if view.pool.keeps_nodes else new_node(view, node.name)
    if not new:
        return node
    labels = {**node.meta.labels, **new.meta.labels}
    return replace(new, meta=replace(new.meta, labels=labels))


def ordered_nodes(view: PoolSnapshot) -> list[Node]:
    """Machines that the cloud has been asked for, and that have no Node yet."""
    if not view.inventory or view.pool.keeps_nodes:
        return []
    count = view.inventory.starting + pool_size(view) - view.inventory.size
    return list(filter(None, [new_node(view, "new")])) * count


def _asleep(view: PoolSnapshot) -> list[Node]:
    """Those that can be powered on: first the ones that are already down, and the smallest."""
    if not view.pool.keeps_nodes:
        return []
    parked = [pair for pair in view.at(Stage.OFF, Stage.STOPPING) if not view.paused(("start", pair[0].name))]
    parked.sort(key=lambda pair: (pair[1].stage is not Stage.OFF, sum(pair[1].gpus.values()), pair[0].name))
    return [once_back(node, mark) for node, mark in parked]


def _copies(demand: Demand, node: Node, free: Resources, at_most: int) -> int:
    fitting = copies_that_fit(demand.requests, free, at_most)
    return (
        fitting
        if fitting and selects(demand, node) and not barring_taints(demand, lasting_taints(node))
        else 0
    )


def _take(room: _Room, demand: Demand, at_most: int) -> int:
    if taken := _copies(demand, room.node, room.free, at_most):
        room.free = less(room.free, demand.requests, taken)
    return taken
