"""A TrainingJob's children: which pods are its workers, and what to create or delete to match its status."""

from collections.abc import Callable, Iterable, Iterator

from trainwarden.api.job_reasons import JobReason
from trainwarden.api.job_status import Placement, TrainingJobStatus
from trainwarden.api.names import INDEX_LABEL, JOB_NAME_LABEL, JOBS, PODS, SERVICES, UID_LABEL
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.decisions.job import actions
from trainwarden.decisions.job.actions import Action, Decision, DeleteObject, RequeueAt, unscheduled
from trainwarden.decisions.job.endings import with_stray_pods, without_job
from trainwarden.decisions.job.pending import old_pods_deadline
from trainwarden.decisions.job.prerequisites import NOT_OURS, creation_refused
from trainwarden.decisions.job.snapshot import JobSnapshot, Worker
from trainwarden.model.children import Job, claim_name
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.dra import CLAIM_TEMPLATES

_LONGEST_GENERATED_PREFIX = 58


def sort_pods(
    job: TrainingJob, batch_job: Job | None, pods: Iterable[Pod], node_named: Callable[[str], Node | None]
) -> tuple[list[Worker], list[Worker]]:
    """The workers by index, and the old ones. A worker must be owned by our Job: anyone can copy labels."""
    placement, current = job.status.placement, job.status.current
    workers = [Worker(index) for index in range(placement.workers if placement else 0)]
    old_workers = []
    ours = batch_job and batch_job.meta.owner and batch_job.meta.owner.uid == job.meta.uid
    for pod in sorted(pods, key=lambda pod: (not pod.meta.deleted, pod.meta.created)):
        index, owner = pod.meta.labels.get(INDEX_LABEL, ""), pod.meta.owner
        if pod.meta.namespace != job.meta.namespace or not index.isdecimal():
            continue
        worker = Worker(int(index), pod, node_named(pod.node))
        prefix = f"{pod.meta.labels.get(JOB_NAME_LABEL, '')}-{index}-"[:_LONGEST_GENERATED_PREFIX]
        if pod.meta.labels.get(UID_LABEL) != job.meta.uid:  # of a deleted TrainingJob of the same name
            if pod.training_job and pod.meta.name.startswith(prefix) and not pod.finished:
                old_workers.append(worker)
        elif batch_job and ours and owner and owner.uid == batch_job.meta.uid:
            # Before a start, a pod that is going may be of an attempt that Kueue evicted.
            if pod.meta.deleted and current.start_time is None and not current.in_place:
                old_workers.append(worker)
            elif worker.index < len(workers):
                workers[worker.index] = worker
        elif pod.meta.name.startswith(prefix) and (owner or not batch_job):
            old_workers.append(worker)
    return workers, old_workers


def sync_children(status: TrainingJobStatus, job: JobSnapshot) -> Decision:
    if status.completion_time is not None:
        return _clean_up(status, job, status.completion_time + job.spec.delete_pods_after.seconds)
    if any(w.pod and w.pod.node and not w.pod.finished and not w.has_ready_node for w in job.old_workers):
        status = with_stray_pods(status, job)
    current, checkpoints = _current_job(status, job), job.spec.checkpoints
    decision = Decision(status, [*_delete_old(job, current), *_delete_templates(job, status.placement)])
    if checkpoints and checkpoints.size and claim_name(job.meta.name) not in job.claims:
        decision = decision.plus(actions.CreateClaim(checkpoints))
    if current and current.suspended and current.attempt != str(status.attempt):
        decision = decision.plus(actions.SetJobAttempt(current.meta, status.attempt))
    if status.placement:
        decision = decision.then(_create_missing, job, status.placement)
    is_refused = job.create_error and not status.current.start_time
    return decision.plus(creation_refused(job.create_error)) if is_refused else decision


def _current_job(status: TrainingJobStatus, job: JobSnapshot) -> Job | None:
    found, name = job.batch_job, status.placement and status.placement.job_name
    return found if found and found.meta.name == name and job.owns(found.meta) else None


def _create_missing(status: TrainingJobStatus, job: JobSnapshot, placement: Placement) -> Decision:
    for kind, other in ((SERVICES, job.service), (JOBS, job.batch_job)):
        if other and not job.owns(other.meta):
            # That of a deleted TrainingJob of the same name is about to go by itself.
            is_going = other.meta.owner is not None and other.meta.owner.name == job.meta.name
            message, retry = f"{kind.name} {other.meta.name} {NOT_OURS}", 1 if is_going else 15
            taken = unscheduled(JobReason.NAME_TAKEN, message, warn=not is_going)
            return Decision(status, [taken, actions.QueueForGpus(None), actions.RequeueAfter(retry)])
    # The Service comes first, so that the workers' names resolve as soon as they have addresses.
    first: list[Action] = [] if job.service else [actions.CreateService()]
    has_template = any(each.meta.name == placement.job_name for each in job.claim_templates)
    if placement.target.devices and not has_template and placement.shape == job.spec.pod_digest:
        first.append(actions.CreateClaimTemplate(placement))
    if job.batch_job:
        return Decision(status, first)
    if job.now < (deadline := old_pods_deadline(job)):
        return Decision(status, [*first, RequeueAt(deadline)])
    if any(worker.pod and not worker.pod.finished for worker in job.old_workers):
        status = with_stray_pods(status, job)
    return Decision(status, [*first, actions.CreateJob(placement)])


def _clean_up(status: TrainingJobStatus, job: JobSnapshot, expiry: float) -> Decision:
    """The pods of a finished job are stopped at once, and kept for their logs until `expiry`."""
    if status.placement and (job.now >= expiry or (job.batch_job and job.batch_job.suspended)):
        status = without_job(status)
    current = _current_job(status, job)
    steps = [*_delete_old(job, current), *_delete_templates(job, None)]
    steps += [RequeueAt(expiry)] if status.placement else []
    for pod in (worker.pod for worker in job.workers if current and worker.pod):
        if not pod.finished and not pod.meta.deleted and not (pod.node and pod.halted):
            steps.append(actions.TerminatePod(pod.meta) if pod.node else DeleteObject(PODS, pod.meta))
    if not current and job.service and job.owns(job.service.meta):
        steps.append(DeleteObject(SERVICES, job.service.meta))
    return Decision(status, steps)


def _delete_templates(job: JobSnapshot, keep: Placement | None) -> Iterator[Action]:
    for template in job.claim_templates:
        if not (template.meta.deleted or (keep and template.meta.name == keep.job_name)):
            yield DeleteObject(CLAIM_TEMPLATES, template.meta)


def _delete_old(job: JobSnapshot, current: Job | None) -> Iterator[Action]:
    for old in (*job.old_jobs, job.batch_job):
        if old and old is not current and job.owns(old.meta) and not old.meta.deleted:
            yield DeleteObject(JOBS, old.meta)
    for worker, pod in ((worker, worker.pod) for worker in job.old_workers if worker.pod):
        # No kubelet will ever confirm the end of a pod on a dead node.
        stranded = bool(pod.node) and not worker.has_ready_node
        orphaned = pod.meta.owner is None and not pod.meta.deleted
        if (stranded or orphaned) and (pod.meta.labels.get(UID_LABEL) == job.meta.uid or pod.meta.deleted):
            yield DeleteObject(PODS, pod.meta, force=stranded)
