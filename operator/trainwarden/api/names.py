"""Kinds, labels and annotations. Stored objects carry these, so none may change."""

from dataclasses import dataclass

GROUP = "trainwarden.dev"
VERSION = "v1alpha1"

JOB_LABEL = f"{GROUP}/job"
# Tells a job's children from those of an earlier TrainingJob of the same name.
UID_LABEL = f"{GROUP}/uid"
SWEEP_LABEL = f"{GROUP}/sweep"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
INDEX_LABEL = "batch.kubernetes.io/job-completion-index"
JOB_NAME_LABEL = "batch.kubernetes.io/job-name"

ATTEMPT_ANNOTATION = f"{GROUP}/attempt"
# On a TrainingJob: each new value asks for one restart.
RESTART_ANNOTATION = f"{GROUP}/restart"
# On a TrainingJob: each new value asks for one checkpoint.
SAVE_ANNOTATION = f"{GROUP}/save"
# On a TrainingJob: the summary of its latest trace, which the operator sends as a span.
TRACE_SUMMARY_ANNOTATION = f"{GROUP}/trace-summary"
# On a TrainingJob of a sweep: its values, as a JSON object.
SWEEP_VALUES_ANNOTATION = f"{GROUP}/sweep-values"
# On a node that exists only as a pool's `nodeTemplate`.
TEMPLATE_ANNOTATION = f"{GROUP}/template"
KEEP_ANNOTATION = f"{GROUP}/keep"
# On a node that a GPUMonitor has cordoned, turned off or is starting again.
POWER_ANNOTATION = f"{GROUP}/power"
# On a node of a pool: where pods have written to its own disks.
LOCAL_DATA_ANNOTATION = f"{GROUP}/local-data"
# On a node that stayed up though its provider had accepted the power-off.
POWER_OFF_FAILED_ANNOTATION = f"{GROUP}/power-off-failed"
# Set by an administrator: the node's machine manager will not replace it while it is off.
NO_REMEDIATION_ANNOTATION = f"{GROUP}/remediation-disabled"

# Keeps a job's pods from the scheduler until the jobs that it preempts have stopped.
PREEMPTION_GATE = f"{GROUP}/preemption"


@dataclass(frozen=True)
class Kind:
    group: str
    version: str
    plural: str
    name: str
    namespaced: bool = True

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version


TRAINING_JOBS = Kind(GROUP, VERSION, "trainingjobs", "TrainingJob")
GPU_MONITORS = Kind(GROUP, VERSION, "gpumonitors", "GPUMonitor", namespaced=False)
CLAIMS = Kind("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim")
EVENTS = Kind("", "v1", "events", "Event")
JOBS = Kind("batch", "v1", "jobs", "Job")
LEASES = Kind("coordination.k8s.io", "v1", "leases", "Lease")
LIMIT_RANGES = Kind("", "v1", "limitranges", "LimitRange")
NODES = Kind("", "v1", "nodes", "Node", namespaced=False)
PODS = Kind("", "v1", "pods", "Pod")
PRIORITY_CLASSES = Kind("scheduling.k8s.io", "v1", "priorityclasses", "PriorityClass", namespaced=False)
QUOTAS = Kind("", "v1", "resourcequotas", "ResourceQuota")
SECRETS = Kind("", "v1", "secrets", "Secret")
SERVICES = Kind("", "v1", "services", "Service")
VOLUMES = Kind("", "v1", "persistentvolumes", "PersistentVolume", namespaced=False)
