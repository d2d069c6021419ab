"""The ways in which a job fails to start or ends, where the kubelet's own behaviour is the point."""

import contextlib
import time

import pytest

from dev.host.waiting import holds, wait_for
from dev.toolchain import images
from tests.support.jobs import in_phase, message_of, name_of, pods_of, reasons, status_when, training_job

pytestmark = pytest.mark.usefixtures("operator")

SAVES_ON_SIGTERM = """
import os, signal, sys, time
if os.environ["TRAINWARDEN_ATTEMPT"] == "1":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    print("ready", flush=True)
    time.sleep(600)
"""
STEPS = """
import itertools, json, os, time
for step in itertools.count(1):
    with open(os.environ["TRAINWARDEN_PROGRESS"], "a") as progress:
        print(json.dumps({"step": step}), file=progress)
    time.sleep(0.2)
"""


def python_job(name, script, **spec):
    return training_job(name, image=images.BASE, command=["python", "-c", script], **spec)


def ready_pod(api, name):
    in_phase(api, "Running", name)
    pod = name_of(pods_of(api, name)[0])
    wait_for(lambda: "ready" in api.logs(pod, "trainer"))
    return pod


@contextlib.contextmanager
def stopped(operator):
    operator.api.patch("Deployment", "trainwarden", {"spec": {"replicas": 0}})
    try:
        wait_for(lambda: not operator.api.list("Pod"))
        yield
    finally:
        operator.api.patch("Deployment", "trainwarden", {"spec": {"replicas": 1}})
        operator.restart()


def test_an_evicted_trainer_that_exits_0_goes_on_and_an_outage_of_the_operator_harms_no_job(api, operator):
    for name in ("seen", "unseen"):
        api.apply(python_job(name, SAVES_ON_SIGTERM))
    api.apply(python_job("steady", STEPS, stall={"timeout": "5s"}))
    api.evict(ready_pod(api, "seen"))
    status = in_phase(api, "Succeeded", "seen")
    assert (reasons(status), status["restarts"], status["attempt"]) == (["Disrupted"], 0, 2)

    pod = ready_pod(api, "unseen")
    message_of(api, "Progressing", "Advancing", "steady")
    with stopped(operator):
        began = time.monotonic()
        api.evict(pod)
        api.wait("Job", "unseen-1", lambda job: job["status"]["failed"])
        wait_for(lambda: api.get("Pod", pod) is None and time.monotonic() - began > 6)
    assert reasons(in_phase(api, "Succeeded", "unseen")) == ["Disrupted"]
    holds(
        lambda: api.get("TrainingJob", "steady")["status"]["attempt"], lambda attempt: attempt == 1, seconds=2
    )


def test_a_ranks_own_exit_code_is_fatal_under_torchrun_and_all_logs_stay(api, cluster):
    (cluster.claim(api, "app") / "train.py").write_text(
        "import os, sys, time, torch\n"
        "model = torch.nn.Linear(1, 1)\n"
        "torch.distributed.init_process_group('gloo')\n"
        "print('joined', flush=True)\n"
        "torch.distributed.barrier()\n"
        "if os.environ['RANK'] == '1':\n"
        "    print('the config is wrong', flush=True)\n"
        "    sys.exit(2)\n"
        "time.sleep(600)\n"
    )
    spec = cluster.environment(api, "pytorch")
    spec["data"].append({"claimName": "app", "mountPath": "/app"})
    command = ["torchrun", "/app/train.py"]
    api.apply(training_job(workers=2, command=command, restarts={"fatalExitCodes": [2]}, **spec))
    (entry,) = in_phase(api, "Failed", timeout=180)["history"]
    assert (entry["reason"], entry["worker"], entry["exitCode"]) == ("Crashed", 1, 2)
    assert entry["message"].endswith("the config is wrong")
    pods = wait_for(
        lambda: pods_of(api), lambda pods: all(pod["status"]["phase"] == "Failed" for pod in pods)
    )
    assert ["joined" in api.logs(name_of(pod), "trainer") for pod in pods] == [True, True]


