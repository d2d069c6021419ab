"""Jobs as people launch them: behind a wrapper, on the host's network, and with init containers."""

import re

import pytest

from dev.cluster.api import condition
from dev.host.waiting import holds
from dev.scenarios.catalog import FROZEN_SECONDS, ONLY_FROZEN
from dev.scenarios.runner import Trials
from dev.toolchain import images

FAST_EXIT = {"terminationGracePeriodSeconds": 1}


@pytest.fixture
def trials(cluster, api, operator):
    return Trials(cluster, api)


def status_when(api, name, until, timeout=180):
    return api.wait("TrainingJob", name, lambda job: until(job["status"]), timeout)["status"]


def ended(api, name):
    return status_when(api, name, lambda status: status["phase"] in ("Succeeded", "Failed"), 300)


@pytest.mark.long
def test_a_hugging_face_script_behind_a_wrapper_shows_its_numbers_may_wait_and_is_healed(
    trials, api, cluster
):
    environment = cluster.environment(api, "transformers")
    trials.submit(
        "tune",
        ["bash", "-ec", "cd /programs; export PYTHONPATH=$PWD; torchrun --nproc-per-node=2 fine_tune.py"],
        env=[*environment["env"], {"name": "HF_HUB_OFFLINE", "value": "1"}],
        data=[*environment["data"], {"claimName": "programs", "mountPath": "/programs"}],
        checkpoints={"size": "1Gi"},
        stall=ONLY_FROZEN,
    )
    status = status_when(api, "tune", lambda s: s["reason"] == "Waiting" and s["progress"]["step"] == 30, 300)
    logged = re.findall(r"'loss': '?([\d.]+)", trials.logs("tune")[0])[-1]
    assert (status["progress"]["totalSteps"], status["progress"]["loss"]) == (
        50,
        pytest.approx(float(logged), 1e-3),
    )
    awaited = r"rank 0 is .* at \S*fine_tune.py:\d+ in on_save.*; rank 1 is waiting for rank 0 in "
    api.wait("TrainingJob", "tune", lambda job: re.search(awaited, condition(job, "Progressing")["message"]))
    job = lambda: api.get("TrainingJob", "tune")  # noqa: E731
    holds(job, lambda job: job["status"]["reason"] == "Waiting", seconds=2 * FROZEN_SECONDS)
    assert condition(job(), "Watched")["status"] == "True"

    (trials.programs / "answer").touch()
    status = ended(api, "tune")
    [stall] = status["history"]
    assert re.match(r"Frozen .* rank 1 is stopped by a signal", stall["message"]), stall["message"]
    assert (status["phase"], status["progress"]["step"], stall["step"]) == ("Succeeded", 50, 45)


def test_the_hosts_network_stale_locks_init_containers_and_plain_logs(trials, api, cluster):
    """Side by side, since each spends most of its time waiting."""
    hang = ["python", "/programs/faults.py", "endless_read"]
    one_node = {"hostNetwork": True, "nodeSelector": {"kubernetes.io/hostname": cluster.rocm.name}}
    trials.submit("one-node", hang, workers=2, stall=ONLY_FROZEN, template={"spec": one_node})
    resolve = ["sh", "-c", "until getent hosts $MASTER_ADDR; do sleep 1; done; sleep 5"]
    trials.submit("names", resolve, workers=2, template={"spec": {"hostNetwork": True}})
    trials.submit("lock", ["python", "/programs/restarts.py", "leave_a_lock"], stall=ONLY_FROZEN)
    fetch = {"name": "fetch", "image": images.BASE, "command": ["sleep", "3600"]}
    template = {"spec": {"initContainers": [fetch], **FAST_EXIT}}
    trials.submit("init", ["true"], stall={"startupTimeout": "10s"}, restarts={"limit": 0}, template=template)
    logs = '[ "$TRAINWARDEN_ATTEMPT" = 1 ] || exit 0; for i in 1 2 3; do echo iter $i; done; sleep 3600'
    trials.submit("logs", ["sh", "-c", logs], stall={"timeout": "10s"})

    status = ended(api, "one-node")
    assert status["phase"] == "Succeeded"
    assert re.match(r"Frozen .* rank 0 and 1 more are .* in endless_read", status["history"][0]["message"])
    assert ended(api, "names")["phase"] == "Succeeded"
    status = ended(api, "lock")
    assert [(entry["reason"], entry.get("charged", False)) for entry in status["history"]] == [
        ("Crashed", True),
        ("Stalled", False),
    ]
    assert (status["phase"], status["placements"]) == ("Succeeded", 2)
    assert ended(api, "init")["history"][0]["message"].startswith("Init container fetch of worker 0 on")
    status = ended(api, "logs")
    assert (status["phase"], status["history"][0]["step"]) == ("Succeeded", 3)
