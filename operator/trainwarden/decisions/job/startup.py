"""An attempt whose containers are starting: what delays them, and the moment at which all run."""

import math

from trainwarden.api.base import format_duration, printable
from trainwarden.api.job_reasons import EndReason, JobReason
from trainwarden.api.job_status import Placement, TrainingJobStatus
from trainwarden.api.updating import updated
from trainwarden.decisions.job.actions import Decision, RequeueAt, SetCondition, progressing
from trainwarden.decisions.job.causes import Ending
from trainwarden.decisions.job.endings import without_job
from trainwarden.decisions.job.pending import follow_placement, mark_scheduled
from trainwarden.decisions.job.restart import end_attempt
from trainwarden.decisions.job.snapshot import JobSnapshot, Worker
from trainwarden.decisions.job.stall_rules import startup_limit
from trainwarden.decisions.placement.hardware import models_of
from trainwarden.decisions.reporting import Event, count_of
from trainwarden.model.cluster import Pod
from trainwarden.protocol.layout import CODE_UNPACKER, COLLECTOR, IMAGE_READER

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_ORDINARY_WAITS = ("", "ContainerCreating", "PodInitializing")
_KUBELET_FAILURES = {
    "FailedMount": JobReason.MOUNT_FAILED,
    "FailedAttachVolume": JobReason.MOUNT_FAILED,
    "FailedCreatePodSandBox": JobReason.SANDBOX_FAILED,
    "FailedPrepareDynamicResources": JobReason.DEVICES_NOT_PREPARED,
}


def detect_start(status: TrainingJobStatus, job: JobSnapshot) -> Decision:
    current, learned, accelerator = status.current, status.learned, status.accelerator
    is_starting = current.start_time is None and job.batch_job and not job.batch_job.suspended
    if not is_starting or not all(worker.has_run for worker in job.workers):
        return Decision(status)
    if current.init_time is not None:
        took = int(job.now - current.init_time)
        learned = updated(learned, init_seconds=max(took, learned.init_seconds or 0))
    if accelerator and not accelerator.model and (node := job.workers[0].node):
        pod = job.workers[0].pod
        accelerator = updated(accelerator, model=next(iter(models_of(node, pod.gpus if pod else ())), None))
    status = updated(
        status,
        current=updated(current, start_time=job.now),
        learned=learned,
        accelerator=accelerator,
        start_time=status.start_time or job.now,
        diagnosis=None,
        placement=status.placement and updated(status.placement, refused_time=None, partial_time=None),
    )
    message = f"Attempt {status.attempt} is running on {count_of(len(job.workers), 'worker')}."
    return mark_scheduled(status, job).plus(Event(JobReason.STARTED, message))


def await_start(status: TrainingJobStatus, job: JobSnapshot, placement: Placement) -> Decision:
    # A Job that is not there yet would be made from a spec that no longer matches the placement.
    if not job.batch_job and placement.shape != job.spec.pod_digest:
        return Decision(without_job(status))
    decision = follow_placement(status, job, placement)
    if stuck := _stuck_container(job):
        return decision.plus(stuck)
    for worker in job.workers:
        if worker.pod and worker.pod.initializing not in ("", COLLECTOR, IMAGE_READER, CODE_UNPACKER):
            return decision.then(_await_init_container, job, worker, worker.pod)
    if all(worker.node_name for worker in job.workers):
        message = "Waiting for every worker's container to start."
        return decision.plus(progressing(None, JobReason.STARTING, message))
    return decision.plus(progressing(False, JobReason.NOT_RUNNING))


def _stuck_container(job: JobSnapshot) -> SetCondition | None:
    for worker in job.workers:
        if not worker.pod or worker.has_run:
            continue
        for container in worker.pod.containers:
            if container.running or container.exit_code is not None or container.reason in _ORDINARY_WAITS:
                continue
            cause = printable(container.message or container.reason, 600)
            message = f"Container {container.name} of {worker}: {cause}"
            if container.reason in _PULL_FAILURES:
                message += ". Check the image's name and imagePullSecrets."
                return progressing(False, JobReason.IMAGE_PULL_FAILED, message, warn=True)
            return progressing(False, JobReason.CONTAINER_CANNOT_START, message, warn=True)
        # A container that runs shows that the volumes have been mounted since.
        event = job.warnings.get(worker.pod.meta.uid)
        reason = _KUBELET_FAILURES.get(event.reason) if event else None
        if event and reason and not any(container.running for container in worker.pod.containers):
            return progressing(False, reason, f"The pod of {worker} cannot start: {event.message}", warn=True)
    return None


def _await_init_container(status: TrainingJobStatus, job: JobSnapshot, worker: Worker, pod: Pod) -> Decision:
    since = status.current.init_time or job.now
    limit = startup_limit(job.spec.stall, status.learned.init_seconds)
    status = updated(status, current=updated(status.current, init_time=since))
    subject = f"Init container {pod.initializing} of {worker} has not finished"
    advice = f"See `kubectl logs {pod.meta.name} -c {pod.initializing}`."
    deadline = since + limit.seconds if limit else math.inf
    if not limit or job.now < deadline:
        bound = limit and f"It has {format_duration(limit.seconds)}."
        message = f"{subject}. {bound or 'Set stall.startupTimeout to bound this.'} {advice}"
        initializing = progressing(None, JobReason.INITIALIZING, message)
        return Decision(status, [initializing, RequeueAt(deadline)])
    message = f"{subject} in {format_duration(limit.seconds)} ({limit.source})."
    if job.spec.stall.action == "Alert":
        return Decision(status, [progressing(False, JobReason.STALLED, f"{message} {advice}", warn=True)])
    ending = Ending(EndReason.STALLED, message, worker, charged=True, needs_new_pods=True)
    return end_attempt(status, job, ending)
