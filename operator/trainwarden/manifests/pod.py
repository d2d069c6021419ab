"""The pod template of a TrainingJob's workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from trainwarden.api.base import Json
from trainwarden.api.job_spec import Accelerator, Template, TrainingJobSpec
from trainwarden.api.job_status import Target
from trainwarden.api.meta import Meta
from trainwarden.api.names import ATTEMPT_ANNOTATION, JOB_LABEL, JOB_NAME_LABEL, PREEMPTION_GATE, UID_LABEL
from trainwarden.api.vendors import GPU_RESOURCES, Vendor, vendor_of
from trainwarden.manifests import code
from trainwarden.manifests.environment import variables
from trainwarden.manifests.gpu_claim import CLAIM_NAME
from trainwarden.manifests.injection import with_collector
from trainwarden.manifests.merge import merged
from trainwarden.manifests.saving import Run, with_saving
from trainwarden.model import children
from trainwarden.protocol.layout import COLLECTOR_PORT, TRAINER

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
MAX_NODE_TERMS = 64  # each is multiplied by the placement's, and tried on every node

# A mesh proxy breaks the rendezvous, and an autoscaler that moves one worker restarts them all.
_DEFAULT_LABELS = {"sidecar.istio.io/inject": "false", "istio.io/dataplane-mode": "none"}
_DEFAULT_ANNOTATIONS = {
    "linkerd.io/inject": "disabled",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
    "kubectl.kubernetes.io/default-container": TRAINER,
}
_SCRAPE_ANNOTATIONS = {"prometheus.io/scrape": "true", "prometheus.io/port": str(COLLECTOR_PORT)}


@dataclass(frozen=True)
class PodSettings:
    """The operator's settings that apply to every job's pods."""

    image: str
    pull_policy: str = "IfNotPresent"
    runtime_classes: Mapping[Vendor, str] = field(default_factory=dict)


@dataclass(frozen=True)
class JobInputs:
    """Everything that a Job's manifest is built from."""

    owner: Meta
    spec: TrainingJobSpec
    settings: PodSettings
    target: Target
    job_name: str
    attempt: int = 1
    inherited_claims: Mapping[str, str] = field(default_factory=dict)  # by `fromJob`
    run: Run = field(default_factory=Run)
    gated: bool = False


def child_labels(owner: Meta) -> dict[str, str]:
    return {JOB_LABEL: children.label_value(owner.name), UID_LABEL: owner.uid}


def pod_template(inputs: JobInputs) -> Json:
    """Raises ValueError if the user's template cannot be merged."""
    spec = inputs.spec
    template = spec.template or Template()
    if spec.priority_class_name not in (None, spec.priority_class):
        raise ValueError("spec.priorityClassName and the template's priorityClassName differ; set only one")
    try:
        pod = _with_affinity(merged(_base_pod(inputs), template.spec), inputs)
        pod |= {"restartPolicy": "Never", "subdomain": children.service_name(inputs.owner.name)}
        if inputs.gated:
            pod["schedulingGates"] = [*pod.get("schedulingGates", []), {"name": PREEMPTION_GATE}]
        if pod.get("hostNetwork") and spec.workers > 1:  # the node's DNS does not know its peers
            pod.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
        if spec.code:
            pod = code.with_code(
                pod, spec.code, image=inputs.settings.image, pull_policy=inputs.settings.pull_policy
            )
        if spec.collector.enabled:
            pod = with_collector(
                with_saving(pod, inputs.owner, spec, inputs.run),
                image=inputs.settings.image,
                pull_policy=inputs.settings.pull_policy,
                hook=spec.collector.hook,
                checkpoint_dir=spec.checkpoints.mount_path if spec.checkpoints else None,
                fence_arguments=[f"--job={inputs.owner.name}", f"--placed={inputs.run.placed}"],
            )
        elif spec.restarts.resume_args:
            raise ValueError("restarts.resumeArgs needs the launcher, so collector.enabled must be true")
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"it does not have the structure of a pod spec ({error})") from error
    annotations = {
        **_DEFAULT_ANNOTATIONS,
        **(_SCRAPE_ANNOTATIONS if spec.collector.enabled else {}),
        **template.metadata.annotations,
        ATTEMPT_ANNOTATION: str(inputs.attempt),
    }
    labels = {**_DEFAULT_LABELS, **template.metadata.labels, **child_labels(inputs.owner)}
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod}


