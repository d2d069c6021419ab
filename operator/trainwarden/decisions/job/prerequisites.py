"""What a job's pods need before they can be scheduled: its dependencies, its volumes, and admission."""

from collections.abc import Mapping

from trainwarden.api.job_reasons import JobCondition, JobReason
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.job_status import TrainingJobStatus
from trainwarden.api.names import JOB_LABEL
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.decisions.job.actions import SetCondition, unscheduled
from trainwarden.decisions.job.snapshot import JobSnapshot
from trainwarden.model import children
from trainwarden.model.children import Claim

NOT_OURS = "exists and is not this job's. Delete it, or rename the job."


def checkpoint_claim_name(name: str, spec: TrainingJobSpec | None) -> str:
    """Also for a job that has been deleted, since the claim made for it stays."""
    return (spec.checkpoints.claim_name if spec and spec.checkpoints else None) or children.claim_name(name)


def inherited_claims(spec: TrainingJobSpec, upstream: Mapping[str, TrainingJob]) -> dict[str, str]:
    names = [data.from_job for data in spec.data if data.from_job]
    return {
        name: checkpoint_claim_name(name, upstream[name].spec if name in upstream else None) for name in names
    }


def claim_names(name: str, spec: TrainingJobSpec, upstream: Mapping[str, TrainingJob]) -> list[str]:
    own = [checkpoint_claim_name(name, spec)] if spec.checkpoints else []
    named = [data.claim_name for data in spec.data if data.claim_name]
    return list(dict.fromkeys([*own, *named, *inherited_claims(spec, upstream).values()]))


def single_node_claim(job: JobSnapshot) -> Claim | None:
    """A claim that ties all of several workers to one node."""
    unshared = (c for c in job.claims.values() if not {"ReadWriteMany", "ReadOnlyMany"} & set(c.access_modes))
    return next(unshared, None) if job.spec.workers > 1 else None


def first_unmet(status: TrainingJobStatus, job: JobSnapshot) -> SetCondition | None:
    """Of what must hold before the job is placed."""
    if job.spec_error:
        return _blocked(JobReason.INVALID_SPEC, job.spec_error)
    if (name := job.spec.priority_class) and not job.priority_class:
        message = f"PriorityClass {name} does not exist. See `kubectl get priorityclasses`."
        return _blocked(JobReason.PRIORITY_CLASS_MISSING, message)
    # Once it has run, the jobs that it depends on may be deleted or run again.
    return (_unmet_dependency(job) if status.start_time is None else None) or _unusable_volume(job)


def _blocked(reason: JobReason, message: str) -> SetCondition:
    """For what will not pass until someone acts."""
    return unscheduled(reason, message, warn=True)


def _unmet_dependency(job: JobSnapshot) -> SetCondition | None:
    if cycle := _cycle(job):
        message = f"dependsOn goes in a circle: {' -> '.join(cycle)}. Remove one link."
        return _blocked(JobReason.DEPENDENCY_CYCLE, message)
    unfinished = []
    for name in job.spec.depends_on:
        if not (parent := job.upstream_jobs.get(name)):
            message = f"dependsOn names {name}, but no such TrainingJob exists here."
            return _blocked(JobReason.DEPENDENCY_MISSING, message)
        up_to_date = parent.spec is not None and parent.spec.run_id in (None, parent.status.run_id)
        if up_to_date and parent.status.holds(JobCondition.FAILED):
            advice = "This job starts once a new runID has made it succeed."
            return _blocked(JobReason.DEPENDENCY_FAILED, f"TrainingJob {name} has failed. {advice}")
        if not (up_to_date and parent.status.holds(JobCondition.COMPLETE)):
            unfinished.append(name)
    message = f"Waiting for {', '.join(unfinished)} to succeed."
    return unscheduled(JobReason.WAITING_FOR_DEPENDENCY, message) if unfinished else None


def _cycle(job: JobSnapshot) -> list[str] | None:
    paths, visited = [[job.meta.name, parent] for parent in job.spec.depends_on], set()
    for path in paths:
        if path[-1] == job.meta.name:
            return path
        other = job.upstream_jobs.get(path[-1])
        if other and other.spec and path[-1] not in visited and not other.status.holds(JobCondition.COMPLETE):
            visited.add(path[-1])
            paths.extend([*path, parent] for parent in other.spec.depends_on)
    return None


