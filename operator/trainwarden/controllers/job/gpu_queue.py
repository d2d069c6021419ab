"""The queue of pending jobs. It allocates the GPUs again whenever it or the fleet changes."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable

from trainwarden.api.meta import Key
from trainwarden.controllers.job.cache import JobCache
from trainwarden.controllers.pod_store import is_worker_or_on_gpus
from trainwarden.decisions.dra import held_apart
from trainwarden.decisions.job.signals import fresh
from trainwarden.decisions.placement.fleet import Fleet
from trainwarden.decisions.placement.groups import NodeFinder
from trainwarden.decisions.placement.queue import Round, allocate
from trainwarden.decisions.placement.refusals import Refusal, taken_over
from trainwarden.decisions.placement.requests import Allocation, Eviction, PendingJob
from trainwarden.decisions.placement.victims import Steps
from trainwarden.model.cluster import Pod

log = logging.getLogger(__name__)

# For how long a round may compute before the Lease, the probes and other jobs get a turn.
_SLICE_SECONDS = 0.005
# Pods without GPUs come and go all the time, and seldom matter.
_OTHER_PODS_DELAY = 2
# For how long a quota may go on counting a pod that has ended.
_QUOTA_LAG = 10
# A device's health is reported only while a pod holds it, so its node is avoided for this long afterwards.
_UNHEALTHY_SECONDS = 1800


class GpuQueue:
    """One round answers all jobs from one count, so that no GPU is promised twice."""

    def __init__(self, cache: JobCache, requeue: Callable[[Key], None]) -> None:
        self._cache, self._requeue = cache, requeue
        self._pending: dict[Key, PendingJob] = {}
        self._round = Round()
        self._taken_over: dict[str, Refusal] = {}  # by job UID, until the next round
        self._kept_waiting: set[Key] | None = None  # during a round: jobs whose answer was held back
        self._finder: tuple[object, NodeFinder] | None = None
        self._just_ended: deque[tuple[float, Pod]] = deque()
        self._unhealthy_until: dict[str, float] = {}  # by node
        self._stale = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        for store in (cache.nodes, cache.quotas, cache.limit_ranges, cache.volumes, cache.evidence):
            store.subscribe(lambda *_: self._stale.set())
        cache.dra.subscribe(lambda _: self._stale.set())
        cache.pods.subscribe(self._pod_changed)
        cache.pods.on_other_usage = lambda: self._run_within(_OTHER_PODS_DELAY)

    def allocation(self, key: Key, options_digest: str = "") -> Allocation | None:
        """None if it is an answer to other options than the job now has."""
        found = self._round.allocations.get(key)
        if not found or not self._pending[key].request.digest.startswith(options_digest):
            return None
        # The round that is under way may be giving the same GPUs to another job.
        if found.fits and self._kept_waiting is not None:
            self._kept_waiting.add(key)
            return None
        return found

    def eviction(self, key: Key) -> Eviction | None:
        found = self._round.evictions.get(key)
        return found if found and found.preemptor in self._round.allocations else None

    def update(self, key: Key, job: PendingJob | None) -> None:
        """None takes the job out of the queue."""
        before = self._pending.pop(key, None)
        if job:
            self._pending[key] = job
        nodes = (node.name for node in self._cache.nodes)
        if job and not before and (refusal := taken_over(job, nodes, time.time())):
            self._taken_over[job.uid] = refusal
        if job != before:
            self._stale.set()
            if not _asks_the_same(job, before):
                self._round.allocations.pop(key, None)

    async def run(self) -> None:
        while True:
            await self._stale.wait()
            self._stale.clear()
            seconds = await self._allocate()
            await asyncio.sleep(_pause_after(seconds))

    async def _allocate(self) -> float:
        """Returns the time that it has computed for."""
        while self._just_ended and time.monotonic() >= self._just_ended[0][0]:
            self._just_ended.popleft()
        if self._just_ended and len(self._cache.quotas):
            self._run_within(self._just_ended[-1][0] - time.monotonic())
        asked, kept_waiting = dict(self._pending), set[Key]()
        uids = {job.uid for job in asked.values()}
        result, seconds = Round(refusals={k: v for k, v in self._round.refusals.items() if k in uids}), 0.0
        if not all(job.is_binding for job in asked.values()):
            self._kept_waiting = kept_waiting
            try:
                result, seconds = await _in_slices(self._steps(asked))
            finally:
                self._kept_waiting = None
        before, self._round = self._round, result
        for key in result.errors.keys() - before.errors.keys():
            log.error("TrainingJob %s/%s cannot be placed", *key, exc_info=result.errors[key])
        for key, allocation in list(result.allocations.items()):
            if not _asks_the_same(self._pending.get(key), asked[key]):
                del result.allocations[key]
            elif allocation != before.allocations.get(key):
                self._requeue(key)
        evicted = (key for key, each in result.evictions.items() if each != before.evictions.get(key))
        for key in (*evicted, *kept_waiting):
            self._requeue(key)
        if result.next_round < math.inf:
            self._run_within(result.next_round - time.time())
        return seconds

    def _steps(self, asked: dict[Key, PendingJob]) -> Steps[Round]:
        cache, now = self._cache, time.time()
        fleet = Fleet(
            nodes=self._node_finder(now),
            pods=list(filter(is_worker_or_on_gpus, cache.pods)),
            just_ended=[pod for _, pod in self._just_ended],
            other_usage=list(cache.pods.other_usage.values()),
            shared_claims={
                node: held_apart(claims, cache.nodes.get(("", node)))
                for node, claims in cache.dra.shared_claims_by_node().items()
            },
            jobs={(job.meta.namespace, job.meta.uid): job for job in cache.training_jobs},
            quotas=list(cache.quotas),
            limit_ranges=list(cache.limit_ranges),
            volumes={volume.meta.name: volume for volume in cache.volumes},
            now=now,
        )
        refusals, self._taken_over = self._round.refusals | self._taken_over, {}
        return (yield from allocate(fleet, asked.values(), refusals))

    def _node_finder(self, now: float) -> NodeFinder:
        evidence = fresh(self._cache.evidence.rounds(), now)
        nodes = sorted(self._cache.nodes, key=lambda node: node.name)
        possible = [node for each in evidence for node in each.possible_nodes]
        faulty = {node for each in evidence for node in each.faulty_nodes}
        inputs = nodes, possible, faulty | self._with_unhealthy_devices(now), self._cache.dra.classes
        if not self._finder or self._finder[0] != inputs:
            self._finder = inputs, NodeFinder(*inputs)
        return self._finder[1]

    def _with_unhealthy_devices(self, now: float) -> set[str]:
        self._unhealthy_until = {node: until for node, until in self._unhealthy_until.items() if until > now}
        if self._unhealthy_until:
            self._run_within(min(self._unhealthy_until.values()) - now)
        return {*self._unhealthy_until, *(pod.node for pod in self._cache.pods if _has_unhealthy_gpu(pod))}

    def _run_within(self, seconds: float) -> None:
        if not self._pending:
            return
        loop = asyncio.get_running_loop()
        when, timer = loop.time() + max(0, seconds), self._timer
        if not timer or when < timer.when():
            if timer:
                timer.cancel()
            self._timer = loop.call_at(when, self._time_is_up)

    def _time_is_up(self) -> None:
        self._timer = None
        self._stale.set()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and _occupies(old) and not _occupies(new):
            self._just_ended.append((time.monotonic() + _QUOTA_LAG, old))
        if old and _has_unhealthy_gpu(old) and not _occupies(new):
            self._unhealthy_until[old.node] = time.time() + _UNHEALTHY_SECONDS
        if _occupies(old) != _occupies(new):
            self._stale.set()


async def _in_slices(steps: Steps[Round]) -> tuple[Round, float]:
    """With the time that the steps took."""
    spent = 0.0
    while True:
        began = time.monotonic()
        try:
            while time.monotonic() < began + _SLICE_SECONDS:
                next(steps)
        except StopIteration as end:
            return end.value, spent + time.monotonic() - began
        spent += time.monotonic() - began
        await asyncio.sleep(0)


def _pause_after(round_seconds: float) -> float:
    """Rounds get 2% of the time while a pause is within 0.3 s, 10% within 1 s, and at most a third."""
    return max(min(50 * round_seconds, 0.3), min(10 * round_seconds, 1), 2 * round_seconds)


def _asks_the_same(job: PendingJob | None, other: PendingJob | None) -> bool:
    return job is not None and other is not None and (job.uid, job.request) == (other.uid, other.request)


def _has_unhealthy_gpu(pod: Pod) -> bool:
    return pod.has_unhealthy_device and bool(pod.devices) and not pod.finished


def _occupies(pod: Pod | None) -> tuple[object, ...] | None:
    if not (pod and pod.node and not pod.finished and is_worker_or_on_gpus(pod)):
        return None
    return pod.node, pod.meta.deleted is None, pod.devices, pod.has_unhealthy_device
