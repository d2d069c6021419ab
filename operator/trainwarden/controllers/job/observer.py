"""Gathers the snapshot that a decision about one TrainingJob rests on."""

import asyncio
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from trainwarden.api import children
from trainwarden.api.children import Job
from trainwarden.api.cluster import Key
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.names import EVENTS, INDEX_LABEL, JOB_NAME_LABEL, UID_LABEL
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.clients.collectors import Collectors
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.clients.logs import read_tail
from trainwarden.controllers.job.cache import JobCache
from trainwarden.controllers.job.log_watch import LogWatch
from trainwarden.controllers.job.vetting import Vetted, vet
from trainwarden.controllers.store import Store
from trainwarden.decisions.job.prerequisites import claim_names
from trainwarden.decisions.job.snapshot import Inquest, Snapshot, Worker
from trainwarden.manifests.pod import PodSettings
from trainwarden.protocol.layout import TRAINER

_MOST_RELATIVES = 1024
_CRASH_LOG_LINES = 200
_DUMP_LOG_LINES = 2000
_LOGS_AT_ONCE = 8
_MOST_FETCHED = 32
_NEWS_BURST = 30
_NEWS_WINDOW = 10


@dataclass
class Memory:
    """What is kept about a job between passes. All of it can be found out again."""

    uid: str
    vetted: Vetted | None = None
    log: LogWatch | None = None
    refusal: str = ""
    news_since: float = 0
    news_count: int = 0

    def delay_for_news(self) -> float:
        """A pod can send news at any rate, so past a burst it is heeded only once a second."""
        now = time.monotonic()
        if now - self.news_since > _NEWS_WINDOW:
            self.news_since, self.news_count = now, 0
        self.news_count += 1
        return 0 if self.news_count <= _NEWS_BURST else 1


