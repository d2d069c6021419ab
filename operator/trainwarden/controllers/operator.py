"""Puts the operator together: watch, wait for the stores to sync, take the Lease, reconcile."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from trainwarden.api.names import GROUP
from trainwarden.clients.kube import Kube
from trainwarden.controllers.context import Context
from trainwarden.controllers.job.controller import JobController
from trainwarden.controllers.monitor.controller import MonitorController
from trainwarden.manifests.pod import PodSettings
from trainwarden.runtime import access, metrics
from trainwarden.runtime.health import liveness, serving
from trainwarden.runtime.informer import Informer
from trainwarden.runtime.kopf_session import KopfWatches
from trainwarden.runtime.leader_election import LeaderElector
from trainwarden.runtime.store import Store

log = logging.getLogger(__name__)

_FIRST_ROUND_SECONDS = 180


@dataclass(frozen=True)
class Settings:
    namespace: str
    pods: PodSettings
    address: tuple[str, int]  # TCP for probes and metrics, UDP for notifications from pods
    context: str | None = None
    job_namespaces: tuple[str, ...] = ()  # none means all


class Operator:
    """Everything but the lists and watches of our two kinds, which kopf runs."""

    def __init__(
        self, settings: Settings, kube: Kube, watching: Kube, elector: LeaderElector, forbidden: Sequence[str]
    ) -> None:
        self.server = kube.server
        self.namespaces = [each for each in settings.job_namespaces if each not in forbidden]
        self.stopped = asyncio.Event()
        self.task: asyncio.Task[None] | None = None
        self._address, self._elector, self._forbidden = settings.address, elector, forbidden
        self._context = context = Context(kube, settings.namespace, job_namespaces=self.namespaces)
        self._jobs = JobController(context, settings.pods, settings.address)
        self._monitors = MonitorController(context)

        stores: list[Store[Any]] = [context.nodes, context.pods, *context.dra.stores]
        stores += [*self._jobs.stores, *self._monitors.stores]
        self.kopf_watches = KopfWatches(watching, [store for store in stores if store.kind.group == GROUP])
        self._informers = [
            Informer(watching, store, namespace)
            for store in stores
            if store.kind.group != GROUP
            for namespace in store.namespaces or [""]
        ]
        self._watches = [*self._informers, *self.kopf_watches.watches]

    def start(self) -> None:
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(lambda _: self.stopped.set())

    async def stop(self) -> None:
        """Raises nothing, since kopf would call it again."""
        if self.task:
            self.task.cancel()
            await asyncio.wait([self.task])

    async def _run(self) -> None:
        async with serving(
            self._address,
            live=self._liveness,
            ready=self._readiness,
            more_metrics=self._monitors.metrics.gpu_text,
        ):
            try:
                async with asyncio.TaskGroup() as group:
                    for informer in self._informers:
                        group.create_task(informer.run())
                    group.create_task(access.wait_for_access(self._context.kube, self._forbidden))
                    await self._lead(group)
            finally:
                await self._elector.release()

    async def _lead(self, group: asyncio.TaskGroup) -> None:
        for watch in self._watches:
            await watch.synced.wait()
        log.info("watching the cluster")
        await self._elector.acquire()
        group.create_task(self._elector.keep())
        group.create_task(self._context.events.run())
        self._context.evidence.expected_by = time.monotonic() + _FIRST_ROUND_SECONDS
        group.create_task(self._jobs.run())
        group.create_task(self._monitors.run())

    def _liveness(self) -> str:
        return liveness([self._jobs.queue, self._monitors.queue], self._watches, time.monotonic())

    def _readiness(self) -> str:
        return "" if all(watch.synced.is_set() for watch in self._watches) else "still listing"


@asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[Operator]:
    """An operator that is ready to start. On exit, raises the error that stopped it, if any."""
    async with (
        await Kube.connect(settings.context) as kube,
        # Each watch holds a connection, and a renewal of the Lease must never wait for one.
        await Kube.connect(settings.context, max_connections=0) as watching,
        await Kube.connect(settings.context) as leasing,
    ):
        elector = LeaderElector(leasing, settings.namespace)
        metrics.LEADER.set_function(lambda: elector.leads)
        kube.on_reply = lambda method, status: metrics.API_REQUESTS.labels(method, status).inc()
        kube.shares_connections = True
        kube.may_write = lambda: elector.leads
        forbidden = await access.forbidden_namespaces(kube, settings.job_namespaces)
        yield (operator := Operator(settings, kube, watching, elector, forbidden))
        if operator.task and not operator.task.cancelled():
            operator.task.result()
