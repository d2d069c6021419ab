"""Validation, credentials, metrics and reclaim, with a real API server and Prometheus."""

import re
import socket

import pytest

from dev.cluster.api import ApiError, condition
from dev.host.waiting import wait_for
from tests.support.monitor.objects import (
    NOTEBOOKS,
    POOL,
    budget,
    monitor,
    pod,
    pod_spec,
    wait_action,
    wait_condition,
    wait_state,
    workload,
)

URL = "http://127.0.0.1:1"
WEBHOOK = {"webhook": {"url": URL}}
KEY = {"name": "login", "key": "token"}
BAD_SPECS = [
    ({"pool": WEBHOOK}, "nodeSelector is required with pool"),
    ({"pool": WEBHOOK, "nodeSelector": {}}, "nodeSelector is required with pool"),
    ({"pool": {}, "nodeSelector": POOL}, "set exactly one of webhook"),
    ({"pool": {**WEBHOOK, "minNodes": 2, "maxNodes": 1}, "nodeSelector": POOL}, "minNodes must not exceed"),
    ({"pool": {**WEBHOOK, "nodeTemplate": {"vendor": "cpu", "gpus": 1}}, "nodeSelector": POOL}, "GPU vendor"),
    ({"interval": "30"}, "spec.interval"),
    ({"idle": {"belowPercent": 0}}, "spec.idle.belowPercent"),
    ({"prometheus": {"url": "prometheus:9090"}}, "spec.prometheus.url"),
    ({"prometheus": {"url": "http://me:secret@127.0.0.1"}}, "spec.prometheus.url"),
    ({"prometheus": {"url": f"{URL}?tenant=a"}}, "no query string"),
    ({"prometheus": {"url": URL, "identity": "Google"}}, "needs an https url"),
    (
        {"prometheus": {"url": URL, "token": KEY, "basicAuth": {"username": KEY, "password": KEY}}},
        "only one of",
    ),
    ({"prometheus": {"url": URL, "headers": {"AUTHORIZATION": "x"}}}, "belong in a Secret"),
    ({"prometheus": {"url": URL, "headers": {"X-Tenant": "a\nb"}}}, "spec.prometheus.headers"),
    ({"prometheus": {"url": URL, "matchers": {'a="b",c': "d"}}}, "Prometheus label names"),
    ({"queries": {"nodeLabel": "a) or (b"}}, "spec.queries.nodeLabel"),
    ({"reclaim": {"action": "Delete"}}, "spec.reclaim.action"),
    (
        {"reclaim": {"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}},
        "need values",
    ),
]


def test_a_bad_spec_is_refused_by_name(api):
    for spec, complaint in BAD_SPECS:
        with pytest.raises(ApiError, match=complaint):
            api.apply(monitor(URL, **spec))


@pytest.mark.long
def test_a_dead_server_holds_up_no_other_monitor(api, control_plane, operator, prometheus):
    control_plane.add_node("idle", "ROCm", gpus=1)
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "login"},
        "stringData": {"token": "s3cr3t"},
    }
    api.apply(secret)  # not in the operator's namespace
    with socket.create_server(("127.0.0.1", 0), backlog=64) as silent:
        for number in range(3):
            url = f"http://127.0.0.1:{silent.getsockname()[1]}"
            api.apply(monitor(url, f"silent-{number}", prometheus={"url": url, "timeout": "1h"}))
        api.apply(monitor(URL, prometheus={"url": prometheus.url, "token": KEY, "staleAfter": "5s"}))
        assert "trainwarden/login" in wait_condition(api, "MetricsAvailable", "NoCredentials")["message"]
        api.within("trainwarden").apply(secret)
        obj = wait_state(api, "idle", "Idle")
        assert condition(api.get("GPUMonitor", "silent-0"), "MetricsAvailable")["status"] == "Unknown"
    api.within("trainwarden").delete("Secret", "login")
    assert "s3cr3t" not in f"{obj}{operator.log()}{api.within('default').events()}"

    def metrics():
        return operator.metrics()

    assert 'trainwarden_node_state{monitor="gpus",node="idle",state="Idle"} 1.0' in metrics()
    assert re.search(r'trainwarden_gpu_power_watts{gpu="0",monitor="gpus",.*node="idle".*} 70.0', metrics())
    api.delete("GPUMonitor", "gpus")
    wait_for(metrics, lambda text: 'monitor="gpus"' not in text)


