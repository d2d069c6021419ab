"""A job's side of the queue for GPUs: what it asks for, and what its status says of the answer."""

from trainwarden.api.job_reasons import EndReason, JobCondition, JobReason
from trainwarden.api.job_status import Placement, Preemption, TrainingJobStatus
from trainwarden.api.meta import Key
from trainwarden.api.names import PREEMPTION_GATE, QUEUE_LABEL
from trainwarden.api.updating import updated
from trainwarden.decisions.job.actions import Decision, QueueForGpus, RequeueAfter, SetCondition, unscheduled
from trainwarden.decisions.job.causes import Ending
from trainwarden.decisions.job.prerequisites import single_node_claim
from trainwarden.decisions.job.snapshot import JobSnapshot
from trainwarden.decisions.placement.requests import (
    DEFAULT_SCHEDULER,
    Allocation,
    GpuRequest,
    Option,
    PendingJob,
    Priority,
)
from trainwarden.decisions.placement.shortage import join_some
from trainwarden.decisions.reporting import Event, count_of
from trainwarden.model.cluster import Pod


def uses_kueue(job: JobSnapshot) -> bool:
    return any(each and QUEUE_LABEL in each.meta.labels for each in (job.resource, job.batch_job))


def scheduler_says(job: JobSnapshot) -> str:
    return next((pod.unschedulable for pod in _unbound_pods(job) if pod.unschedulable), "")


def queue_for_gpus(
    status: TrainingJobStatus, job: JobSnapshot, *, reserves: bool = True, refused_by_quota: bool = False
) -> QueueForGpus:
    placement, stored, suspects = status.placement, job.resource.status, status.learned.suspect_nodes
    options, pods = _allowed_options(status, job), [w.pod for w in job.workers if w.pod and placement]
    # The snapshot still shows the workers of a Job that has just been given up.
    old = [
        w.pod for w in (*job.old_workers, *(() if placement else job.workers)) if w.pod and not w.pod.finished
    ]
    request = GpuRequest(
        digest=f"{job.options_digest}{[option.choice for option in options]}",
        options=options,
        workers=job.spec.workers,
        one_node=single_node_claim(job) is not None,
        suspect_nodes=frozenset(node for node in suspects if suspects.count(node) > 1),
        priority=_priority(job),
        volumes=tuple(claim.volume for claim in job.claims.values() if claim.volume),
    )
    gated, refused_since = (placement.gated, placement.refused_time) if placement else (False, None)
    overlooked = _why_overlooked(job, placement) if placement and not uses_kueue(job) else ""
    is_short = job.allocation is not None and not job.allocation.fits
    is_waiting = is_short or gated or refused_since or overlooked or refused_by_quota
    # Only what is stored counts, so that nobody is stopped before this job's status says so.
    said = stored.condition(JobCondition.SCHEDULED)
    is_preempting = gated and said and said.reason == JobReason.PREEMPTING
    why_unbound = f"the scheduler says: {scheduler_says(job)}" if refused_since else f"{overlooked}."
    pending_job = PendingJob(
        key=job.meta.key,
        uid=job.meta.uid,
        since=status.submit_time or job.meta.created,
        request=request,
        target=placement.target if placement else None,
        pods=len(pods),
        old_pods=len(old),
        has_old_pending_pod=any(not (pod.node or pod.meta.deleted) for pod in old),
        unbound_pods=placement.workers - sum(bool(pod.node) for pod in pods) if placement else 0,
        is_binding=placement is not None and not is_waiting,
        refused_since=refused_since,
        is_overlooked=bool(overlooked),
        why_unbound=f"Nodes had room for it, but {why_unbound}",
        was_refused=status.learned.refused_shape == job.spec.pod_digest,
        why_unschedulable=said.message if said and said.reason == JobReason.UNSCHEDULABLE else "",
        refused_by_quota=refused_by_quota,
        gated=gated,
        victims=frozenset(stored.preemption.victims if stored.preemption and is_preempting else ()),
        uses_kueue=uses_kueue(job),
        backing_off=not reserves or status.retry is not None,
    )
    return QueueForGpus(pending_job)


