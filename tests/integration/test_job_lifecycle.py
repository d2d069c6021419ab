"""The life of a TrainingJob against the real API server and Job controller."""

import pytest

from dev.cluster.api import condition
from dev.host.waiting import holds, wait_for
from tests.support.jobs import bound_pods, in_phase, message_of, name_of, pods_of, reasons, status_when
from tests.support.workers import claim, end, plain_job, run, serve_claim, succeed


@pytest.fixture(autouse=True)
def node(control_plane, operator):
    return control_plane.add_node("n1", gpus=32)


def test_crashes_are_restarted_up_to_the_limit_and_a_failed_job_stays_failed(api, operator):
    api.apply(plain_job(workers=2, restarts={"limit": 1}, deletePodsAfter="1h"))
    end(api, run(api, 2)[1], 137, "OOMKilled")
    status = status_when(api, lambda status: status["attempt"] == 2)
    assert (status["restarts"], status["history"][0]["worker"]) == (1, 1)

    pods = run(api, 2, of_job="job-2")
    operator.kill()
    end(api, pods[0], 3)
    api.within("trainwarden").delete("Lease", "trainwarden")
    operator.start()
    status = in_phase(api, "Failed")
    assert (reasons(status), status["restarts"]) == (["OutOfMemory", "Crashed"], 1)
    message_of(api, "Failed", "RestartLimitReached", containing="Worker 0 on n1 exited with code 3")
    # The survivor is stopped, not deleted, so its log stays.
    api.wait("Pod", name_of(pods[1]), lambda pod: pod["spec"]["activeDeadlineSeconds"])

    api.delete("Job", "job-2")
    api.patch("TrainingJob", "job", {"spec": {"restarts": {"limit": 9}, "image": "example.com/train:2"}})
    status = status_when(api, lambda status: status["observedGeneration"] == 2)
    assert (status["phase"], status["attempt"], api.list("Job")) == ("Failed", 2, [])


def test_deleted_children_come_back_and_no_count_is_reset(api):
    api.apply(plain_job())
    end(api, run(api)[0], 1)
    run(api, of_job="job-2")
    service = api.get("Service", "job-workers")
    assert (service["spec"]["clusterIP"], service["spec"]["publishNotReadyAddresses"]) == ("None", True)
    api.delete("Service", "job-workers")
    api.wait("Service", "job-workers", lambda again: again["metadata"]["uid"] != service["metadata"]["uid"])
    api.delete("Job", "job-2")
    status = succeed(api, of_job="job-3")
    assert (reasons(status), status["restarts"]) == (["Crashed", "Disrupted"], 1)


def test_suspend_run_id_and_expiry(api):
    api.apply(plain_job(checkpoints={"size": "1Gi"}, deletePodsAfter="2s", runID="first"))
    serve_claim(api, "job-checkpoints", "ReadWriteOnce")
    run(api)
    api.patch("TrainingJob", "job", {"spec": {"suspend": True}})
    assert reasons(in_phase(api, "Suspended")) == ["Suspended"]
    wait_for(lambda: not api.list("Pod"))
    api.patch("TrainingJob", "job", {"spec": {"suspend": False}})
    assert succeed(api)["restarts"] == 0
    wait_for(lambda: not (api.list("Pod") or api.list("Job") or api.list("Service")))

    api.patch("TrainingJob", "job", {"spec": {"runID": "second"}})
    status_when(api, lambda status: status["runID"] == "second")
    status = succeed(api)
    assert (status["attempt"], status["checkpoints"]) == (3, {"claimName": "job-checkpoints"})

    assert "finalizers" not in api.get("TrainingJob", "job")["metadata"]
    api.delete("TrainingJob", "job")
    wait_for(lambda: not api.list("Job"))
    assert {"ownerReferences", "deletionTimestamp"}.isdisjoint(
        api.get("PersistentVolumeClaim", "job-checkpoints")["metadata"]
    )


def test_a_typo_is_mended_at_once_but_a_bad_edit_harms_no_pod(api):
    api.apply(plain_job(image="example.com/trian:1"))
    bound_pods(api, 1)
    api.patch("TrainingJob", "job", {"spec": {"image": "example.com/train:1"}})
    (pod,) = run(api, of_job="job-2")
    assert pod["spec"]["containers"][0]["image"] == "example.com/train:1"
    api.patch("TrainingJob", "job", {"spec": {"template": {"spec": {"hostNetwrok": True}}}})
    message_of(api, "SpecApplied", "InvalidSpec", containing="hostNetwrok")
    assert [name_of(each) for each in pods_of(api)] == [name_of(pod)]