def test_reclaim_stops_each_kind_in_its_own_way(api, control_plane, operator, prometheus, gpus):
    for name in ("idle", "busy"):
        control_plane.add_node(name, gpus=16)
    gpus.set("idle", utilization=0)
    api.apply(NOTEBOOKS)
    notebook = {"apiVersion": "kubeflow.org/v1", "kind": "Notebook", "metadata": {"name": "lab"}, "spec": {}}
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "Notebook", "name": "lab", "controller": True}
    owner["uid"] = api.apply(notebook)["metadata"]["uid"]
    api.apply(workload("StatefulSet", "lab", 1, metadata={"ownerReferences": [owner]}, nodeName="idle"))
    api.apply(workload("StatefulSet", "store", 1, nodeName="idle"))
    api.apply(
        workload(
            "Deployment",
            "kept",
            1,
            metadata={"annotations": {"trainwarden.dev/keep": "true"}},
            nodeName="idle",
        )
    )
    spread = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "half"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [spread]}}
    api.apply(workload("Deployment", "half", 1, replicas=2, affinity=apart))
    template = {"spec": pod_spec(1, nodeName="idle", restartPolicy="Never")}
    api.apply(
        {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": "batch"},
            "spec": {"template": template},
        }
    )
    api.apply(pod("guarded", 1, {"labels": {"app": "guarded"}}, nodeName="idle"))
    api.apply(budget("guarded"))
    api.apply(workload("Deployment", "served", 1, replicas=2, nodeName="idle"))
    api.apply(budget("served"))
    other = api.within("default")
    other.apply(pod("unselected", 1, nodeName="idle"))
    ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    other.patch("Pod", "unselected", ready, "status")
    for each in wait_for(lambda: api.list("Pod", fields="spec.nodeName!="), lambda pods: len(pods) == 9):
        api.patch("Pod", each["metadata"]["name"], ready, "status")

    selector = {"matchLabels": {"kubernetes.io/metadata.name": api.namespace}}
    reclaim = {"after": "4s", "warnBefore": "2s", "action": "Release", "namespaceSelector": selector}
    api.apply(monitor(prometheus.url, reclaim=reclaim, dryRun=True))
    wait_action(api, "WouldRelease")
    assert api.get("StatefulSet", "store")["spec"]["replicas"] == 1

    api.apply(monitor(prometheus.url, reclaim=reclaim))
    api.wait(
        "Notebook", "lab", lambda obj: "kubeflow-resource-stopped" in obj["metadata"].get("annotations", {})
    )
    api.wait("StatefulSet", "store", lambda obj: obj["spec"]["replicas"] == 0)
    for app in ("guarded", "served"):
        api.wait("GPUMonitor", "gpus", lambda obj, app=app: f"disruption budget {app}" in str(obj["status"]))
    wait_for(
        lambda: api.events("lab"),
        lambda events: any("kubeflow-resource-stopped-" in e["message"] for e in events),
    )
    assert api.get("StatefulSet", "lab")["spec"]["replicas"] == 1  # Kubeflow's to scale
    assert {each["metadata"]["name"]: each["spec"]["replicas"] for each in api.list("Deployment")} == {
        "half": 2,
        "kept": 1,
        "served": 2,
    }
    [worker] = api.list("Pod", labels="job-name=batch")
    assert any("belongs to a Job" in event["message"] for event in api.events(worker["metadata"]["name"]))
    assert not other.events("unselected")
