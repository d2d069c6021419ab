"""The jobs that do not fit: their places, their reservations, and what each is told."""

from collections.abc import Sequence
from dataclasses import replace

from trainwarden.api.job_reasons import JobReason
from trainwarden.api.meta import Key
from trainwarden.decisions.placement.capacity import Capacity
from trainwarden.decisions.placement.choices import Choice, Targets
from trainwarden.decisions.placement.fleet import Fleet
from trainwarden.decisions.placement.node_index import NodeSet, set_of, union
from trainwarden.decisions.placement.preempting import may_preempt
from trainwarden.decisions.placement.prospects import Wait, has_gpus
from trainwarden.decisions.placement.refusals import Refusal, refused_nodes
from trainwarden.decisions.placement.requests import Allocation, PendingJob
from trainwarden.decisions.placement.reservations import (
    EXACT_POSITIONS,
    Positions,
    Prospect,
    Reservation,
    Reservations,
)
from trainwarden.decisions.placement.shortage import Detail, describe_shortage

_POSITIONS_TOLD_WHAT_IS_FREE = 3


class WaitingJobs:
    def __init__(self, fleet: Fleet, capacity: Capacity, targets: Targets) -> None:
        self._fleet, self._capacity, self._targets = fleet, capacity, targets
        self.reservations, self.positions = Reservations(), Positions()
        # The jobs that may never run, each with the nodes on which some of its pods would be bound.
        self.unsure: dict[Key, NodeSet] = {}

    def join(
        self, job: PendingJob, wait: Wait, choices: Sequence[Choice], refusal: Refusal | None
    ) -> Allocation:
        choice, reason, capacity = wait.choice, wait.reason, self._capacity
        nodes = union(each.group.nodes for each in choices)
        has_position = nodes and not (wait.is_hopeless or job.uses_kueue)
        position = self.positions.join(nodes) if has_position else None
        is_near = position is not None and position <= EXACT_POSITIONS
        priority = job.request.priority.value
        blocker = None if job.uses_kueue else self.reservations.blocker(choice, wait.prospect, priority)
        detail = Detail.NODES if is_near or position is None else Detail.NEEDS
        if position and position <= _POSITIONS_TOLD_WHAT_IS_FREE:
            detail = Detail.FREE
        usable = choice.ready & ~refused_nodes(refusal, capacity.index)
        if is_near and not blocker and has_gpus(capacity, choice, usable & ~self.reservations.held):
            reason, detail = JobReason.UNSCHEDULABLE, Detail.FREE
        # The scheduler would preempt for some of its workers, though not all could then run.
        lower = choice.ready & capacity.running_below(priority)
        lower = lower if may_preempt(job) and not blocker else 0
        full = choice.ready & ~capacity.now.with_room(choice.requests, choice.ready) if lower else 0
        keep = bool(lower) and not self._is_probing(refusal)  # a probe needs the node that comes free
        target = self._targets.choose(job, choice, lower | full, must_avoid=lower, keep=keep)
        allocation = Allocation(
            target,
            choice.accelerator,
            reason,
            self.describe(job, detail),
            position,
            refusal=refusal.why if refusal and wait.is_refused else "",
            is_hopeless=wait.is_hopeless,
            spares_lower_pods=bool(lower),
        )
        if job.uses_kueue:
            return allocation
        if wait.prospect is not Prospect.CERTAIN:
            self.unsure[job.key] = self._where_partly_bound(job, choice, usable, refusal)
        if blocker:
            return behind(allocation, blocker)
        self._reserve(job, wait, usable, refusal, is_one_pod=job.request.workers == 1 and not lower)
        return allocation

    def _where_partly_bound(
        self, job: PendingJob, choice: Choice, usable: NodeSet, refusal: Refusal | None
    ) -> NodeSet:
        if self._is_probing(refusal):
            return 0
        had_some_bound = refusal and refusal.unbound_pods < job.request.workers
        return self._capacity.later.with_room(choice.requests, choice.ready if had_some_bound else usable)

    def _reserve(
        self, job: PendingJob, wait: Wait, usable: NodeSet, refusal: Refusal | None, *, is_one_pod: bool
    ) -> None:
        choice, capacity, workers = wait.choice, self._capacity, wait.choice.workers
        reservation = Reservation(
            job.key, choice, usable, wait.prospect, is_one_pod, priority=job.request.priority.value
        )
        if wait.is_refused and self._is_probing(refusal):
            usable, workers = choice.ready & ~usable, 1
        elif wait.is_stuck:
            return
        elif wait.prospect is not Prospect.CERTAIN:
            if not job.backing_off:
                self.reservations.add(reservation)
            return
        by_room = (nodes for _, nodes in capacity.now.most_free_first(choice.option.resource, usable))
        packing = capacity.later.pack(choice.requests, workers, by_room)
        # A job that is backing off has waited for a pool in vain, and blocks others only if it needs none.
        if not job.backing_off or sum(packing.values()) == workers:
            nodes = set_of(packing)
            others = {k: v for k, v in choice.requests.items() if k != choice.option.resource}
            lacks_only_gpus = capacity.now.with_room(others, nodes) == nodes
            self.reservations.add(
                replace(reservation, nodes=nodes, prospect=Prospect.CERTAIN, lacks_only_gpus=lacks_only_gpus)
            )

    def _is_probing(self, refusal: Refusal | None) -> bool:
        return refusal is not None and self._fleet.now >= refusal.probe_time

    def describe(self, job: PendingJob, detail: Detail) -> str:
        workers, nodes = job.request.workers, self._fleet.nodes
        return ". Or it ".join(
            describe_shortage(option, workers, nodes.candidates(option, workers), self._capacity, detail)
            for option in job.request.options
        )


def behind(allocation: Allocation, blocker: Key | None) -> Allocation:
    """A job that could not run anyway keeps that as its reason."""
    position = allocation.position
    return replace(
        allocation,
        reason=JobReason.WAITING_IN_LINE if position else allocation.reason,
        may_have_pods=False,
        blocked_by=blocker if position and position <= EXACT_POSITIONS else None,
    )