def _base_pod(inputs: JobInputs) -> Json:
    spec = inputs.spec
    accelerator = spec.accelerators[inputs.target.choice]
    gpus = spec.gpus_per_worker if accelerator.resource else 0
    service = children.service_name(inputs.owner.name)
    hosts = [f"{inputs.job_name}-{index}.{service}" for index in range(spec.workers)]
    volumes, mounts = _volumes(inputs)
    trainer = _omit_empty(
        name=TRAINER,
        image=accelerator.image or spec.image,
        command=spec.command,
        args=spec.args,
        workingDir=spec.working_dir or (spec.code and spec.code.mount_path),
        env=variables(inputs.owner.name, spec, hosts, gpus, accelerator.env),
        envFrom=spec.env_from,
        resources=_resources(spec, accelerator, inputs.target),
        volumeMounts=mounts,
    )
    for env in (spec.env, accelerator.env):
        trainer = merged(trainer, {"env": [variable.to_json() for variable in env]})
    if (runtime_class := accelerator.runtime_class_name) is None:
        runtime_class = inputs.settings.runtime_classes.get(accelerator.vendor)
    return _omit_empty(
        containers=[trainer],
        volumes=volumes,
        resourceClaims=inputs.target.devices
        and [{"name": CLAIM_NAME, "resourceClaimTemplateName": inputs.job_name}],
        nodeSelector=accelerator.node_selector,
        tolerations=_tolerations(accelerator),
        runtimeClassName=runtime_class,
        priorityClassName=spec.priority_class_name,
        serviceAccountName=spec.service_account_name,
        imagePullSecrets=[secret.to_json() for secret in spec.image_pull_secrets],
    )


def _resources(spec: TrainingJobSpec, accelerator: Accelerator, target: Target) -> Json:
    resources = spec.resources.to_json() if spec.resources else {}
    if named := [name for amounts in resources.values() for name in amounts if vendor_of(name)]:
        raise ValueError(f"spec.resources names {named[0]}; ask for GPUs with spec.gpusPerWorker instead")
    if target.devices:
        resources["claims"] = [{"name": CLAIM_NAME}]
    elif accelerator.resource:
        resources["limits"] = {**resources.get("limits", {}), accelerator.resource: spec.gpus_per_worker}
    return _omit_empty(**resources)


def _tolerations(accelerator: Accelerator) -> list[Json]:
    if not accelerator.resource:
        return []
    keys = dict.fromkeys([GPU_RESOURCES[accelerator.vendor], accelerator.resource])
    return [
        *({"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in keys),
        {"key": "sku", "operator": "Equal", "value": "gpu", "effect": "NoSchedule"},  # the AKS convention
    ]


def _volumes(inputs: JobInputs) -> tuple[list[Json], list[Json]]:
    # The runtime's own 64 MB of /dev/shm is too little for NCCL and for DataLoader workers.
    volumes: list[Json] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
    mounts: list[Json] = [{"name": "shm", "mountPath": "/dev/shm"}]

    def mount(name: str, source: Json, **options: object) -> None:
        # The kubelet waits for ever on a pod that lists one claim as two volumes.
        volume = next((v for v in volumes if source.items() <= v.items()), None)
        if not volume:
            volumes.append(volume := {"name": name, **source})
        mounts.append(_omit_empty(name=volume["name"], **options))

    spec, inherited = inputs.spec, inputs.inherited_claims
    if spec.code:
        mount(code.VOLUME, {"emptyDir": {}}, mountPath=spec.code.mount_path)
    claims = [(d, d.claim_name or inherited.get(d.from_job or "", d.from_job)) for d in spec.data]
    written = {name for data, name in claims if not data.read_only}
    if checkpoints := spec.checkpoints:
        claim = checkpoints.claim_name or children.claim_name(inputs.owner.name)
        written.add(claim)
        source = _claim_source(claim, read_only=False)
        mount("checkpoints", source, mountPath=checkpoints.mount_path, subPath=checkpoints.sub_path)
    for index, (data, name) in enumerate(claims):
        # Only a volume that is itself read-only is attached to several nodes as ReadOnlyMany.
        source = {"nfs": data.nfs.to_json()} if data.nfs else _claim_source(name, name not in written)
        mount(
            f"data-{index}", source, mountPath=data.mount_path, subPath=data.sub_path, readOnly=data.read_only
        )
    return volumes, list({entry["mountPath"]: entry for entry in mounts}.values())


def _claim_source(name: str | None, read_only: bool) -> Json:
    return {"persistentVolumeClaim": _omit_empty(claimName=name, readOnly=read_only)}


def _with_affinity(pod: Json, inputs: JobInputs) -> Json:
    """Narrows the template's own affinity to the nodes that placement chose."""
    target = inputs.target
    affinity = pod.get("affinity", {})
    avoid = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in target.avoid_nodes]
    node_affinity = affinity.get("nodeAffinity", {})
    user_terms = node_affinity.get(_REQUIRED, {}).get("nodeSelectorTerms") or [{}]
    if len(user_terms) > MAX_NODE_TERMS:
        raise ValueError(f"nodeSelectorTerms must have at most {MAX_NODE_TERMS} entries")
    if target.node_terms or avoid:
        terms = [
            merged(merged(user_term, our_term), _omit_empty(matchFields=avoid))
            for user_term in user_terms
            for our_term in target.node_terms or [{}]
        ]
        affinity = {**affinity, "nodeAffinity": {**node_affinity, _REQUIRED: {"nodeSelectorTerms": terms}}}
    if target.one_node:
        together = {
            "topologyKey": "kubernetes.io/hostname",
            "labelSelector": {"matchLabels": {JOB_NAME_LABEL: inputs.job_name}},
        }
        affinity = merged(affinity, {"podAffinity": {_REQUIRED: [together]}})
    return {**pod, **_omit_empty(affinity=affinity)}


def _omit_empty(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}
