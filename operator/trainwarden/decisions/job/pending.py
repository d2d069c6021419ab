"""A pending job: from the queue for GPUs to a node for every worker."""

import math

from trainwarden.api.base import format_duration, format_time
from trainwarden.api.job_reasons import JobCondition, JobReason
from trainwarden.api.job_status import Placement, Retry, TrainingJobStatus
from trainwarden.api.names import PREEMPTION_GATE, QUEUE_LABEL, UID_LABEL
from trainwarden.api.updating import updated
from trainwarden.api.vendors import Vendor
from trainwarden.decisions.job import actions, advisories, prerequisites
from trainwarden.decisions.job.actions import Decision, RequeueAt, SetCondition, unscheduled
from trainwarden.decisions.job.endings import without_job
from trainwarden.decisions.job.prerequisites import refused_pods, single_node_claim
from trainwarden.decisions.job.queueing import (
    preempt,
    queue_for_gpus,
    scheduler_says,
    uses_kueue,
    why_waiting,
)
from trainwarden.decisions.job.snapshot import JobSnapshot
from trainwarden.decisions.placement.requests import Allocation
from trainwarden.decisions.reporting import Event, count_of
from trainwarden.model import children

# How long a pod that is past its grace period may delay the next attempt.
_TERMINATION_TIMEOUT = 60
_MAX_BACKOFF = 3600


def old_pods_deadline(job: JobSnapshot) -> float:
    """Until when an earlier attempt may still be running somewhere that we can reach."""
    ends = [w.pod.meta.deleted or math.inf for w in job.old_workers if w.pod and not w.pod.finished]
    return math.inf if job.old_jobs else max(ends, default=-math.inf) + _TERMINATION_TIMEOUT


def seek_placement(status: TrainingJobStatus, job: JobSnapshot) -> Decision:
    """For a job that has no Job."""
    if unmet := prerequisites.first_unmet(status, job):
        return Decision(status, [unmet])
    retry = status.retry if status.retry and job.now < status.retry.time else None
    status, allocation = updated(status, retry=retry), job.allocation
    waiting = Decision(status, [RequeueAt(retry.time)] if retry else [])
    if retry and retry.after == "Failures":
        count = status.learned.fruitless_attempts
        message = f"{count} attempts in a row made no progress. The next starts at {format_time(retry.time)}."
        return waiting.plus(unscheduled(JobReason.BACK_OFF, message))
    if retry and retry.after == "Refusal":  # free GPUs were of no use to it, so it reserves none
        return waiting.plus(_timed_out(retry, None))
    waiting = waiting.plus(queue_for_gpus(status, job))
    if job.now < (deadline := old_pods_deadline(job)):
        is_ours = all(w.pod.meta.labels.get(UID_LABEL) == job.meta.uid for w in job.old_workers if w.pod)
        whose = "the last attempt" if is_ours else "a deleted TrainingJob of this name"
        message = f"Waiting for the pods of {whose} to end."
        return waiting.plus(unscheduled(JobReason.STOPPING_OLD_PODS, message), RequeueAt(deadline))
    if not allocation:
        return waiting
    if allocation.reason is JobReason.QUOTA_EXCEEDED:
        return waiting.plus(why_waiting(status, job, allocation))
    if retry and not (allocation.fits or allocation.preempts):
        return waiting.plus(_timed_out(retry, allocation))
    if allocation.reason is JobReason.NO_MATCHING_NODES and (claim := single_node_claim(job)):
        message = (
            f"PersistentVolumeClaim {claim.meta.name} is ReadWriteOnce, so only one node can mount it, and "
            f"none can hold all {job.spec.workers} workers. Use a ReadWriteMany or ReadOnlyMany claim. "
            f"The job {allocation.shortage}."
        )
        unshareable = unscheduled(JobReason.VOLUME_NOT_SHAREABLE, message, warn=True)
        return waiting.plus(unshareable, queue_for_gpus(status, job, reserves=False))
    if not allocation.may_have_pods:
        return waiting.plus(why_waiting(status, job, allocation))
    return _place(status, job, allocation).plus(advisories.watched_by_spec(job))


