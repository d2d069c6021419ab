"""Reads a failing job again, past the cache, which can show a crash before the eviction that caused it."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from trainwarden.api.meta import Key
from trainwarden.api.names import EVENTS, UID_LABEL
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.clients.logs import read_tail
from trainwarden.controllers.job.cache import JobCache
from trainwarden.controllers.job.snapshot_reader import JobMemory, SnapshotReader
from trainwarden.decisions.job.snapshot import FailureDetails, JobSnapshot, Worker
from trainwarden.model.children import Job
from trainwarden.protocol.layout import TRAINER
from trainwarden.runtime.store import Store

_CRASH_LOG_LINES = 200
_DUMP_LOG_LINES = 2000
_LOGS_AT_ONCE = 8
_MAX_FETCHED = 32


@dataclass(frozen=True)
class FailureReader:
    kube: Kube
    cache: JobCache
    snapshots: SnapshotReader

    async def read(self, job: TrainingJob, memory: JobMemory) -> JobSnapshot:
        namespace = job.meta.namespace
        if placement := job.status.placement:
            await self._fetch(self.cache.jobs, key := (namespace, placement.job_name))
            await self._refresh_pods(job, self.cache.jobs.get(key))
        snapshot = await self.snapshots.read(job, memory)
        stalled = job.status.current.dump_time is not None
        wanted = [
            worker for worker in snapshot.workers if worker.has_run and (stalled or _has_failed(worker))
        ]
        logs = await self._tails(
            wanted, _DUMP_LOG_LINES if stalled or job.status.current.wait else _CRASH_LOG_LINES
        )
        completed = snapshot.batch_job.completed if snapshot.batch_job else frozenset()
        gone = placement and any(not worker.pod and worker.index in completed for worker in snapshot.workers)
        stopped = (
            await self._stopped_by_kubelet(namespace, placement.job_name)
            if placement and gone
            else frozenset()
        )
        return replace(snapshot, failure_details=FailureDetails(logs, stopped))

    async def _fetch(self, store: Store[Any], key: Key) -> None:
        body = await self.kube.get(store.kind, key)
        if body and store.would_watch(body):
            store.put(body)
        elif cached := store.get(key):
            store.remove(key, cached.meta.uid)

    async def _refresh_pods(self, job: TrainingJob, batch_job: Job | None) -> None:
        """By name if it can: for a list, the API server goes through every pod of the namespace."""
        pods, (namespace, uid) = self.cache.pods, (job.meta.namespace, job.meta.uid)
        workers, _ = self.cache.sorted_pods(job, batch_job)
        keys = [worker.pod.meta.key for worker in workers if worker.pod]
        if len(keys) == len(workers) <= _MAX_FETCHED:
            await asyncio.gather(*(self._fetch(pods, key) for key in keys))
            return
        cached, listed = self.cache.pods_of(uid), set()
        async for body in self.kube.list(pods.kind, namespace, labels=f"{UID_LABEL}={uid}"):
            listed.add(body["metadata"]["uid"])
            pods.put(body)
        for pod in cached:
            if pod.meta.uid not in listed and pod.meta.namespace == namespace:
                pods.remove(pod.meta.key, pod.meta.uid)

    async def _tails(self, workers: Sequence[Worker], lines: int) -> dict[int, str]:
        slots = asyncio.Semaphore(_LOGS_AT_ONCE)

        async def tail(worker: Worker) -> str:
            async with slots:
                try:
                    pod = worker.pod if worker.has_ready_node else None
                    return await read_tail(self.kube, pod.meta, lines) if pod else ""
                except ApiError:
                    return ""  # evidence is welcome, but a restart does not wait for it

        return dict(zip((w.index for w in workers), await asyncio.gather(*map(tail, workers)), strict=True))

    async def _stopped_by_kubelet(self, namespace: str, job_name: str) -> frozenset[int]:
        """Once a pod is gone, only this Event tells a trainer that was evicted from one that finished."""
        fields = f"reason=Killing,involvedObject.fieldPath=spec.containers{{{TRAINER}}}"
        pods = [
            event["involvedObject"]["name"]
            async for event in self.kube.list(EVENTS, namespace, fields=fields)
        ]
        matches = (re.fullmatch(rf"{job_name}-(\d+)-\w+", pod) for pod in pods)
        return frozenset(int(match[1]) for match in matches if match)


def _has_failed(worker: Worker) -> bool:
    return not worker.is_running or bool(
        worker.state and (worker.state.exit_code or worker.state.rank_exit_code)
    )
