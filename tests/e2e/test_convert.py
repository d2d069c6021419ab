"""A PyTorchJob, converted by the plugin, trains to the end."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.jobs import in_phase, name_of, pods_of

PLUGIN = Path(sys.executable).with_name("kubectl-trainwarden")


def test_a_converted_pytorchjob_trains_to_the_end(api, cluster, operator):
    shutil.copy(Path(__file__).with_name("programs") / "frameworks.py", cluster.claim(api, "app"))
    environment = cluster.environment(api, "pytorch")
    claims = {each["claimName"]: each["mountPath"] for each in environment["data"]} | {"app": "/app"}

    def replica(rank, master):
        container = {
            "name": "pytorch",
            "image": environment["image"],
            "command": ["torchrun", f"--node_rank={rank}", f"--master_addr={master}"],
            "args": ["/app/frameworks.py", "pytorch"],
            "env": environment["env"],
            "resources": {"limits": {"nvidia.com/gpu": 1}},
            "volumeMounts": [{"name": name, "mountPath": path} for name, path in claims.items()],
        }
        volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
        return {
            "restartPolicy": "Never",
            "template": {"spec": {"containers": [container], "volumes": volumes}},
        }

    source = {
        "apiVersion": "kubeflow.org/v1",
        "kind": "PyTorchJob",
        "metadata": {"name": "job"},
        "spec": {
            "pytorchReplicaSpecs": {"Master": replica(0, "localhost"), "Worker": replica(1, "job-master-0")}
        },
    }
    converted = subprocess.run(
        [PLUGIN, "convert", "-"],
        input=json.dumps(source),
        capture_output=True,
        text=True,
        check=True,
        timeout=60,
    )
    api.apply(converted.stdout)

    assert in_phase(api, "Succeeded", timeout=240)["history"] == []
    logs = [api.logs(name_of(pod), "trainer") for pod in pods_of(api)]
    assert ["world 2 weight 3.00" in log for log in logs] == [True, True], logs
