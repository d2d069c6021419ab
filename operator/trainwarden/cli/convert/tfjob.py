"""Converts a TFJob of Kubeflow's training operator."""

from trainwarden.api.base import Json
from trainwarden.cli.convert.fields import Field
from trainwarden.cli.convert.replicas import convert_replicas, read_replicas

_PORT = 2222


def convert_tfjob(job: Field, image: str | None) -> Json:
    specs = job["spec"]["tfReplicaSpecs"]
    for key, spec in specs.mapping().items():
        if key.lower() == "ps" and spec["replicas"].number(default=1):
            spec.refuse(
                "a TrainingJob has only workers, which would wait for these parameter servers for ever. "
                "Use MultiWorkerMirroredStrategy, and remove them"
            )
        if key.lower() in ("ps", "evaluator"):
            spec.drop("a TrainingJob has only workers")
    replicas = read_replicas(specs, ("chief", "master", "worker"), "tensorflow")
    is_distributed = sum(replica.count for replica in replicas) > 1
    for replica in replicas if is_distributed else []:
        if replica.type.lower() != "worker":
            replica.spec.remark("TF_CONFIG lists only workers, and this is worker 0")
        replica.trainer["env"].named("TF_CONFIG").drop(
            "Kubeflow overrode TF_CONFIG, and the operator sets it too"
        )
        port = replica.trainer["ports"].named("tfjob-port")
        if port["containerPort"].number(default=_PORT) != _PORT:
            port.drop(f"the workers listen on port {_PORT}")
    success = job["spec"]["successPolicy"]
    if success.text == "AllWorkers":
        success.accept()
    success.drop("the job succeeds only when all workers do")
    return {"framework": "TensorFlow", **convert_replicas(job, replicas, {}, image)}
