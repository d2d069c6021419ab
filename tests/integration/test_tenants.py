"""What someone with only the edit role in one namespace can make of a TrainingJob."""

import itertools
import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from dev.cluster.api import ApiError
from dev.cluster.monitoring import Prometheus
from dev.host.waiting import wait_for
from tests.support.collectors import OK, Collectors, is_open
from tests.support.jobs import bound_pods, message_of, name_of, reasons, status_when, training_job
from tests.support.monitor.objects import monitor, pod, pod_spec, wait_action
from tests.support.workers import end, plain_job, run, set_trainer
from trainwarden.api.job_spec import MAX_TEMPLATE_VALUES, MAX_WORKERS
from trainwarden.protocol.state import WorkerState

# Means something to a terminal, a log, a URL, PromQL, a format string and the metrics format.
ODD = '\x1b[2J\u202e"} 1\nERROR forged\r../%2e?a=b#{0}%s\\'


def editor_of(api):
    binding = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": {"name": "tenant"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"},
        "subjects": [{"kind": "User", "name": api.namespace}],
    }
    api.apply(binding)
    tenant = api.impersonating(api.namespace)
    wait_for(lambda: not refusal(tenant.create, training_job(), dryRun="All"), what="the role to take effect")
    return tenant


def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except ApiError as error:
        return str(error)
    return ""


@pytest.fixture
def tenant(api, operator_kubeconfig):
    """The chart's roles come with `operator_kubeconfig`."""
    return editor_of(api)


@pytest.fixture
def neighbour(api, operator_kubeconfig):
    other = api.within(f"{api.namespace}-next-door")
    other.ensure_namespace()
    other.wait("ServiceAccount", "default")
    yield editor_of(other)
    for kind in ("TrainingJob", "Job"):
        for obj in other.list(kind):
            other.patch(kind, name_of(obj), {"metadata": {"finalizers": None}})
            other.delete(kind, name_of(obj))
    other.delete("Namespace", other.namespace)


@pytest.fixture
def node(control_plane):
    return control_plane.add_node("n1", gpus=32)


def samples(operator):
    text = operator.metrics()
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def test_the_role_ends_at_the_namespace_the_spec_and_the_limits(tenant):
    assert tenant.create(training_job() | {"status": {"attempt": 9}})["status"] == {"observedGeneration": -1}
    for forbidden in (
        refusal(tenant.patch, "TrainingJob", "job", {"status": {"phase": "Succeeded"}}, "status"),
        refusal(tenant.within("default").create, training_job()),
        refusal(tenant.create, monitor("http://127.0.0.1:1")),
        refusal(tenant.list, "GPUMonitor"),
    ):
        assert forbidden.startswith("403")

    def refusal_of(**spec):
        return refusal(tenant.create, training_job("other", **spec), dryRun="All")

    assert "spec.dependsOn[0]" in refusal_of(dependsOn=["default/job"])
    assert "spec.data[0].fromJob" in refusal_of(data=[{"fromJob": "../default/job", "mountPath": "/a"}])
    for field, limit, spec_of in (
        ("workers", MAX_WORKERS, lambda size: {"workers": size}),
        ("env", 256, lambda size: {"env": [{"name": f"V{number}"} for number in range(size)]}),
        ("args[0]", 131072, lambda size: {"args": ["x" * size]}),
        ("stall.logPattern", 512, lambda size: {"stall": {"logPattern": "x" * size}}),
    ):
        assert refusal_of(**spec_of(limit)) == ""
        said = refusal_of(**spec_of(limit + 1))
        assert f"spec.{field}" in said and str(limit) in said


def test_a_spec_too_large_to_read_is_refused_and_stops_no_other_job(
    api, node, operator, tenant, neighbour, tmp_path
):
    def create(name, value):
        # As text, and through kubectl: this process can follow such JSON no better than the operator.
        path = tmp_path / f"{name}.json"
        path.write_text(json.dumps(plain_job(name, pod={"tolerations": "VALUE"})).replace('"VALUE"', value))
        neighbour.kubectl("create", f"--filename={path}")

    def said(name):
        return wait_for(lambda: neighbour.events(name))[0]["message"]

    depth = 10_000 - 4  # the most that the API server stores, counted from the top of the object
    create("wide", json.dumps([{}] * MAX_TEMPLATE_VALUES))
    create("deep", "[" * depth + "]" * depth)
    try:
        assert said("wide") == f"spec.template.spec: must hold at most {MAX_TEMPLATE_VALUES} values"
        assert said("deep") == "spec.template.spec: must be nested at most 32 deep"
        assert "deep" in neighbour.plugin("status")
        operator.stop()
        operator.start()  # now it comes in a list
        tenant.create(plain_job())
        bound_pods(api, 1)
    finally:
        path = f"/apis/trainwarden.dev/v1alpha1/namespaces/{neighbour.namespace}/trainingjobs/deep"
        neighbour.kubectl("delete", f"--raw={path}")


