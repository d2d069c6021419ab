"""`kubectl trainwarden trace` on real faults in real pods, with the tracer as the chart installs it."""

import json
import os
import re
import shutil
import sys

import pytest

from dev.cluster.api import condition
from dev.host.waiting import wait_for
from dev.toolchain import images
from tests.support.jobs import in_phase, name_of, pods_of, reasons, training_job
from tests.support.tracing import SLOW_MOUNT, WAITS, build_gpu_stand_in
from tests.support.views.user import User
from trainwarden.protocol import traces

pytestmark = pytest.mark.long

ON_ONE_CPU = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]


@pytest.fixture(scope="module")
def tracer(any_cluster, operator):
    any_cluster.load(images.TRACER)
    with operator.with_tracer() as own:
        own.wait("DaemonSet", own.namespace, lambda found: found["status"]["numberReady"] == 2, timeout=180)
        yield own


@pytest.fixture
def code(api, cluster):
    folder = cluster.claim(api, "code")
    for script in (WAITS, SLOW_MOUNT):
        shutil.copy(script, folder)
    return folder


@pytest.fixture
def editor(api, tracer, tmp_path):
    return User.of(api, tmp_path, "editor", role="edit")


def train(api, *command, name="job", pod=None, **spec):
    """As a user other than root, whose processes root may see only with SYS_PTRACE."""
    pod = {"terminationGracePeriodSeconds": 1, "securityContext": {"runAsUser": 1000}, **(pod or {})}
    spec = {"image": images.BASE, "data": [{"claimName": "code", "mountPath": "/code"}], **spec}
    api.apply(training_job(name, command=list(command), template={"spec": pod}, **spec))
    in_phase(api, "Running", name)
    for worker in pods_of(api, name):
        wait_for(lambda worker=worker: re.search("started|step", api.logs(name_of(worker), "trainer")))


@pytest.fixture
def slow_mount(api, cluster, code):
    """On the node, where a CSI driver would put it."""
    folder, node = f"/run/{api.namespace}", cluster.cuda
    server = f"{os.path.realpath(sys.executable)} {code}/slow_mount.py {folder} 0.1"
    node.run("sh", "-c", f"mkdir {folder} && setsid -f {server} >{code}/mount.log 2>&1")
    wait_for((code / "mount.log").read_text, lambda log: "mounted" in log)
    yield folder
    for process in node.processes(f"slow_mount.py {folder} "):
        node.signal("KILL", process)


def test_a_slow_mount_read_through_mmap(api, slow_mount, editor):
    volume = {"name": "slow", "hostPath": {"path": slow_mount}}
    mount = {"name": "slow", "mountPath": "/data"}
    pod = {"volumes": [volume], "containers": [{"name": "trainer", "volumeMounts": [mount]}]}
    train(api, "python", "/code/waits.py", "mapped", "/data/shard", pod=pod)

    report = editor.json("trace", "job", "--duration=3s")
    assert report["cause"] == "pageFaults" and "in page faults on /data/shard (" in report["finding"]
    [rank] = [each for each in report["processes"] if each["role"] == "rank"]
    assert (rank["mounts"][0]["mount"], rank["mounts"][0]["fileSystem"]) == ("/data", "fuse")
    assert slow_mount not in json.dumps(report)  # where the node has it
    [file] = editor.folder.glob("job-*.speedscope.json")
    saved = json.loads(file.read_text())
    assert [each["name"].split()[-1] for each in saved["profiles"]] == ["Python", "kernel"]
    assert {"mapped", "[in page faults]", "handle_mm_fault"} <= {
        frame["name"] for frame in saved["shared"]["frames"]
    }


def test_a_cpu_hog_beside_the_job(api, code, editor):
    (code / "secret-hog").symlink_to("/usr/bin/python3")
    train(api, *ON_ONE_CPU, "/code/secret-hog", "/code/waits.py", "compute", name="neighbour")
    # With the node's PID namespace, which therefore cannot be what tells the job's processes from others.
    train(api, *ON_ONE_CPU, "python", "/code/waits.py", "compute", pod={"hostPID": True})
    report = editor.json("trace", "job", "--duration=3s")
    assert report["cause"] == "cpuWait" and "which processes outside the job are using" in report["finding"]
    assert {each["threads"][0]["name"] for each in report["processes"]} == {"launcher", "python"}


def test_a_lock_held_by_another_thread(api, code, editor):
    train(api, "python", "/code/waits.py", "locked", workers=2)
    last = (
        editor.run("trace", "job", "--duration=3s", "--format=none")
        .partition("Tracing job")[0]
        .splitlines()[-1]
    )
    assert re.fullmatch(
        r"On worker \d, .* a lock, behind its thread \d+ .* asleep; that holds for 2 of 2 ranks\.",
        last,
    )
    job = api.get("TrainingJob", "job")
    assert json.loads(job["metadata"]["annotations"]["trainwarden.dev/trace-summary"])["cause"] == "locks"
    assert job["status"]["phase"] == "Running" and not reasons(job["status"])


