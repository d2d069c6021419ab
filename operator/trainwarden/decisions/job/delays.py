"""Says why pods that have been asked for are not running yet."""

from trainwarden.api.base import printable
from trainwarden.decisions.job.plan import Draft
from trainwarden.decisions.job.prerequisites import Obstacle

NOT_OURS = "exists and is not this job's. Delete it, or rename the job."

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_ORDINARY_WAITS = ("", "ContainerCreating", "PodInitializing")


def refusal(message: str) -> Obstacle:
    """Of the API server, to create a pod or another child."""
    if NOT_OURS in message:
        return Obstacle("NameTaken", message)
    if "exceeded quota" in message or "failed quota" in message:
        return Obstacle("QuotaExceeded", f"{message}. Raise the quota, or fit spec.resources to it.")
    if "violates PodSecurity" in message:
        return Obstacle("PodSecurityViolation", f"{message}. Set these in spec.template.")
    return Obstacle("CreationRefused", message)


def refused_pods(draft: Draft) -> Obstacle | None:
    child = draft.seen.child
    if child and not all(worker.pod for worker in draft.seen.workers):
        for complaint in reversed(draft.seen.complaints.get(child.meta.uid, ())):
            # The name of a pod that was never made is new with each try, and tells nothing.
            return refusal("Pods cannot be created: " + complaint.message.split("is forbidden: ", 1)[-1])
    return None


def unbound_claim(draft: Draft) -> Obstacle | None:
    for claim in draft.seen.claims.values():
        if claim.phase != "Pending":
            continue
        subject = f"PersistentVolumeClaim {claim.meta.name} is not bound"
        for complaint in reversed(draft.seen.complaints.get(claim.meta.uid, ())):
            return Obstacle("ClaimNotBound", f"{subject}: {complaint.message}")
        if not claim.storage_class:
            advice = "Give it a storageClassName, or create a PersistentVolume that fits it."
            return Obstacle(
                "ClaimNotBound", f"{subject}: it has no storage class, and no volume fits. {advice}"
            )
        # A class may wait for the pod's node before it provisions.
        if any(w.pod and "unbound immediate" in w.pod.unschedulable for w in draft.seen.workers):
            message = f"{subject}: storage class {claim.storage_class} has given no volume yet."
            return Obstacle("ProvisioningClaim", message, needs_attention=False)
    return None


def stuck_container(draft: Draft) -> Obstacle | None:
    for worker in draft.seen.workers:
        if not worker.pod or worker.has_run:
            continue
        for container in worker.pod.containers:
            if container.running or container.exit_code is not None or container.reason in _ORDINARY_WAITS:
                continue
            cause = printable(container.message or container.reason, 600)
            detail = f"Container {container.name} of {worker}: {cause}"
            if container.reason in _PULL_FAILURES:
                return Obstacle("ImagePullFailed", f"{detail}. Check the image's name and imagePullSecrets.")
            return Obstacle("ContainerCannotStart", detail)
        # A container that runs shows that the volumes have been mounted since.
        if not any(container.running for container in worker.pod.containers):
            for complaint in reversed(draft.seen.complaints.get(worker.pod.meta.uid, ())):
                reason = "SandboxFailed" if complaint.reason == "FailedCreatePodSandBox" else "MountFailed"
                return Obstacle(reason, f"The pod of {worker} cannot start: {complaint.message}")
    return None