def _timed_out(retry: Retry, allocation: Allocation | None) -> SetCondition:
    message = (
        "Only some workers got a node within scheduleTimeout, so their GPUs were given back. "
        f"It tries again at {format_time(retry.time)}"
    ) + (f", or when all fit. It {allocation.shortage}." if allocation else ".")
    return unscheduled(JobReason.SCHEDULE_TIMEOUT, message, warn=True)


def _place(status: TrainingJobStatus, job: JobSnapshot, allocation: Allocation) -> Decision:
    spec, number, accelerator = job.spec, status.placements + 1, allocation.accelerator
    on_gpus = accelerator.vendor is not Vendor.CPU
    placement = Placement(
        job_name=children.job_name(job.meta.name, number),
        target=allocation.target,
        shape=spec.pod_digest,
        workers=spec.workers,
        processes=spec.workers * spec.gpus_per_worker if on_gpus and spec.framework == "PyTorch" else None,
        collector=spec.collector.enabled,
        queue=job.meta.labels.get(QUEUE_LABEL),
        gated=allocation.preempts,
    )
    status = updated(status, placements=number, placement=placement, accelerator=accelerator, retry=None)
    workers = _describe_workers(status, job)
    decision = Decision(status, [Event(JobReason.PLACED, f"Job {placement.job_name} asks for {workers}.")])
    if placement.queue:
        return decision.plus(_not_admitted(job, placement))
    condition = _scheduling(status, job) if allocation.fits else why_waiting(status, job, allocation)
    return decision.plus(condition, queue_for_gpus(status, job))


def follow_placement(status: TrainingJobStatus, job: JobSnapshot, placement: Placement) -> Decision:
    """For a job that has a Job, or is about to, but not all its workers running."""
    if job.batch_job and job.batch_job.suspended:
        placement = updated(placement, refused_time=None, partial_time=None)
        return Decision(updated(status, placement=placement), [_not_admitted(job, placement)])
    pods = [worker.pod for worker in job.workers if worker.pod]
    bound = sum(bool(pod.node) for pod in pods)
    unbound = placement.workers - bound
    # A pod that is only a moment behind the others is not worth a status write.
    is_partial = bound and unbound and (refused_pods(job) or any(pod.unschedulable for pod in pods))
    placement = updated(
        placement,
        refused_time=(placement.refused_time or job.now) if scheduler_says(job) else None,
        partial_time=(placement.partial_time or job.now) if is_partial else None,
    )
    status = updated(status, placement=placement)
    if not unbound:
        return mark_scheduled(status, job)
    deadline = (placement.partial_time or math.inf) + job.spec.schedule_timeout.seconds
    if job.now >= deadline:
        return _release_gpus(status, job, bound)
    decision = Decision(status, [RequeueAt(deadline)])
    # If its needs cannot be worked out any more, its pods are left to the scheduler.
    if not job.spec_error:
        decision = decision.then(_wait_with_job, job, placement, bound)
    if decision.status.placement and not decision.status.placement.gated:
        gated = (pod for pod in pods if PREEMPTION_GATE in pod.gates)
        return decision.plus(*(actions.RemoveGate(pod, PREEMPTION_GATE) for pod in gated))
    return decision


def _wait_with_job(status: TrainingJobStatus, job: JobSnapshot, placement: Placement, bound: int) -> Decision:
    allocation = job.allocation
    refusal = prerequisites.creation_refused(job.create_error) if job.create_error else refused_pods(job)
    by_quota = bool(refusal and refusal.reason is JobReason.QUOTA_EXCEEDED and not job.create_error)
    if refusal and by_quota and not uses_kueue(job):
        if allocation and allocation.reason is JobReason.QUOTA_EXCEEDED:
            return _give_up_job(status, job, placement)
        return Decision(status, [refusal, queue_for_gpus(status, job, refused_by_quota=True)])
    # It could not use GPUs if it had them, so it reserves none.
    if blocker := refusal or prerequisites.unbound_claim(job, gated=placement.gated):
        return Decision(status, [blocker])
    if not allocation:
        return Decision(status, [queue_for_gpus(status, job)])
    if allocation.refusal:
        status = updated(status, learned=updated(status.learned, refused_shape=placement.shape))
    if not uses_kueue(job) and _should_move(placement, allocation, bound):
        return _give_up_job(status, job, placement)
    if placement.gated and allocation.preempts:
        return preempt(status, job, allocation).plus(queue_for_gpus(status, job))
    status = updated(status, placement=updated(placement, gated=False))
    decision = Decision(status, [queue_for_gpus(status, job)])
    if not allocation.fits:
        return decision.plus(why_waiting(status, job, allocation))
    # Where it was refused, the scheduler's words stand until it has a node.
    is_refused = status.reason_of(JobCondition.SCHEDULED) == JobReason.UNSCHEDULABLE
    return decision if is_refused else decision.plus(_scheduling(status, job))