def _unusable_volume(job: JobSnapshot) -> SetCondition | None:
    spec, name = job.spec, job.meta.name
    sources = {claim: source for source, claim in inherited_claims(spec, job.upstream_jobs).items()}
    ours = children.claim_name(name) if spec.checkpoints and spec.checkpoints.size else None
    for claim_name in claim_names(name, spec, job.upstream_jobs):
        claim, subject = job.claims.get(claim_name), f"PersistentVolumeClaim {claim_name}"
        if not claim and claim_name == ours:
            return unscheduled(JobReason.CREATING_CLAIM, f"Creating {subject}.")
        if not claim:
            origin = f", the checkpoint volume of {sources[claim_name]}," if claim_name in sources else ""
            return _blocked(JobReason.CLAIM_MISSING, f"{subject}{origin} does not exist in this namespace.")
        if claim.meta.deleted or claim.phase == "Lost":
            fate = "is being deleted" if claim.meta.deleted else "has lost its volume"
            return _blocked(JobReason.CLAIM_MISSING, f"{subject} {fate}.")
        if claim_name == ours and claim.meta.labels.get(JOB_LABEL) != children.label_value(name):
            advice = "To use it, name it in checkpoints.claimName; otherwise rename the job."
            return _blocked(JobReason.NAME_TAKEN, f"{subject} exists and was not made for this job. {advice}")
        if spec.workers > 1 and claim.access_modes == ("ReadWriteOncePod",):
            message = f"{subject} is ReadWriteOncePod, so workers cannot share it."
            advice = "Use a ReadWriteMany or ReadOnlyMany claim."
            return _blocked(JobReason.VOLUME_NOT_SHAREABLE, f"{message} {advice}")
    return None


def unbound_claim(job: JobSnapshot, *, gated: bool) -> SetCondition | None:
    for claim in (claim for claim in job.claims.values() if claim.phase == "Pending"):
        subject = f"PersistentVolumeClaim {claim.meta.name} is not bound"
        if event := job.warnings.get(claim.meta.uid):
            return _blocked(JobReason.CLAIM_NOT_BOUND, f"{subject}: {event.message}")
        if not claim.storage_class:
            message = f"{subject}: it has no storage class, and no volume fits."
            advice = "Give it a storageClassName, or create a PersistentVolume that fits it."
            return _blocked(JobReason.CLAIM_NOT_BOUND, f"{message} {advice}")
        # A class may wait for the pod's node before it provisions. The scheduler does not see gated pods.
        is_awaited = any(w.pod and "unbound immediate" in w.pod.unschedulable for w in job.workers)
        if is_awaited or (gated and claim.is_provisioning):
            message = f"{subject}: storage class {claim.storage_class} has given no volume yet."
            return unscheduled(JobReason.PROVISIONING_CLAIM, message)
    return None


def refused_pods(job: JobSnapshot) -> SetCondition | None:
    event = job.batch_job and job.warnings.get(job.batch_job.meta.uid)
    if event and not all(worker.pod for worker in job.workers):
        # The name of a pod that was never made is new with each try, and tells nothing.
        return creation_refused("Pods cannot be created: " + event.message.split("is forbidden: ", 1)[-1])
    for pod in (worker.pod for worker in job.workers if worker.pod and "" in worker.pod.device_claims):
        # A template that has only just been made may not be found at the first try.
        if (event := job.warnings.get(pod.meta.uid)) and "is forbidden: " in event.message:
            why = event.message.split("is forbidden: ", 1)[-1]
            return creation_refused(f"The pods' ResourceClaims cannot be created: {why}")
    return None


def creation_refused(message: str) -> SetCondition:
    """For the API server's refusal to create a pod or another child."""
    if NOT_OURS in message:
        return _blocked(JobReason.NAME_TAKEN, message)
    if "exceeded quota" in message or "failed quota" in message:
        return _blocked(JobReason.QUOTA_EXCEEDED, f"{message}. Raise the quota, or fit spec.resources to it.")
    if "violates PodSecurity" in message:
        return _blocked(JobReason.POD_SECURITY_VIOLATION, f"{message}. Set these in spec.template.")
    return _blocked(JobReason.CREATION_REFUSED, message)
