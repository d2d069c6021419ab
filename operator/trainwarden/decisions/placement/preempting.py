"""Plans a preemption, if the whole job will then fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from trainwarden.decisions.placement.capacity import Capacity, FreeResources, Packing
from trainwarden.decisions.placement.choices import Choice
from trainwarden.decisions.placement.fleet import Fleet, can_be_preempted
from trainwarden.decisions.placement.node_index import NodeSet
from trainwarden.decisions.placement.prospects import fits
from trainwarden.decisions.placement.requests import PendingJob
from trainwarden.decisions.placement.victims import Cost, Steps, VictimSearch, unsaved_gpu_seconds
from trainwarden.model.usage import JobId, Usage

# Each search reads every node. Further preemptors wait for a later round.
_MAX_SEARCHES = 8


@dataclass(frozen=True)
class Plan:
    choice: Choice
    packing: Packing  # empty if the job has to wait for its turn to be planned
    victims: Sequence[JobId] = ()
    needs_scheduler: bool = False  # it takes pods that we cannot stop, or a constraint that we cannot check
    is_counted: bool = True  # we know what it frees and takes on each node


def may_preempt(job: PendingJob) -> bool:
    return job.request.priority.preempts and not job.uses_kueue


def _could_fit(free: FreeResources, choice: Choice, nodes: NodeSet) -> bool:
    if choice.option.is_one_per_node:
        return free.with_room(choice.requests, nodes).bit_count() >= choice.workers
    return fits(free, choice, nodes)


def _is_left_to_scheduler(choice: Choice, was_refused: bool) -> bool:
    return was_refused or choice.option.has_other_constraints


class Planner:
    def __init__(self, fleet: Fleet, capacity: Capacity) -> None:
        self._fleet, self._capacity, self._searches = fleet, capacity, 0

    def plan(
        self, job: PendingJob, choices: Sequence[Choice], barred: NodeSet, *, was_refused: bool
    ) -> Steps[Plan | None]:
        """Counts the victims as terminating from here on."""
        capacity, priority = self._capacity, job.request.priority.value
        lower = capacity.running_below(priority)
        if not (may_preempt(job) and (choices := [each for each in choices if each.ready & lower])):
            return None
        if was_refused and job.request.workers > 1:  # it might again get only some of its nodes
            return None
        # The scheduler preempts nobody for a claim, so nothing can be left to it.
        choices = [c for c in choices if not (c.option.devices and _is_left_to_scheduler(c, was_refused))]
        usable = self._reaching_volumes(job) & ~barred
        emptied = capacity.without_below(priority)
        choices = [each for each in choices if _could_fit(emptied, each, each.ready & usable)]
        choices.sort(key=lambda each: not fits(capacity.soon, each, each.ready & usable))
        if not choices:
            return None
        choice, nodes = choices[0], choices[0].ready & usable
        free_now = capacity.now.with_room(choice.requests, nodes)
        order = [free_now, nodes & ~free_now]
        if _is_left_to_scheduler(choice, was_refused):
            packing = emptied.pack(choice.requests, choice.workers, order)
            return Plan(choice, packing, needs_scheduler=True, is_counted=False)
        chosen = []
        if not fits(capacity.soon, choice, nodes):
            if self._searches == _MAX_SEARCHES:
                return Plan(choice, {})
            self._searches += 1
            chosen = yield from VictimSearch(
                capacity, choice, nodes, priority, partial(self._cost, job)
            ).run()
            capacity.terminate(usage for each in chosen for usage in each.usages)
        victims = [each.job for each in chosen if each.job]
        packing = capacity.soon.pack(choice.requests, choice.workers, order)
        return Plan(choice, packing, victims, needs_scheduler=len(victims) < len(chosen))

    def _reaching_volumes(self, job: PendingJob) -> NodeSet:
        index = self._capacity.index
        nodes = index.all
        for volume in filter(None, map(self._fleet.volumes.get, job.request.volumes)):
            nodes &= index.selected({}, volume.node_terms)
        return nodes

    def _cost(self, preemptor: PendingJob, usage: Usage) -> Cost:
        job = self._fleet.jobs.get(usage.job) if usage.job else None
        if not (job and can_be_preempted(job)):
            return Cost(True, usage.priority, True, 0)
        loss = unsaved_gpu_seconds(job, self._fleet.now)
        return Cost(job.meta.uid not in preemptor.victims, usage.priority, False, loss)