def test_dependencies_and_inherited_checkpoints(api):
    api.apply(
        plain_job("train", dependsOn=["tokenize"], data=[{"fromJob": "tokenize", "mountPath": "/tokens"}])
    )
    message_of(api, "Scheduled", "DependencyMissing", "train", "tokenize")
    api.apply(plain_job("tokenize", dependsOn=["train"]))
    message_of(api, "Scheduled", "DependencyCycle", "train", "train -> tokenize -> train")
    api.apply(claim("tokens"))
    serve_claim(api, "tokens")
    api.apply(plain_job("tokenize", checkpoints={"claimName": "tokens"}, restarts={"fatalExitCodes": [2]}))
    message_of(api, "Scheduled", "WaitingForDependency", "train")
    end(api, run(api, name="tokenize")[0], 2)
    message_of(api, "Failed", "FatalExitCode", "tokenize")
    message_of(api, "Scheduled", "DependencyFailed", "train")
    api.patch("TrainingJob", "tokenize", {"spec": {"runID": "again"}})
    status_when(api, lambda status: status["runID"] == "again", "tokenize")
    succeed(api, name="tokenize", of_job="tokenize-2")
    (pod,) = bound_pods(api, 1, "train")
    assert {"claimName": "tokens", "readOnly": True} in [
        v.get("persistentVolumeClaim") for v in pod["spec"]["volumes"]
    ]


def test_any_name_works_and_broken_jobs_hold_up_no_other(api):
    stranger = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "taken-workers"}}
    stranger = api.apply({**stranger, "spec": {"ports": [{"port": 80}]}})
    api.apply(plain_job("taken"))
    api.apply(claim("theirs-checkpoints"))
    api.apply(plain_job("theirs", checkpoints={"size": "1Gi"}))
    api.apply(plain_job("misspelt", pod={"containers": [{"name": "trainer", "imagePullPolcy": "Always"}]}))
    api.apply(plain_job("shapeless", pod={"containers": "trainer"}))
    api.apply(plain_job("invalid", template=None, env=[{"name": "A", "valueFrom": {"secretRef": {}}}]))
    gigabytes = {"name": "trainer", "resources": {"requests": {"memory": "16GB"}}}
    api.apply(plain_job("gigabytes", pod={"containers": [gigabytes]}))
    names = ["7b.llama", "x" * 253, "x" * 252 + "y", "a" * 45]
    for name in names:
        api.apply(plain_job(name, workers=2))
    for name in names:
        message_of(api, "Scheduled", "Scheduled", name)
    message_of(api, "Scheduled", "NameTaken", "taken", "Service taken-workers exists and is not this job's")
    message_of(api, "Scheduled", "NameTaken", "theirs", "was not made for this job")
    message_of(api, "Scheduled", "InvalidSpec", "misspelt", "imagePullPolcy")
    message_of(api, "Scheduled", "InvalidSpec", "shapeless", "containers must be a list")
    message_of(api, "Scheduled", "CreationRefused", "invalid", "secretRef")
    message_of(api, "Scheduled", "InvalidSpec", "gigabytes", "quantit")
    assert api.get("Service", "taken-workers") == stranger


def test_a_lost_node_does_not_leave_the_job_waiting_on_its_pod(api, control_plane):
    api.apply(plain_job(pod={"terminationGracePeriodSeconds": 600}))
    (pod,) = run(api)
    control_plane.add_node("n2")
    unreachable = {"type": "Ready", "status": "Unknown", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    api.patch("Node", "n1", {"status": {"conditions": [unreachable]}}, "status")
    api.patch(
        "Node",
        "n1",
        {"spec": {"taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]}},
    )
    assert bound_pods(api, 1, of_job="job-2")[0]["spec"]["nodeName"] == "n2"
    status = api.get("TrainingJob", "job")["status"]
    assert (reasons(status), status["restarts"], api.get("Pod", name_of(pod))) == (["NodeLost"], 0, None)


def test_max_run_time_fires_with_no_event_to_prompt_it(api):
    api.apply(plain_job(maxRunTime="3s"))
    run(api)
    message_of(api, "Failed", "MaxRunTimeExceeded")


def test_a_pod_that_wears_our_labels_is_not_a_worker(api):
    api.apply(plain_job())
    (pod,) = run(api)
    labels = {k: v for k, v in pod["metadata"]["labels"].items() if not k.endswith("controller-uid")}
    spec = {"nodeName": "n1", "restartPolicy": "Never", "containers": [{"name": "trainer", "image": "x"}]}
    end(
        api,
        api.apply(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "decoy", "labels": labels}, "spec": spec}
        ),
        1,
    )
    end(api, pod)
    assert reasons(in_phase(api, "Succeeded")) == []
    assert api.get("Pod", "decoy")


def test_an_idle_operator_writes_nothing_but_its_lease(api):
    api.apply(plain_job("running"))
    api.apply(plain_job("waiting", accelerators=[{"vendor": "ROCm"}]))
    run(api, name="running")
    message_of(api, "Progressing", "NoProgressSignal", "running")
    status_when(api, lambda status: status["placement"]["refusedTime"], "waiting")

    def versions():
        objects = [obj for kind in ("TrainingJob", "Service", "Node") for obj in api.list(kind)]
        ours = [event for event in api.events() if event["source"].get("component") == "trainwarden"]
        return [obj["metadata"]["resourceVersion"] for obj in objects + ours]

    before, lease = versions(), api.within("trainwarden").get("Lease", "trainwarden")
    holds(versions, lambda now: now == before, seconds=4)
    api.within("trainwarden").wait("Lease", "trainwarden", lambda now: now != lease)
    assert condition(api.get("TrainingJob", "running"), "Complete")["status"] == "False"
