"""The queue of pending jobs: allocates free GPUs to them by priority, then by age.

The scheduler binds pods one at a time, so two large jobs could each get half of their GPUs, and small jobs
could take every GPU as it comes free. So the first job that does not fit reserves the nodes with the most
free GPUs. Later jobs run on other nodes, or wait without pods.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from trainwarden.api.job_reasons import JobReason
from trainwarden.api.job_status import Target
from trainwarden.api.meta import Key
from trainwarden.decisions.placement import refusals
from trainwarden.decisions.placement.capacity import Capacity, Packing, times
from trainwarden.decisions.placement.choices import Choice, choices_for
from trainwarden.decisions.placement.fleet import OVERDUE_SECONDS, Fleet
from trainwarden.decisions.placement.node_index import NodeSet, members, set_of, union
from trainwarden.decisions.placement.preempting import Plan, Planner, may_preempt
from trainwarden.decisions.placement.quota import NamespaceQuotas, quotas_by_namespace
from trainwarden.decisions.placement.refusals import Refusal
from trainwarden.decisions.placement.requests import (
    Allocation,
    Eviction,
    GpuRequest,
    Option,
    PendingJob,
    Victim,
)
from trainwarden.decisions.placement.reservations import (
    EXACT_POSITIONS,
    Positions,
    Prospect,
    Reservation,
    Reservations,
    rounded_position,
)
from trainwarden.decisions.placement.shortage import Detail, describe_shortage
from trainwarden.decisions.placement.victims import Steps
from trainwarden.decisions.placement.waiting import Wait, assess, fits, has_gpus
from trainwarden.model.usage import Lifetime, Usage

_POSITIONS_TOLD_WHAT_IS_FREE = 3


@dataclass
class Round:
    # For each job, except those whose pods the scheduler is binding right now.
    allocations: dict[Key, Allocation] = field(default_factory=dict)
    evictions: dict[Key, Eviction] = field(default_factory=dict)
    refusals: dict[str, Refusal] = field(default_factory=dict)  # by job UID, for the next round
    next_round: float = math.inf  # when time alone may change the outcome
    errors: dict[Key, Exception] = field(default_factory=dict)


def allocate(fleet: Fleet, jobs: Iterable[PendingJob], refusals: Mapping[str, Refusal]) -> Steps[Round]:
    usages = []
    for usage in fleet.usages():
        usages.append(usage)
        yield
    allocator = _Allocator(fleet, Capacity(fleet.nodes.index, usages), refusals)
    ordered = sorted(jobs, key=lambda job: (-job.request.priority.value, job.since, job.key))
    for stage in (allocator.count_existing_pods, allocator.allocate, allocator.give_leftovers):
        for job in ordered:
            try:
                yield from stage(job) or [None]
            except Exception as error:  # a job that breaks the calculation must not take the others with it
                allocator.round.errors[job.key] = error
    return allocator.round


class _Allocator:
    """Tracks what is free and what is reserved, during one round."""

    def __init__(self, fleet: Fleet, capacity: Capacity, known: Mapping[str, Refusal]) -> None:
        self.round = Round()
        self._fleet, self._capacity, self._index, self._known = fleet, capacity, capacity.index, known
        self._quotas = quotas_by_namespace(fleet.quotas, fleet.limit_ranges, fleet.pods)
        self._reservations, self._positions = Reservations(), Positions()
        self._planner = Planner(fleet, capacity)
        self._promised: NodeSet = 0  # to pods that are not bound yet
        self._wanted: NodeSet = 0  # by jobs that are sure to run
        self._unsure: dict[Key, NodeSet] = {}  # the other jobs, with where some of their pods would be bound
        self._last_preemptor: Key | None = None
        self._choices: dict[GpuRequest, list[Choice]] = {}
        # Free GPUs only decrease during a round, so a request that did not fit once does not fit again.
        self._waits: dict[tuple[GpuRequest, tuple[int, ...], bool], Wait] = {}
        self._targets: dict[tuple[Choice, NodeSet], Target] = {}

    def count_existing_pods(self, job: PendingJob) -> None:
        """Pods that are being bound count as if they had their nodes."""
        if (quotas := self._quotas_of(job)) and job.is_binding:
            quotas.expect_pods(job, _present_option(job))
        elif quotas and _may_lose_quota(job):
            quotas.reclaim(job, _present_option(job))
        if job.is_binding and job.target and (choice := _present(job, self._choices_of(job))):
            nodes = choice.group.ready & ~self._index.named(frozenset(job.target.avoid_nodes))
            requests = choice.option.demand.requests
            self._wanted |= nodes
            self._promise(job, requests, self._capacity.now.pack(requests, job.unbound_pods, [nodes]))

    def allocate(self, job: PendingJob) -> Steps[None]:
        yield
        if known := refusals.still_valid(self._known.get(job.uid), job):
            self.round.refusals[job.uid] = known
        if job.is_binding or job.key in self.round.errors:
            return
        choices, quotas = self._choices_of(job), self._quotas_of(job)
        if quotas and _may_lose_quota(job):
            lacking = {option.choice: quotas.exceeded(job, option) for option in job.request.options}
            if not (allowed := [each for each in choices if not lacking[each.option.choice]]):
                if (wait := self._assess(job, choices)).prospect is Prospect.CERTAIN:
                    quotas.wait_for(job, [wait.choice.option, *job.request.options])
                self._over_quota(job, quotas, wait.choice, lacking[wait.choice.option.choice])
                return
            choices = allowed
        if job.refused_by_quota:  # if our count disagrees with admission, it is left to the Job's retries
            self._take_quota(job, _present(job, choices) or choices[0])
            return
        self._observe_refusal(job, choices)
        with self._capacity.without_job((job.key[0], job.uid)) as own:
            choice, allocation = yield from self._place(job, choices, own)
        self.round.allocations[job.key] = allocation
        if job.key not in self._unsure:
            self._wanted |= 0 if allocation.is_hopeless else choice.ready
            if allocation.reason is not JobReason.WAITING_IN_LINE:
                self._take_quota(job, choice)

    def give_leftovers(self, job: PendingJob) -> None:
        """A job that may never run has pods only if they take no GPUs or quota from one that will."""
        allocation = self.round.allocations.get(job.key)
        if not (allocation and job.key in self._unsure and allocation.may_have_pods):
            return
        if self._unsure[job.key] & self._wanted:
            self.round.allocations[job.key] = replace(allocation, may_have_pods=False)
        else:
            self._take_quota(job, next(c for c in self._choices_of(job) if c.is_target(allocation.target)))

    def _place(
        self, job: PendingJob, choices: Sequence[Choice], own: Sequence[Usage]
    ) -> Steps[tuple[Choice, Allocation]]:
        """Takes the job's GPUs if it fits. If not, it preempts, reserves nodes, or queues behind another."""
        refused = self._refused(job)
        is_plain = not (refused or own)
        key = job.request, tuple(each.option.choice for each in choices), job.uses_kueue
        if not (wait := self._waits.get(key) if is_plain else None):
            current_first = sorted(choices, key=lambda each: not each.is_target(job.target))
            if fit := self._fit(job, current_first, refused, own):
                return fit
            barred = refused | self._reservations.held_from_preemptors
            if plan := (
                yield from self._planner.plan(
                    job, current_first, barred, was_refused=bool(refused or job.was_refused)
                )
            ):
                self._waits.clear()
                return plan.choice, self._preempt(job, plan, barred)
            wait = self._assess(job, choices)
            if is_plain:
                self._waits[key] = wait
        return wait.choice, self._wait(job, wait, choices)

    def _fit(
        self, job: PendingJob, choices: Sequence[Choice], refused: NodeSet, own: Sequence[Usage]
    ) -> tuple[Choice, Allocation] | None:
        now, numbers = self._capacity.now, self._index.numbers
        held = 0 if job.uses_kueue else self._reservations.held
        choice = next((each for each in choices if fits(now, each, each.ready & ~held & ~refused)), None)
        if not choice:
            return None
        usable = choice.ready & ~held & ~refused
        avoided = self._index.named(frozenset(job.target.avoid_nodes)) if job.target else 0
        kept = usable & ~avoided & set_of(numbers[usage.node] for usage in own)
        packing = now.pack(
            choice.requests, choice.workers, [kept, usable & ~avoided & ~kept, usable & avoided]
        )
        # Pods that the scheduler has not seen yet would take any room, also what an earlier job has reserved.
        reserved = now.with_room(choice.requests, held & choice.ready) if job.gated else 0
        target = self._target(job, choice, held & choice.ready, needs=set_of(packing), must_avoid=reserved)
        pods_each = job.request.workers // choice.workers
        more = {node: workers * pods_each for node, workers in packing.items()}
        for node in (numbers[usage.node] for usage in own):
            more[node] = more.get(node, 0) - 1
        self._promise(job, choice.option.demand.requests, more)
        return choice, Allocation(target, choice.accelerator)

    def _preempt(self, job: PendingJob, plan: Plan, barred: NodeSet) -> Allocation:
        choice, nodes = plan.choice, set_of(plan.packing)
        position = self._positions.join(choice.group.nodes)
        target = self._target(job, choice, barred & choice.ready, needs=nodes)
        shortage = self._describe(job, Detail.NEEDS)
        waiting = Allocation(target, choice.accelerator, JobReason.INSUFFICIENT_GPUS, shortage, position)
        if not plan.packing:
            return self._behind(waiting, self._last_preemptor)
        self._last_preemptor = job.key
        self._reservations.add(Reservation(job.key, choice, nodes), preempts=plan.is_counted)
        if plan.is_counted:
            self._promise(job, choice.requests, plan.packing)
        self._recheck_at(self._fleet.now + OVERDUE_SECONDS / 4)
        victims = [self._fleet.jobs[each] for each in plan.victims]
        for victim in victims:
            if victim.meta.uid in job.victims and (placement := victim.status.placement):
                eviction = Eviction(victim.meta.uid, placement.job_name, job.key, job.request.priority.value)
                self.round.evictions[victim.meta.key] = eviction
        if plan.needs_scheduler and not victims and not self._has_stopping_victims(job, nodes):
            advice = "; whether it preempts is left to the scheduler, so see the Events of its pods"
            return replace(waiting, shortage=shortage + advice)
        named = tuple(sorted(Victim(each.meta.key, each.meta.uid) for each in victims))
        return replace(waiting, reason=JobReason.PREEMPTING, victims=named)

    def _has_stopping_victims(self, job: PendingJob, nodes: NodeSet) -> bool:
        usages = (usage for node in members(nodes) for usage in self._capacity.on_node(node))
        return any(u.job and u.job[1] in job.victims and u.lifetime is Lifetime.TERMINATING for u in usages)

    def _wait(self, job: PendingJob, wait: Wait, choices: Sequence[Choice]) -> Allocation:
        choice, reason, capacity = wait.choice, wait.reason, self._capacity
        nodes = union(each.group.nodes for each in choices)
        has_position = nodes and not (wait.is_hopeless or job.uses_kueue)
        position = self._positions.join(nodes) if has_position else None
        is_near = position is not None and position <= EXACT_POSITIONS
        blocker = None if job.uses_kueue else self._reservations.blocker(choice, wait.prospect)
        detail = Detail.NODES if is_near or position is None else Detail.NEEDS
        if position and position <= _POSITIONS_TOLD_WHAT_IS_FREE:
            detail = Detail.FREE
        usable = choice.ready & ~self._refused(job)
        if is_near and not blocker and has_gpus(capacity, choice, usable & ~self._reservations.held):
            reason, detail = JobReason.UNSCHEDULABLE, Detail.FREE
        # The scheduler would preempt for some of its workers, though not all could then run.
        lower = choice.ready & capacity.running_below(job.request.priority.value)
        lower = lower if may_preempt(job) and not (blocker or wait.is_refused) else 0
        full = choice.ready & ~capacity.now.with_room(choice.requests, choice.ready) if lower else 0
        target = self._target(job, choice, lower | full, must_avoid=lower, keep=bool(lower))
        allocation = Allocation(
            target,
            choice.accelerator,
            reason,
            self._describe(job, detail),
            position,
            refusal=self.round.refusals[job.uid].why if wait.is_refused else "",
            is_hopeless=wait.is_hopeless,
            spares_lower_pods=bool(lower),
        )
        if job.uses_kueue:
            return allocation
        if wait.prospect is not Prospect.CERTAIN:
            self._unsure[job.key] = self._where_partly_bound(job, choice, usable)
        if blocker:
            return self._behind(allocation, blocker)
        self._reserve(job, wait, usable, is_one_pod=job.request.workers == 1 and not lower)
        # New pods could be bound before those to which the free GPUs are promised.
        is_too_early = not job.target and choice.ready & self._promised
        return replace(allocation, may_have_pods=False) if is_too_early else allocation

    def _where_partly_bound(self, job: PendingJob, choice: Choice, usable: NodeSet) -> NodeSet:
        refusal = self.round.refusals.get(job.uid)
        if refusal and self._fleet.now >= refusal.probe_time:
            return 0
        had_some_bound = refusal and refusal.unbound_pods < job.request.workers
        return self._capacity.later.with_room(choice.requests, choice.ready if had_some_bound else usable)

    def _behind(self, allocation: Allocation, blocker: Key | None) -> Allocation:
        """A job that could not run anyway keeps that as its reason."""
        position = allocation.position
        return replace(
            allocation,
            reason=JobReason.WAITING_IN_LINE if position else allocation.reason,
            may_have_pods=False,
            blocked_by=blocker if position and position <= EXACT_POSITIONS else None,
        )

    def _reserve(self, job: PendingJob, wait: Wait, usable: NodeSet, *, is_one_pod: bool) -> None:
        choice, capacity, workers = wait.choice, self._capacity, wait.choice.workers
        refusal = self.round.refusals.get(job.uid)
        if wait.is_refused and refusal and self._fleet.now >= refusal.probe_time:
            usable, workers = choice.ready & ~usable, 1
        elif wait.is_stuck:
            return
        elif wait.prospect is not Prospect.CERTAIN:
            if not job.backing_off:
                self._reservations.add(Reservation(job.key, choice, usable, wait.prospect, is_one_pod))
            return
        by_room = (nodes for _, nodes in capacity.now.most_free_first(choice.option.resource, usable))
        packing = capacity.later.pack(choice.requests, workers, by_room)
        # A job that is backing off has waited for a pool in vain, and blocks others only if it needs none.
        if not job.backing_off or sum(packing.values()) == workers:
            nodes = set_of(packing)
            others = {k: v for k, v in choice.requests.items() if k != choice.option.resource}
            lacks_only_gpus = capacity.now.with_room(others, nodes) == nodes
            reservation = Reservation(job.key, choice, nodes, Prospect.CERTAIN, is_one_pod, lacks_only_gpus)
            self._reservations.add(reservation)

    def _observe_refusal(self, job: PendingJob, choices: Sequence[Choice]) -> None:
        is_tried = not job.gated and (job.refused_since is not None or job.is_overlooked)
        if is_tried and job.target and (choice := _present(job, choices)):
            nodes = choice.ready & ~self._index.named(frozenset(job.target.avoid_nodes))
            room = self._capacity.now.with_room(choice.option.demand.requests, nodes)
            known, now = self.round.refusals.get(job.uid), self._fleet.now
            if refusal := refusals.observe(known, job, self._index, choice.group.nodes, room, now):
                self.round.refusals[job.uid] = refusal
                self._recheck_at(refusal.deadline, refusal.probe_time)

    def _refused(self, job: PendingJob) -> NodeSet:
        refusal = self.round.refusals.get(job.uid)
        return self._index.named(refusal.nodes) if refusal else 0

    def _assess(self, job: PendingJob, choices: Sequence[Choice]) -> Wait:
        return assess(self._capacity, choices, self._refused(job), job.target)

    def _quotas_of(self, job: PendingJob) -> NamespaceQuotas | None:
        return None if job.uses_kueue else self._quotas.get(job.key[0])

    def _take_quota(self, job: PendingJob, choice: Choice) -> None:
        quotas = self._quotas_of(job)
        if quotas and _may_lose_quota(job) and (lacking := quotas.take(job, choice.option)):
            self._over_quota(job, quotas, choice, lacking)

    def _over_quota(self, job: PendingJob, quotas: NamespaceQuotas, choice: Choice, lacking: str) -> None:
        quotas.waiting += 1
        target, position = self._target(job, choice, 0), rounded_position(quotas.waiting)
        self.round.allocations[job.key] = Allocation(
            target, choice.accelerator, JobReason.QUOTA_EXCEEDED, lacking, position, may_have_pods=False
        )

    def _promise(self, job: PendingJob, requests: Mapping[str, float], packing: Packing) -> None:
        for node, workers in packing.items():
            if workers > 0:
                self._promised |= 1 << node
                name, priority = self._index.nodes[node].name, job.request.priority.value
                self._capacity.promise(
                    Usage(name, times(requests, workers), priority, job=(job.key[0], job.uid))
                )

    def _target(
        self,
        job: PendingJob,
        choice: Choice,
        avoid: NodeSet,
        *,
        needs: NodeSet = 0,
        must_avoid: NodeSet = 0,
        keep: bool = False,
    ) -> Target:
        """Its present target if that will do, since a new one takes a new Job."""
        if (needs or keep) and job.target and choice.is_target(job.target):
            avoided = self._index.named(frozenset(job.target.avoid_nodes))
            if not (avoided & needs or must_avoid & ~avoided):
                return job.target
        if (choice, avoid) not in self._targets:
            self._targets[choice, avoid] = choice.target(self._index.names(avoid | choice.avoid))
        return self._targets[choice, avoid]

    def _describe(self, job: PendingJob, detail: Detail) -> str:
        workers, nodes = job.request.workers, self._fleet.nodes
        return ". Or it ".join(
            describe_shortage(option, workers, nodes.candidates(option, workers), self._capacity, detail)
            for option in job.request.options
        )

    def _choices_of(self, job: PendingJob) -> list[Choice]:
        if job.request not in self._choices:
            self._choices[job.request] = choices_for(job.request, self._fleet.nodes, self._capacity.empty)
        return self._choices[job.request]

    def _recheck_at(self, *times: float) -> None:
        self.round.next_round = min([self.round.next_round, *(t for t in times if t > self._fleet.now)])


def _present(job: PendingJob, choices: Iterable[Choice]) -> Choice | None:
    return next((each for each in choices if each.is_target(job.target)), None)


def _present_option(job: PendingJob) -> Option:
    options = job.request.options
    return next((each for each in options if job.target and each.choice == job.target.choice), options[0])


def _may_lose_quota(job: PendingJob) -> bool:
    """Not a job that has all its pods, and nodes for some."""
    return job.refused_by_quota or not job.target or job.unbound_pods == job.request.workers
