"""Placement against the real scheduler, on stand-in nodes."""

from dev.host.waiting import holds, wait_for
from tests.support.jobs import bound_pods, message_of, name_of, pods_of, status_when
from tests.support.workers import claim, end, plain_job, run, serve_claim, succeed

EITHER = [{"vendor": "ROCm", "image": "example.com/train:rocm"}, {"vendor": "CUDA"}]


def nodes_of(pods):
    return sorted(pod["spec"]["nodeName"] for pod in pods)


def occupy(api, name, node, gpus, resource="nvidia.com/gpu"):
    container = {"name": "notebook", "image": "x", "resources": {"limits": {resource: gpus}}}
    spec = {"nodeName": node, "containers": [container], "terminationGracePeriodSeconds": 0}
    api.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})


def test_jobs_take_the_first_vendor_with_room_and_its_image(api, control_plane, operator):
    control_plane.add_node("rocm", "ROCm", spec={"taints": [{"key": "amd.com/gpu", "effect": "NoSchedule"}]})
    control_plane.add_node("cuda", "CUDA")
    for name in ("a", "b"):
        api.apply(plain_job(name, accelerators=EITHER, gpusPerWorker=8))
    pods = {pod["spec"]["nodeName"]: pod for name in "ab" for pod in bound_pods(api, 1, name)}
    images = {node: pod["spec"]["containers"][0]["image"] for node, pod in pods.items()}
    assert images == {"rocm": "example.com/train:rocm", "cuda": "example.com/train:1"}
    assert sorted(map(name_of, api.list("Job"))) == ["a-1", "b-1"]

    # A third waits for ROCm with its demand in plain sight, and moves when CUDA comes free first.
    api.apply(plain_job("c", accelerators=EITHER, gpusPerWorker=8))
    message_of(api, "Scheduled", "InsufficientGPUs", "c", "needs 1 x 8 ROCm; 1 node matches, with 0 free")
    wait_for(lambda: pods_of(api, "c"))
    succeed(api, name=pods["cuda"]["metadata"]["labels"]["trainwarden.dev/job"])
    assert nodes_of(bound_pods(api, 1, "c")) == ["cuda"]
    assert api.get("TrainingJob", "c")["status"]["attempt"] == 1


def test_competing_jobs_never_split_the_gpus_and_small_ones_do_not_jump_the_queue(
    api, control_plane, operator
):
    for node in ("n1", "n2"):
        control_plane.add_node(node)
    api.apply(plain_job("a-running", gpusPerWorker=4))
    (running,) = run(api, name="a-running")
    for name in ("b-large", "c-large"):
        api.apply(plain_job(name, workers=2, gpusPerWorker=8))
    message_of(
        api, "Scheduled", "InsufficientGPUs", "b-large", "needs 2 x 8 CUDA; 2 nodes match, with 8 and 4 free"
    )
    api.apply(plain_job("d-small"))
    for name in ("c-large", "d-small"):
        message_of(api, "Scheduled", "WaitingInLine", name, "behind TrainingJob b-large")
        assert pods_of(api, name) == []
    end(api, running)
    succeed(api, 2, "b-large")
    succeed(api, 2, "c-large")
    succeed(api, 1, "d-small")


def test_a_partly_placed_job_gives_its_gpus_back_and_starts_when_all_fit(api, control_plane, operator):
    for node in ("n1", "n2"):
        control_plane.add_node(node)
    occupy(api, "notebook", "n2", 1)
    api.apply(plain_job(workers=2, gpusPerWorker=8, scheduleTimeout="2s"))
    status_when(api, lambda status: status["learned"]["scheduleTimeouts"])
    # A notebook may hold its GPU for ever, so the large job does not keep others waiting.
    api.apply(plain_job("small"))
    succeed(api, name="small")
    api.delete("Pod", "notebook")
    status_when(api, lambda status: status["reason"] == "Starting")
    assert succeed(api, 2)["history"] == []


def test_all_workers_get_one_model_and_unfit_nodes_are_explained(api, control_plane, operator):
    product = "nvidia.com/gpu.product"
    control_plane.add_node("a100", labels={product: "NVIDIA-A100-SXM4-80GB"})
    control_plane.add_node("h100-1")
    control_plane.add_node("h100-2", spec={"unschedulable": True})
    control_plane.add_node("h100-3", spec={"taints": [{"key": "team", "value": "x", "effect": "NoSchedule"}]})
    api.apply(
        plain_job(workers=2, gpusPerWorker=8, accelerators=[{"vendor": "cuda", "models": ["a100", "h100"]}])
    )
    message = message_of(api, "Scheduled", "InsufficientGPUs", containing="they differ in model")
    assert "1 node: cordoned" in message
    assert "1 node: taint team is not tolerated" in message
    api.patch("Node", "h100-2", {"spec": {"unschedulable": False}})
    assert nodes_of(bound_pods(api, 2)) == ["h100-1", "h100-2"]


