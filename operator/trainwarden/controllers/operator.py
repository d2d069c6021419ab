"""Puts the operator together: watch, wait until all is seen, lead, reconcile."""

import asyncio
import logging
import time
from dataclasses import dataclass

from trainwarden.clients.kube import Kube
from trainwarden.controllers.context import Context, Controller
from trainwarden.controllers.job.controller import JobController
from trainwarden.controllers.monitor.controller import MonitorController
from trainwarden.manifests.pod import PodSettings
from trainwarden.runtime import access, gc_settings, metrics
from trainwarden.runtime.health import liveness, serving
from trainwarden.runtime.informer import Watches
from trainwarden.runtime.leader_election import LeaderElector

log = logging.getLogger(__name__)

_FIRST_ROUND_SECONDS = 180


@dataclass(frozen=True)
class Settings:
    namespace: str
    pods: PodSettings
    address: tuple[str, int]  # TCP for probes and metrics, UDP for news from pods
    context: str | None = None
    job_namespaces: tuple[str, ...] = ()  # none means all


async def run(settings: Settings) -> None:
    """Until SIGTERM or SIGINT, which kopf catches."""
    kube = await Kube.connect(settings.context)
    lease_kube = await Kube.connect(settings.context)  # a renewal must never wait behind other requests
    leadership = LeaderElector(lease_kube, settings.namespace)
    metrics.LEADER.set_function(lambda: leadership.leads)
    kube.on_reply = lambda method, status: metrics.API_REQUESTS.labels(method, status).inc()
    try:
        closed = await access.closed_namespaces(kube, settings.job_namespaces)
        served = [namespace for namespace in settings.job_namespaces if namespace not in closed]
        kube.may_write = lambda: leadership.leads
        context = Context(kube, settings.namespace, job_namespaces=served)
        await _operate(context, leadership, settings, closed)
    finally:
        await leadership.release()
        await kube.close()
        await lease_kube.close()


async def _operate(
    context: Context, leadership: LeaderElector, settings: Settings, closed: list[str]
) -> None:
    jobs, monitors = JobController(context, settings.pods, settings.address), MonitorController(context)
    controllers: list[Controller] = [jobs, monitors]
    stores = [store for each in controllers for store in each.stores]
    watches = Watches(context.kube, [context.nodes, context.pods, *stores])
    synced = asyncio.Event()

    async def lead() -> None:
        await watches.synced()
        synced.set()
        log.info("watching the cluster")
        async with asyncio.TaskGroup() as duties:
            await leadership.acquire()
            duties.create_task(leadership.keep())
            duties.create_task(context.events.run())
            context.evidence.expected_by = time.monotonic() + _FIRST_ROUND_SECONDS
            for controller in controllers:
                duties.create_task(controller.run())

    def trouble() -> str:
        return liveness([each.queue for each in controllers], watches, time.monotonic())

    async with (
        serving(
            settings.address,
            live=trouble,
            ready=lambda: "" if synced.is_set() else "still listing",
            more_metrics=monitors.metrics.gpu_text,
        ),
        asyncio.TaskGroup() as group,
    ):
        leading = group.create_task(lead())
        chores = gc_settings.collect_by_the_clock(), access.await_access(context.kube, closed)
        tasks = [leading, *map(group.create_task, chores)]
        await watches.run(on_stop=leading.cancel)
        for task in tasks:
            task.cancel()
