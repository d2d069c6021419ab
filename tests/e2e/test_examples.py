"""Each example does what its README says. examples/README.md lists what is changed to run it here."""

import functools
import json
import os
import re
import shutil
import stat

import pytest

from dev import SetupError
from dev.cluster.monitoring import Prometheus
from dev.host.processes import Process, free_port, run
from dev.host.waiting import holds, wait_for
from dev.toolchain import cache, images, tools
from tests.support.examples import EXAMPLES, hurried_monitor, named, shipped
from tests.support.jobs import in_phase, message_of, name_of, pods_of, reasons, status_when

pytestmark = pytest.mark.examples

SMALL = {
    "bert": {"google-bert/bert-base-uncased": "sentence-transformers/all-MiniLM-L6-v2"},
    "lora": {
        "--steps=2000 --save-steps=100 --tokens=512": "--steps=40 --save-steps=20 --tokens=8",
        "frozenTimeout: 1m": "frozenTimeout: 5s",
    },
}
# Pods have no route out. So pip only checks that the environment has what it is asked for, and `hf` that
# the model is on the volume.
NO_INDEX = {"PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
IN_PODS = NO_INDEX | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}


def download_command(example):
    spec = named(shipped(example, SMALL[example]), "TrainingJob", f"{example}-download")["spec"]
    return spec["command"] + spec["args"]


def download(example, folder, env=NO_INDEX):
    """Runs the command of the example's download job here, with `folder` for its volume."""
    words = [word.replace("/checkpoints", str(folder)) for word in download_command(example)]
    path = f"{tools.environment('transformers')}/bin:{os.environ['PATH']}"
    run(words, env=env | {"PATH": path, "HF_HOME": str(folder / ".cache/home")}, timeout=1800)


def model_of(example):
    return cache.entry(f"model-{example}", download_command(example), functools.partial(download, example))


@pytest.fixture(scope="session", autouse=True)
def fetched(shared_cluster):
    """Before the cluster starts, so that other runs on this machine do not wait for it."""
    with shared_cluster.uncaptured():
        for name in ("pytorch", "tensorflow", "jupyter"):
            tools.environment(name)
        for example in SMALL:
            model_of(example)
        tools.fetch("prometheus", "pushgateway")
        images.archive(images.SPIRALS)


@pytest.fixture
def submit(api, cluster, operator):
    """Applies objects, with one of this machine's environments in place of each TrainingJob's images."""

    def submit(objects, environment=None):
        local = cluster.environment(api, environment) if environment else {"image": images.BASE}
        variables = [{"name": name, "value": value} for name, value in IN_PODS.items()]
        for obj in objects:
            if obj["kind"] == "TrainingJob":
                spec = obj["spec"]
                for holder in (spec, *spec["accelerators"]):
                    if "image" in holder:
                        holder["image"] = local["image"]
                spec["env"] = spec.get("env", []) + local.get("env", []) + variables
                spec["data"] = spec.get("data", []) + local.get("data", [])
            api.apply(obj)

    return submit


def mount_programs(deployment, claim, folder):
    """Runs a Deployment on the base image, with the programs in `folder`/bin of a claim."""
    pod = deployment["spec"]["template"]["spec"]
    [container] = pod["containers"]
    pod.setdefault("volumes", []).append({"name": "programs", "persistentVolumeClaim": {"claimName": claim}})
    mount = {"name": "programs", "mountPath": folder, "readOnly": True}
    container.setdefault("volumeMounts", []).append(mount)
    container.setdefault("env", []).append({"name": "PATH", "value": f"{folder}/bin:{images.PATH}"})
    container["image"] = images.BASE
    return container


def ready_pod(api, deployment):
    api.wait("Deployment", deployment, lambda obj: obj["status"].get("readyReplicas"), timeout=120)
    [pod] = api.list("Pod", labels=f"app={deployment}")
    return pod


def log_of(api, job, worker=0):
    return api.logs(name_of(pods_of(api, job)[worker]), "trainer")


@pytest.mark.parametrize("example", SMALL)
def test_a_download_job_fails_without_the_hub(example, tmp_path):
    (tmp_path / "lost+found").mkdir()
    with pytest.raises(SetupError, match="offline mode"):
        download(example, tmp_path, IN_PODS)


