"""What a pod that holds GPUs is part of."""

from dataclasses import dataclass

from trainwarden.api.meta import Meta
from trainwarden.api.names import Kind

DEPLOYMENTS = Kind("apps", "v1", "deployments", "Deployment")
REPLICA_SETS = Kind("apps", "v1", "replicasets", "ReplicaSet")
STATEFUL_SETS = Kind("apps", "v1", "statefulsets", "StatefulSet")
NOTEBOOKS = Kind("kubeflow.org", "v1", "notebooks", "Notebook")

NOTEBOOK_STOPPED = "kubeflow-resource-stopped"


@dataclass(frozen=True, slots=True)
class Workload:
    """The topmost of a pod's owners that we know how to stop, or else the pod."""

    kind: Kind
    meta: Meta
    replicas: int = 1
    pods: int = 1  # during a rollout, more than `replicas`
    kept: bool = False  # it, or something between it and the pod, has the keep annotation
    foreign_owner: str = ""  # the kind of a controller above it, which would undo a release or lose work
