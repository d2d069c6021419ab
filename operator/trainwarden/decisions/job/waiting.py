"""A job on its way to running: from its place in line to a node for every worker."""

from trainwarden.api.base import format_duration, format_time
from trainwarden.api.job_status import Placement, Retry
from trainwarden.api.names import QUEUE_LABEL, UID_LABEL
from trainwarden.api.updating import updated
from trainwarden.api.vendors import Vendor
from trainwarden.decisions.job import delays
from trainwarden.decisions.job.endings import withdraw
from trainwarden.decisions.job.plan import Draft
from trainwarden.decisions.job.prerequisites import (
    Obstacle,
    single_node_claim,
    unmet_dependency,
    unusable_volume,
)
from trainwarden.decisions.placement.queue import Allocation, GpuRequest, PendingJob
from trainwarden.decisions.reporting import count_of
from trainwarden.model import children

# How long a pod that is past its grace period may hold up the next attempt.
_TERMINATION_PATIENCE = 60
# How long the scheduler may disagree with our count of free GPUs before we try elsewhere.
_DOUBT_SECONDS = 30
_LONGEST_REST = 3600


def hold_up(draft: Draft, obstacle: Obstacle) -> None:
    draft.find("Scheduled", False, obstacle.reason, obstacle.message, warn=obstacle.needs_attention)


def awaits_leftovers(draft: Draft) -> bool:
    """Whether an earlier attempt may still be running somewhere that we can reach."""
    return bool(draft.seen.other_children) or any(
        not (pod.meta.deleted and draft.is_past(pod.meta.deleted + _TERMINATION_PATIENCE))
        for worker in draft.seen.leftovers
        if (pod := worker.pod) and not pod.finished
    )


def seek_placement(draft: Draft) -> None:
    """For a job that has no Job."""
    seen, retry = draft.seen, draft.status.retry
    flaw = Obstacle("InvalidSpec", seen.flaw) if seen.flaw else None
    if obstacle := flaw or unmet_dependency(draft) or unusable_volume(draft):
        return hold_up(draft, obstacle)
    if retry and draft.is_past(retry.time):
        draft.record(retry=(retry := None))
    if retry and retry.after == "Failures":
        count = draft.status.learned.fruitless_attempts
        message = f"{count} attempts in a row made no progress. The next starts at {format_time(retry.time)}."
        return hold_up(draft, Obstacle("BackOff", message, needs_attention=False))
    draft.plan.contender = _contender(draft)
    if awaits_leftovers(draft):
        is_ours = all(w.pod.meta.labels.get(UID_LABEL) == draft.meta.uid for w in seen.leftovers if w.pod)
        whose = "the last attempt" if is_ours else "a deleted TrainingJob of this name"
        message = f"Waiting for the pods of {whose} to end."
        return hold_up(draft, Obstacle("StoppingOldPods", message, needs_attention=False))
    if not (allotment := seen.allotment):
        return None
    if retry and not (allotment.fits and retry.after == "Shortage"):
        message = (
            "Only some workers got a node within scheduleTimeout, so their GPUs were given back. "
            f"It tries again at {format_time(retry.time)}"
        ) + (f", or when all fit. It {allotment.shortage}." if allotment.shortage else ".")
        return hold_up(draft, Obstacle("ScheduleTimeout", message))
    if unshareable := _unshareable(draft, allotment):
        draft.plan.contender = _contender(draft, resting=True)
        return hold_up(draft, unshareable)
    if allotment.behind:
        return hold_up(draft, _shortage(draft, allotment))
    return _place(draft, allotment)


def _place(draft: Draft, allotment: Allocation) -> None:
    spec, number = draft.spec, draft.status.placements + 1
    on_gpus = allotment.accelerator.vendor is not Vendor.CPU
    placement = Placement(
        job_name=children.job_name(draft.meta.name, number),
        target=allotment.target,
        shape=spec.shape,
        workers=spec.workers,
        processes=spec.workers * spec.gpus_per_worker if on_gpus and spec.framework == "PyTorch" else None,
        collector=spec.collector.enabled,
        queue=draft.meta.labels.get(QUEUE_LABEL),
    )
    draft.record(placements=number, placement=placement, accelerator=allotment.accelerator, retry=None)
    draft.plan.contender = _contender(draft, placement, unbound=spec.workers, short=not allotment.fits)
    draft.tell("Placed", f"Job {placement.job_name} asks for {_describe(draft)}.")
    if placement.queue:
        _await_admission(draft, placement)
    elif allotment.fits:
        draft.find(
            "Scheduled", False, "Scheduling", f"Waiting for the scheduler to place {_describe(draft)}."
        )
    else:
        hold_up(draft, _shortage(draft, allotment))