def test_bert(api, cluster, submit):
    shutil.copytree(model_of("bert"), cluster.folder(api, "bert-download-checkpoints"), dirs_exist_ok=True)
    submit(shipped("bert", SMALL["bert"]), "transformers")
    message_of(api, "Scheduled", "WaitingForDependency", "bert-infer")
    for job, node in (("bert-download", None), ("bert-train", cluster.rocm), ("bert-infer", cluster.cuda)):
        status = in_phase(api, "Succeeded", job, timeout=240)
        assert status["history"] == []
        if node:
            assert status["accelerator"]["vendor"] == node.vendor
            assert pods_of(api, job)[0]["spec"]["nodeName"] == node.name
    log = log_of(api, "bert-infer")
    assert "the outputs match" in log
    answers = re.findall(r"^(?:storage|network|accounts): .*", log, re.MULTILINE)
    assert len(answers) == 3 and "\n".join(answers) in (EXAMPLES / "bert/README.md").read_text()

    trained = cluster.folder(api, "bert-train-checkpoints")
    assert (trained / "model.safetensors").stat().st_mode & stat.S_IROTH
    path = trained / "outputs.json"
    outputs = json.loads(path.read_text())
    outputs["logits"][0][0] += 0.01
    path.unlink()  # it may be another user's
    path.write_text(json.dumps(outputs))
    api.patch("TrainingJob", "bert-infer", {"spec": {"runID": "again"}})
    status = status_when(api, lambda now: now["runID"] == "again" and now["completionTime"], "bert-infer")
    assert status["reason"] == "FatalExitCode"
    assert "the outputs differ" in log_of(api, "bert-infer")


def test_lora(api, cluster, submit):
    shutil.copytree(model_of("lora"), cluster.folder(api, "lora-download-checkpoints"), dirs_exist_ok=True)
    submit(shipped("lora", SMALL["lora"]), "transformers")
    in_phase(api, "Running", "lora", timeout=120)
    [pod] = pods_of(api, "lora")
    wait_for(lambda: log_of(api, "lora"), lambda log: log.count("'loss'") >= 5, 180, "step 25")
    [hang] = re.findall(r"-- sh -c '(.+)'", (EXAMPLES / "lora/README.md").read_text())
    api.kubectl("exec", name_of(pod), "--", "sh", "-c", hang)

    status = in_phase(api, "Succeeded", "lora", timeout=240)
    assert reasons(status) == ["Stalled"]
    assert "Frozen" in status["history"][0]["message"]
    assert pods_of(api, "lora")[0]["metadata"]["uid"] == pod["metadata"]["uid"]
    before, resumed, after = log_of(api, "lora").partition("resuming from checkpoint-20")
    first, second = (re.findall(r"'loss': '(.+?)'", log) for log in (before, after))
    assert resumed and len(second) == (40 - 20) / 5
    assert first[4] == second[0]  # step 25, taken twice
    assert "saved the adapter after step 40" in after
    assert (cluster.folder(api, "lora-checkpoints") / "adapter/adapter_model.safetensors").exists()


def test_keras(api, cluster, submit, gpus, tmp_path):
    objects = shipped("keras", {"--epochs=500": "--epochs=5"})
    (programs := cluster.claim(api, "programs") / "bin").mkdir()
    shutil.copy(tools.program("pushgateway"), programs / "pushgateway")
    gateway = mount_programs(named(objects, "Deployment", "pushgateway"), "programs", "/programs")
    gateway["command"] = ["pushgateway", "--persistence.file="]
    submit([obj for obj in objects if obj["kind"] != "TrainingJob"])
    ready_pod(api, "pushgateway")

    port = free_port()
    kubectl = [tools.program("kubectl"), f"--kubeconfig={api.kubeconfig}", f"--namespace={api.namespace}"]
    forward = [*kubectl, "port-forward", "--address=127.0.0.1", "service/pushgateway", f"{port}:9091"]
    targets = [{"targets": [f"127.0.0.1:{port}"]}]
    scrape = {"job_name": "pushgateway", "honor_labels": True, "static_configs": targets}
    with (
        Process(forward, tmp_path / "forward.log", {"KUBECACHEDIR": str(tmp_path)}),
        Prometheus(tmp_path, [scrape, gpus.scrape_config]) as prometheus,
    ):

        def pushed(metric):
            series = prometheus.query(f'{metric}{{namespace="{api.namespace}",trainingjob="keras"}}')
            return float(series[0]["value"][1])

        api.apply(hurried_monitor("keras/monitor.yaml", cluster.expose(prometheus.url)))
        submit([named(objects, "TrainingJob", "keras")], "tensorflow")
        assert in_phase(api, "Succeeded", "keras", timeout=240)["history"] == []
        wait_for(lambda: pushed("train_step"), lambda step: step == 5 * 200, what="the last push")
        assert pushed("train_val_accuracy") > 0.99 and pushed("train_loss") < 0.5
        assert (cluster.folder(api, "keras-checkpoints") / "model.keras").exists()

        # Without the hook, and at full length, only the pushed series can show that it takes steps.
        unhooked = named(shipped("keras"), "TrainingJob", "keras")
        unhooked["spec"] |= {"runID": "again", "collector": {"hook": False}}
        submit([unhooked], "tensorflow")
        message_of(api, "Progressing", "Advancing", "keras", timeout=120)
        status = api.get("TrainingJob", "keras")["status"]
        assert status["runID"] == "again" and status["learned"]["queriedProgress"]