def why_waiting(status: TrainingJobStatus, job: JobSnapshot, allocation: Allocation) -> SetCondition:
    """For an allocation that does not fit."""
    reason = allocation.reason or JobReason.SCHEDULING
    if reason is JobReason.QUOTA_EXCEEDED:
        advice = "It starts when the quota allows. Otherwise raise the quota, or fit spec.resources to it."
        return unscheduled(reason, f"Its pods would have {allocation.shortage}. {advice}", warn=True)
    if allocation.refusal:
        return unscheduled(reason, allocation.refusal, warn=True)
    message = f"The job {allocation.shortage}."
    if allocation.preempts:
        return unscheduled(JobReason.SCHEDULING, f"{message} It waits for pods of lower priority to stop.")
    if claim := single_node_claim(job):
        message += f" All workers must share a node, because claim {claim.meta.name} is ReadWriteOnce."
    if len(_allowed_options(status, job)) < len(job.options):
        message += f" It has trained on {status.learned.vendor}, and vendorPolicy is Sticky."
    if not allocation.may_have_pods and reason in (JobReason.WAITING_IN_LINE, JobReason.NO_MATCHING_NODES):
        earlier = _name_for(job, allocation.blocked_by) if allocation.blocked_by else "other jobs"
        message += f" It is queued behind {earlier}."
    return unscheduled(reason, message, warn=reason is JobReason.NO_MATCHING_NODES)


def preempt(status: TrainingJobStatus, job: JobSnapshot, allocation: Allocation) -> Decision:
    """Names the victims, once admission has let in every pod that is to take their place."""
    has_begun = status.reason_of(JobCondition.SCHEDULED) == JobReason.PREEMPTING
    record, events = status.preemption if has_begun else None, []
    known = record.victims if record else []
    new = [each for each in allocation.victims if each.uid not in known]
    if new and all(worker.pod for worker in job.workers):
        names = [_name_for(job, each.key) for each in new if each.key[0] == job.meta.namespace]
        if others := len(new) - len(names):
            names.append(f"{count_of(others, 'job')} in another namespace")
        message = f"It preempts {join_some(names, len(names))}, of lower priority."
        events.append(Event(JobReason.PREEMPTING, message))
        if known:
            message = f"{message} It has preempted {count_of(len(known), 'other job')} too."
        victims = [*known, *(each.uid for each in new)]
        record = Preemption(time=record.time if record else job.now, message=message, victims=victims)
    if not record:
        return Decision(status, [why_waiting(status, job, allocation)])
    preempting = unscheduled(JobReason.PREEMPTING, f"{record.message} Victims save before they stop.")
    decision = Decision(updated(status, preemption=record), [preempting, *events])
    return decision.plus(RequeueAfter(0)) if events else decision


def preempted(job: JobSnapshot, placement: Placement) -> Ending | None:
    eviction = job.eviction
    if not eviction or (eviction.uid, eviction.job_name) != (job.meta.uid, placement.job_name):
        return None
    preemptor, ours = _name_for(job, eviction.preemptor), _priority(job).value
    message = f"It was preempted by {preemptor}, of priority {eviction.priority} against its own {ours}"
    return Ending(EndReason.PREEMPTED, message)


def _name_for(job: JobSnapshot, other: Key) -> str:
    """Another namespace's names are not this user's to see."""
    return f"TrainingJob {other[1]}" if other[0] == job.meta.namespace else "a job in another namespace"


def _priority(job: JobSnapshot) -> Priority:
    """Pods keep the priority that they were given, even if their class changes or goes."""
    found, pod = job.priority_class, next((worker.pod for worker in job.workers if worker.pod), None)
    if not found:
        return Priority(job.spec.priority_class, pod.priority if pod else 0, not job.spec.priority_class)
    return Priority(found.meta.name, pod.priority if pod else found.value, found.preempts)


def _allowed_options(status: TrainingJobStatus, job: JobSnapshot) -> tuple[Option, ...]:
    vendor = status.learned.vendor if job.spec.vendor_policy == "Sticky" else None
    return tuple(option for option in job.options if option.accelerator.vendor is vendor) or job.options


def _unbound_pods(job: JobSnapshot) -> list[Pod]:
    return [worker.pod for worker in job.workers if worker.pod and not worker.pod.node]


def _why_overlooked(job: JobSnapshot, placement: Placement) -> str:
    pods = _unbound_pods(job)
    if gate := next((gate for pod in pods for gate in pod.gates if gate != PREEMPTION_GATE), None):
        return f"scheduling gate {gate} holds its pods back"
    option = next((each for each in job.options if each.choice == placement.target.choice), None)
    is_other = pods and option and option.scheduler != DEFAULT_SCHEDULER
    return f"scheduler {option.scheduler} has not placed its pods" if option and is_other else ""