@dataclass(frozen=True)
class Observer:
    kube: Kube
    cache: JobCache
    collectors: Collectors
    settings: PodSettings

    async def observe(self, job: TrainingJob, memory: Memory) -> Snapshot:
        spec, status = job.spec, job.status
        if spec is None:
            return Snapshot(job)
        if not memory.vetted or memory.vetted.shape != spec.shape or time.monotonic() > memory.vetted.expires:
            memory.vetted, memory.refusal = await vet(self.kube, job, spec, self.settings), ""
        seen = self._from_cache(job, spec)
        seen = replace(
            seen,
            options=memory.vetted.options,
            options_digest=memory.vetted.digest,
            flaw=memory.vetted.flaw,
            refusal=memory.refusal,
        )
        if status.completion_time is not None or not any(worker.has_run for worker in seen.workers):
            return seen
        seen = replace(seen, workers=await self._with_states(seen.workers))
        pattern, current = spec.stall.log_pattern, status.current
        if not pattern or (current.in_place and current.start_time is None):
            return seen
        if not memory.log or memory.log.pattern != pattern:
            memory.log = LogWatch(pattern)
        pods = [worker.pod for worker in seen.workers if worker.pod and worker.has_run]
        return replace(
            seen, log=await memory.log.look(self.kube, pods, status.attempt, reused_pods=current.in_place)
        )

    async def investigate(self, job: TrainingJob, memory: Memory) -> Snapshot:
        """Looks again, past the cache: a crash can be heard of before the eviction that caused it."""
        namespace = job.meta.namespace
        if placement := job.status.placement:
            await self._fetch(self.cache.jobs, key := (namespace, placement.job_name))
            await self._refresh_pods(job, self.cache.jobs.get(key))
        seen = await self.observe(job, memory)
        stalled = job.status.current.dump_time is not None
        wanted = [worker for worker in seen.workers if worker.has_run and (stalled or _has_failed(worker))]
        logs = await self._tails(wanted, _DUMP_LOG_LINES if stalled else _CRASH_LOG_LINES)
        completed = seen.child.completed if seen.child else frozenset()
        gone = placement and any(not worker.pod and worker.index in completed for worker in seen.workers)
        stopped = (
            await self._stopped_by_kubelet(namespace, placement.job_name)
            if placement and gone
            else frozenset()
        )
        return replace(seen, inquest=Inquest(logs, stopped))

    def _from_cache(self, job: TrainingJob, spec: TrainingJobSpec) -> Snapshot:
        cache, (namespace, name) = self.cache, job.meta.key
        placement = job.status.placement
        child = cache.jobs.get((namespace, placement.job_name)) if placement else None
        workers, leftovers = self._sort_pods(job, child)
        relatives = self._relatives(namespace, spec)
        found = (cache.claims.get((namespace, claim)) for claim in claim_names(name, spec, relatives))
        claims = {claim.meta.name: claim for claim in found if claim}
        subjects = [each.meta.uid for each in (child, *claims.values(), *(w.pod for w in workers)) if each]
        # From another namespace, anyone can name this job as an owner, or its pods in an Event.
        owned = [other for other in cache.jobs_of(job.meta.uid) if other.meta.namespace == namespace]
        starting = job.status.current.start_time is None
        return Snapshot(
            job,
            child=child,
            other_children=[other for other in owned if other is not child],
            service=cache.services.get((namespace, children.service_name(name))),
            workers=workers,
            leftovers=leftovers,
            claims=claims,
            relatives=relatives,
            complaints={
                uid: sorted(cache.complaints_about((namespace, uid)), key=lambda each: each.meta.created)
                for uid in (subjects if starting else [])
            },
            evidence=cache.evidence.rounds(),
            evidence_due=time.monotonic() < cache.evidence.expected_by,
        )

    def _sort_pods(self, job: TrainingJob, child: Job | None) -> tuple[list[Worker], list[Worker]]:
        """Only a pod that our Job owns is a worker: anyone can copy labels."""
        placement, current = job.status.placement, job.status.current
        workers = [Worker(index) for index in range(placement.workers if placement else 0)]
        leftovers = []
        ours = child and child.meta.owner and child.meta.owner.uid == job.meta.uid
        for pod in sorted(
            self.cache.pods_of(job.meta.uid), key=lambda pod: (not pod.meta.deleted, pod.meta.created)
        ):
            index, owner = pod.meta.labels.get(INDEX_LABEL, ""), pod.meta.owner
            made_by = pod.meta.labels.get(JOB_NAME_LABEL, "")
            if pod.meta.namespace != job.meta.namespace or not index.isdecimal():
                continue
            worker = Worker(int(index), pod, self.cache.nodes.get(("", pod.node)))
            if child and ours and owner and owner.uid == child.meta.uid:
                # Before a start, a pod that is going may be of an attempt that Kueue evicted.
                evicted = pod.meta.deleted and current.start_time is None and not current.in_place
                if evicted:
                    leftovers.append(worker)
                elif worker.index < len(workers):
                    workers[worker.index] = worker
            elif pod.meta.name.startswith(f"{made_by}-{index}-"[:58]) and (owner or not child):
                leftovers.append(worker)
        return workers, leftovers

    def _relatives(self, namespace: str, spec: TrainingJobSpec) -> dict[str, TrainingJob]:
        relatives: dict[str, TrainingJob] = {}
        names = [*spec.depends_on, *(data.from_job for data in spec.data if data.from_job)]
        for name in names:
            relative = self.cache.training_jobs.get((namespace, name))
            if relative and name not in relatives and len(relatives) < _MOST_RELATIVES:
                relatives[name] = relative
                names.extend(relative.spec.depends_on if relative.spec else [])
        return relatives

    async def _with_states(self, workers: Sequence[Worker]) -> list[Worker]:
        pods = {w.index: w.pod for w in workers if w.pod and w.pod.ip and w.should_answer}
        answers = dict(zip(pods, await self.collectors.ask(list(pods.values())), strict=True))
        return [
            replace(worker, silence=answer) if isinstance(answer, str) else replace(worker, state=answer)
            for worker in workers
            for answer in [answers.get(worker.index, "")]
        ]

    async def _fetch(self, store: Store[Any], key: Key) -> None:
        body = await self.kube.get(store.kind, key)
        if body and store.would_watch(body):
            store.put(body)
        elif record := store.get(key):
            store.remove(key, record.meta.uid)

    async def _refresh_pods(self, job: TrainingJob, child: Job | None) -> None:
        """By name if it can: for a list, the API server goes through every pod of the namespace."""
        pods, (namespace, uid) = self.cache.pods, (job.meta.namespace, job.meta.uid)
        workers, _ = self._sort_pods(job, child)
        keys = [worker.pod.meta.key for worker in workers if worker.pod]
        if len(keys) == len(workers) <= _MOST_FETCHED:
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
                    reachable = worker.pod and worker.node and worker.node.ready
                    return (
                        await read_tail(self.kube, worker.pod.meta, lines) if worker.pod and reachable else ""
                    )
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