def test_rust(api, cluster, operator):
    cluster.load(images.SPIRALS)
    [job] = shipped("rust/job.yaml", {"example.com/spirals:1": images.SPIRALS, "30s": "8s"})
    api.apply(job)
    status = in_phase(api, "Succeeded", "spirals", timeout=180)
    assert [(each["reason"], each["step"]) for each in status["history"]] == [("Stalled", 1250)]
    assert status["progress"]["totalSteps"] == 3000
    log = log_of(api, "spirals")
    assert "resumed after step 1000" in log
    before, after = re.findall(r"step 1250/3000 loss (\S+)", log)
    assert before == after
    assert float(re.search(r"step 3000/3000 loss (\S+)", log)[1]) < 0.001


def test_jupyter(api, cluster, submit, prometheus, gpus):
    objects = shipped("jupyter/notebook.yaml")
    [programs] = cluster.environment(api, "jupyter")["data"]
    mount_programs(named(objects, "Deployment", "jupyter"), programs["claimName"], programs["mountPath"])
    submit(objects)
    sooner = {"after: 2h": "after: 8s", "15m": "4s", "name: notebooks": f"name: {api.namespace}"}
    api.apply(hurried_monitor("jupyter/monitor.yaml", cluster.expose(prometheus.url), sooner))
    pod = ready_pod(api, "jupyter")
    assert pod["spec"]["nodeName"] == cluster.cuda.name
    assert "?token=" in api.logs(name_of(pod))
    api.kubectl("exec", name_of(pod), "--", "sh", "-c", "echo kept > notes.txt")

    def told():
        return {each["reason"]: each["message"] for each in api.events("jupyter") if "GPUs" in each["reason"]}

    holds(told, lambda events: not events, seconds=8)  # the stand-in GPU is busy while a pod holds it
    gpus.set(cluster.cuda.name, utilization=0)
    events = wait_for(told, lambda events: "GPUsReleased" in events)
    assert list(events) == ["GPUsIdle", "GPUsReleased"]
    wait_for(lambda: not api.list("Pod", labels="app=jupyter"), what="the pod to go")

    gpus.reset(cluster.cuda.name)
    api.kubectl(*events["GPUsReleased"].partition("To bring it back: kubectl ")[2].split())
    assert api.kubectl("exec", name_of(ready_pod(api, "jupyter")), "--", "cat", "notes.txt") == "kept\n"


def test_nfs(api, cluster, submit):
    export = cluster.folder(api, "export")
    for number in range(7):
        (export / f"shard-{number}").write_bytes(bytes(1_000_000))
    objects = shipped("nfs")
    # The nodes may have no NFS client, so a folder that both nodes see stands in for the export.
    volume = named(objects, "PersistentVolume", "corpus")["spec"]
    del volume["nfs"], volume["mountOptions"]
    volume["hostPath"] = {"path": str(export)}
    submit(objects)
    assert in_phase(api, "Succeeded", "read-corpus")["history"] == []
    assert "worker 0 read 4 of 7 files, 4.0 MB" in log_of(api, "read-corpus", 0)
    assert "worker 1 read 3 of 7 files, 3.0 MB" in log_of(api, "read-corpus", 1)
    for pod in pods_of(api, "read-corpus"):
        mounts = {each["mountPath"]: each for each in pod["spec"]["containers"][0]["volumeMounts"]}
        assert mounts["/data"]["readOnly"]

    api.delete("TrainingJob", "read-corpus")
    wait_for(lambda: not api.list("Pod"), what="the pods to go")
    assert api.get("PersistentVolumeClaim", "corpus")["status"]["phase"] == "Bound"


def test_kueue(api, submit):
    """Kueue does not run here. This test makes the edit by which it admits a Job."""
    submit(shipped("kueue", {"--steps=20000": "--steps=200"}), "pytorch")
    flavor = named(shipped("kueue/queue.yaml"), "ResourceFlavor", "nvidia")["spec"]
    admission = {"spec": {"suspend": False, "template": {"spec": {"nodeSelector": flavor["nodeLabels"]}}}}
    for job in ("first", "second"):
        message_of(api, "Scheduled", "Queued", job, containing="queue research")
    for job in ("first", "second"):
        assert not pods_of(api, job)
        api.patch("Job", f"{job}-1", admission)
        assert in_phase(api, "Succeeded", job, timeout=180)["history"] == []
        assert "2 workers found a slope of 3.00" in log_of(api, job)
