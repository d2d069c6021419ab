"""Converts a TrainJob of Kubeflow Trainer, merged over its runtime as that controller would."""

import math
import re
from dataclasses import replace

from trainwarden.api.base import Json, parse_quantity
from trainwarden.cli.convert import peers
from trainwarden.cli.convert.batch_job import convert_restarts
from trainwarden.cli.convert.fields import Field, group, overlaid
from trainwarden.cli.convert.pod import convert_pod, find_trainer, gpu_count
from trainwarden.cli.convert.policies import convert_policy
from trainwarden.cli.convert.pytorchjob import process_variables

RUNTIME_KINDS = ("ClusterTrainingRuntime", "TrainingRuntime")

_NODE = "node"  # the name of both the replicated job and the container that train
_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_FRAMEWORKS = {"torch": "PyTorch", "jax": "JAX"}
_UNSUPPORTED = {"mpi": "mpirun", "flux": "Flux", "xgboost": "XGBoost's tracker"}
# What Kubeflow's own runtimes use, for when only the name is known.
_POLICY_BY_NAME = {"deepspeed": "mpi", "mlx": "mpi", **{key: key for key in (*_UNSUPPORTED, *_FRAMEWORKS)}}


def find_runtime(job: Field, objects: list[Field]) -> Field:
    """A copy for this job alone, or a missing field."""
    reference, namespace = job["spec"]["runtimeRef"], job["metadata"]["namespace"].text
    kind, name = reference["kind"].text or RUNTIME_KINDS[0], reference["name"].text
    for runtime in objects:
        if kind in RUNTIME_KINDS and (runtime["kind"].text, runtime["metadata"]["name"].text) == (kind, name):
            own = runtime["metadata"]["namespace"].text
            if kind == RUNTIME_KINDS[0] or own == namespace or not (own and namespace):
                return runtime.copy(f"{kind}/{name}", None)
    return Field()


def convert_trainjob(job: Field, runtime: Field, image: str | None) -> Json:
    spec, policy = job["spec"], runtime["spec"]["mlPolicy"]
    settings, job_set = spec["trainer"], runtime["spec"]["template"]["spec"]
    framework = _framework(policy, spec["runtimeRef"], runtime) if runtime else _guess_framework(spec, image)
    node = _node_job(job_set) if runtime else Field()
    template = _pod_template(spec, node)
    trainer = find_trainer(template, _NODE)
    if [word.text for word in trainer["command"].entries()] == ["tune", "run"]:
        trainer["command"].refuse(
            "Kubeflow completes this command with a recipe and a config; write them out"
        )
    if name := re.escape(job["metadata"]["name"].text):
        peers.rewrite_leader(trainer, peers.host_pattern(rf"{name}-{_NODE}-0-0\.{name}"))
    peers.flag_stale_references(template, peers.host_pattern(rf"{name}-{_NODE}-0-[0-9]+") if name else None)
    variables = {}
    if framework == "PyTorch":
        processes = overlaid(policy["torch"]["numProcPerNode"], settings["numProcPerNode"])
        variables = _process_variables(processes, trainer)
    restarts = convert_restarts(node["template"]["spec"], trainer)
    if limit := job_set["failurePolicy"]["maxRestarts"]:
        node["template"]["spec"]["backoffLimit"].remark("failurePolicy.maxRestarts is used instead")
        restarts["limit"] = limit.take_number()
    for initializer in spec["initializer"].mapping().values():
        initializer.drop("nothing downloads this; fetch it in an init container, or mount it with `data`")
    runtime["spec"]["podGroupPolicy"].drop("the operator starts a job only when all its workers fit")
    return {
        **({"framework": framework} if framework != "PyTorch" else {}),
        "workers": overlaid(policy["numNodes"], settings["numNodes"]).take_number(default=1),
        **convert_pod(template, trainer, variables, image),
        **convert_policy(spec, job["metadata"]),
        **({"restarts": restarts} if restarts else {}),
    }


