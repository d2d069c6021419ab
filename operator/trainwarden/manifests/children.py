"""The objects of a TrainingJob: its Job, Service, claims, and Secrets with old attempts' logs."""

import base64
import gzip
from collections.abc import Mapping

from trainwarden.api.base import Json
from trainwarden.api.job_spec import Checkpoints, TrainingJobSpec
from trainwarden.api.job_status import Placement
from trainwarden.api.meta import Meta
from trainwarden.api.names import (
    CLAIMS,
    GROUP,
    JOB_LABEL,
    JOBS,
    QUEUE_LABEL,
    SECRETS,
    SERVICES,
    TRAINING_JOBS,
    UID_LABEL,
    Kind,
)
from trainwarden.manifests.gpu_claim import device_request
from trainwarden.manifests.pod import JobInputs, child_labels, pod_template
from trainwarden.model import children
from trainwarden.model.dra import CLAIM_TEMPLATES
from trainwarden.model.gpu_types import gpu_type


def job(inputs: JobInputs) -> Json:
    body = _owned(JOBS, inputs.job_name, inputs.owner)
    labels = inputs.owner.labels
    body["metadata"]["labels"] |= {key: labels[key] for key in labels if key.startswith("kueue.x-k8s.io/")}
    body["spec"] = {
        "completionMode": "Indexed",
        "completions": inputs.spec.workers,
        "parallelism": inputs.spec.workers,
        # The operator owns restarts. With a plain backoffLimit of 0, one failure would have the Job
        # delete the other pods, and with them the logs and the evidence of who failed first.
        "backoffLimitPerIndex": 0,
        # When Kueue readmits an evicted Job, its old pods may still be saving.
        "podReplacementPolicy": "Failed",
        "suspend": QUEUE_LABEL in labels,
        "template": pod_template(inputs),
    }
    return body


def claim_template(owner: Meta, spec: TrainingJobSpec, placement: Placement) -> Json:
    """Kubernetes makes a claim from it for each pod, and deletes that when the pod ends."""
    target = placement.target
    if not (gpus := gpu_type(target.devices or "")):
        raise ValueError(f"{target.devices} names no type of GPU")
    request = device_request(gpus, spec.gpus_per_worker, spec.accelerators[target.choice].least_memory)
    body = _owned(CLAIM_TEMPLATES, placement.job_name, owner)
    return body | {"spec": {"spec": {"devices": {"requests": [request]}}}}


def service(owner: Meta) -> Json:
    body = _owned(SERVICES, children.service_name(owner.name), owner)
    body["spec"] = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {UID_LABEL: owner.uid}}
    return body


def checkpoint_claim(owner: Meta, checkpoints: Checkpoints, workers: int) -> Json:
    """It has no owner and nothing that a GitOps tool tracks, so it outlives the job."""
    spec: Json = {
        "accessModes": [checkpoints.access_mode or ("ReadWriteMany" if workers > 1 else "ReadWriteOnce")],
        "resources": {"requests": {"storage": checkpoints.size}},
    }
    if checkpoints.storage_class_name is not None:
        spec["storageClassName"] = checkpoints.storage_class_name
    metadata = {
        "name": children.claim_name(owner.name),
        "namespace": owner.namespace,
        "labels": {JOB_LABEL: children.label_value(owner.name)},
        "annotations": {"argocd.argoproj.io/sync-options": "Prune=false,Delete=false"},
    }
    return {"apiVersion": CLAIMS.api_version, "kind": CLAIMS.name, "metadata": metadata, "spec": spec}


def logs_secret(owner: Meta, attempt: int, logs: Mapping[int, str]) -> Json:
    """A Secret, since a log may contain anything, and ConfigMaps usually have more readers than logs."""
    data = {
        children.log_key(worker): base64.b64encode(gzip.compress(log.encode(), 6)).decode()
        for worker, log in logs.items()
    }
    body = _owned(SECRETS, children.logs_name(owner, attempt), owner)
    return body | {"type": f"{GROUP}/log", "immutable": True, "data": data}


def _owned(kind: Kind, name: str, owner: Meta) -> Json:
    reference = {
        "apiVersion": TRAINING_JOBS.api_version,
        "kind": TRAINING_JOBS.name,
        "name": owner.name,
        "uid": owner.uid,
        "controller": True,
    }
    metadata = {
        "name": name,
        "namespace": owner.namespace,
        "labels": child_labels(owner),
        "ownerReferences": [reference],
    }
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}
