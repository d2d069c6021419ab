"""For a job that does not fit: which nodes it waits for, why, and whether waiting will help."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trainwarden.api.job_reasons import JobReason
from trainwarden.api.job_status import Target
from trainwarden.decisions.placement.capacity import Capacity, FreeResources
from trainwarden.decisions.placement.choices import Choice
from trainwarden.decisions.placement.node_index import NodeSet
from trainwarden.decisions.placement.reservations import Prospect


@dataclass(frozen=True)
class Wait:
    choice: Choice
    prospect: Prospect
    reason: JobReason
    is_refused: bool = False
    is_stuck: bool = False  # no other job is in its way, and it would take nothing from one

    @property
    def is_hopeless(self) -> bool:
        return self.prospect is Prospect.UNSATISFIABLE


def assess(capacity: Capacity, choices: Sequence[Choice], refused: NodeSet, current: Target | None) -> Wait:
    """`refused` are the nodes on which the scheduler has refused it."""

    def first(test: Callable[[Choice], bool]) -> Choice | None:
        return next(filter(test, choices), None)

    def will_fit(choice: Choice, without: NodeSet, *, gpus_only: bool = False) -> bool:
        requests, workers = _gpus_of(choice) if gpus_only else choice.requests, choice.workers
        on_ready = capacity.later.count(requests, choice.ready & ~without, workers)
        startable = choice.group.startable & ~choice.avoid & ~without
        return on_ready + capacity.empty.count(requests, startable, workers) >= workers

    def could_fit(choice: Choice, without: NodeSet) -> bool:
        return fits(capacity.empty, choice, choice.group.nodes & ~without)

    if choice := first(lambda each: will_fit(each, refused)):
        return Wait(choice, Prospect.CERTAIN, JobReason.INSUFFICIENT_GPUS)
    # The GPUs will be there, but pods that stay, such as DaemonSets', leave too little of something else.
    crowded = [c for c in choices if could_fit(c, refused) and will_fit(c, refused, gpus_only=True)]
    if choice := first(lambda each: could_fit(each, refused) and each not in crowded):
        return Wait(choice, Prospect.UNCERTAIN, JobReason.INSUFFICIENT_GPUS)
    if crowded:
        return Wait(crowded[0], Prospect.UNSATISFIABLE, JobReason.UNSCHEDULABLE, is_stuck=True)
    if choice := first(lambda each: could_fit(each, 0)):
        choice = first(lambda each: each.is_target(current)) or choice
        return Wait(choice, Prospect.UNSATISFIABLE, JobReason.UNSCHEDULABLE, is_refused=True, is_stuck=True)
    # An autoscaler that we do not know of may still add nodes, so the pods ask for the first choice.
    choice = choices[0]
    is_too_large = bool(choice.group.nodes) and not capacity.empty.count(
        choice.requests, choice.group.nodes, 1
    )
    return Wait(choice, Prospect.UNSATISFIABLE, JobReason.NO_MATCHING_NODES, is_stuck=is_too_large)


def fits(free: FreeResources, choice: Choice, nodes: NodeSet) -> bool:
    return free.count(choice.requests, nodes, choice.workers) == choice.workers


def has_gpus(capacity: Capacity, choice: Choice, nodes: NodeSet) -> bool:
    """Whether the GPUs alone are free right now."""
    gpus = _gpus_of(choice)
    return capacity.now.count(gpus, nodes, choice.workers) == choice.workers


def _gpus_of(choice: Choice) -> dict[str, float]:
    return {choice.option.resource: choice.requests.get(choice.option.resource, 0)}
