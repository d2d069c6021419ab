"""Gathers the snapshot that a decision about one TrainingJob rests on."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.clients.collectors import Collectors
from trainwarden.clients.kube import Kube
from trainwarden.controllers.job.annotator import Annotator
from trainwarden.controllers.job.cache import JobCache
from trainwarden.controllers.job.log_watch import LogWatch
from trainwarden.controllers.job.validation import ValidatedSpec, as_admitted, validate
from trainwarden.decisions.job.log_progress import needs_guessing
from trainwarden.decisions.job.prerequisites import claim_names
from trainwarden.decisions.job.snapshot import JobSnapshot, Worker
from trainwarden.manifests.pod import PodSettings
from trainwarden.model import children

_MAX_UPSTREAM = 1024
_NOTIFICATION_BURST = 30
_NOTIFICATION_WINDOW = 10


@dataclass
class JobMemory:
    """What is kept about a job between passes. All of it can be found out again."""

    uid: str
    validated: ValidatedSpec | None = None
    log: LogWatch | None = None
    create_error: str = ""
    window_start: float = 0
    notifications: int = 0

    def notification_delay(self) -> float:
        """A pod can notify us at any rate, so after a burst its job is requeued only once a second."""
        now = time.monotonic()
        if now - self.window_start > _NOTIFICATION_WINDOW:
            self.window_start, self.notifications = now, 0
        self.notifications += 1
        return 0 if self.notifications <= _NOTIFICATION_BURST else 1


@dataclass(frozen=True)
class SnapshotReader:
    kube: Kube
    cache: JobCache
    collectors: Collectors
    settings: PodSettings
    annotator: Annotator

    async def read(self, job: TrainingJob, memory: JobMemory) -> JobSnapshot:
        spec, status = job.spec, job.status
        if spec is None:
            return JobSnapshot(job)
        known = memory.validated
        if not known or known.pod_digest != spec.pod_digest or time.monotonic() > known.expires:
            known = memory.validated = await validate(self.kube, job, spec, self.settings)
            memory.create_error = ""
        snapshot = self._from_cache(job, spec)
        known = memory.validated = as_admitted(known, status.placement, snapshot.workers)
        snapshot = replace(
            snapshot,
            options=known.options,
            options_digest=known.digest,
            spec_error=known.error,
            create_error=memory.create_error,
        )
        if status.completion_time is not None or not any(worker.has_run for worker in snapshot.workers):
            return snapshot
        snapshot = replace(snapshot, workers=await self._with_states(snapshot.workers, job.meta.uid))
        pattern, current = spec.stall.log_pattern, status.current
        guesses = current.reads_log or needs_guessing([w.state for w in snapshot.workers if w.is_running])
        if not (pattern or (guesses and spec.collector.hook)) or (
            current.in_place and current.start_time is None
        ):
            return snapshot
        if not memory.log or (memory.log.pattern, memory.log.attempt) != (pattern, status.attempt):
            memory.log = LogWatch(pattern, status.attempt)
        pods = [worker.pod for worker in snapshot.workers if worker.pod and worker.has_run]
        log = await memory.log.read(self.kube, pods, reused_pods=current.in_place)
        return replace(snapshot, log=log) if pattern or log.matched or current.reads_log else snapshot

    def is_current(self, snapshot: JobSnapshot) -> bool:
        """Whether the cache still shows its Job, pods and nodes as they were."""
        return _children(self._from_cache(snapshot.resource, snapshot.spec)) == _children(snapshot)

    def _from_cache(self, job: TrainingJob, spec: TrainingJobSpec) -> JobSnapshot:
        cache, (namespace, name) = self.cache, job.meta.key
        placement, is_starting = job.status.placement, job.status.current.start_time is None
        batch_job = cache.jobs.get((namespace, placement.job_name)) if placement else None
        workers, old_workers = cache.sorted_pods(job, batch_job)
        upstream = self._upstream(namespace, spec)
        found = (cache.claims.get((namespace, claim)) for claim in claim_names(name, spec, upstream))
        claims = {claim.meta.name: claim for claim in found if claim}
        subjects = filter(None, (batch_job, *claims.values(), *(worker.pod for worker in workers)))
        # From another namespace, anyone can name this job as an owner, or its pods in an Event.
        owned = [other for other in cache.jobs_of(job.meta.uid) if other.meta.namespace == namespace]
        warnings = (w for each in subjects for w in cache.warnings_about((namespace, each.meta.uid)))
        warnings_by_age = sorted(warnings, key=lambda each: each.meta.created) if is_starting else []
        return JobSnapshot(
            job,
            batch_job=batch_job,
            old_jobs=[other for other in owned if other is not batch_job],
            service=cache.services.get((namespace, children.service_name(name))),
            claim_templates=cache.claim_templates_of((namespace, job.meta.uid)),
            workers=list(map(self.annotator.as_written, workers)),
            old_workers=old_workers,
            deleted_pods=cache.deleted_pods(job.meta.uid),
            claims=claims,
            priority_class=cache.priority_class(spec.priority_class),
            upstream_jobs=upstream,
            warnings={each.about.uid: each for each in warnings_by_age},
            evidence=cache.evidence.rounds(),
            evidence_due=time.monotonic() < cache.evidence.expected_by,
        )

    def _upstream(self, namespace: str, spec: TrainingJobSpec) -> dict[str, TrainingJob]:
        upstream: dict[str, TrainingJob] = {}
        names = [*spec.depends_on, *(data.from_job for data in spec.data if data.from_job)]
        for name in names:
            other = self.cache.training_jobs.get((namespace, name))
            if other and name not in upstream and len(upstream) < _MAX_UPSTREAM:
                upstream[name] = other
                names.extend(other.spec.depends_on if other.spec else [])
        return upstream

    async def _with_states(self, workers: Sequence[Worker], job_uid: str) -> list[Worker]:
        pods = {w.index: w.pod for w in workers if w.pod and w.pod.ip and w.should_answer}
        answers = dict(zip(pods, await self.collectors.get_states(list(pods.values()), job_uid), strict=True))
        return [
            replace(worker, collector_error=answer)
            if isinstance(answer, str)
            else replace(worker, state=answer)
            for worker in workers
            for answer in [answers.get(worker.index, "")]
        ]


def _children(job: JobSnapshot) -> list[object]:
    return [job.batch_job, *((worker.pod, worker.node) for worker in job.workers)]
