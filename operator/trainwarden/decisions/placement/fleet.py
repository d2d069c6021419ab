"""Everything that one round of the queue may look at."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from trainwarden.api.job_reasons import JobCondition
from trainwarden.api.names import QUEUE_LABEL, UID_LABEL
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.decisions.placement.groups import NodeFinder
from trainwarden.model.cluster import Pod, Resources
from trainwarden.model.policies import LimitRange, Quota, Volume
from trainwarden.model.usage import JobId, Lifetime, Usage, lifetime_of

# For how long we count on a pod's end that is due: past its grace period, or after its Job was given up.
OVERDUE_SECONDS = 60


def can_be_preempted(job: TrainingJob) -> bool:
    """By us. Kueue's jobs are left to Kueue."""
    placement = job.status.placement
    return bool(job.spec and placement and not placement.queue and QUEUE_LABEL not in job.meta.labels)


@dataclass(frozen=True)
class Fleet:
    nodes: NodeFinder
    pods: Sequence[Pod] = ()  # workers, and all that hold GPUs
    just_ended: Sequence[Pod] = ()  # such pods as they last ran, which a quota may still count
    other_usage: Sequence[Usage] = ()
    shared_claims: Mapping[str, Resources] = field(default_factory=dict)  # by node; in no pod's requests
    jobs: Mapping[JobId, TrainingJob] = field(default_factory=dict)
    quotas: Sequence[Quota] = ()
    limit_ranges: Sequence[LimitRange] = ()
    volumes: Mapping[str, Volume] = field(default_factory=dict)
    now: float = 0

    def usages(self) -> Iterator[Usage]:
        yield from self.other_usage
        for node, gpus in self.shared_claims.items():
            yield Usage(node, gpus, sys.maxsize, Lifetime.LASTING)
        for pod in self.pods:
            if pod.node and not pod.finished:
                usage = self._usage_of(pod)
                # The scheduler preempts nobody for a claim.
                stays = pod.devices and usage.lifetime is not Lifetime.TERMINATING
                job = self.jobs.get(usage.job) if stays and usage.job else None
                is_fixed = stays and not (job and can_be_preempted(job))
                yield usage._replace(priority=sys.maxsize) if is_fixed else usage

    def _usage_of(self, pod: Pod) -> Usage:
        meta, requests = pod.meta, pod.demand.requests
        if meta.deleted and self.now > meta.deleted + OVERDUE_SECONDS:
            return Usage(pod.node, requests, sys.maxsize, Lifetime.LASTING)  # stopping it again frees nothing
        usage = Usage(pod.node, requests, pod.priority, lifetime_of(meta))
        if not (pod.training_job and meta.owner):
            return usage
        job_id = meta.namespace, meta.labels.get(UID_LABEL, "")
        job = self.jobs.get(job_id)
        if not job or (job.status.placement and job.status.placement.job_name == meta.owner.name):
            return usage._replace(job=job_id)
        # Its Job has been given up, and the garbage collector has yet to get to it.
        scheduled = job.status.condition(JobCondition.SCHEDULED)
        if meta.deleted or (scheduled and self.now < scheduled.last_transition_time + OVERDUE_SECONDS):
            return usage._replace(job=job_id, lifetime=Lifetime.TERMINATING)
        return usage
