"""The queue of pending jobs. It allocates the GPUs again whenever it or the fleet changes."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator

from trainwarden.api.meta import Key
from trainwarden.controllers.context import Context
from trainwarden.decisions.job.signals import fresh
from trainwarden.decisions.placement.groups import Fleet
from trainwarden.decisions.placement.queue import Allocation, PendingJob, allocate
from trainwarden.model.cluster import Pod

log = logging.getLogger(__name__)


class GpuQueue:
    """One round answers all jobs from one count, so that no GPU is promised twice."""

    def __init__(self, context: Context, requeue: Callable[[Key], None]) -> None:
        self._context, self._requeue = context, requeue
        self._pending: dict[Key, PendingJob] = {}
        self._allocations: dict[Key, Allocation] = {}
        self._stale = asyncio.Event()
        context.nodes.subscribe(lambda *_: self._stale.set())
        context.evidence.subscribe(lambda *_: self._stale.set())
        context.pods.subscribe(self._pod_changed)

    def allocation(self, key: Key) -> Allocation | None:
        return self._allocations.get(key)

    def update(self, key: Key, job: PendingJob | None) -> None:
        """None takes the job out of the queue."""
        before = self._pending.pop(key, None)
        if job:
            self._pending[key] = job
        if job != before:
            self._stale.set()
            if not (job and before and job.request == before.request and job.uid == before.uid):
                self._allocations.pop(key, None)

    async def run(self) -> None:
        while True:
            await self._stale.wait()
            self._stale.clear()
            began = time.monotonic()
            self._allocate()
            await asyncio.sleep(_pause_after(time.monotonic() - began))

    def _allocate(self) -> None:
        before, self._allocations = self._allocations, {}
        if self._pending:
            evidence = fresh(self._context.evidence.rounds(), time.time())
            fleet = Fleet(
                nodes=sorted(self._context.nodes, key=lambda node: node.name),
                pods=list(filter(_is_relevant, self._context.pods)),
                possible_nodes=[node for each in evidence for node in each.possible_nodes],
                faults={node: fault for each in evidence for node, fault in each.faulty_nodes.items()},
            )
            try:
                self._allocations = allocate(fleet, self._pending.values())
            except Exception:
                self._allocations = allocate(fleet, _drop_failing(fleet, self._pending.values()))
        for key, allocation in self._allocations.items():
            if allocation != before.get(key):
                self._requeue(key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if _occupies(old) != _occupies(new):
            self._stale.set()


def _pause_after(round_seconds: float) -> float:
    """Rounds get 2% of the time while that delays a job by at most 0.3 s, and never over 10%."""
    return max(10 * round_seconds, min(50 * round_seconds, 0.3))


def _drop_failing(fleet: Fleet, jobs: Iterable[PendingJob]) -> Iterator[PendingJob]:
    """A job that breaks the calculation must not take the others with it."""
    for job in jobs:
        try:
            allocate(fleet, [job])
        except Exception:
            log.exception("TrainingJob %s/%s cannot be placed", *job.key)
        else:
            yield job


def _is_relevant(pod: Pod) -> bool:
    """The cache has other pods too, which only pools need."""
    return pod.wants_gpus or bool(pod.training_job)


def _occupies(pod: Pod | None) -> tuple[str, bool] | None:
    if not (pod and pod.node and not pod.finished and _is_relevant(pod)):
        return None
    return pod.node, pod.meta.deleted is None
