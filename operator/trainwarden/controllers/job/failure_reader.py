"""Reads a failing job again, past the cache, which can show a crash before the eviction that caused it."""

import asyncio
import re
import time
from collections.abc import Sequence
from typing import Any

from trainwarden.api.meta import Key, Meta
from trainwarden.api.names import EVENTS, UID_LABEL
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.clients.logs import read_tail
from trainwarden.controllers.job.cache import JobCache
from trainwarden.decisions.job.snapshot import FailureDetails, JobSnapshot, Worker
from trainwarden.decisions.job.wanted_logs import LOGS_ALWAYS_READ, wanted_logs
from trainwarden.protocol.layout import TRAINER
from trainwarden.runtime.store import Store, is_no_older

_CRASH_LOG_LINES = 200
_DUMP_LOG_LINES = 2000
_LOGS_AT_ONCE = 8
_LOG_SECONDS = 0.25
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
    if not len(keys) == len(workers) <= _MAX_FETCHED:
        keys = await _changed_pods(kube, cache, job.meta)
    if len(keys) <= _MAX_FETCHED:
        await asyncio.gather(*(_fetch(kube, cache.pods, key) for key in keys))
        return
    async for body in kube.list(cache.pods.kind, namespace, labels=f"{UID_LABEL}={uid}"):
        cache.pods.put(body)


async def _changed_pods(kube: Kube, cache: JobCache, job: Meta) -> list[Key]:
    """Those of which the cache is behind. It drops those that are gone."""
    pods, changed = cache.pods, []
    unlisted = {pod.meta.uid: pod.meta for pod in cache.pods_of(job.uid)}
    listed = kube.list(pods.kind, job.namespace, labels=f"{UID_LABEL}={job.uid}", only_metadata=True)
    async for body in listed:
        meta = body["metadata"]
        unlisted.pop(meta["uid"], None)
        cached = pods.get(key := (job.namespace, meta["name"]))
        if not cached or not is_no_older(cached.meta.version, meta["resourceVersion"]):
            changed.append(key)
    for gone in unlisted.values():
        if gone.namespace == job.namespace:
            pods.remove(gone.key, gone.uid)
    return changed


async def read_failure_details(kube: Kube, job: JobSnapshot) -> FailureDetails:
    current, batch_job = job.resource.status.current, job.batch_job
    has_stacks = current.dump_time is not None or current.wait
    logs = await _tails(kube, wanted_logs(job), _DUMP_LOG_LINES if has_stacks else _CRASH_LOG_LINES)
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
    """Of the first few, and of as many more as there is time for."""

    async def read_next() -> None:
        for number, worker in unread:
            if number >= LOGS_ALWAYS_READ and time.monotonic() > deadline:
                return
            assert worker.pod is not None
            try:
                logs[worker.index] = await read_tail(kube, worker.pod.meta, lines)
            except ApiError:
                logs[worker.index] = ""  # a restart does not wait for a log that cannot be read

    logs: dict[int, str] = {}
    unread, deadline = enumerate(workers), time.monotonic() + _LOG_SECONDS
    await asyncio.gather(*(read_next() for _ in range(_LOGS_AT_ONCE)))
    return logs


async def _stopped_by_kubelet(kube: Kube, batch_job: Meta) -> frozenset[int]:
    """Once a pod is gone, only this Event tells a trainer that was evicted from one that finished."""
    fields = f"reason=Killing,involvedObject.fieldPath=spec.containers{{{TRAINER}}}"
    events = kube.list(EVENTS, batch_job.namespace, fields=fields)
    pods = [event["involvedObject"]["name"] async for event in events]
    matches = (re.fullmatch(rf"{batch_job.name}-(\d+)-\w+", pod) for pod in pods)
    return frozenset(int(match[1]) for match in matches if match)
