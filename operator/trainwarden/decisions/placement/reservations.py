"""The nodes that waiting jobs have reserved, whom that keeps waiting, and each job's place in the queue."""

from dataclasses import dataclass, replace
from enum import IntEnum

from trainwarden.api.meta import Key
from trainwarden.decisions.placement.choices import Choice
from trainwarden.decisions.placement.node_index import NodeSet

EXACT_POSITIONS = 10


class Prospect(IntEnum):
    """A waiting job blocks only those whose prospect is no better than its own."""

    CERTAIN = 0  # it fits once Jobs have ended and pools have started
    UNCERTAIN = 1  # it needs pods to end that may never do so, or nodes to come back
    UNSATISFIABLE = 2  # no known node or pool could run it


@dataclass(frozen=True)
class Reservation:
    job: Key
    choice: Choice
    nodes: NodeSet
    prospect: Prospect = Prospect.CERTAIN
    # It has one pod, which the scheduler tries before those of later jobs of its priority.
    is_one_pod: bool = False
    lacks_only_gpus: bool = True
    priority: int = 0

    def blocks(self, other: Choice, prospect: Prospect, priority: int) -> bool:
        """Whether pending pods for `other` could take what this job waits for."""
        ours = self.choice
        if prospect < self.prospect or (
            self.is_one_pod and priority == self.priority and self._fits_wherever(other)
        ):
            return False
        if self.nodes & (other.group.ready | other.group.spill):
            return True
        awaits_new_nodes = bool(ours.group.startable) or not ours.group.ready
        is_same_resource = ours.option.resource == other.option.resource
        return awaits_new_nodes and is_same_resource and ours.group.terms == other.group.terms

    def _fits_wherever(self, other: Choice) -> bool:
        ours, theirs = self.choice.requests, other.option.demand.requests
        names = [self.choice.option.resource] if self.lacks_only_gpus else ours
        return all(ours.get(name, 0) <= theirs.get(name, 0) for name in names)


class Reservations:
    def __init__(self) -> None:
        self.held: NodeSet = 0  # no later job may start there
        self.held_from_preemptors: NodeSet = 0
        self._all: list[Reservation] = []
        self._seen: set[tuple[object, ...]] = set()
        self._checked: dict[tuple[Choice, Prospect], int] = {}  # how many do not block it

    def add(self, new: Reservation, *, preempts: bool = False) -> None:
        """Preemptors may share a node, because what each will take of it is known."""
        if new.prospect is Prospect.CERTAIN:
            self.held |= new.nodes
            self.held_from_preemptors |= 0 if preempts else new.nodes
        choice = new.choice
        size = choice.requests.get(choice.option.resource) if new.lacks_only_gpus else choice
        effect = id(choice.group), new.nodes, new.prospect, new.is_one_pod and (size, new.priority)
        if effect not in self._seen:
            self._seen.add(effect)
            self._all.append(new)

    def blocker(self, choice: Choice, prospect: Prospect, priority: int) -> Key | None:
        checked = self._checked.get((choice, prospect), 0)
        while checked < len(self._all) and not self._all[checked].blocks(choice, prospect, priority):
            checked += 1
        self._checked[choice, prospect] = checked
        if checked == len(self._all):
            return None
        found = self._all[checked]
        if found.is_one_pod and prospect is found.prospect:  # later jobs would pass the one that it blocks
            self.add(replace(found, is_one_pod=False))
        return found.job


class Positions:
    """Jobs are in one line if their nodes overlap, directly or through another job's."""

    def __init__(self) -> None:
        self._lengths: dict[NodeSet, int] = {}

    def join(self, nodes: NodeSet) -> int:
        if nodes not in self._lengths:
            overlapping = [each for each in self._lengths if each & nodes]
            for each in overlapping:
                nodes |= each
            self._lengths[nodes] = sum(map(self._lengths.pop, overlapping))
        self._lengths[nodes] += 1
        return rounded_position(self._lengths[nodes])


def rounded_position(position: int) -> int:
    """Exact places would cost a status write for every waiting job each time that one starts."""
    if position <= EXACT_POSITIONS:
        return position
    power: int = 10 ** (len(str(position - 1)) - 1)
    return 3 * power if position <= 3 * power else 10 * power
