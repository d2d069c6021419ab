"""The spec of a TrainingJob."""

import hashlib
import json
from functools import cached_property
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, StrictFloat, StrictInt, WithJsonSchema, field_validator

from trainwarden.api.base import Duration, Json, LabelMap, Model, Size, at_most, rules
from trainwarden.api.log_pattern import compile_pattern
from trainwarden.api.vendors import GPU_RESOURCES, Vendor, VendorName
from trainwarden.protocol.code import MAX_PARTS

MAX_WORKERS = 1024
MAX_TEMPLATE_VALUES = 5000
KUBERNETES_GRACE_SECONDS = 30

ObjectName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
Image = Annotated[str, Field(max_length=512, pattern=r"^\S+$")]
Source = Annotated[Json, at_most(16)]
Arguments = Annotated[list[Annotated[str, Field(max_length=131072)]], Field(max_length=1024)]
AbsolutePath = Annotated[
    str, Field(max_length=1024, json_schema_extra=rules(("self.startsWith('/')", "must start with /")))
]
# With no type, since Kubernetes' integer-or-string would refuse the `cpu: 0.5` that a pod takes.
Quantity = Annotated[
    StrictInt | StrictFloat | str,
    WithJsonSchema(
        {
            "x-kubernetes-preserve-unknown-fields": True,
            "maxLength": 32,
            "pattern": "^[+]?[0-9.]+([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$",
        }
    ),
]
Quantities = Annotated[dict[str, Quantity], Field(max_length=32)]


def _exactly_one(*fields: str) -> Json:
    given = ", ".join(f"has(self.{field})" for field in fields)
    return rules((f"[{given}].filter(given, given).size() == 1", f"set exactly one of {', '.join(fields)}"))


class EnvVar(Model):
    name: str = Field(min_length=1, max_length=256)
    """The variable's name."""
    value: str | None = Field(default=None, max_length=131072)
    """Its value. `$(VAR)` expands a variable that trainwarden sets, or an earlier one of yours."""
    value_from: Source | None = None
    """Where its value comes from, as on a pod."""


Env = Annotated[list[EnvVar], Field(max_length=256)]


class Resources(Model):
    requests: Quantities = Field(default={})
    """What the scheduler reserves, such as `cpu` and `memory`."""
    limits: Quantities = Field(default={})
    """The most that the trainer may use."""


class SecretName(Model):
    name: ObjectName
    """A Secret in the job's namespace."""


class Accelerator(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "self.vendor.lowerAscii() != 'cpu' "
                "|| !(has(self.models) || has(self.minMemory) || has(self.resourceName))",
                "models, minMemory and resourceName describe a GPU, so they do not go with vendor CPU",
            )
        )
    )

    vendor: VendorName
    """`ROCm` (or `AMD`), `CUDA` (or `NVIDIA`) or `CPU`, in any letter case."""
    image: Image | None = None
    """The image for this accelerator, instead of `spec.image`."""
    models: list[Annotated[str, Field(min_length=1, max_length=63)]] = Field(default=[], max_length=16)
    """Acceptable GPU models in order of preference, such as `H100` or `MI300X`. Any, if empty."""
    min_memory: Size | None = None
    """The minimum memory of each GPU. `80Gi` also accepts an 80 GB card that reports a little less."""
    node_selector: LabelMap = Field(default={})
    """Labels that the nodes must have."""
    env: Env = Field(default=[])
    """Variables for this accelerator. They override `spec.env`."""
    resource_name: str | None = Field(default=None, max_length=253, pattern=r"^[a-z0-9.-]+/[A-Za-z0-9._-]+$")
    """The resource to request instead of a whole GPU, such as `nvidia.com/mig-1g.10gb`."""
    runtime_class_name: str | None = Field(default=None, max_length=253)
    """The RuntimeClass, instead of the operator's default for the vendor. Empty means none."""

    @property
    def resource(self) -> str | None:
        return None if self.vendor is Vendor.CPU else self.resource_name or GPU_RESOURCES[self.vendor]

    @property
    def least_memory(self) -> float | None:
        """Cards report less than they are sold with: a 16 GB T4 15,360 MiB, a 48 GB L40S 46,068 MiB."""
        return self.min_memory.bytes * 0.93 if self.min_memory else None


class Nfs(Model):
    server: str = Field(min_length=1, max_length=253)
    """The server's name or address."""
    path: AbsolutePath
    """The exported path."""


class Data(Model):
    model_config = ConfigDict(json_schema_extra=_exactly_one("claimName", "nfs", "fromJob"))

    claim_name: ObjectName | None = None
    """An existing PersistentVolumeClaim."""
    nfs: Nfs | None = None
    """An NFS export."""
    from_job: ObjectName | None = None
    """The checkpoint volume of that TrainingJob. Add it to `dependsOn` to wait until it succeeds."""
    mount_path: AbsolutePath
    """Where it is mounted in the trainer."""
    sub_path: str | None = Field(default=None, max_length=1024)
    """A folder within the volume to mount instead of its root."""
    read_only: bool = True
    """Whether it is mounted read-only."""


