"""What is cached for TrainingJobs, and which jobs each change concerns."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from trainwarden.api import names
from trainwarden.api.job_status import Phase
from trainwarden.api.meta import Key, Meta
from trainwarden.api.names import JOB_LABEL, UID_LABEL
from trainwarden.api.resource import is_edit
from trainwarden.api.trainingjob import TrainingJob, parse_training_job
from trainwarden.controllers.context import Context
from trainwarden.decisions.job.children import sort_pods
from trainwarden.decisions.job.preemption import notice_on
from trainwarden.decisions.job.prerequisites import claim_names
from trainwarden.decisions.job.snapshot import Worker
from trainwarden.model.children import Claim, Job, Service, WarningEvent, label_value
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.dra import CLAIM_TEMPLATES, ClaimTemplate
from trainwarden.model.evidence import Evidence
from trainwarden.model.policies import LimitRange, PriorityClass, Quota, Volume
from trainwarden.protocol import commands, delivery
from trainwarden.runtime.store import CachedObject, OptionalStore, R, Store

_UNDER_WAY = (Phase.STARTING, Phase.RUNNING, Phase.RESTARTING)
_OUR_ANNOTATIONS = (commands.ANNOTATION, delivery.DIGEST_ANNOTATION)


class JobCache:
    def __init__(self, context: Context, requeue: Callable[[Key], None]) -> None:
        self.pods, self.nodes, self.evidence = context.pods, context.nodes, context.evidence
        self.dra = context.dra
        served = context.job_namespaces
        self.training_jobs = Store(
            names.TRAINING_JOBS, parse_training_job, revise=parse_training_job, namespaces=served
        )
        self.jobs = Store(names.JOBS, Job.from_body, labels=JOB_LABEL, namespaces=served)
        self.services = Store(names.SERVICES, Service.from_body, labels=JOB_LABEL, namespaces=served)
        self.claims = Store(names.CLAIMS, Claim.from_body, namespaces=served)
        self.claim_templates = OptionalStore(
            CLAIM_TEMPLATES, ClaimTemplate.from_body, labels=JOB_LABEL, namespaces=served
        )
        self.warnings = Store(names.EVENTS, WarningEvent.from_body, fields="type=Warning", namespaces=served)
        self.quotas = Store(names.QUOTAS, Quota.from_body, namespaces=served)
        self.limit_ranges = Store(names.LIMIT_RANGES, LimitRange.from_body, namespaces=served)
        self.priority_classes = Store(names.PRIORITY_CLASSES, PriorityClass.from_body)
        self.volumes = Store(names.VOLUMES, Volume.from_body)
        self.stores: list[Store[Any]] = [
            *(self.training_jobs, self.jobs, self.services, self.claims, self.warnings),
            *(self.quotas, self.limit_ranges, self.priority_classes, self.volumes, self.claim_templates),
        ]

        self._by_uid = self.training_jobs.index(lambda job: job.meta.uid)
        self._downstream_of = self.training_jobs.multi_index(_upstream_keys)
        self._naming_claim = self.training_jobs.multi_index(_claim_keys)
        self.jobs_of = self.jobs.index(lambda job: job.meta.owner and job.meta.owner.uid)
        self.claim_templates_of = self.claim_templates.index(
            lambda each: each.meta.owner and (each.meta.namespace, each.meta.owner.uid)
        )
        self.pods_of = self.pods.index(lambda pod: pod.meta.labels.get(UID_LABEL))
        self._pods_by_label = self.pods.index(_namespace_and_job_label)
        self._by_label = self.training_jobs.index(
            lambda job: (job.meta.namespace, label_value(job.meta.name))
        )
        self._deleted_pods: dict[str, list[Pod]] = {}
        self._workers_on = self.pods.index(lambda pod: pod.node if UID_LABEL in pod.meta.labels else None)
        self.workers_by_uid = self.pods.index(
            lambda pod: pod.meta.uid if UID_LABEL in pod.meta.labels else None
        )
        self.warnings_about = self.warnings.index(lambda each: (each.meta.namespace, each.about.uid))

        self.running_workers = 0
        self._workers_on_nodes: Counter[str] = Counter()  # by job UID
        self.pods.subscribe(self._count_workers)

        self._requeue = requeue
        self.training_jobs.subscribe(self._training_job_changed)
        for store in (self.jobs, self.services, self.claim_templates):
            store.subscribe(self._requeue_owners)
        self.pods.subscribe(self._pod_changed)
        self.claims.subscribe(lambda old, new: self._requeue_users_of(_either(old, new).meta))
        self.warnings.subscribe(self._warning_changed)
        self.priority_classes.subscribe(self._priority_class_changed)
        self.nodes.subscribe(self._node_changed)
        self.evidence.subscribe(self._evidence_changed)

    def sorted_pods(self, job: TrainingJob, batch_job: Job | None) -> tuple[list[Worker], list[Worker]]:
        pods = self._pods_by_label((job.meta.namespace, label_value(job.meta.name)))
        return sort_pods(job, batch_job, pods, lambda name: self.nodes.get(("", name)))

    def is_under_way(self, key: Key) -> bool:
        """Whether the job has pods to look after, or is between two attempts."""
        job = self.training_jobs.get(key)
        if not job or job.status.completion_time is not None:
            return False
        return job.meta.uid in self._workers_on_nodes or job.status.phase in _UNDER_WAY

    def priority_class(self, name: str) -> PriorityClass | None:
        """Without a name, the one that admission would choose."""
        if name:
            return self.priority_classes.get(("", name))
        defaults = (each for each in self.priority_classes if each.is_default)
        return min(defaults, key=lambda each: each.value, default=None)

    def deleted_pods(self, job_uid: str) -> list[Pod]:
        return list(self._deleted_pods.get(job_uid, ()))

    def forget_deleted_pods(self, job_uid: str, count: int) -> None:
        """The oldest, which a pass has seen. More may have been deleted while it ran."""
        if rest := self._deleted_pods.pop(job_uid, [])[count:]:
            self._deleted_pods[job_uid] = rest

    def owners(self, children: Iterable[CachedObject | None]) -> list[Key]:
        uids = (child.meta.labels.get(UID_LABEL) for child in children if child)
        return [job.meta.key for uid in uids for job in self._by_uid(uid)]

    def _requeue_owners(self, *children: CachedObject | None) -> None:
        for key in self.owners(children):
            self._requeue(key)

    def _training_job_changed(self, old: TrainingJob | None, new: TrainingJob | None) -> None:
        meta = _either(old, new).meta
        if old and not (new and new.meta.uid == old.meta.uid):
            self._deleted_pods.pop(old.meta.uid, None)
        # Our own status writes need no requeue.
        if edited := is_edit(old, new):
            self._requeue(meta.key)
        if edited or (old and new and old.status.completion_time != new.status.completion_time):
            # Further downstream it matters only by closing or opening a circle.
            upstream = {key for job in (old, new) if job for key in _upstream_keys(job)}
            self._requeue_downstream(meta.key, all_the_way=any(map(self.training_jobs.get, upstream)))

    def _requeue_downstream(self, key: Key, *, all_the_way: bool) -> None:
        keys, seen = [key], {key}
        for each in keys:
            for job in self._downstream_of(each):
                if job.meta.key not in seen:
                    seen.add(job.meta.key)
                    keys += [job.meta.key] if all_the_way else []
                    if _is_pending(job):
                        self._requeue(job.meta.key)

    def _count_workers(self, old: Pod | None, new: Pod | None) -> None:
        self.running_workers += _is_running_worker(new) - _is_running_worker(old)
        for pod, change in ((new, 1), (old, -1)):
            if pod and pod.node and (uid := pod.meta.labels.get(UID_LABEL)):
                self._workers_on_nodes[uid] += change
                if not self._workers_on_nodes[uid]:
                    del self._workers_on_nodes[uid]

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """A stopped pod is removed within moments of showing its termination message."""
        if old and new and _is_our_own_write(old, new):
            return
        self._requeue_owners(old, new)
        pod = _either(old, new)
        for job in self._by_label(_namespace_and_job_label(pod)) if pod.training_job else ():
            if job.meta.uid != pod.meta.labels.get(UID_LABEL):
                self._requeue(job.meta.key)
            elif not new and pod.finished:
                self._deleted_pods.setdefault(job.meta.uid, []).append(pod)

    def _requeue_users_of(self, claim: Meta) -> None:
        for job in self._naming_claim(claim.key):
            if job.status.completion_time is None:
                self._requeue(job.meta.key)
            self._requeue_downstream(job.meta.key, all_the_way=False)  # they may mount it by `fromJob`

    def _warning_changed(self, _: WarningEvent | None, new: WarningEvent | None) -> None:
        if new and (child := self.pods.get(new.about.key) or self.jobs.get(new.about.key)):
            self._requeue_owners(child)
        elif new and self.claims.get(new.about.key):
            self._requeue_users_of(new.about)

    def _priority_class_changed(self, old: PriorityClass | None, new: PriorityClass | None) -> None:
        affected = {_either(old, new).meta.name, *("" for each in (old, new) if each and each.is_default)}
        for job in self.training_jobs:
            if job.spec and job.spec.priority_class in affected and _is_pending(job):
                self._requeue(job.meta.key)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if not old or not new or old.ready != new.ready or notice_on(old) != notice_on(new):
            self._requeue_owners(*self._workers_on(_either(old, new).name))

    def _evidence_changed(self, _: Evidence | None, new: Evidence | None) -> None:
        faulty = [key for key, gpus in new.pod_gpus.items() if gpus.fault] if new else []
        self._requeue_owners(*map(self.pods.get, faulty))


def _either(old: R | None, new: R | None) -> R:
    found = new or old
    assert found is not None
    return found


def _namespace_and_job_label(pod: Pod) -> tuple[str, str] | None:
    return (pod.meta.namespace, pod.meta.labels[JOB_LABEL]) if JOB_LABEL in pod.meta.labels else None


def _is_running_worker(pod: Pod | None) -> bool:
    return pod is not None and pod.phase == "Running" and bool(pod.training_job)


def _is_pending(job: TrainingJob) -> bool:
    return job.status.current.start_time is None and job.status.completion_time is None


def _is_our_own_write(old: Pod, new: Pod) -> bool:
    """A pass for each would poll every collector of the job again."""
    ours = {name: value for name, value in new.meta.annotations.items() if name in _OUR_ANNOTATIONS}
    if ours.items() <= old.meta.annotations.items():
        return False
    return new == replace(old, meta=replace(old.meta, annotations={**old.meta.annotations, **ours}))


def _upstream_keys(job: TrainingJob) -> set[Key]:
    sources = [*job.spec.depends_on, *(data.from_job for data in job.spec.data)] if job.spec else []
    return {(job.meta.namespace, name) for name in sources if name}


def _claim_keys(job: TrainingJob) -> set[Key]:
    claims = claim_names(job.meta.name, job.spec, {}) if job.spec else []
    if job.status.checkpoints:
        claims.append(job.status.checkpoints.claim_name)
    return {(job.meta.namespace, name) for name in claims}
