"""Gathers the snapshot that a decision about one TrainingJob rests on."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.clients.collectors import Collectors
from trainwarden.clients.kube import Kube
from trainwarden.controllers.job.cache import JobCache
from trainwarden.controllers.job.log_watch import LogWatch
from trainwarden.controllers.job.validation import ValidatedSpec, vet
from trainwarden.decisions.job.log_progress import needs_guessing
from trainwarden.decisions.job.prerequisites import claim_names
from trainwarden.decisions.job.snapshot import JobSnapshot, Worker
from trainwarden.manifests.pod import PodSettings
from trainwarden.model import children

_MOST_RELATIVES = 1024
_NEWS_BURST = 30
_NEWS_WINDOW = 10


@dataclass
class JobMemory:
    """What is kept about a job between passes. All of it can be found out again."""

    uid: str
    vetted: ValidatedSpec | None = None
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
class SnapshotReader:
    kube: Kube
    cache: JobCache
    collectors: Collectors
    settings: PodSettings

    async def observe(self, job: TrainingJob, memory: JobMemory) -> JobSnapshot:
        spec, status = job.spec, job.status
        if spec is None:
            return JobSnapshot(job)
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
        seen = replace(seen, workers=await self._with_states(seen.workers, job.meta.uid))
        pattern, current = spec.stall.log_pattern, status.current
        guesses = current.reads_log or needs_guessing([w.state for w in seen.workers if w.is_running])
        if not (pattern or (guesses and spec.collector.hook)) or (
            current.in_place and current.start_time is None
        ):
            return seen
        if not memory.log or memory.log.pattern != pattern:
            memory.log = LogWatch(pattern)
        pods = [worker.pod for worker in seen.workers if worker.pod and worker.has_run]
        log = await memory.log.look(self.kube, pods, status.attempt, reused_pods=current.in_place)
        return replace(seen, log=log) if pattern or log.matched or current.reads_log else seen

    def _from_cache(self, job: TrainingJob, spec: TrainingJobSpec) -> JobSnapshot:
        cache, (namespace, name) = self.cache, job.meta.key
        placement = job.status.placement
        child = cache.jobs.get((namespace, placement.job_name)) if placement else None
        workers, leftovers = cache.sorted_pods(job, child)
        relatives = self._relatives(namespace, spec)
        found = (cache.claims.get((namespace, claim)) for claim in claim_names(name, spec, relatives))
        claims = {claim.meta.name: claim for claim in found if claim}
        subjects = [each.meta.uid for each in (child, *claims.values(), *(w.pod for w in workers)) if each]
        # From another namespace, anyone can name this job as an owner, or its pods in an Event.
        owned = [other for other in cache.jobs_of(job.meta.uid) if other.meta.namespace == namespace]
        starting = job.status.current.start_time is None
        return JobSnapshot(
            job,
            child=child,
            other_children=[other for other in owned if other is not child],
            service=cache.services.get((namespace, children.service_name(name))),
            workers=workers,
            leftovers=leftovers,
            departed=cache.departed(job.meta.uid),
            claims=claims,
            relatives=relatives,
            complaints={
                uid: sorted(cache.complaints_about((namespace, uid)), key=lambda each: each.meta.created)
                for uid in (subjects if starting else [])
            },
            evidence=cache.evidence.rounds(),
            evidence_due=time.monotonic() < cache.evidence.expected_by,
        )

    def _relatives(self, namespace: str, spec: TrainingJobSpec) -> dict[str, TrainingJob]:
        relatives: dict[str, TrainingJob] = {}
        names = [*spec.depends_on, *(data.from_job for data in spec.data if data.from_job)]
        for name in names:
            relative = self.cache.training_jobs.get((namespace, name))
            if relative and name not in relatives and len(relatives) < _MOST_RELATIVES:
                relatives[name] = relative
                names.extend(relative.spec.depends_on if relative.spec else [])
        return relatives

    async def _with_states(self, workers: Sequence[Worker], job_uid: str) -> list[Worker]:
        pods = {w.index: w.pod for w in workers if w.pod and w.pod.ip and w.should_answer}
        answers = dict(zip(pods, await self.collectors.ask(list(pods.values()), job_uid), strict=True))
        return [
            replace(worker, silence=answer) if isinstance(answer, str) else replace(worker, state=answer)
            for worker in workers
            for answer in [answers.get(worker.index, "")]
        ]