class Code(Model):
    secret_names: list[ObjectName] = Field(min_length=1, max_length=MAX_PARTS)
    """Secrets whose keys `part`, joined in this order, are a zip archive."""
    mount_path: AbsolutePath = "/code"
    """Where it is unpacked for the trainer, and the default of `workingDir`."""


class Checkpoints(Model):
    model_config = ConfigDict(json_schema_extra=_exactly_one("size", "claimName"))

    size: Size | None = None
    """Create a PersistentVolumeClaim of this size. It is not deleted with the job."""
    claim_name: ObjectName | None = None
    """Use this existing PersistentVolumeClaim."""
    storage_class_name: str | None = Field(default=None, max_length=253)
    """The StorageClass of a created claim. If unset, the cluster's default."""
    access_mode: Literal["ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"] | None = None
    """The access mode of a created claim. If unset, `ReadWriteOnce` for one worker, else `ReadWriteMany`."""
    mount_path: AbsolutePath = "/checkpoints"
    """Where it is mounted in the trainer; also in `$TRAINWARDEN_CHECKPOINT_DIR`."""
    sub_path: str | None = Field(default=None, max_length=1024)
    """A folder within the volume to mount instead of its root, as for jobs that share a claim."""
    save: Literal["Auto", "Never"] = "Auto"
    """`Auto` makes Hugging Face Trainer, Lightning and Keras save before a stop, and resume after it."""
    every: Duration | None = None
    """With `save: Auto`, also save whenever this long has passed without a checkpoint."""
    save_timeout: Duration = Duration("5m")
    """How long a stop waits for a save. The pods' grace period is 30 s longer."""


