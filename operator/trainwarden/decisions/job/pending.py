"""A pending job: from the queue for GPUs to a node for every worker."""

import math

from trainwarden.api.base import format_duration, format_time
from trainwarden.api.job_reasons import JobCondition, JobReason
from trainwarden.api.job_status import Placement, Retry, TrainingJobStatus
from trainwarden.api.names import QUEUE_LABEL, UID_LABEL
from trainwarden.api.updating import updated
from trainwarden.api.vendors import Vendor
from trainwarden.decisions.job import actions, advisories, prerequisites
from trainwarden.decisions.job.actions import Action, Decision, RequeueAt, SetCondition, unscheduled
from trainwarden.decisions.job.endings import without_job
from trainwarden.decisions.job.prerequisites import refused_pods, single_node_claim
from trainwarden.decisions.job.snapshot import JobSnapshot
from trainwarden.decisions.placement.groups import Option
from trainwarden.decisions.placement.queue import Allocation, GpuRequest, PendingJob
from trainwarden.decisions.reporting import Event, count_of
from trainwarden.model import children

# How long a pod that is past its grace period may delay the next attempt.
_TERMINATION_TIMEOUT = 60
# How long the scheduler may disagree with our count of free GPUs before we try elsewhere.
_DISAGREEMENT_SECONDS = 30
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
    waiting = waiting.plus(*_queue_for_gpus(status, job))
    if job.now < (deadline := old_pods_deadline(job)):
        is_ours = all(w.pod.meta.labels.get(UID_LABEL) == job.meta.uid for w in job.old_workers if w.pod)
        whose = "the last attempt" if is_ours else "a deleted TrainingJob of this name"
        message = f"Waiting for the pods of {whose} to end."
        return waiting.plus(unscheduled(JobReason.STOPPING_OLD_PODS, message), RequeueAt(deadline))
    if not allocation:
        return waiting
    if retry and not (allocation.fits and retry.after == "Shortage"):
        message = (
            "Only some workers got a node within scheduleTimeout, so their GPUs were given back. "
            f"It tries again at {format_time(retry.time)}"
        ) + (f", or when all fit. It {allocation.shortage}." if allocation.shortage else ".")
        return waiting.plus(unscheduled(JobReason.SCHEDULE_TIMEOUT, message, warn=True))
    if allocation.unsatisfiable and (claim := single_node_claim(job)):
        message = (
            f"PersistentVolumeClaim {claim.meta.name} is ReadWriteOnce, so only one node can mount it, and "
            f"none can hold all {job.spec.workers} workers. Use a ReadWriteMany or ReadOnlyMany claim. "
            f"The job {allocation.shortage}."
        )
        unshareable = unscheduled(JobReason.VOLUME_NOT_SHAREABLE, message, warn=True)
        return waiting.plus(unshareable, *_queue_for_gpus(status, job, reserves=False))
    if allocation.blocked_by:
        return waiting.plus(_shortage(status, job, allocation))
    return _place(status, job, allocation).plus(advisories.watched_by_spec(job))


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
    )
    status = updated(status, placements=number, placement=placement, accelerator=accelerator, retry=None)
    workers = _describe_workers(status, job)
    decision = Decision(status, [Event(JobReason.PLACED, f"Job {placement.job_name} asks for {workers}.")])
    if placement.queue:
        return decision.plus(_not_admitted(job, placement))
    scheduling = unscheduled(JobReason.SCHEDULING, f"Waiting for the scheduler to place {workers}.")
    condition = scheduling if allocation.fits else _shortage(status, job, allocation)
    return decision.plus(condition, *_queue_for_gpus(status, job))