def test_text_stays_text_and_a_neighbour_that_names_our_uids_is_not_believed(
    api, node, operator, tenant, neighbour
):
    job = tenant.create(plain_job(runID="first"))
    tenant.create(plain_job("witness"))
    neighbour.create(plain_job("waiter", dependsOn=["job"]))
    (ours,), (witness,) = bound_pods(api, 1), bound_pods(api, 1, "witness")

    owner = {field: job[field] for field in ("apiVersion", "kind")} | {"name": "job", "controller": True}
    metadata = {
        "name": "job-7",
        "labels": api.get("Job", "job-1")["metadata"]["labels"],
        "ownerReferences": [owner | {"uid": job["metadata"]["uid"]}],
        "finalizers": ["example.com/stay"],
    }
    spec = {"suspend": True, "template": {"spec": pod_spec(restartPolicy="Never")}}
    neighbour.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
    # Events come in order, so the operator has seen the first when it reports the second.
    for author, about in ((neighbour, ours), (tenant, witness)):
        subject = {"namespace": author.namespace, "name": name_of(about), "uid": about["metadata"]["uid"]}
        event = {"type": "Warning", "reason": "FailedMount", "message": ODD, "involvedObject": subject}
        author.create({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "complaint"}, **event})
    message_of(api, "Progressing", "MountFailed", "witness", containing="../%2e?a=b#{0}%s\\")
    tenant.patch("TrainingJob", "job", {"spec": {"runID": "first", "maxRunTime": "1h"}})
    assert status_when(api, lambda status: status["observedGeneration"] == 2)["reason"] == "Starting"

    run(api)
    set_trainer(api, ours, "Failed", {"terminated": {"exitCode": 1, "message": ODD * 50}})
    run(api, of_job="job-2")
    tenant.patch("TrainingJob", "job", {"spec": {"runID": ODD}})
    end(api, run(api, of_job="job-3")[0])
    status = status_when(api, lambda status: status["phase"] == "Succeeded")
    assert (reasons(status), status["runID"]) == (["Crashed", "Requested"], ODD)
    message_of(neighbour, "Scheduled", "DependencyMissing", "waiter")

    events = [event for event in api.events() if event["source"].get("component") == "trainwarden"]
    witnessed = api.get("TrainingJob", "witness")["status"]["conditions"]
    shown = [each["message"] for each in (*events, *status["history"], *status["conditions"], *witnessed)]
    assert sum("forged" in message for message in shown) >= 5
    assert all(message.replace("\n", "").isprintable() and len(message) <= 2048 for message in shown)
    assert "forged" in operator.log() and "\nERROR forged" not in operator.log()
    assert {sample.labels.get("trainingjob") for sample in samples(operator)} == {
        None,
        "job",
        "witness",
        "waiter",
    }


def test_a_slow_huge_or_redirecting_collector_costs_another_job_nothing(api, node, operator, tenant):
    held, followed, floods, overlaps = [], [], [], []

    def slow(connection, _):
        connection.settimeout(None)
        held.append(connection)
        connection.sendall(OK + b"{")
        connection.recv(1)

    def huge(connection, _):
        floods.append(False)  # True once it has all been taken
        connection.sendall(OK)
        for _ in range(256):
            connection.sendall(b" " * 2**20)
        floods.append(True)

    def redirecting(connection, _):
        connection.sendall(f"HTTP/1.1 302 Found\r\nLocation: http://{elsewhere}:9478/\r\n\r\n".encode())

    def garbled(connection, uid):
        connection.sendall(OK + json.dumps({"version": 1, "pod_uid": uid, "exit_code": ODD}).encode())

    def sound(connection, uid):
        overlaps.append(any(map(is_open, held)))
        state = WorkerState(uid, attempt=1, age=9, steps=7, step=7, first_step_age=5, has_signal=True)
        connection.sendall(OK + state.encode())

    numbers = itertools.count()

    def look_at_all():
        for name in answers:
            note = {"trainwarden.dev/note": str(next(numbers))}
            tenant.patch("TrainingJob", name, {"metadata": {"annotations": note}})

    unsound = slow, huge, redirecting, garbled
    answers = {answer.__name__: answer for answer in (*unsound, sound)}
    with Collectors(api) as collectors:
        elsewhere = collectors.listen(followed.append)
        for name in answers:
            tenant.create(plain_job(name, collector=None))
        for name, answer in answers.items():
            collectors.run(name, answer)
        wait_for(look_at_all, lambda _: any(overlaps), what="an answer while the slow one is awaited")
        assert (
            status_when(api, lambda status: status["reason"] == "Advancing", "sound")["progress"]["step"] == 7
        )
        for answer in unsound:
            status_when(api, lambda status: status["current"]["silenceTime"], answer.__name__)
    assert floods and not any(floods) and not followed
    assert {job["status"]["attempt"] for job in api.list("TrainingJob")} == {1}


@pytest.mark.long
def test_a_monitor_sends_no_tenants_text_and_takes_no_pod_for_a_worker_by_its_labels(
    api, node, operator, tenant, gpus, tmp_path
):
    gpus.set("n1", utilization=0)
    tenant.create(plain_job("tenants-job", runID=ODD, stall={"logPattern": "tenants-pattern"}))
    (worker,) = run(api, name="tenants-job")
    labels = {key: value for key, value in worker["metadata"]["labels"].items() if "controller" not in key}
    tenant.create(pod("tenants-decoy", 1, {"labels": labels}, nodeName="n1"))
    api.patch("Pod", "tenants-decoy", {"status": {"phase": "Running"}}, "status")

    with Prometheus(tmp_path, [gpus.scrape_config], query_log=tmp_path / "queries") as prometheus:
        api.apply(monitor(prometheus.url, reclaim={"after": "4s", "warnBefore": "2s"}))
        assert "tenants-decoy has not used its GPUs" in wait_action(api, "GPUsIdle")
        holders = {
            sample.labels["workload_pod"]: sample.labels["trainingjob"]
            for sample in samples(operator)
            if sample.name == "trainwarden_gpu_utilization_ratio"
        }
    assert holders == {name_of(worker): "tenants-job", "tenants-decoy": "", "": ""}
    queries = (tmp_path / "queries").read_text()
    assert "DCGM_FI_DEV_GPU_UTIL" in queries
    assert "tenants" not in queries and api.namespace not in queries
