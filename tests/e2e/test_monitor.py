"""GPUMonitors acting on real pods. Only the GPUs' readings and the power switch are stand-ins."""

import itertools
import uuid

import pytest

from dev.cluster.api import condition
from dev.host.waiting import holds, wait_for
from dev.toolchain.images import BASE
from tests.support.monitor.objects import (
    asked,
    budget,
    mark,
    monitor,
    pod,
    pool_monitor,
    prefers,
    untouched,
    wait_action,
    wait_condition,
    wait_state,
    workload,
)


def sleeper(name, **spec):
    """A job that gives no sign of progress of its own."""
    return {
        "apiVersion": "trainwarden.dev/v1alpha1",
        "kind": "TrainingJob",
        "metadata": {"name": name},
        "spec": {"image": BASE, "command": ["sleep", "3600"], "accelerators": [{"vendor": "CUDA"}], **spec},
    }


def history(job):
    return job["status"].get("history", [])


def running(api, labels):
    def probe():
        pods = api.list("Pod", labels=labels, fields="status.phase=Running")
        return [each for each in pods if "deletionTimestamp" not in each["metadata"]]

    return wait_for(probe)[0]


def test_a_drain_honours_a_budget_and_then_moves_the_pod(api, cluster, operator, prometheus, power):
    node = cluster.rocm.name
    api.apply(workload("Deployment", "web", affinity=prefers(node)))
    first = running(api, "app=web")
    assert first["spec"]["nodeName"] == node
    api.apply(budget("web"))
    urls, selector = map(cluster.expose, (prometheus.url, power.url)), {"kubernetes.io/hostname": node}
    api.apply(pool_monitor(*urls, selector=selector))

    wait_state(api, node, "Draining", "disruption budget web")
    assert running(api, "app=web")["metadata"]["uid"] == first["metadata"]["uid"]
    assert not power.calls

    api.delete("PodDisruptionBudget", "web")
    wait_action(api, "PoweredOff")
    assert api.get("Pod", first["metadata"]["name"]) is None
    assert running(api, "app=web")["spec"]["nodeName"] == cluster.cuda.name

    api.apply(pod("waiter", 1, resource="amd.com/gpu"))  # before the node is seen to be down
    api.wait("Pod", "waiter", lambda obj: obj["status"]["phase"] == "Running", timeout=120)
    assert asked(power) == [("PowerOff", node), ("PowerOn", node)]
    assert untouched(api.get("Node", node)), mark(api.get("Node", node))


def test_idle_gpus_are_reclaimed_and_a_job_on_them_is_restarted(api, cluster, operator, prometheus, gpus):
    api.apply(pod("jupyter", 1))
    api.apply(pod("kept", 1, {"annotations": {"trainwarden.dev/keep": "true"}}))
    api.apply(pod("working", 1, resource="amd.com/gpu"))
    api.apply(workload("Deployment", "model", 1, replicas=2))
    api.apply(sleeper("silent", stall={"timeout": "8s"}))
    api.apply(sleeper("patient"))
    api.apply(
        monitor(
            cluster.expose(prometheus.url), reclaim={"after": "6s", "warnBefore": "3s", "action": "Release"}
        )
    )
    patient = running(api, "trainwarden.dev/job=patient")["metadata"]["name"]
    api.wait("TrainingJob", "silent", lambda job: job["status"].get("phase") == "Running")
    wait_state(api, cluster.cuda.name, "Busy", "was used")
    holds(lambda: api.get("TrainingJob", "silent"), lambda job: not history(job), seconds=10)
    gpus.set(cluster.cuda.name, utilization=0)

    wait_for(lambda: api.get("Pod", "jupyter") is None)
    api.wait("Deployment", "model", lambda obj: obj["spec"]["replicas"] == 0)
    said = wait_for(
        lambda: {event["reason"]: event["message"] for event in api.events("model")},
        lambda events: "GPUsReleased" in events,
    )
    assert "will be scaled to zero" in said["GPUsIdle"]
    assert f"kubectl scale -n {api.namespace} deployment/model --replicas=2" in said["GPUsReleased"]

    ended = history(api.wait("TrainingJob", "silent", history))[0]
    assert ended["reason"] == "Stalled"
    assert "idle" in ended["message"]
    for name in ("kept", "working", patient):
        assert "deletionTimestamp" not in api.get("Pod", name)["metadata"]


@pytest.mark.long
def test_queried_progress_keeps_a_job_alive_and_an_outage_stalls_none(
    api, cluster, operator, pushgateway, prometheus
):
    steps = itertools.count()

    def job():
        return api.get("TrainingJob", "pushing")

    def step():
        pushgateway.push(
            "train", f'train_step{{namespace="{api.namespace}",trainingjob="pushing"}} {next(steps)}'
        )
        return job()

    queries = {"progress": "max by (namespace, trainingjob) (train_step)"}
    api.apply(monitor(cluster.expose(prometheus.url), queries=queries))
    wait_condition(api, "MetricsAvailable", "Reading")
    api.apply(sleeper("pushing", stall={"timeout": "8s"}))
    wait_for(step, lambda obj: condition(obj, "Progressing").get("status") == "True")
    holds(step, lambda obj: not history(obj), seconds=16)

    prometheus.stop()
    api.wait("TrainingJob", "pushing", lambda obj: condition(obj, "Progressing")["status"] == "Unknown")
    holds(job, lambda obj: not history(obj), seconds=16)

    prometheus.start()  # and now the job is seen to be silent
    assert history(api.wait("TrainingJob", "pushing", history))[0]["reason"] == "Stalled"


def test_a_hardware_fault_ends_the_attempt_and_its_node_is_avoided(
    api, cluster, operator, pushgateway, prometheus
):
    node = cluster.cuda.name

    def report_xid(code):
        gpu = f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{node}/0')}"
        pushgateway.push("xid", f'DCGM_FI_DEV_XID_ERRORS{{UUID="{gpu}",Hostname="{node}"}} {code}')
        wait_for(lambda: prometheus.query(f"DCGM_FI_DEV_XID_ERRORS == {code}"))

    def job():
        return api.get("TrainingJob", "unlucky")

    report_xid(48)  # left over from earlier
    api.apply(monitor(cluster.expose(prometheus.url)))
    api.apply(
        sleeper("unlucky", accelerators=[{"vendor": "CUDA"}, {"vendor": "ROCm"}], vendorPolicy="Portable")
    )
    assert running(api, "trainwarden.dev/job=unlucky")["spec"]["nodeName"] == node
    wait_state(api, node, "Busy", "was used")
    report_xid(13)  # the application's own
    holds(job, lambda obj: not history(obj), seconds=3)

    report_xid(79)
    ended = history(api.wait("TrainingJob", "unlucky", history))[0]
    assert (ended["reason"], ended["node"]) == ("GPUFault", node)
    assert "XID 79" in ended["message"]
    wait_for(lambda: running(api, "trainwarden.dev/job=unlucky")["spec"]["nodeName"] == cluster.rocm.name)
    assert job()["status"].get("restarts", 0) == 0

    assert "XID 79" in wait_action(api, "GPUFault")
    report_xid(0)  # after a reset
    api.wait("GPUMonitor", "gpus", lambda obj: not obj["status"]["faults"])