def follow_placement(status: TrainingJobStatus, job: JobSnapshot, placement: Placement) -> Decision:
    """For a job that has a Job, or is about to, but not all its workers running."""
    if job.batch_job and job.batch_job.suspended:
        placement = updated(placement, refused_time=None, partial_time=None)
        return Decision(updated(status, placement=placement), [_not_admitted(job, placement)])
    pods = [worker.pod for worker in job.workers if worker.pod]
    bound = sum(bool(pod.node) for pod in pods)
    unbound = placement.workers - bound
    scheduler_says = next((pod.unschedulable for pod in pods if pod.unschedulable and not pod.node), "")
    # A pod that is only a moment behind the others is not worth a status write.
    is_partial = bound and unbound and (refused_pods(job) or any(pod.unschedulable for pod in pods))
    placement = updated(
        placement,
        refused_time=(placement.refused_time or job.now) if scheduler_says else None,
        partial_time=(placement.partial_time or job.now) if is_partial else None,
    )
    status, allocation = updated(status, placement=placement), job.allocation
    if not unbound:
        return mark_scheduled(status, job)
    deadline = (placement.partial_time or math.inf) + job.spec.schedule_timeout.seconds
    if job.now >= deadline:
        return _release_gpus(status, job, bound)
    waiting = Decision(status, [RequeueAt(deadline)])
    if job.spec_error:  # its needs cannot be worked out any more, so its pods are left to the scheduler
        return waiting
    # It could not use GPUs if it had them, so it reserves none.
    refusal = prerequisites.creation_refused(job.create_error) if job.create_error else refused_pods(job)
    if blocker := refusal or prerequisites.unbound_claim(job):
        return waiting.plus(blocker)
    waiting = waiting.plus(*_queue_for_gpus(status, job))
    if not allocation:
        return waiting
    if not _uses_kueue(job) and _should_move(placement, allocation, bound):
        message = f"Job {placement.job_name} has not started, so it is placed again."
        status = updated(without_job(status), learned=updated(status.learned, moves=status.learned.moves + 1))
        return Decision(status, [*waiting.actions, Event(JobReason.MOVING, message), actions.RequeueAfter(0)])
    if not allocation.fits:
        return waiting.plus(_shortage(status, job, allocation))
    message = f"The GPUs seem free, but the scheduler says: {scheduler_says}"
    return waiting.plus(unscheduled(JobReason.UNSCHEDULABLE, message)) if scheduler_says else waiting


def mark_scheduled(status: TrainingJobStatus, job: JobSnapshot) -> Decision:
    message = f"Placed {_describe_workers(status, job)}."
    if claim := single_node_claim(job):
        message += f" They share a node, because claim {claim.meta.name} is ReadWriteOnce."
    status = updated(status, learned=updated(status.learned, schedule_timeouts=0, moves=0))
    return Decision(status, [SetCondition(JobCondition.SCHEDULED, True, JobReason.SCHEDULED, message)])


def _should_move(placement: Placement, allocation: Allocation, bound: int) -> bool:
    elsewhere = allocation.target != placement.target
    return bool(allocation.blocked_by) or (
        elsewhere and (allocation.fits or not (bound or allocation.unsatisfiable))
    )


def _release_gpus(status: TrainingJobStatus, job: JobSnapshot, bound: int) -> Decision:
    timeouts, timeout = status.learned.schedule_timeouts, job.spec.schedule_timeout.seconds
    backoff = min(timeout * 2 ** min(timeouts, 16), max(timeout, _MAX_BACKOFF))
    message = (
        f"Only {bound} of {count_of(job.spec.workers, 'worker')} got a node within scheduleTimeout. "
        f"Their GPUs are given back; it tries again within {format_duration(backoff)}."
    )
    retry = Retry(time=job.now + backoff, after="Shortage" if _lacks_gpus(job) else "Refusal")
    learned = updated(status.learned, schedule_timeouts=timeouts + 1)
    status = updated(without_job(status), retry=retry, learned=learned)
    timed_out = unscheduled(JobReason.SCHEDULE_TIMEOUT, message, warn=True)
    queueing = [] if job.spec_error else _queue_for_gpus(status, job)
    return Decision(status, [timed_out, *queueing, actions.RequeueAfter(0)])


