"""Each framework really trains across two pods, with only the variables that the operator sets."""

import shutil
import subprocess
from pathlib import Path

import pytest

from dev.toolchain import images
from tests.support.jobs import in_phase, name_of, pods_of, training_job

PROGRAMS = Path(__file__).with_name("programs")
SCRIPT = "/app/frameworks.py"
APP = {"claimName": "app", "mountPath": "/app"}
ACCELERATE = [
    *("accelerate", "launch", "--cpu"),
    "--num_machines=$(TRAINWARDEN_WORKERS)",
    "--num_processes=$(TRAINWARDEN_PROCESSES)",
    "--machine_rank=$(TRAINWARDEN_WORKER)",
    "--main_process_ip=$(MASTER_ADDR)",
    "--main_process_port=$(MASTER_PORT)",
]


@pytest.fixture
def submit(api, cluster, operator):
    shutil.copy(PROGRAMS / "frameworks.py", cluster.claim(api, "app"))

    def submit(name, environment, command, **spec):
        fields = cluster.environment(api, environment)
        fields["data"].append(APP)
        api.apply(training_job(name, workers=2, command=command, restarts={"limit": 0}, **fields, **spec))

    return submit


def assert_trained_together(api, name):
    assert in_phase(api, "Succeeded", name, timeout=240)["history"] == []
    logs = [api.logs(name_of(pod), "trainer") for pod in pods_of(api, name)]
    assert ["world 2 weight 3.00" in log for log in logs] == [True, True], logs


def test_pytorch_by_torchrun_plain_python_and_accelerate(api, submit):
    commands = {
        "torchrun": ["torchrun", SCRIPT, "pytorch"],
        "plain": ["python", SCRIPT, "pytorch"],
        "accelerate": [*ACCELERATE, SCRIPT, "accelerate"],
    }
    for name, command in commands.items():
        submit(name, "pytorch", command)
    for name in commands:
        assert_trained_together(api, name)


@pytest.mark.long
@pytest.mark.parametrize("framework", ["TensorFlow", "JAX"])
def test_tensorflow_and_jax(api, submit, framework):
    name = framework.lower()
    submit(name, name, ["python", SCRIPT, name], framework=framework)
    assert_trained_together(api, name)


def test_no_framework_in_an_image_with_no_shell_and_no_python(api, cluster, operator):
    cluster.load(images.BARE)
    program = cluster.claim(api, "app") / "peers"
    subprocess.run(["cc", "-static", "-o", program, PROGRAMS / "peers.c"], check=True, capture_output=True)
    arguments = ["$(TRAINWARDEN_WORKER)", "$(TRAINWARDEN_LEADER)"]
    spec = {"image": images.BARE, "command": ["/app/peers"], "args": arguments, "framework": "None"}
    api.apply(training_job("7b.bare", workers=2, data=[APP], **spec))
    assert_trained_together(api, "7b.bare")