def _framework(policy: Field, reference: Field, runtime: Field) -> str:
    for key, launcher in _UNSUPPORTED.items():
        if policy[key]:
            policy[key].refuse(
                f"a TrainingJob runs one command on every worker, and does not start {launcher}"
            )
    for part in (reference["name"], reference["kind"], runtime["kind"]):
        part.accept()
    for version in (reference["apiGroup"], runtime["apiVersion"]):
        if version.text.partition("/")[0] == "trainer.kubeflow.org":
            version.accept()
    runtime["metadata"]["name"].accept()
    runtime["metadata"].drop("it describes the runtime, not the job")
    for key, framework in _FRAMEWORKS.items():
        if policy[key]:
            policy[key].mapping()
            return framework
    return "None"


def _guess_framework(spec: Field, image: str | None) -> str:
    reference = spec["runtimeRef"]
    kind, name = (reference["kind"].text or RUNTIME_KINDS[0]).lower(), reference["name"].text
    advice = f"add the output of `kubectl get {kind} {name} -o yaml`"
    policy = next((policy for word, policy in _POLICY_BY_NAME.items() if word in name.split("-")), "torch")
    if policy in _UNSUPPORTED:
        reference.refuse(f"by its name it needs {_UNSUPPORTED[policy]}, which a TrainingJob does not start")
    if not (image or spec["trainer"]["image"]):
        reference.refuse(
            f"the image is in this runtime, which is not in the input; {advice}, or pass --image"
        )
    reference.drop(
        f"the runtime is not in the input, so {_FRAMEWORKS[policy]} is assumed; to use it, {advice}"
    )
    return _FRAMEWORKS[policy]


def _node_job(job_set: Field) -> Field:
    jobs = job_set["replicatedJobs"]
    labelled = (
        job for job in jobs.entries() if job["template"]["metadata"]["labels"][_STEP_LABEL].text == "trainer"
    )
    if not (node := next(labelled, jobs.named(_NODE))):
        jobs.refuse(f"has no job with the label {_STEP_LABEL}: trainer")
    for job in jobs.entries():
        if job is not node:
            job.drop("only the job that trains is converted")
    if node["name"].text == _NODE:
        node["name"].accept()
    if (step := node["template"]["metadata"]["labels"][_STEP_LABEL]).text == "trainer":
        step.accept()
    if node["replicas"].number() == 1:
        node["replicas"].accept()
    return node


def _pod_template(spec: Field, node: Field) -> Field:
    template = node["template"]["spec"]["template"]
    for patch in _patches(spec, node["name"].text or _NODE):
        template = overlaid(template, patch)
    settings = spec["trainer"]
    name = find_trainer(template, _NODE)["name"].text if node else _NODE
    own = {key: settings[key] for key in ("image", "command", "args", "env")}
    trainer = group(name=Field(name), resources=settings["resourcesPerNode"], **own)
    return overlaid(template, group(spec=group(containers=Field([trainer], "containers"))))


def _patches(spec: Field, job_name: str) -> list[Field]:
    """Pod templates, from the field of whichever release of Kubeflow Trainer the job was written for."""
    patches = []
    for override in spec["podSpecOverrides"].entries() + spec["podTemplateOverrides"].entries():
        if not (target := override["targetJobs"].named(job_name)):
            override.drop("only the job that trains is converted")
            continue
        target["name"].accept()
        rest = replace(override, content={k: v for k, v in override.mapping().items() if k != "targetJobs"})
        patches.append(rest if override in spec["podTemplateOverrides"].entries() else group(spec=rest))
    for patch in spec["runtimePatches"].entries():
        patch["manager"].drop_generated()
        patch["time"].drop_generated()
        job = patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"].named(job_name)
        job["name"].accept()
        patches.append(job["template"]["spec"]["template"])
    return patches


def _process_variables(processes: Field, trainer: Field) -> dict[str, str]:
    if gpu_count(trainer) or processes.text not in ("", "auto", "cpu"):
        return process_variables(processes, trainer)
    processes.accept()
    cpu = trainer["resources"]["requests"]["cpu"] or trainer["resources"]["limits"]["cpu"]
    try:
        count = math.ceil(
            parse_quantity(cpu.text or 1)
        )  # without GPUs, Kubeflow starts a process for each CPU
    except ValueError as error:
        cpu.refuse(str(error))
    return {"PET_NPROC_PER_NODE": str(count)} if count > 1 else {}