def _not_admitted(job: JobSnapshot, placement: Placement) -> SetCondition:
    if queue := placement.queue or (job.batch_job and job.batch_job.meta.labels.get(QUEUE_LABEL)):
        message = f"Waiting for Kueue to admit Job {placement.job_name} from queue {queue}."
        return unscheduled(JobReason.QUEUED, f"{message} See `kubectl get workloads`.")
    message = f"Someone has suspended Job {placement.job_name}. It runs when its spec.suspend is false."
    return unscheduled(JobReason.QUEUED, message)


def _uses_kueue(job: JobSnapshot) -> bool:
    return any(each and QUEUE_LABEL in each.meta.labels for each in (job.resource, job.batch_job))


def _lacks_gpus(job: JobSnapshot) -> bool:
    return job.allocation is not None and not job.allocation.fits


def _allowed_options(status: TrainingJobStatus, job: JobSnapshot) -> tuple[Option, ...]:
    vendor = status.learned.vendor if job.spec.vendor_policy == "Sticky" else None
    return tuple(option for option in job.options if option.accelerator.vendor is vendor) or job.options


def _queue_for_gpus(status: TrainingJobStatus, job: JobSnapshot, *, reserves: bool = True) -> list[Action]:
    placement, suspects = status.placement, status.learned.suspect_nodes
    options, bound = _allowed_options(status, job), sum(bool(worker.node_name) for worker in job.workers)
    is_short, refused = placement is not None and _lacks_gpus(job), placement and placement.refused_time
    timeout = min(_MAX_BACKOFF, _DISAGREEMENT_SECONDS * 2 ** min(status.learned.moves, 16))
    deadline = refused + timeout if refused and not is_short else math.inf
    pending_job = PendingJob(
        key=job.meta.key,
        uid=job.meta.uid,
        since=status.submit_time or job.meta.created,
        request=GpuRequest(
            digest=f"{job.options_digest}{[option.choice for option in options]}",
            options=options,
            workers=job.spec.workers,
            one_node=single_node_claim(job) is not None,
            suspect_nodes=frozenset(node for node in suspects if suspects.count(node) > 1),
        ),
        target=placement.target if placement else None,
        unbound_pods=placement.workers - bound if placement else 0,
        unschedulable=is_short or refused is not None,
        unschedulable_too_long=job.now >= deadline,
        uses_kueue=_uses_kueue(job),
        backing_off=not reserves or status.retry is not None,
    )
    return [actions.QueueForGpus(pending_job), RequeueAt(deadline)]


def _shortage(status: TrainingJobStatus, job: JobSnapshot, allocation: Allocation) -> SetCondition:
    message = f"The job {allocation.shortage}."
    if claim := single_node_claim(job):
        message += f" All workers must share a node, because claim {claim.meta.name} is ReadWriteOnce."
    if len(_allowed_options(status, job)) < len(job.options):
        message += f" It has trained on {status.learned.vendor}, and vendorPolicy is Sticky."
    if allocation.blocked_by:
        # Another namespace's names are not this user's to see.
        namespace, name = allocation.blocked_by
        older = f"TrainingJob {name}" if namespace == job.meta.namespace else "a job in another namespace"
        return unscheduled(JobReason.WAITING_IN_LINE, f"{message} It is queued behind {older}.")
    reason = JobReason.NO_MATCHING_NODES if allocation.unsatisfiable else JobReason.INSUFFICIENT_GPUS
    return unscheduled(reason, message, warn=allocation.unsatisfiable)


def _describe_workers(status: TrainingJobStatus, job: JobSnapshot) -> str:
    workers = count_of(status.placement.workers if status.placement else job.spec.workers, "worker")
    if not (accelerator := status.accelerator):
        return workers
    return f"{workers} on {accelerator.vendor}" + (f" ({accelerator.model})" if accelerator.model else "")
