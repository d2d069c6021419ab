"""Reconciles TrainingJobs: read a snapshot, decide, write the status, act, emit Events."""

import asyncio
import contextlib
import logging
import os
import random
import time
from dataclasses import replace

from prometheus_client import REGISTRY

from trainwarden.api.job_status import TrainingJobStatus
from trainwarden.api.meta import Key
from trainwarden.api.names import TRAINING_JOBS
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.clients.collectors import Collectors
from trainwarden.clients.extras import missing_extra
from trainwarden.controllers.context import Context
from trainwarden.controllers.job.annotator import Annotator
from trainwarden.controllers.job.cache import JobCache
from trainwarden.controllers.job.executor import ChildRejected, Executor
from trainwarden.controllers.job.failure_reader import read_failure_details, refresh_cache
from trainwarden.controllers.job.gpu_queue import GpuQueue
from trainwarden.controllers.job.log_keeper import LogKeeper
from trainwarden.controllers.job.metrics import JobMetrics
from trainwarden.controllers.job.snapshot_reader import JobMemory, SnapshotReader
from trainwarden.decisions.job.actions import Decision, ReadFailureDetails
from trainwarden.decisions.job.lifecycle import decide
from trainwarden.decisions.job.refresh import refresh_seconds
from trainwarden.decisions.job.snapshot import JobSnapshot
from trainwarden.decisions.job.wanted_logs import has_failed_worker
from trainwarden.decisions.reporting import Event
from trainwarden.manifests.pod import PodSettings
from trainwarden.runtime.lane import Lane
from trainwarden.runtime.work_queue import WorkQueue