def test_with_no_node_at_all_the_demand_still_shows_and_only_the_right_model_serves_it(
    api, control_plane, operator
):
    api.apply(plain_job(accelerators=[{"vendor": "CUDA", "models": ["L4"]}]))
    message_of(api, "Scheduled", "NoMatchingNodes", containing="no node offers nvidia.com/gpu")
    wait_for(lambda: pods_of(api))
    control_plane.add_node("l40s", labels={"nvidia.com/gpu.product": "NVIDIA-L40S"})
    message_of(api, "Scheduled", "NoMatchingNodes", containing="1 node: model is NVIDIA-L40S")
    control_plane.add_node("l4", labels={"nvidia.com/gpu.product": "NVIDIA-L4"})
    assert nodes_of(bound_pods(api, 1)) == ["l4"]


def test_kueue_keeps_its_edits_and_its_eviction_is_free(api, control_plane, operator):
    control_plane.add_node("spot", labels={"flavor": "spot"})
    api.apply(
        plain_job(labels={"kueue.x-k8s.io/queue-name": "research"}, maxRunTime="1h", scheduleTimeout="1s")
    )
    message_of(api, "Scheduled", "Queued", containing="queue research")
    job = api.wait("Job", "job-1")
    assert job["spec"]["suspend"] and job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "research"

    def admit():
        pod = {"spec": {"nodeSelector": {"flavor": "spot"}}}
        api.patch("Job", "job-1", {"spec": {"suspend": False, "template": pod}})

    admit()
    run(api)
    api.patch("Job", "job-1", {"spec": {"suspend": True}})
    api.wait("Job", "job-1", lambda job: not job["status"].get("active"))
    api.patch("Job", "job-1", {"status": {"startTime": None}}, "status")
    api.patch("Job", "job-1", {"spec": {"template": {"spec": {"nodeSelector": None}}}})
    message_of(api, "Scheduled", "Queued")
    api.wait(
        "Job",
        "job-1",
        lambda job: job["spec"]["template"]["metadata"]["annotations"]["trainwarden.dev/attempt"] == "2",
    )
    admit()
    status = succeed(api)
    assert [(entry["reason"], entry["charged"]) for entry in status["history"]] == [("Disrupted", False)]
    after = api.get("Job", "job-1")
    assert after["metadata"]["uid"] == job["metadata"]["uid"]
    assert after["spec"]["template"]["spec"]["nodeSelector"] == {"flavor": "spot"}


def test_volume_faults_show_with_their_cause(api, control_plane, operator):
    for node in ("n1", "n2"):
        control_plane.add_node(node)
    api.apply(plain_job(workers=2, gpusPerWorker=8, data=[{"claimName": "corpus", "mountPath": "/data"}]))
    message_of(api, "Scheduled", "ClaimMissing", containing="corpus does not exist")
    api.apply(claim("corpus", "ReadWriteOnce"))
    message_of(api, "Scheduled", "VolumeNotShareable", containing="corpus is ReadWriteOnce")
    holds(lambda: api.list("Job"), lambda jobs: not jobs, seconds=0.5)
    api.patch("TrainingJob", "job", {"spec": {"gpusPerWorker": 4}})
    message_of(api, "Scheduled", "ClaimNotBound", containing="no storage class")
    serve_claim(api, "corpus", "ReadWriteOnce")
    assert len(set(nodes_of(bound_pods(api, 2)))) == 1
    message_of(api, "Scheduled", "Scheduled", containing="They share a node")


def test_quota_and_pod_security_refusals_show_with_their_cause(api, control_plane, operator):
    control_plane.add_node("n1")
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpus"}}
    api.apply({**quota, "spec": {"hard": {"requests.nvidia.com/gpu": "1"}}})
    api.wait("ResourceQuota", "gpus", lambda quota: quota["status"]["used"])
    api.apply(plain_job("greedy", gpusPerWorker=2))
    message_of(api, "Scheduled", "QuotaExceeded", "greedy", "exceeded quota: gpus")

    api.patch(
        "Namespace",
        api.namespace,
        {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}},
    )
    api.apply(plain_job(collector={"enabled": True}))
    message = message_of(api, "Scheduled", "PodSecurityViolation", containing='container "trainer"')
    assert "collector" not in message
    restricted = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    pod = {"containers": [{"name": "trainer", "securityContext": restricted}]}
    api.apply(plain_job(collector={"enabled": True}, pod=pod))
    bound_pods(api, 1)
