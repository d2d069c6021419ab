"""The environment variables through which workers find each other."""

import json
from collections.abc import Sequence

from trainwarden.api.base import Json
from trainwarden.api.job_spec import EnvVar, TrainingJobSpec
from trainwarden.api.names import ATTEMPT_ANNOTATION, INDEX_LABEL
from trainwarden.protocol import layout, saving

_PYTORCH_PORT = 29500
_TENSORFLOW_PORT = 2222
_JAX_PORT = 6666
# A Job has one template for all its pods, so the kubelet fills in the index.
_INDEX = "$(TRAINWARDEN_WORKER)"


def variables(
    name: str, spec: TrainingJobSpec, hosts: list[str], gpus: int, extra_env: Sequence[EnvVar] = ()
) -> list[Json]:
    # A single worker should not have to wait for DNS to learn its own name.
    leader = hosts[0] if len(hosts) > 1 else "localhost"
    processes = max(gpus, 1)
    values: dict[str, object] = {
        layout.JOB_VARIABLE: name,
        "TRAINWARDEN_WORKERS": len(hosts),
        "TRAINWARDEN_GPUS_PER_WORKER": gpus,
        "TRAINWARDEN_PROCESSES": len(hosts) * processes,
        "TRAINWARDEN_LEADER": leader,
    }
    if spec.checkpoints:
        values[layout.CHECKPOINT_DIR_VARIABLE] = spec.checkpoints.mount_path
    if spec.framework == "PyTorch":
        values |= _pytorch(leader, len(hosts), processes)
        sets_rank = any(variable.name in ("RANK", "LOCAL_RANK") for variable in (*spec.env, *extra_env))
        if len(hosts) == processes == 1 and not sets_rank:
            values[layout.SINGLE_PROCESS_VARIABLE] = 1
    elif spec.framework == "TensorFlow" and len(hosts) > 1:
        cluster = json.dumps({"worker": [f"{host}:{_TENSORFLOW_PORT}" for host in hosts]})
        values["TF_CONFIG"] = f'{{"cluster": {cluster}, "task": {{"type": "worker", "index": {_INDEX}}}}}'
    elif spec.framework == "JAX":
        values |= {
            "JAX_COORDINATOR_ADDRESS": f"{leader}:{_JAX_PORT}",
            "JAX_NUM_PROCESSES": len(hosts),
            "JAX_PROCESS_ID": _INDEX,
        }
    return [
        {"name": saving.WORKER_VARIABLE, "valueFrom": annotation_ref(INDEX_LABEL)},
        {"name": layout.ATTEMPT_VARIABLE, "valueFrom": annotation_ref(ATTEMPT_ANNOTATION)},
        *({"name": variable, "value": str(value)} for variable, value in values.items()),
    ]


def _pytorch(leader: str, workers: int, processes: int) -> dict[str, object]:
    values: dict[str, object] = {
        # Read by torchrun, which then overwrites the others for its ranks.
        "PET_NNODES": workers,
        "PET_NPROC_PER_NODE": processes,
        "PET_NODE_RANK": _INDEX,
        "PET_MASTER_ADDR": leader,
        "PET_MASTER_PORT": _PYTORCH_PORT,
        # Read by a plain `python train.py`.
        "MASTER_ADDR": leader,
        "MASTER_PORT": _PYTORCH_PORT,
        "WORLD_SIZE": workers,
        "RANK": _INDEX,
        "NODE_RANK": _INDEX,
    }
    # With this set, Lightning and Hugging Face Trainer would use only one of several GPUs.
    if processes == 1:
        values["LOCAL_RANK"] = 0
    return values


def annotation_ref(annotation: str) -> Json:
    return {"fieldRef": {"fieldPath": f"metadata.annotations['{annotation}']"}}