class Stall(Model):
    action: Literal["Restart", "Alert", "Fail"] = "Restart"
    """What to do with a stalled job. `Alert` reports it and leaves it running."""
    timeout: Duration = Duration("1h")
    """A job that has taken steps is stalled after this long without progress."""
    frozen_timeout: Duration = Duration("3m")
    """A job is stalled after this long if every rank is stopped, or blocked on something within the job."""
    startup_timeout: Duration | None = None
    """The time limit for init containers, and for reaching the first step. If unset, the first attempt has
    none, and later ones get three times what an earlier one needed, but at least an hour."""
    log_pattern: str | None = Field(
        default=None,
        min_length=1,
        max_length=512,
        # Compiling a bad pattern is an error, which refuses the object.
        json_schema_extra=rules(("''.matches(self) == ''.matches(self)", "must be an RE2 expression")),
    )
    """An RE2 expression; a matching log line counts as progress. Optional groups: `step`, `total`, `loss`."""

    @field_validator("log_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        # A YAML block ends in a line break, which no line of a log could match.
        pattern = pattern and (pattern.rstrip("\r\n") or pattern)
        compile_pattern(pattern or "")
        return pattern


class Restarts(Model):
    limit: int = Field(default=3, ge=0, le=10000)
    """How many restarts after a stall, crash or out-of-memory error are allowed before the job fails."""
    strategy: Literal["InPlace", "Recreate"] = "InPlace"
    """`InPlace` restarts the processes and keeps pods, GPUs and quota; `Recreate` makes new pods."""
    fatal_exit_codes: list[Annotated[int, Field(ge=1, le=255)]] = Field(default=[], max_length=255)
    """Exit codes that fail the job at once."""
    resume_args: Arguments = Field(default=[])
    """Appended to the command once an earlier attempt of this run has written to the checkpoint volume."""


class Collector(Model):
    enabled: bool = True
    """Whether pods get the launcher and the collector sidecar."""
    hook: bool = True
    """Whether Python programs get the hook that counts steps and gives stacks."""


class TemplateMetadata(Model):
    labels: LabelMap = Field(default={})
    """Labels for the pods."""
    annotations: dict[str, Annotated[str, Field(max_length=262144)]] = Field(default={}, max_length=64)
    """Annotations for the pods."""


class Template(Model):
    metadata: TemplateMetadata = TemplateMetadata()
    """Labels and annotations."""
    spec: Annotated[Json, at_most(MAX_TEMPLATE_VALUES)] = Field(default={})
    """Any part of a pod spec, such as `nodeSelector` or `volumes`. The main container is named `trainer`."""


# A change to these needs no new pods.
_POLICY_FIELDS = {
    "vendor_policy", "depends_on", "stall", "restarts", "suspend", "run_id",
    "schedule_timeout", "max_run_time", "delete_pods_after",
}  # fmt: skip


class TrainingJobSpec(Model):
    """A training run on ROCm or CUDA nodes that is restarted when it stalls or crashes."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "has(self.image) || self.accelerators.all(choice, has(choice.image))",
                "set spec.image, or an image for each of spec.accelerators",
            ),
            (
                "!has(self.checkpoints) || !has(self.data) "
                "|| self.data.all(volume, volume.mountPath != self.checkpoints.mountPath)",
                "spec.checkpoints.mountPath is also the mountPath of an entry of spec.data",
            ),
        )
    )

    image: Image | None = None
    """The image, for accelerators that name none."""
    command: Arguments = Field(default=[])
    """As on a pod. Without it the image's entrypoint runs, and every restart makes new pods."""
    args: Arguments = Field(default=[])
    """As on a pod."""
    env: Env = Field(default=[])
    """As on a pod. These override the variables that trainwarden sets."""
    env_from: list[Source] = Field(default=[], max_length=32)
    """As on a pod."""
    working_dir: str | None = Field(default=None, max_length=1024)
    """As on a pod."""
    code: Code | None = None
    """A folder of source files, as `kubectl trainwarden submit --code` sends it."""
    resources: Resources | None = None
    """CPU, memory and the like for each worker. GPUs come from `gpusPerWorker`."""
    image_pull_secrets: list[SecretName] = Field(default=[], max_length=16)
    """As on a pod."""
    service_account_name: ObjectName | None = None
    """As on a pod."""
    workers: int = Field(default=1, ge=1, le=MAX_WORKERS)
    """The number of pods."""
    gpus_per_worker: int = Field(default=1, ge=1, le=256)
    """GPUs for each pod. Ignored on CPU."""
    accelerators: list[Accelerator] = Field(min_length=1, max_length=8)
    """Where the job can run, in order of preference. It takes the first on which all workers fit."""
    priority_class_name: ObjectName | None = None
    """A PriorityClass. Jobs queue by its value, and preempt lower ones unless its policy is `Never`."""
    vendor_policy: Literal["Sticky", "Portable"] = "Sticky"
    """`Sticky` keeps the vendor once the job has trained on it. `Portable` lets new pods change vendor."""
    framework: Literal["PyTorch", "TensorFlow", "JAX", "None"] = "PyTorch"
    """The framework for which to set distributed training variables, such as `MASTER_ADDR`."""
    data: list[Data] = Field(
        default=[],
        max_length=32,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["mountPath"]},
    )
    """Volumes to mount."""
    checkpoints: Checkpoints | None = None
    """A writable volume that all attempts share."""
    depends_on: list[ObjectName] = Field(default=[], max_length=32)
    """TrainingJobs in this namespace that must succeed before this one starts."""
    stall: Stall = Stall()
    """When the job counts as stalled, and what happens then."""
    restarts: Restarts = Restarts()
    """How, and how often, the job is restarted."""
    suspend: bool = False
    """Delete the pods until this is false again. It does not count toward `restarts.limit`."""
    run_id: Annotated[str | None, Field(alias="runID", min_length=1, max_length=253)] = None
    """A new value runs the job again, on the same checkpoints."""
    schedule_timeout: Duration = Duration("10m")
    """If only some workers are scheduled after this long, the job releases their GPUs and tries later."""
    max_run_time: Duration | None = None
    """Fail once all attempts together have run this long. Waiting does not count."""
    delete_pods_after: Duration = Duration("24h")
    """How long the pods of a finished job, with their whole logs, are kept. The TrainingJob itself stays."""
    collector: Collector = Collector()
    """What trainwarden adds to the pods."""
    template: Template | None = None
    """A pod template that is merged over the generated one: for tolerations, volumes and the like."""

    @property
    def has_command(self) -> bool:
        containers = self.template.spec.get("containers") if self.template else None
        trainers = (c for c in containers or [] if isinstance(c, dict) and c.get("name") == "trainer")
        return bool(self.command) or any(each.get("command") for each in trainers)

    @property
    def priority_class(self) -> str:
        """The name of the pods' PriorityClass, from the template or the spec."""
        own = self.template.spec.get("priorityClassName") if self.template else None
        return own if own and isinstance(own, str) else self.priority_class_name or ""

    @property
    def save_seconds(self) -> int:
        """How long a stop waits for a save, before the trainer gets SIGTERM."""
        if not (self.checkpoints and self.collector.enabled and self.collector.hook):
            return 0
        return self.checkpoints.save_timeout.seconds if self.checkpoints.save == "Auto" else 0

    @property
    def grace_seconds(self) -> int:
        """From the start of a stop to SIGKILL. Without the launcher, SIGTERM may well be ignored."""
        own = self.template.spec.get("terminationGracePeriodSeconds") if self.template else None
        extra = self.checkpoints.save_timeout.seconds if self.checkpoints and self.collector.enabled else 0
        return min(own if type(own) is int and own >= 0 else KUBERNETES_GRACE_SECONDS + extra, 10**8)

    @cached_property
    def pod_digest(self) -> str:
        """A digest of the fields that affect the pods. It omits defaults, so a new field changes none."""
        fields = self.model_dump(mode="json", by_alias=True, exclude=_POLICY_FIELDS, exclude_defaults=True)
        if checkpoints := fields.get("checkpoints"):
            fields["checkpoints"] = [checkpoints.get("claimName"), checkpoints.get("mountPath")]
            fields |= {
                key: checkpoints[key]
                for key in ("save", "every", "saveTimeout", "subPath")
                if key in checkpoints
            }
        if self.restarts.resume_args:
            fields["resumeArgs"] = self.restarts.resume_args
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]
