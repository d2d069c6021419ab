"""Every kind of stop keeps the work and the logs, with real kubelets."""

import re

import pytest

from dev.cluster.api import condition
from dev.host.waiting import wait_for
from dev.scenarios.runner import Trials
from dev.toolchain import images
from tests.support.jobs import in_phase, message_of, name_of, pods_of, reasons, status_when, training_job
from tests.support.views.user import User

pytestmark = pytest.mark.usefixtures("operator")

# It saves only on SIGTERM, slowly, and loads only what it is told to.
LOOP = """
import json, os, pickle, signal, sys, time
stopped = []
signal.signal(signal.SIGTERM, lambda *_: stopped.append(1))
step = pickle.load(open(sys.argv[2], "rb")) if sys.argv[1:2] == ["--resume"] else 0
print("began at", step, time.time())
while not stopped and not os.path.exists("/checkpoints/enough"):
    step += 1
    with open(os.environ["TRAINWARDEN_PROGRESS"], "a") as file:
        print(json.dumps({"step": step, "accuracy": 0.75}), file=file)
    time.sleep(0.1)
time.sleep(2 * len(stopped))
with open("/checkpoints/last.pkl", "wb") as file:
    pickle.dump(step, file)
print("saved", step, time.time())
"""
CRASH = 'import os\nopen(os.environ["TRAINWARDEN_PROGRESS"], "a").write("{}\\n")\nraise KeyError("labels")'
FILL = 'import time\nopen("/scratch/big", "wb").write(bytes(1 << 22))\ntime.sleep(600)'


def shell_job(name, script, wrapper='python -c "$SCRIPT"', **spec):
    env = [{"name": "SCRIPT", "value": script}]
    return training_job(name, image=images.BASE, command=["sh", "-c", wrapper], env=env, **spec)


def loop(name, **spec):
    return shell_job(name, LOOP, checkpoints={"size": "1Gi"}, **spec)


def training(api, name, attempt):
    def is_so(status):
        return status["attempt"] == attempt and status["current"]["firstStepTime"]

    return status_when(api, is_so, name, timeout=180)


def test_a_plain_loop_behind_a_shell_keeps_its_work_and_its_logs_through_every_stop(api, cluster, tmp_path):
    user, resume = User.of(api, tmp_path), {"resumeArgs": ["--resume", "$(TRAINWARDEN_RESUME)"]}
    api.apply(loop("job", restarts=resume))
    api.apply(loop("forgetful"))
    api.apply(loop("again"))
    api.apply(shell_job("tee", CRASH, 'python -c "$SCRIPT" 2>&1 | tee /tmp/log', restarts={"limit": 0}))

    training(api, "again", 1)
    [old] = pods_of(api, "again")
    api.delete("TrainingJob", "again")
    api.apply(loop("again"))
    wait_for(lambda: [pod for pod in pods_of(api, "again") if name_of(pod) != name_of(old)])
    assert (cluster.folder(api, "again-checkpoints") / "last.pkl").exists()

    for name in ("job", "forgetful"):
        training(api, name, 1)
        user.run("restart", name)
    training(api, "job", 2)
    assert "only Hugging Face Trainer" in user.run("save", "job", code=1)
    api.evict(name_of(pods_of(api)[0]))
    training(api, "job", 3)
    api.patch("TrainingJob", "job", {"spec": {"suspend": True}})
    status = status_when(api, lambda s: s["checkpoints"]["step"] == s["history"][2]["step"])
    assert (status["checkpoints"]["path"], status["goodput"]["redoneSeconds"]) == ("/checkpoints/last.pkl", 0)
    wait_for(lambda: len(api.list("Secret", labels="trainwarden.dev/job=job")) == 3)
    wait_for(lambda: not api.list("Pod", labels="trainwarden.dev/job=job"))
    assert user.run("logs", "job", "--previous") in user.run("logs", "job")
    logs = "".join(user.run("logs", "job", f"--attempt={attempt}") for attempt in (1, 2, 3))
    steps = re.findall(r"(?:began at|saved) (\d+)", logs)
    assert (
        len(steps) == 6 and steps[1:-1:2] == steps[2::2] and int(steps[-1]) == status["checkpoints"]["step"]
    )
    viewer = User.of(api, tmp_path, "viewer", role="view")
    assert "may not get secrets" in viewer.run("logs", "job", "--previous", code=1)

    api.patch("TrainingJob", "job", {"spec": {"suspend": False}})
    message_of(api, "Resumed", "Resumed", containing=f"step {steps[-1]},")
    message_of(api, "Resumed", "StartedOver", "forgetful")
    for name in ("job", "forgetful"):
        (cluster.folder(api, f"{name}-checkpoints") / "enough").touch()
    status = in_phase(api, "Succeeded")
    assert (reasons(status), status["progress"]["metrics"]) == (
        ["Requested", "Disrupted", "Suspended"],
        {"accuracy": 0.75},
    )
    assert in_phase(api, "Succeeded", "forgetful")["checkpoints"]["keptPath"].endswith("attempt-1/last.pkl")
    assert in_phase(api, "Failed", "tee")["history"][0]["message"].startswith("KeyError: 'labels'. Worker 0")


@pytest.mark.long
def test_a_pod_that_goes_past_its_own_limits_is_charged(api):
    scratch = {
        "volumes": [{"name": "scratch", "emptyDir": {"sizeLimit": "1Mi"}}],
        "containers": [{"name": "trainer", "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}],
    }
    for name, pod in (("deadline", {**scratch, "activeDeadlineSeconds": 5}), ("storage", scratch)):
        api.apply(shell_job(name, FILL, template={"spec": pod}, restarts={"limit": 0}))
    for name in ("deadline", "storage"):
        message_of(api, "Failed", "RestartLimitReached", name, "a limit of its own", timeout=240)


@pytest.mark.long
def test_two_trainer_workers_redo_no_step_through_a_clouds_notice_and_a_restart(api, cluster):
    trials, environment = Trials(cluster, api), cluster.environment(api, "transformers")
    trials.submit(
        "job",
        ["bash", "-c", "torchrun /programs/stock_trainers.py hugging_face /checkpoints/out 5000 2>&1 | cat"],
        workers=2,
        env=environment["env"],
        data=[*environment["data"], {"claimName": "programs", "mountPath": "/programs"}],
        checkpoints={"size": "1Gi"},
    )
    status_when(api, lambda status: status["current"]["savesOnDemand"], timeout=180)
    (cluster.folder(api, "job-checkpoints") / "slow").touch()
    node = pods_of(api)[1]["spec"]["nodeName"]

    def taint(key):
        api.patch("Node", node, {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}] if key else None}})

    def resumes(attempt):
        job = api.wait(
            "TrainingJob",
            "job",
            lambda job: job["status"]["attempt"] == attempt and condition(job, "Resumed")["message"],
            180,
        )
        last = re.findall(r"took step (\d+)", api.plugin("logs", "job", "--previous", "--worker=0"))[-1]
        assert f"of step {last}," in condition(job, "Resumed")["message"]
        return job["status"]

    taint("aws-node-termination-handler/rebalance-recommendation")
    assert status_when(api, lambda status: status["checkpoints"]["step"])["attempt"] == 1
    taint("aws-node-termination-handler/spot-itn")
    assert "about to be shut down" in resumes(2)["history"][0]["message"]
    assert node not in [pod["spec"]["nodeName"] for pod in pods_of(api)]
    taint(None)
    api.plugin("restart", "job")
    status = resumes(3)
    assert (status["placements"], status["goodput"]["redoneSeconds"]) == (2, 0)