def follow_placement(draft: Draft, placement: Placement) -> None:
    """For a job that has a Job, or is about to, but not all its workers running."""
    seen, child = draft.seen, draft.seen.child
    if child and child.suspended:
        draft.record(placement=updated(placement, refused_time=None, partial_time=None))
        return _await_admission(draft, placement)
    pods = [worker.pod for worker in seen.workers if worker.pod]
    bound = sum(bool(pod.node) for pod in pods)
    unbound = placement.workers - bound
    scheduler_says = next((pod.unschedulable for pod in pods if pod.unschedulable and not pod.node), "")
    placement = updated(
        placement,
        refused_time=(placement.refused_time or draft.now) if scheduler_says else None,
        partial_time=(placement.partial_time or draft.now)
        if bound and unbound and _is_stuck(draft)
        else None,
    )
    draft.record(placement=placement)
    if not unbound:
        return mark_scheduled(draft)
    allotment = seen.allotment
    if placement.partial_time and draft.is_past(placement.partial_time + draft.spec.schedule_timeout.seconds):
        return _give_back(draft, bound, short=bool(allotment and not allotment.fits))
    refusal = delays.refusal(seen.refusal) if seen.refusal else delays.refused_pods(draft)
    if seen.flaw:  # its needs cannot be worked out any more, so its pods are left to the scheduler
        return None
    # It could not use GPUs if it had them, so it reserves none.
    if obstacle := refusal or delays.unbound_claim(draft):
        return hold_up(draft, obstacle)
    draft.plan.contender = _contender(draft, placement, unbound, short=bool(allotment and not allotment.fits))
    if not allotment:
        return None
    if not _is_queued(draft) and _should_move(placement, allotment, bound):
        draft.tell("Moving", f"Job {placement.job_name} has not started, and gives way to a new placement.")
        draft.learn(moves=draft.status.learned.moves + 1)
        withdraw(draft)
        return draft.wake_in(0)
    if not allotment.fits:
        return hold_up(draft, _shortage(draft, allotment))
    message = f"The GPUs seem free, but the scheduler says: {scheduler_says}"
    return draft.find("Scheduled", False, "Unschedulable", message) if scheduler_says else None


def mark_scheduled(draft: Draft) -> None:
    draft.learn(schedule_timeouts=0, moves=0)
    claim = single_node_claim(draft)
    tie = f" They share a node, because claim {claim.meta.name} is ReadWriteOnce." if claim else ""
    draft.find("Scheduled", True, "Scheduled", f"Placed {_describe(draft)}.{tie}")


def _is_stuck(draft: Draft) -> bool:
    """A pod that is only a moment behind the others is not worth a status write."""
    return bool(delays.refused_pods(draft)) or any(w.pod and w.pod.unschedulable for w in draft.seen.workers)


def _should_move(placement: Placement, allotment: Allocation, bound: int) -> bool:
    if allotment.behind:
        return True
    elsewhere = allotment.target != placement.target
    return elsewhere and (allotment.fits or not (bound or allotment.hopeless))


def _give_back(draft: Draft, bound: int, *, short: bool) -> None:
    timeouts = draft.status.learned.schedule_timeouts
    timeout = draft.spec.schedule_timeout.seconds
    rest = min(timeout * 2 ** min(timeouts, 16), max(timeout, _LONGEST_REST))
    message = (
        f"Only {bound} of {count_of(draft.spec.workers, 'worker')} got a node within scheduleTimeout. "
        f"Their GPUs are given back; it tries again within {format_duration(rest)}."
    )
    hold_up(draft, Obstacle("ScheduleTimeout", message))
    withdraw(draft)
    draft.learn(schedule_timeouts=timeouts + 1)
    draft.record(retry=Retry(time=draft.now + rest, after="Shortage" if short else "Refusal"))
    draft.plan.contender = None if draft.seen.flaw else _contender(draft)
    draft.wake_in(0)