_ANNOTATION_RETRY = 2.0
_CREATE_RETRY = 15.0
_TICKS_PER_REFRESH = 30
_READING_SLACK = 0.05  # a pass that comes just before a deadline has to be repeated
_CATCHING_UP_SECONDS = 90
_OTLP_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class JobController:
    def __init__(
        self, context: Context, settings: PodSettings, notification_address: tuple[str, int]
    ) -> None:
        # Most of such a pass is spent waiting for collectors, and a silent one takes seconds.
        self._under_way = Lane(workers=256, per_namespace=64)
        # These come by the thousand. Each needs a connection to the API server, and some must stay free.
        self._waiting = Lane(workers=18, per_namespace=12, per_turn=2)
        self.queue = WorkQueue(TRAINING_JOBS.name, self._reconcile, self._lane_of)
        self._kube, self._events = context.kube, context.events
        self._cache = cache = JobCache(context, self.queue.add)
        self.stores = cache.stores
        self._gpu_queue = GpuQueue(cache, self.queue.add)
        self._notification_host, notification_port = notification_address
        self._collectors = Collectors(notification_port, self._on_pod_notification)
        self._annotator = annotator = Annotator(
            context.kube, cache.pods, lambda key: self.queue.add_after(key, _ANNOTATION_RETRY)
        )
        self._snapshots = SnapshotReader(context.kube, cache, self._collectors, settings, annotator)
        logs = LogKeeper(context.kube, context.events)
        self._executor = Executor(context.kube, cache, self._collectors, settings, logs, annotator)
        self._started_at = 0.0
        self._memories: dict[Key, JobMemory] = {}

    @property
    def _refresh(self) -> int:
        return refresh_seconds(self._cache.running_workers)

    async def run(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            # Only the leader reports, or every job would be counted once for each replica.
            REGISTRY.register(metrics := JobMetrics(self._cache.training_jobs))
            stack.callback(REGISTRY.unregister, metrics)
            stack.callback(self._executor.logs.close)
            stack.push_async_callback(self._collectors.aclose)
            self._started_at = time.monotonic()
            if any(os.environ.get(name) for name in _OTLP_VARIABLES):
                try:
                    from trainwarden.controllers.job.tracing import Tracing  # its libraries are large
                except ImportError:
                    logging.getLogger(__name__).warning(missing_extra("Exporting traces", "tracing"))
                else:
                    tracing = stack.enter_context(contextlib.closing(Tracing()))
                    self._cache.training_jobs.subscribe(tracing.job_changed)
            group = await stack.enter_async_context(asyncio.TaskGroup())
            group.create_task(self._collectors.listen(self._notification_host))
            group.create_task(self._annotator.run())
            group.create_task(self.queue.run())
            # Every job that already waits must be back in the GPU queue before any is placed.
            await self.queue.caught_up(timeout=5)
            group.create_task(self._gpu_queue.run())

    def _lane_of(self, key: Key) -> Lane:
        return self._under_way if self._cache.is_under_way(key) else self._waiting

    def _on_pod_notification(self, pod_uid: str) -> None:
        for key in self._cache.owners(self._cache.workers_by_uid(pod_uid)):
            # The workers of a large job notify together, and one pass answers them all.
            if key not in self.queue and (memory := self._memories.get(key)):
                if delay := memory.notification_delay():
                    self.queue.add_after(key, delay)
                else:
                    self.queue.add(key)

    async def _reconcile(self, key: Key) -> float | None:
        job = self._cache.training_jobs.get(key)
        if not job or job.meta.deleted:
            self._memories.pop(key, None)
            self._gpu_queue.update(key, None)
            return None
        memory = self._memories.get(key)
        if not memory or memory.uid != job.meta.uid:
            memory = self._memories[key] = JobMemory(job.meta.uid)
            self._gpu_queue.update(key, None)
            # After a start all jobs are new at once, and would be refreshed in bursts for ever.
            if job.status.current.start_time is not None:
                self.queue.add_after(key, random.uniform(0, self._refresh))
        began = time.time()
        snapshot, decision = self._decide(await self._snapshots.read(job, memory))
        reading_seconds = snapshot.now - began
        if decision.all_of(ReadFailureDetails):
            snapshot, decision = self._decide(await self._with_failure_details(snapshot, memory))
        # Before any wait, so that no other job is promised the GPUs that this one has just taken.
        self._gpu_queue.update(key, decision.pending_job)
        await self._write_status(job, decision.status)
        self._cache.forget_deleted_pods(job.meta.uid, len(snapshot.deleted_pods))
        delay = decision.requeue_after(snapshot.now)
        try:
            await self._executor.execute(snapshot, decision)
        except ChildRejected as error:
            was_known, memory.create_error = memory.create_error, str(error)
            return min(_CREATE_RETRY, delay or _CREATE_RETRY) if was_known else 0
        finally:
            for event in decision.all_of(Event):
                await self._events.post(TRAINING_JOBS, job.meta, event)
        had_error, memory.create_error = memory.create_error, ""
        return 0 if had_error else _adjusted(delay, snapshot.refresh, reading_seconds)

    async def _with_failure_details(self, snapshot: JobSnapshot, memory: JobMemory) -> JobSnapshot:
        """Collectors are polled again after a crash, whose cause one of them may have learned since."""
        refreshing = refresh_cache(self._kube, self._cache, snapshot.resource)
        if has_failed_worker(snapshot):
            await refreshing
        else:
            _, details = await asyncio.gather(refreshing, read_failure_details(self._kube, snapshot))
            if self._snapshots.is_current(snapshot):
                return replace(snapshot, failure_details=details)
        snapshot = await self._snapshots.read(snapshot.resource, memory)
        return replace(snapshot, failure_details=await read_failure_details(self._kube, snapshot))

    def _decide(self, snapshot: JobSnapshot) -> tuple[JobSnapshot, Decision]:
        snapshot = replace(
            snapshot,
            now=time.time(),
            allocation=self._gpu_queue.allocation(snapshot.meta.key, snapshot.options_digest),
            eviction=self._gpu_queue.eviction(snapshot.meta.key),
            refresh=self._refresh,
            is_catching_up=time.monotonic() < self._started_at + _CATCHING_UP_SECONDS,
        )
        return snapshot, decide(snapshot)

    async def _write_status(self, job: TrainingJob, status: TrainingJobStatus) -> None:
        if status != job.status:
            reply = await self._kube.replace_status(
                TRAINING_JOBS, job.meta.key, job.meta.version, status.to_json()
            )
            self._cache.training_jobs.put(reply)


def _adjusted(delay: float | None, refresh: int, reading_seconds: float) -> float | None:
    if delay == refresh:  # up to a tick that all jobs share: passes that run together cost less CPU
        return refresh + -time.monotonic() % (refresh / _TICKS_PER_REFRESH)
    # A stall's deadline counts from the first collector's reply, which in a large job is some time ago.
    return delay and max(min(delay, 1), delay - max(0, reading_seconds - _READING_SLACK))
