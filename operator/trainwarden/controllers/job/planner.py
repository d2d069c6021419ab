"""Keeps the line of waiting jobs, and shares out the GPUs again whenever it or the fleet changes."""

import asyncio
import logging
import time
from collections.abc import Callable

from trainwarden.api.meta import Key
from trainwarden.controllers.context import Context
from trainwarden.decisions.job.signals import fresh
from trainwarden.decisions.placement.groups import Fleet
from trainwarden.decisions.placement.queue import Allocation, PendingJob, allot
from trainwarden.model.cluster import Pod

log = logging.getLogger(__name__)

# After each round it rests this many times as long as the round took.
_REST_FACTOR = 10


class Planner:
    """One round answers all jobs from one count, so that no GPU is promised twice."""

    def __init__(self, context: Context, wake: Callable[[Key], None]) -> None:
        self._context, self._wake = context, wake
        self._contenders: dict[Key, PendingJob] = {}
        self._allotments: dict[Key, Allocation] = {}
        self._stale = asyncio.Event()
        context.nodes.subscribe(lambda *_: self._stale.set())
        context.evidence.subscribe(lambda *_: self._stale.set())
        context.pods.subscribe(self._pod_changed)

    def allotment(self, key: Key) -> Allocation | None:
        return self._allotments.get(key)

    def enter(self, key: Key, contender: PendingJob | None) -> None:
        """None leaves the line."""
        before = self._contenders.pop(key, None)
        if contender:
            self._contenders[key] = contender
        if contender != before:
            self._stale.set()
            if not (contender and before and contender.ask == before.ask and contender.uid == before.uid):
                self._allotments.pop(key, None)

    async def run(self) -> None:
        while True:
            await self._stale.wait()
            self._stale.clear()
            began = time.monotonic()
            self._share_out()
            await asyncio.sleep((time.monotonic() - began) * _REST_FACTOR)

    def _share_out(self) -> None:
        before, self._allotments = self._allotments, {}
        if self._contenders:
            evidence = fresh(self._context.evidence.rounds(), time.time())
            fleet = Fleet(
                nodes=sorted(self._context.nodes, key=lambda node: node.name),
                pods=list(filter(_counts, self._context.pods)),
                possible_nodes=[node for each in evidence for node in each.possible_nodes],
                faults={node: fault for each in evidence for node, fault in each.faulty_nodes.items()},
            )
            try:
                self._allotments = allot(fleet, self._contenders.values())
            except Exception:
                sound = [each for each in self._contenders.values() if _can_be_served(fleet, each)]
                self._allotments = allot(fleet, sound)
        for key, allotment in self._allotments.items():
            if allotment != before.get(key):
                self._wake(key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if _occupies(old) != _occupies(new):
            self._stale.set()


def _can_be_served(fleet: Fleet, contender: PendingJob) -> bool:
    """A job that trips up the calculation must not take the others with it."""
    try:
        allot(fleet, [contender])
    except Exception:
        log.exception("TrainingJob %s/%s cannot be placed", *contender.key)
        return False
    return True


def _counts(pod: Pod) -> bool:
    """The cache has other pods too, which only pools need."""
    return pod.wants_gpus or bool(pod.training_job)


def _occupies(pod: Pod | None) -> tuple[str, bool] | None:
    if not (pod and pod.node and not pod.finished and _counts(pod)):
        return None
    return pod.node, pod.meta.deleted is None