def _await_admission(draft: Draft, placement: Placement) -> None:
    child = draft.seen.child
    queue = placement.queue or (child and child.meta.labels.get(QUEUE_LABEL))
    draft.plan.contender = None
    if queue:
        message = f"Waiting for Kueue to admit Job {placement.job_name} from queue {queue}."
        draft.find("Scheduled", False, "Queued", f"{message} See `kubectl get workloads`.")
    else:
        message = f"Someone has suspended Job {placement.job_name}. It runs when its spec.suspend is false."
        draft.find("Scheduled", False, "Queued", message)


def _is_queued(draft: Draft) -> bool:
    child = draft.seen.child
    return QUEUE_LABEL in draft.meta.labels or (child is not None and QUEUE_LABEL in child.meta.labels)


def _contender(
    draft: Draft,
    placement: Placement | None = None,
    unbound: int = 0,
    *,
    short: bool = False,
    resting: bool = False,
) -> PendingJob:
    seen, learned = draft.seen, draft.status.learned
    kept = learned.vendor if draft.spec.vendor_policy == "Sticky" else None
    options = tuple(option for option in seen.options if option.accelerator.vendor is kept) or seen.options
    refused = placement.refused_time if placement else None
    patience = min(_LONGEST_REST, _DOUBT_SECONDS * 2 ** min(learned.moves, 16))
    return PendingJob(
        key=draft.meta.key,
        uid=draft.meta.uid,
        since=draft.status.submit_time or draft.meta.created,
        ask=GpuRequest(
            digest=f"{seen.options_digest}{[option.choice for option in options]}",
            options=options,
            workers=draft.spec.workers,
            one_node=single_node_claim(draft) is not None,
            shunned=frozenset(
                node for node in learned.suspect_nodes if learned.suspect_nodes.count(node) > 1
            ),
        ),
        target=placement.target if placement else None,
        unbound=unbound,
        refused=short or refused is not None,
        doubted=refused is not None and not short and draft.is_past(refused + patience),
        queued=_is_queued(draft),
        resting=resting or draft.status.retry is not None,
    )


def _unshareable(draft: Draft, allotment: Allocation) -> Obstacle | None:
    if not (allotment.hopeless and (claim := single_node_claim(draft))):
        return None
    return Obstacle(
        "VolumeNotShareable",
        f"PersistentVolumeClaim {claim.meta.name} is ReadWriteOnce, so only one node can mount it, and "
        f"none can hold all {draft.spec.workers} workers. Use a ReadWriteMany or ReadOnlyMany claim. "
        f"The job {allotment.shortage}.",
    )


def _shortage(draft: Draft, allotment: Allocation) -> Obstacle:
    message = f"The job {allotment.shortage}."
    if claim := single_node_claim(draft):
        message += f" All workers must share a node, because claim {claim.meta.name} is ReadWriteOnce."
    if draft.plan.contender and len(draft.plan.contender.ask.options) < len(draft.seen.options):
        message += f" It has trained on {draft.status.learned.vendor}, and vendorPolicy is Sticky."
    if allotment.behind:
        # Another namespace's names are not this user's to see.
        namespace, name = allotment.behind
        older = f"TrainingJob {name}" if namespace == draft.meta.namespace else "a job in another namespace"
        return Obstacle("WaitingInLine", f"{message} It is in line behind {older}.", needs_attention=False)
    return Obstacle(
        "NoMatchingNodes" if allotment.hopeless else "InsufficientGPUs", message, allotment.hopeless
    )


def _describe(draft: Draft) -> str:
    accelerator, placement = draft.status.accelerator, draft.status.placement
    workers = count_of(placement.workers if placement else draft.spec.workers, "worker")
    if not accelerator:
        return workers
    return f"{workers} on {accelerator.vendor}" + (f" ({accelerator.model})" if accelerator.model else "")