def test_pods_that_cannot_start_say_why(api):
    never_pull = {"spec": {"containers": [{"name": "trainer", "imagePullPolicy": "Never"}]}}
    api.apply(training_job("image", image="localhost/no-such-image:1", template=never_pull))
    nfs = {"nfs": {"server": "127.0.0.1", "path": "/models"}, "mountPath": "/models"}
    api.apply(python_job("mount", "", data=[nfs]))
    secret = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}
    api.apply(python_job("secret", "", env=[secret]))
    api.apply(training_job("command", image=images.BASE, command=["trian"], restarts={"limit": 0}))
    api.apply(training_job("entry-point", image=images.BASE, command=[], args=["true"]))
    api.apply(training_job("static-entry-point", image=images.BARE, command=[]))

    message_of(api, "Progressing", "ImagePullFailed", "image", "no-such-image")
    message_of(api, "Progressing", "MountFailed", "mount", "127.0.0.1:/models")
    message_of(api, "Progressing", "ContainerCannotStart", "secret", 'secret "hub" not found')
    assert "trian" in message_of(api, "Failed", "RestartLimitReached", "command", "code 127")
    in_phase(api, "Succeeded", "entry-point")
    message_of(api, "Watched", "NoCommand", "static-entry-point", "linked statically")
    api.patch("TrainingJob", "image", {"spec": {"image": images.BASE, "command": ["true"]}})
    assert in_phase(api, "Succeeded", "image")["attempt"] == 1


def test_a_job_on_one_vendor_hands_its_checkpoints_to_a_job_on_the_other(api):
    write = (
        "import os; os.mkdir('/checkpoints/final'); open('/checkpoints/final/model', 'w').write('weights')"
    )
    read = (
        "import os; print(open('/model/model').read(), os.access('/model', os.W_OK),"
        "any(line.split()[1] == '/dev/shm' and 'size=65536k' not in line for line in open('/proc/mounts')))"
    )
    inherited = {"fromJob": "train", "mountPath": "/model", "subPath": "final"}
    api.apply(python_job("serve", read, dependsOn=["train"], data=[inherited]))
    api.apply(python_job("train", write, accelerators=[{"vendor": "ROCm"}], checkpoints={"size": "1Gi"}))
    assert in_phase(api, "Succeeded", "serve")["accelerator"]["vendor"] == "CUDA"
    assert api.logs(name_of(pods_of(api, "serve")[0]), "trainer") == "weights False True\n"
    assert pods_of(api, "train")[0]["spec"]["nodeName"] == "rocm-1"


def test_workers_that_each_train_alone_get_a_warning(api, cluster):
    script = (
        "import time, torch\n"
        "optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])\n"
        "while True: optimizer.step(); time.sleep(0.1)\n"
    )
    spec = cluster.environment(api, "pytorch")
    api.apply(
        training_job(workers=2, command=["python", "-c", script], stall={"frozenTimeout": "6s"}, **spec)
    )
    message_of(api, "WorldSize", "WorldSizeMismatch", containing="world size of 1", timeout=120)


def test_a_job_on_a_dead_node_moves_on_without_waiting_for_its_pod(api, cluster):
    either = [{"vendor": "ROCm"}, {"vendor": "CUDA"}]
    api.apply(python_job("job", STEPS, accelerators=either, vendorPolicy="Portable"))
    message_of(api, "Progressing", "Advancing")
    (lost,) = pods_of(api)
    cluster.rocm.stop()
    status = status_when(
        api, lambda status: status["attempt"] == 2 and status["phase"] == "Running", timeout=180
    )
    assert (reasons(status), status["restarts"], status["accelerator"]["vendor"]) == (["NodeLost"], 0, "CUDA")
    assert api.get("Pod", name_of(lost)) is None