def _give_up_job(status: TrainingJobStatus, job: JobSnapshot, placement: Placement) -> Decision:
    status = updated(without_job(status), learned=updated(status.learned, moves=status.learned.moves + 1))
    moving = Event(JobReason.MOVING, f"Job {placement.job_name} has not started, so it is placed again.")
    return Decision(status, [queue_for_gpus(status, job), moving, actions.RequeueAfter(0)])


def _scheduling(status: TrainingJobStatus, job: JobSnapshot) -> SetCondition:
    message = f"Waiting for the scheduler to place {_describe_workers(status, job)}."
    return unscheduled(JobReason.SCHEDULING, message)


def mark_scheduled(status: TrainingJobStatus, job: JobSnapshot) -> Decision:
    message = f"Placed {_describe_workers(status, job)}."
    if claim := single_node_claim(job):
        message += f" They share a node, because claim {claim.meta.name} is ReadWriteOnce."
    status = updated(
        status, learned=updated(status.learned, schedule_timeouts=0, moves=0, refused_shape=None)
    )
    return Decision(status, [SetCondition(JobCondition.SCHEDULED, True, JobReason.SCHEDULED, message)])


def _should_move(placement: Placement, allocation: Allocation, bound: int) -> bool:
    if not allocation.may_have_pods or (allocation.victims and not placement.gated):
        return True
    is_worth_it = allocation.fits or allocation.spares_lower_pods or allocation.refusal or placement.gated
    is_free = not (bound or allocation.is_hopeless)
    return allocation.target != placement.target and bool(is_worth_it or is_free)


def _release_gpus(status: TrainingJobStatus, job: JobSnapshot, bound: int) -> Decision:
    timeouts, timeout = status.learned.schedule_timeouts, job.spec.schedule_timeout.seconds
    backoff = min(timeout * 2 ** min(timeouts, 16), max(timeout, _MAX_BACKOFF))
    message = (
        f"Only {bound} of {count_of(job.spec.workers, 'worker')} got a node within scheduleTimeout. "
        f"Their GPUs are given back; it tries again within {format_duration(backoff)}."
    )
    is_short = job.allocation and not (job.allocation.fits or job.allocation.refusal)
    retry = Retry(time=job.now + backoff, after="Shortage" if is_short else "Refusal")
    learned = updated(status.learned, schedule_timeouts=timeouts + 1)
    if any(option.has_other_constraints for option in job.options):  # one of those may be the cause
        learned = updated(learned, refused_shape=job.spec.pod_digest)
    status = updated(without_job(status), retry=retry, learned=learned)
    timed_out = unscheduled(JobReason.SCHEDULE_TIMEOUT, message, warn=True)
    queueing = [queue_for_gpus(status, job)] if is_short and not job.spec_error else []
    return Decision(status, [timed_out, *queueing, actions.RequeueAfter(0)])


def _not_admitted(job: JobSnapshot, placement: Placement) -> SetCondition:
    if queue := placement.queue or (job.batch_job and job.batch_job.meta.labels.get(QUEUE_LABEL)):
        message = f"Waiting for Kueue to admit Job {placement.job_name} from queue {queue}."
        return unscheduled(JobReason.QUEUED, f"{message} See `kubectl get workloads`.")
    message = f"Someone has suspended Job {placement.job_name}. It runs when its spec.suspend is false."
    return unscheduled(JobReason.QUEUED, message)


def _describe_workers(status: TrainingJobStatus, job: JobSnapshot) -> str:
    workers = count_of(status.placement.workers if status.placement else job.spec.workers, "worker")
    if not (accelerator := status.accelerator):
        return workers
    return f"{workers} on {accelerator.vendor}" + (f" ({accelerator.model})" if accelerator.model else "")