def test_a_program_that_is_not_python(api, code, editor):
    build_gpu_stand_in(code)
    train(api, "/code/train", framework="None", collector={"enabled": False})
    report = editor.json("trace", "job", "--duration=3s")
    assert re.search(r"train \(pid 1\) .* asleep \(\d+% in cudaStreamSynchronize\)\.$", report["finding"])
    [process] = report["processes"]
    assert [each["library"] for each in process["threads"][0]["calls"]] == ["CUDA", "NCCL"]
    assert not report["unread"] and in_phase(api, "Running")["attempt"] == 1


def test_a_pytorch_job_has_its_ranks_and_loaders(api, cluster, code, editor):
    shutil.copy(WAITS.with_name("slow_loader.py"), code)
    spec = cluster.environment(api, "pytorch")
    spec["data"] += [{"claimName": "code", "mountPath": "/code"}]
    train(api, "torchrun", "/code/slow_loader.py", workers=2, pod={"securityContext": {}}, **spec)
    report = editor.json("trace", "job", "--duration=4s")
    working = [each for each in report["processes"] if each["role"] != "other"]
    assert [(each["rank"], each["role"]) for each in working] == [
        (rank, role) for rank in (0, 1) for role in ("rank", "loader")
    ]
    assert re.match(r"On worker 1, rank 1 .* behind loader \(pid \d+\), .* asleep", report["finding"])
    assert working[0]["threads"][0]["calls"][0]["function"] == "c10d::Reducer::finalize_backward"


def test_only_who_may_patch_the_pod_starts_a_trace(api, cluster, code, tracer, editor, tmp_path):
    asked_by_template = {traces.REQUEST_ANNOTATION: "number=1 seconds=1"}
    spec = {"image": images.BASE, "command": ["sleep", "300"]}
    api.apply(training_job(template={"metadata": {"annotations": asked_by_template}}, **spec))
    in_phase(api, "Running")
    viewer = User.of(api, tmp_path, "viewer", role="view")
    assert "you may not patch pods" in viewer.run("trace", "job", code=1)

    def ask(request):
        api.patch(
            "Pod",
            name_of(pods_of(api)[0]),
            {"metadata": {"annotations": {traces.REQUEST_ANNOTATION: request}}},
        )

    def answers():
        return {
            name_of(each).split("-")[1] + each["reason"]: each["message"]
            for each in api.events()
            if each["reason"].startswith("Trace")
        }

    ask("number=2 seconds=9999")
    ask("number=3 seconds=1; rm")
    ask("number=4 seconds=5")
    ask("number=5 seconds=1")
    found = wait_for(answers, lambda found: "4TraceFinished" in found)
    assert set(found) == {"2TraceFailed", "4TraceStarted", "4TraceFinished", "5TraceFailed"}
    assert (
        "from 1 to 120 seconds" in found["2TraceFailed"] and "being traced already" in found["5TraceFailed"]
    )

    # Nothing is attached any more, nor even loaded.
    assert not cluster.cuda.processes("trainwarden.tracer.recorder")
    [agent] = [each for each in tracer.list("Pod") if each["spec"]["nodeName"] == "cuda-1"]
    own = "for p in /proc/[0-9]*; do grep -qs 'trainwarden[.]tracer' $p/cmdline && ls -l $p/fd; done; true"
    descriptors = tracer.kubectl("exec", name_of(agent), "--", "sh", "-c", own)
    assert "socket:" in descriptors and "bpf" not in descriptors


def test_a_node_without_a_working_tracer_is_named(api, code, tracer, editor, tmp_path):
    def doctor():
        with_fixes = [
            each for each in User.of(api, tmp_path).json("doctor")["checks"] if each["name"] == "Tracer"
        ]
        return [f"{each['result']}: {each['finding']}" for each in with_fixes]

    assert doctor() == ["Passed: It can trace on cuda-1, rocm-1."]
    train(api, "python", "/code/waits.py", "sleep", workers=1)
    usual = tracer.get("DaemonSet", tracer.namespace)["spec"]["template"]["spec"]

    def change(**spec):
        tracer.patch("DaemonSet", tracer.namespace, {"spec": {"template": {"spec": spec}}})

    # The kernel refuses this one, as an old or locked-down kernel would.
    powerless = usual["containers"][0] | {
        "securityContext": {"capabilities": {"drop": ["ALL"], "add": ["SYS_PTRACE"]}}
    }
    change(containers=[powerless])
    wait_for(
        doctor,
        lambda found: re.match("Warning: It is not ready on cuda-1, rocm-1. .* refused", found[0]),
        120,
    )
    assert "Tracing needs Linux 5.15" in editor.run("trace", "job", "--duration=1s", code=1)

    change(containers=usual["containers"], nodeSelector={"kubernetes.io/hostname": "rocm-1"})
    wait_for(
        lambda: tracer.list("Pod"),
        lambda pods: len(pods) == 1 and condition(pods[0], "Ready")["status"] == "True",
        120,
    )
    assert doctor()[0] == "Warning: There is no tracer on cuda-1, so `trace` fails there."
    assert "no tracer answered on node cuda-1" in editor.run("trace", "job", code=1)
    change(nodeSelector={"kubernetes.io/hostname": None})
    tracer.wait("DaemonSet", tracer.namespace, lambda found: found["status"]["numberReady"] == 2, timeout=120)
