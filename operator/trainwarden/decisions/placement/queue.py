"""The queue of pending jobs: allocates free GPUs to them by priority, then by age.

The scheduler binds pods one at a time, so two large jobs could each get half of their GPUs, and small jobs
could take every GPU as it comes free. So the first job that does not fit reserves the nodes with the most
free GPUs. Later jobs run on other nodes, or wait without pods.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from trainwarden.api.job_reasons import JobReason
from trainwarden.api.meta import Key
from trainwarden.decisions.placement import refusals
from trainwarden.decisions.placement.capacity import Capacity, Packing, times
from trainwarden.decisions.placement.choices import Choice, Targets, choices_for
from trainwarden.decisions.placement.fleet import OVERDUE_SECONDS, Fleet
from trainwarden.decisions.placement.node_index import NodeSet, members, set_of, union
from trainwarden.decisions.placement.preempting import Plan, Planner, may_preempt
from trainwarden.decisions.placement.prospects import Wait, assess, fits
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
    Prospect,
    Reservation,
    rounded_position,
)
from trainwarden.decisions.placement.shortage import Detail
from trainwarden.decisions.placement.victims import Steps
from trainwarden.decisions.placement.waiting import WaitingJobs, behind
from trainwarden.model.usage import Lifetime, Usage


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
    stages = allocator.count_existing_pods, allocator.allocate, allocator.give_leftovers, allocator.hold_back
    for stage in stages:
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
        self._quotas = quotas_by_namespace(fleet.quotas, fleet.limit_ranges, fleet.pods, fleet.just_ended)
        self._targets = Targets(capacity.index)
        self._waiting = WaitingJobs(fleet, capacity, self._targets)
        self._planner = Planner(fleet, capacity)
        self._promised: NodeSet = 0  # to pods that are not bound yet
        self._wanted: NodeSet = 0  # by jobs that are sure to run
        self._threatened: dict[int, NodeSet] = {}  # by the priority of pending pods that are to be deleted
        self._last_preemptor: Key | None = None
        self._choices: dict[GpuRequest, list[Choice]] = {}
        # Free GPUs only decrease during a round, so a request that did not fit once does not fit again.
        self._waits: dict[tuple[GpuRequest, tuple[Choice, ...], bool], Wait] = {}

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
            lacking = {each: quotas.exceeded(job, each.option) for each in choices}
            if not (allowed := [each for each in choices if not lacking[each]]):
                if (wait := self._assess(job, choices)).prospect is Prospect.CERTAIN:
                    quotas.wait_for(job, [each.option for each in (wait.choice, *choices)])
                self._over_quota(job, quotas, wait.choice, lacking[wait.choice])
                return
            choices = allowed
        if job.refused_by_quota:  # if our count disagrees with admission, it is left to the Job's retries
            self._take_quota(job, _present(job, choices) or choices[0])
            return
        self._observe_refusal(job, choices)
        with self._capacity.without_job((job.key[0], job.uid)) as own:
            choice, allocation = yield from self._place(job, choices, own)
        self.round.allocations[job.key] = allocation
        if job.key not in self._waiting.unsure:
            self._wanted |= 0 if allocation.is_hopeless else choice.ready
            if allocation.reason is not JobReason.WAITING_IN_LINE:
                self._take_quota(job, choice)

    def give_leftovers(self, job: PendingJob) -> None:
        """A job that may never run has pods only if they take no GPUs or quota from one that will."""
        allocation = self.round.allocations.get(job.key)
        if not (allocation and job.key in self._waiting.unsure and allocation.may_have_pods):
            return
        if self._waiting.unsure[job.key] & self._wanted:
            self.round.allocations[job.key] = replace(allocation, may_have_pods=False)
        else:
            self._take_quota(job, next(c for c in self._choices_of(job) if c.is_target(allocation.target)))

    def hold_back(self, job: PendingJob) -> None:
        """Until a higher job's unwanted pods are gone, the scheduler could preempt a new pod for them."""
        priority, allocation = job.request.priority.value, self.round.allocations.get(job.key)
        is_giving_up = allocation and job.target and not allocation.may_have_pods
        if (is_giving_up or job.has_old_pending_pod) and may_preempt(job):
            nodes = union(each.group.ready for each in self._choices_of(job))
            self._threatened[priority] = self._threatened.get(priority, 0) | nodes
        threatened = union(nodes for level, nodes in self._threatened.items() if level > priority)
        is_to_be_placed = threatened and allocation and allocation.may_have_pods and not job.target
        if is_to_be_placed and any(each.group.ready & threatened for each in self._choices_of(job)):
            del self.round.allocations[job.key]

    def _place(
        self, job: PendingJob, choices: Sequence[Choice], own: Sequence[Usage]
    ) -> Steps[tuple[Choice, Allocation]]:
        """Takes the job's GPUs if it fits. If not, it preempts, reserves nodes, or queues behind another."""
        refused = self._refused(job)
        is_plain = not (refused or own)
        key = job.request, tuple(choices), job.uses_kueue
        if not (wait := self._waits.get(key) if is_plain else None):
            current_first = sorted(choices, key=lambda each: not each.is_target(job.target))
            if fit := self._fit(job, current_first, refused, own):
                return fit
            barred = refused | self._waiting.reservations.held_from_preemptors
            was_refused = bool(refused or job.was_refused)
            if plan := (yield from self._planner.plan(job, current_first, barred, was_refused=was_refused)):
                self._waits.clear()
                return plan.choice, self._preempt(job, plan, barred)
            wait = self._assess(job, choices)
            if is_plain:
                self._waits[key] = wait
        allocation = self._waiting.join(job, wait, choices, self.round.refusals.get(job.uid))
        # New pods could be bound before those to which the free GPUs are promised.
        is_too_early = not (job.target or job.uses_kueue) and wait.choice.ready & self._promised
        return wait.choice, replace(allocation, may_have_pods=False) if is_too_early else allocation

    def _fit(
        self, job: PendingJob, choices: Sequence[Choice], refused: NodeSet, own: Sequence[Usage]
    ) -> tuple[Choice, Allocation] | None:
        now, numbers = self._capacity.now, self._index.numbers
        held = 0 if job.uses_kueue else self._waiting.reservations.held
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
        avoid = held & (choice.ready | choice.group.spill)
        target = self._targets.choose(job, choice, avoid, needs=set_of(packing), must_avoid=reserved)
        pods_each = job.request.workers // choice.workers
        more = {node: workers * pods_each for node, workers in packing.items()}
        for node in (numbers[usage.node] for usage in own):
            more[node] = more.get(node, 0) - 1
        self._promise(job, choice.option.demand.requests, more)
        return choice, Allocation(target, choice.accelerator)

    def _preempt(self, job: PendingJob, plan: Plan, barred: NodeSet) -> Allocation:
        choice, nodes = plan.choice, set_of(plan.packing)
        position = self._waiting.positions.join(choice.group.nodes)
        target = self._targets.choose(job, choice, barred & choice.ready, needs=nodes)
        shortage = self._waiting.describe(job, Detail.NEEDS)
        waiting = Allocation(target, choice.accelerator, JobReason.INSUFFICIENT_GPUS, shortage, position)
        if not plan.packing:
            return behind(waiting, self._last_preemptor)
        self._last_preemptor = job.key
        self._waiting.reservations.add(Reservation(job.key, choice, nodes), preempts=plan.is_counted)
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
        return refusals.refused_nodes(self.round.refusals.get(job.uid), self._index)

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
        target, position = self._targets.choose(job, choice, 0), rounded_position(quotas.waiting)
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

    def _choices_of(self, job: PendingJob) -> list[Choice]:
        if job.request not in self._choices:
            self._choices[job.request] = choices_for(job.request, self._fleet.nodes, self._capacity.empty)
        return self._choices[job.request]

    def _recheck_at(self, *times: float) -> None:
        self.round.next_round = min([self.round.next_round, *(t for t in times if t > self._fleet.now)])


def _present(job: PendingJob, choices: Iterable[Choice]) -> Choice | None:
    return next((each for each in choices if each.is_target(job.target)), None)


def _present_option(job: PendingJob) -> Option:
    options, target = job.request.options, job.target
    found = (each.claiming(target.devices) for each in options if target and each.choice == target.choice)
    return next(found, options[0])


def _may_lose_quota(job: PendingJob) -> bool:
    """Not a job that has all its pods, and nodes for some."""
    return job.refused_by_quota or not job.target or job.unbound_pods == job.request.workers
