"""Reconciles TrainingJobs: observe, decide, record, act, report."""

import asyncio
import contextlib
import os
import random
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from prometheus_client import REGISTRY

from trainwarden.api.meta import Key
from trainwarden.api.names import TRAINING_JOBS
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.clients.collectors import Collectors
from trainwarden.controllers.context import Context
from trainwarden.controllers.job.actions import Actions, ChildRejected
from trainwarden.controllers.job.cache import JobCache
from trainwarden.controllers.job.failure_reader import FailureReader
from trainwarden.controllers.job.log_keeper import LogKeeper
from trainwarden.controllers.job.metrics import JobMetrics
from trainwarden.controllers.job.planner import Planner
from trainwarden.controllers.job.snapshot_reader import JobMemory, SnapshotReader
from trainwarden.decisions.job.lifecycle import decide
from trainwarden.decisions.job.plan import JobPlan
from trainwarden.decisions.job.refresh import refresh_seconds
from trainwarden.decisions.job.snapshot import JobSnapshot
from trainwarden.manifests.pod import PodSettings
from trainwarden.runtime.store import Store
from trainwarden.runtime.work_queue import WorkQueue

# Most of a pass is spent waiting for collectors, and a silent one takes seconds.
_WORKERS = 256
_WORKERS_PER_NAMESPACE = 64
_REFUSAL_RETRY = 15.0
_BEATS_PER_REFRESH = 30
_CATCHING_UP_SECONDS = 90
_OTLP_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class JobController:
    def __init__(self, context: Context, settings: PodSettings, news_address: tuple[str, int]) -> None:
        self.queue = WorkQueue(TRAINING_JOBS.name, self._reconcile)
        self._kube, self._events = context.kube, context.events
        self._cache = JobCache(context, self.queue.add)
        self._planner = Planner(context, self.queue.add)
        self._news_host, news_port = news_address
        self._collectors = Collectors(news_port, self._heed_news)
        self._observer = SnapshotReader(context.kube, self._cache, self._collectors, settings)
        self._investigator = FailureReader(context.kube, self._cache, self._observer)
        self._actions = Actions(
            context.kube, self._cache, self._collectors, settings, LogKeeper(context.kube, context.events)
        )
        self._started_at = 0.0
        self._memories: dict[Key, JobMemory] = {}

    @property
    def stores(self) -> Sequence[Store[Any]]:
        return self._cache.stores

    @property
    def _refresh(self) -> int:
        return refresh_seconds(self._cache.running_workers)

    async def run(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            # Only the leader reports, or every job would be counted once for each replica.
            REGISTRY.register(metrics := JobMetrics(self._cache.training_jobs))
            stack.callback(REGISTRY.unregister, metrics)
            stack.callback(self._actions.logs.close)
            self._started_at = time.monotonic()
            if any(os.environ.get(name) for name in _OTLP_VARIABLES):
                from trainwarden.controllers.job.tracing import Tracing  # its libraries are large

                tracing = stack.enter_context(contextlib.closing(Tracing()))
                self._cache.training_jobs.subscribe(tracing.job_changed)
            group = await stack.enter_async_context(asyncio.TaskGroup())
            group.create_task(self._collectors.listen(self._news_host))
            group.create_task(self.queue.run(_WORKERS, _WORKERS_PER_NAMESPACE))
            # Every job that already waits must be back in line before any is served.
            await self.queue.caught_up(timeout=5)
            group.create_task(self._planner.run())

    def _heed_news(self, pod_uid: str) -> None:
        for key in self._cache.owners_of_pod(pod_uid):
            if memory := self._memories.get(key):
                self.queue.add_after(key, memory.delay_for_news())

    async def _reconcile(self, key: Key) -> float | None:
        job = self._cache.training_jobs.get(key)
        if not job or job.meta.deleted:
            self._memories.pop(key, None)
            self._planner.enter(key, None)
            return None
        memory = self._memories.get(key)
        if not memory or memory.uid != job.meta.uid:
            memory = self._memories[key] = JobMemory(job.meta.uid)
            self._planner.enter(key, None)
            # After a start all jobs are new at once, and would be refreshed in bursts for ever.
            if job.status.current.start_time is not None:
                self.queue.add_after(key, random.uniform(0, self._refresh))
        seen, plan = self._decide(await self._observer.observe(job, memory))
        if plan.wants_inquest:
            seen, plan = self._decide(await self._investigator.investigate(job, memory))
        # Before any wait, so that no other job is promised the GPUs that this one has just taken.
        self._planner.enter(key, plan.contender)
        await self._record(job, plan)
        self._cache.forget_departed(job.meta.uid, seen.departed)
        try:
            await self._actions.apply(seen, plan)
        except ChildRejected as refusal:
            known, memory.refusal = memory.refusal, str(refusal)
            return min(_REFUSAL_RETRY, plan.wake or _REFUSAL_RETRY) if known else 0
        finally:
            for notice in plan.notices:
                await self._events.post(TRAINING_JOBS, job.meta, notice)
        known, memory.refusal = memory.refusal, ""
        return 0 if known else _in_step(plan.wake, seen.refresh)

    def _decide(self, seen: JobSnapshot) -> tuple[JobSnapshot, JobPlan]:
        seen = replace(
            seen,
            allotment=self._planner.allotment(seen.job.meta.key),
            refresh=self._refresh,
            is_unwatched=time.monotonic() < self._started_at + _CATCHING_UP_SECONDS,
        )
        return seen, decide(seen, time.time())

    async def _record(self, job: TrainingJob, plan: JobPlan) -> None:
        if plan.status != job.status:
            status = plan.status.to_json()
            reply = await self._kube.replace_status(TRAINING_JOBS, job.meta.key, job.meta.version, status)
            self._cache.training_jobs.put(reply)


def _in_step(wake: float | None, refresh: int) -> float | None:
    """Puts a routine refresh off until a common beat. Passes that run together cost much less CPU."""
    return refresh + -time.monotonic() % (refresh / _BEATS_PER_REFRESH) if wake == refresh else wake
