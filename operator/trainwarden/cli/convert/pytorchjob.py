"""Converts a PyTorchJob of Kubeflow's training operator."""

from trainwarden.api.base import Json
from trainwarden.cli.convert import peers
from trainwarden.cli.convert.fields import Field
from trainwarden.cli.convert.pod import gpu_count
from trainwarden.cli.convert.replicas import Replica, convert_replicas, read_replicas

# With a Master, Kubeflow appends these to `env`, so a manifest's own values never had any effect.
_OVERRIDDEN = (
    "MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT", "PET_NODE_RANK",
)  # fmt: skip
_TORCHRUN = r"torchrun|torch\.distributed\.(run|launch)"


def convert_pytorchjob(job: Field, image: str | None) -> Json:
    spec = job["spec"]
    replicas = read_replicas(spec["pytorchReplicaSpecs"], ("master", "worker"), "pytorch")
    has_master, trainer = replicas[0].type.lower() == "master", replicas[-1].trainer
    overridden = ("PET_NNODES", "PET_NPROC_PER_NODE", *(_OVERRIDDEN if has_master else ()))
    for variable in (variable for replica in replicas for variable in replica.trainer["env"].entries()):
        if variable["name"].text in overridden:
            variable.drop(f"Kubeflow overrode {variable['name'].text}, and the operator sets it too")
    elastic = spec["elasticPolicy"]
    workers = sum(replica.count for replica in replicas)
    processes = spec["nprocPerNode"] or elastic["nProcPerNode"]
    variables = process_variables(processes, trainer)
    elastic["nProcPerNode"].drop("spec.nprocPerNode overrides it")
    count = processes.number() if processes.text.isdecimal() else 1
    # Kubeflow's WORLD_SIZE counts these processes and ours counts pods, but torchrun replaces either.
    if (
        has_master
        and count > 1
        and (peers.mentions(trainer, "WORLD_SIZE") or not peers.mentions(trainer, _TORCHRUN))
    ):
        variables["WORLD_SIZE"] = str(workers * count)
    variables |= _port_variables(replicas[0])
    if elastic:
        variables |= _elastic_variables(elastic, trainer, workers)
    return convert_replicas(job, replicas, variables, image)


def process_variables(processes: Field, trainer: Field) -> dict[str, str]:
    """The operator has torchrun start a process for each GPU, or one if there is none."""
    gpus = gpu_count(trainer)
    processes.accept()
    if processes.text == "auto" and not gpus:
        processes.remark("without GPUs torchrun starts one process; set PET_NPROC_PER_NODE in env for more")
    if processes.text in ("", "auto", str(gpus or 1)) or (gpus and processes.text == "gpu"):
        return {}
    return {"PET_NPROC_PER_NODE": processes.text}


def _port_variables(leader: Replica) -> dict[str, str]:
    port = leader.trainer["ports"].named("pytorchjob-port")["containerPort"]
    return dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), str(port.number())) if port else {}


def _elastic_variables(elastic: Field, trainer: Field, workers: int) -> dict[str, str]:
    for bound in (elastic["minReplicas"], elastic["maxReplicas"]):
        if bound.number() == workers:
            bound.accept()
    for key in ("minReplicas", "maxReplicas", "metrics"):
        elastic[key].drop(f"a TrainingJob is not elastic, and always runs {workers} workers")
    elastic["maxRestarts"].drop("the operator restarts all workers, up to restarts.limit times")
    variables = {}
    # torchrun needs no rendezvous backend for a fixed size, but a command that names one needs an endpoint.
    if peers.mentions(trainer, r"(?i)rdzv"):
        backend, port = elastic["rdzvBackend"], elastic["rdzvPort"]
        host = elastic["rdzvHost"].take() or peers.LEADER
        variables = {
            "PET_RDZV_BACKEND": str(backend.take() or "c10d"),
            "PET_RDZV_ENDPOINT": f"{host}:{port.take_number() if port else '$(MASTER_PORT)'}",
            "PET_RDZV_ID": str(elastic["rdzvId"].take() or "$(TRAINWARDEN_JOB)"),
        }
    for key in ("rdzvBackend", "rdzvHost", "rdzvPort", "rdzvId"):
        elastic[key].drop("the workers meet at worker 0, and need no rendezvous backend")
    return variables
