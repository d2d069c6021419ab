"""Chooses whom a job preempts: the lowest priority first, and among equals those that would lose least."""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from trainwarden.api.job_reasons import JobCondition
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.decisions.placement.capacity import Capacity, copies
from trainwarden.decisions.placement.choices import Choice
from trainwarden.decisions.placement.node_index import NodeSet, members
from trainwarden.model.usage import JobId, Lifetime, Usage

_T = TypeVar("_T")
Steps = Generator[None, None, _T]  # it yields wherever its caller may pause

# A job that saves when it is stopped loses its unsaved work only if that save fails.
_RISK_OF_FAILED_SAVE = 0.1


def unsaved_gpu_seconds(job: TrainingJob, now: float) -> float:
    current, placement = job.status.current, job.status.placement
    if not (job.spec and placement and current.start_time):
        return 0
    saved = max(current.first_step_time or current.start_time, current.checkpoint_time or 0)
    saving = job.status.condition(JobCondition.SAVING)
    saves_at_stop = current.saves_on_demand and saving is not None and saving.status == "True"
    seconds = max(0, now - saved) * (_RISK_OF_FAILED_SAVE if saves_at_stop else 1)
    return seconds * placement.workers * job.spec.gpus_per_worker


class Cost(NamedTuple):
    is_new: bool  # it is not among the victims that the preemptor has already named
    priority: int
    is_foreign: bool  # no TrainingJob that we can stop, so it is left to the scheduler
    loss: float


@dataclass(frozen=True, eq=False)
class Candidate:
    """A whole TrainingJob, or other pods on one node."""

    usages: Sequence[Usage]
    cost: Cost
    job: JobId | None


class _Eviction(NamedTuple):
    """Enough to make room for one more worker on some node."""

    victims: tuple[Candidate, ...]
    cost: Cost
    gain: int  # the workers that it makes room for, on all nodes


class VictimSearch:
    def __init__(
        self,
        capacity: Capacity,
        choice: Choice,
        nodes: NodeSet,
        priority: int,
        cost_of: Callable[[Usage], Cost],
    ) -> None:
        """The job must fit on `nodes` if everything below `priority` is stopped."""
        self._capacity, self._choice, self._priority, self._cost_of = capacity, choice, priority, cost_of
        self._nodes = capacity.without_below(priority).with_room(choice.requests, nodes)
        self._free: dict[int, dict[str, float]] = {}
        self._room = 0  # for how many workers
        self._jobs: dict[JobId, Candidate] = {}
        self._on_node: dict[int, list[Candidate]] = {}  # those not yet chosen, the cheapest first
        self._gains: dict[tuple[Candidate, ...], int] = {}

    def run(self) -> Steps[list[Candidate]]:
        for node in members(self._nodes):
            self._free[node] = self._capacity.soon.on_node(node, self._choice.requests)
            self._room += self._copies(node)
            self._on_node[node] = sorted(self._candidates_on(node), key=self._cost_for_each_worker)
            yield
        chosen: list[Candidate] = []
        evictions: dict[int, _Eviction] = {}
        changed = set(self._free)
        while (needed := self._choice.workers - self._room) > 0:
            for node in sorted(changed):
                evictions.pop(node, None)
                if eviction := self._cheapest_on(node):
                    evictions[node] = eviction
                yield
            best = min(evictions.values(), key=lambda each: _rank(each, needed))
            chosen += best.victims
            changed = {node for victim in best.victims for node in self._move(victim, 1)}
            self._gains.clear()
            for node in changed:
                self._on_node[node] = [each for each in self._on_node[node] if each not in best.victims]
        # A later victim may have made an earlier one needless.
        for victim in sorted(chosen, key=lambda each: each.cost, reverse=True):
            self._move(victim, -1)
            if self._room >= self._choice.workers:
                chosen.remove(victim)
            else:
                self._move(victim, 1)
            yield
        return chosen

    def _candidates_on(self, node: int) -> Iterable[Candidate]:
        found: dict[Candidate, None] = {}
        for usage in filter(self._may_stop, self._capacity.on_node(node)):
            if (cost := self._cost_of(usage)).is_foreign or not usage.job:
                found[Candidate([usage], cost, None)] = None
                continue
            if usage.job not in self._jobs:
                usages = list(filter(self._may_stop, self._capacity.of_job(usage.job)))
                self._jobs[usage.job] = Candidate(usages, cost, usage.job)
            found[self._jobs[usage.job]] = None
        return found

    def _cost_for_each_worker(self, victim: Candidate) -> Cost:
        """A victim's loss is shared among the workers that could take its pods' places."""
        return victim.cost._replace(loss=victim.cost.loss / min(len(victim.usages), self._choice.workers))

    def _may_stop(self, usage: Usage) -> bool:
        return usage.priority < self._priority and usage.lifetime is not Lifetime.TERMINATING

    def _copies(self, node: int) -> int:
        return copies(self._choice.requests, self._free[node], self._choice.workers)

    def _move(self, victim: Candidate, sign: int) -> list[int]:
        """Frees its resources, or takes them back. Returns the nodes that this changes."""
        numbers, changed = self._capacity.index.numbers, []
        for usage in victim.usages:
            if (node := numbers[usage.node]) in self._free:
                self._room -= self._copies(node)
                for name in self._free[node]:
                    self._free[node][name] += sign * usage.requests.get(name, 0)
                self._room += self._copies(node)
                changed.append(node)
        return changed

    def _cheapest_on(self, node: int) -> _Eviction | None:
        here = [usage for usage in self._capacity.on_node(node) if usage.job and self._may_stop(usage)]
        before = self._copies(node)

        def suffices(victims: Sequence[Candidate]) -> bool:
            jobs = {each.job for each in victims}
            freed = [usage for usage in here if usage.job in jobs]
            freed += [each.usages[0] for each in victims if not each.job]
            free = {k: v + sum(u.requests.get(k, 0) for u in freed) for k, v in self._free[node].items()}
            return copies(self._choice.requests, free, before + 1) > before

        victims = self._on_node[node]
        if not suffices(victims):
            return None
        for victim in reversed(victims):  # as the scheduler does: spare the most costly that can be spared
            if suffices(rest := [each for each in victims if each is not victim]):
                victims = rest
        costs = [each.cost for each in victims]
        is_new, priority = any(c.is_new for c in costs), max(c.priority for c in costs)
        cost = Cost(is_new, priority, any(c.is_foreign for c in costs), sum(c.loss for c in costs))
        return _Eviction(tuple(victims), cost, self._gain(tuple(victims)))

    def _gain(self, victims: tuple[Candidate, ...]) -> int:
        if victims not in self._gains:
            before = self._room
            for victim in victims:
                self._move(victim, 1)
            self._gains[victims] = self._room - before
            for victim in victims:
                self._move(victim, -1)
        return self._gains[victims]


def _rank(eviction: _Eviction, needed: int) -> tuple[float, ...]:
    """By the loss for each worker that it makes room for; then the fewest victims, and the least waste."""
    cost, useful = eviction.cost, max(1, min(eviction.gain, needed))
    return *cost[:3], cost.loss / useful, len(eviction.victims) / useful, eviction.gain
