"""Reads a failing job again, past the cache, which can show a crash before the eviction that caused it."""

import asyncio
import re
from collections.abc import Sequence
from typing import Any

from trainwarden.api.meta import Key, Meta
from trainwarden.api.names import EVENTS, UID_LABEL
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.clients.logs import read_tail
from trainwarden.controllers.job.cache import JobCache
from trainwarden.decisions.job.snapshot import FailureDetails, JobSnapshot, Worker
from trainwarden.protocol.layout import TRAINER
from trainwarden.runtime.store import Store

_CRASH_LOG_LINES = 200
_DUMP_LOG_LINES = 2000
_LOGS_AT_ONCE = 8
_MAX_FETCHED = 32


async def refresh_cache(kube: Kube, cache: JobCache, job: TrainingJob) -> None:
    """Reads the job's Job and pods from the API server."""
    if not job.status.placement:
        return
    namespace, uid = job.meta.namespace, job.meta.uid
    await _fetch(kube, cache.jobs, key := (namespace, job.status.placement.job_name))
    workers, _ = cache.sorted_pods(job, cache.jobs.get(key))
    keys = [worker.pod.meta.key for worker in workers if worker.pod]
    # By name if it can: for a list, the API server goes through every pod of the namespace.
    if len(keys) == len(workers) <= _MAX_FETCHED:
        await asyncio.gather(*(_fetch(kube, cache.pods, key) for key in keys))
        return
    cached, listed = cache.pods_of(uid), set()
    async for body in kube.list(cache.pods.kind, namespace, labels=f"{UID_LABEL}={uid}"):
        listed.add(body["metadata"]["uid"])
        cache.pods.put(body)
    for pod in cached:
        if pod.meta.uid not in listed and pod.meta.namespace == namespace:
            cache.pods.remove(pod.meta.key, pod.meta.uid)


async def read_failure_details(kube: Kube, job: JobSnapshot) -> FailureDetails:
    current, batch_job = job.resource.status.current, job.batch_job
    stalled = current.dump_time is not None
    wanted = [worker for worker in job.workers if worker.has_run and (stalled or _has_failed(worker))]
    logs = await _tails(kube, wanted, _DUMP_LOG_LINES if stalled or current.wait else _CRASH_LOG_LINES)
    if batch_job and any(not worker.pod and worker.index in batch_job.completed for worker in job.workers):
        return FailureDetails(logs, await _stopped_by_kubelet(kube, batch_job.meta))
    return FailureDetails(logs)


async def _fetch(kube: Kube, store: Store[Any], key: Key) -> None:
    body = await kube.get(store.kind, key)
    if body and store.would_watch(body):
        store.put(body)
    elif cached := store.get(key):
        store.remove(key, cached.meta.uid)


async def _tails(kube: Kube, workers: Sequence[Worker], lines: int) -> dict[int, str]:
    slots = asyncio.Semaphore(_LOGS_AT_ONCE)

    async def tail(pod: Meta) -> str:
        async with slots:
            try:
                return await read_tail(kube, pod, lines)
            except ApiError:
                return ""  # a restart does not wait for a log that cannot be read

    pods = {worker.index: worker.pod.meta for worker in workers if worker.pod and worker.has_ready_node}
    return dict(zip(pods, await asyncio.gather(*map(tail, pods.values())), strict=True))


async def _stopped_by_kubelet(kube: Kube, batch_job: Meta) -> frozenset[int]:
    """Once a pod is gone, only this Event tells a trainer that was evicted from one that finished."""
    fields = f"reason=Killing,involvedObject.fieldPath=spec.containers{{{TRAINER}}}"
    events = kube.list(EVENTS, batch_job.namespace, fields=fields)
    pods = [event["involvedObject"]["name"] async for event in events]
    matches = (re.fullmatch(rf"{batch_job.name}-(\d+)-\w+", pod) for pod in pods)
    return frozenset(int(match[1]) for match in matches if match)


def _has_failed(worker: Worker) -> bool:
    return not worker.is_running or bool(
        worker.state and (worker.state.exit_code or worker.state.rank_exit_code)
    )
