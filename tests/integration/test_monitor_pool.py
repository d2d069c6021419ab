"""A webhook pool, with a real API server, scheduler and Prometheus, and nodes that have no kubelet."""

import time

import pytest

from dev.cluster.api import condition
from dev.fakes.hardware import PowerWebhook
from dev.host.waiting import holds, wait_for
from tests.support.monitor.objects import (
    POOL,
    asked,
    budget,
    mark,
    node_report,
    pod,
    pool_monitor,
    prefers,
    untouched,
    wait_action,
    wait_condition,
    wait_state,
    workload,
)
from trainwarden.api.base import format_time

LONGER_THAN_A_REMOVAL = 11


@pytest.fixture
def switch(api):
    def switch(node, on):
        ready = {"type": "Ready", "status": str(on), "lastTransitionTime": format_time(time.time())}
        api.patch("Node", node, {"status": {"conditions": [ready]}}, "status")

    return switch


@pytest.fixture
def power(switch):
    with PowerWebhook(switch) as webhook:
        yield webhook


def run(api, name):
    """What a kubelet would report."""
    api.wait("Pod", name, lambda obj: obj["spec"].get("nodeName"))
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return api.patch("Pod", name, {"status": status}, "status")


def wait_stage(api, node, stage):
    return api.wait("Node", node, lambda obj: mark(obj).get("stage") == stage)


def test_an_idle_node_goes_off_and_comes_back_for_a_pod(
    api, control_plane, operator, prometheus, gpus, power
):
    control_plane.add_node("busy", "CUDA", labels=POOL)
    control_plane.add_node("idle", "ROCm", labels=POOL, spec={"providerID": "rack://7"})
    control_plane.add_node("unseen", "CUDA", labels=POOL)
    gpus.hide("unseen")
    api.apply(pod("trainer", 1, nodeName="busy"))
    run(api, "trainer")
    api.apply(pool_monitor(prometheus.url, power.url))

    wait_stage(api, "idle", "Off")
    obj = wait_state(api, "idle", "Off", "bring a node back")
    assert node_report(obj, "busy")["state"] == "Busy"
    assert node_report(obj, "unseen")["state"] == "Unknown"
    assert "no GPU series of this node" in node_report(obj, "unseen")["reason"]
    assert obj["status"]["gpus"] == {"total": 16, "allocated": 1, "busy": 1, "idle": 7, "unknown": 8}
    assert condition(obj, "Ready")["status"] == "True"
    [call] = power.calls
    assert call | {"requestID": ""} == {
        "action": "PowerOff",
        "node": "idle",
        "providerID": "rack://7",
        "monitor": "gpus",
        "requestID": "",
    }

    version = obj["metadata"]["resourceVersion"]
    holds(lambda: api.get("GPUMonitor", "gpus")["metadata"]["resourceVersion"], version.__eq__, seconds=3)
    print(api.kubectl("get", "gpumon"), api.kubectl("describe", "gpumon"))

    api.apply(pod("waiter", 8, resource="amd.com/gpu"))
    api.wait("Pod", "waiter", lambda obj: obj["spec"].get("nodeName") == "idle")
    assert asked(power) == [("PowerOff", "idle"), ("PowerOn", "idle")]
    assert untouched(api.get("Node", "idle"))
    assert f"for pod {api.namespace}/waiter" in wait_action(api, "PoweringOn")


def test_nothing_is_turned_off_without_prometheus(api, control_plane, operator, prometheus, power):
    control_plane.add_node("idle", labels=POOL)
    api.apply(pool_monitor(prometheus.url, power.url))
    wait_stage(api, "idle", "Draining")
    prometheus.stop()

    assert "cannot be reached" in wait_condition(api, "MetricsAvailable", "Unreachable")["message"]
    wait_state(api, "idle", "Unknown", "MetricsAvailable")
    assert "no longer known to be idle" in wait_action(api, "DrainAborted")
    holds(lambda: api.get("Node", "idle"), untouched, seconds=4)
    assert not power.calls


@pytest.mark.parametrize("gpus_asked", [0, pytest.param(1, marks=pytest.mark.long)])
def test_a_pod_that_lands_after_the_cordon_aborts_the_removal(
    api, control_plane, operator, prometheus, power, gpus_asked
):
    control_plane.add_node("idle", labels=POOL)
    api.apply(pool_monitor(prometheus.url, power.url))
    wait_stage(api, "idle", "Draining")
    uid = api.apply(pod("latecomer", gpus_asked, nodeName="idle"))["metadata"]["uid"]

    assert "latecomer" in wait_action(api, "DrainAborted")
    assert untouched(api.get("Node", "idle"))
    assert api.get("Pod", "latecomer")["metadata"]["uid"] == uid
    assert not power.calls


def test_a_kill_at_each_step_removes_one_node_once(api, control_plane, operator, prometheus, power, switch):
    def restart():
        operator.kill()
        for lease in api.within("trainwarden").list("Lease"):  # spares the wait for it to run out
            api.within("trainwarden").delete("Lease", lease["metadata"]["name"])
        operator.start()

    def marked():
        return {node["metadata"]["name"]: mark(node) for node in api.list("Node") if not untouched(node)}

    def wait_one_at(stage):
        return next(
            iter(wait_for(marked, lambda marks: [each["stage"] for each in marks.values()] == [stage]))
        )

    for name in ("one", "two"):
        control_plane.add_node(name, labels=POOL)
    power.status = 500
    api.apply(pool_monitor(prometheus.url, power.url, pool={"minNodes": 1}))

    wait_one_at("Draining")
    restart()
    wait_action(api, "DrainAborted")  # the new process has seen no idleness yet

    victim = wait_one_at("Stopping")
    wait_for(lambda: power.calls)
    operator.kill()
    power.status = 202
    restart()
    assert wait_one_at("Off") == victim
    assert len(power.calls) > 1
    assert {(call["action"], call["node"], call["requestID"]) for call in power.calls} == {
        ("PowerOff", victim, power.calls[0]["requestID"])
    }

    restart()
    survivor = ({"one", "two"} - {victim}).pop()
    wait_state(api, survivor, "Idle", "minimum of 1")
    power.calls.clear()
    power.status = 500
    for name in ("first", "second"):
        api.apply(pod(name, 8))
    wait_for(lambda: power.calls)
    operator.kill()
    power.status = 202
    restart()
    wait_for(marked, lambda marks: not marks)
    assert {(call["action"], call["node"], call["requestID"]) for call in power.calls} == {
        ("PowerOn", victim, power.calls[0]["requestID"])
    }


@pytest.mark.long
def test_a_kill_between_evictions_loses_no_pod(api, control_plane, operator, prometheus, power):
    control_plane.add_node("idle", labels=POOL)
    control_plane.add_node("plain", None)
    api.apply(workload("Deployment", "web", affinity=prefers("idle"), terminationGracePeriodSeconds=600))
    name = run(api, wait_for(lambda: api.list("Pod"))[0]["metadata"]["name"])["metadata"]["name"]
    api.apply(pool_monitor(prometheus.url, power.url))
    api.wait("Pod", name, lambda obj: "deletionTimestamp" in obj["metadata"])
    operator.kill()
    operator.start()

    wait_action(api, "DrainAborted")
    wait_state(api, "idle", "Draining", f"waiting for pod {api.namespace}/{name} to end")
    assert not power.calls
    api.delete("Pod", name, grace=0)
    wait_stage(api, "idle", "Off")
    assert [each["spec"]["nodeName"] for each in api.list("Pod")] == ["plain"]


@pytest.mark.long
def test_a_pod_that_lands_while_the_webhook_fails_is_not_lost(
    api, control_plane, operator, prometheus, power
):
    control_plane.add_node("idle", labels=POOL)
    power.status = 503
    api.apply(pool_monitor(prometheus.url, power.url))
    wait_for(lambda: power.calls)
    api.apply(pod("latecomer", nodeName="idle"))
    calls = len(power.calls)
    power.status = 202

    wait_stage(api, "idle", "Starting")
    wait_for(lambda: power.calls[calls:])
    holds(lambda: asked(power)[calls:], [("PowerOn", "idle")].__eq__, seconds=3)
    assert api.get("Node", "idle")["spec"]["unschedulable"]  # the webhook may yet act on what it refused


@pytest.mark.long
def test_a_refusal_uncordons_and_says_why(api, control_plane, operator, prometheus, power):
    for name in ("one", "two"):
        control_plane.add_node(name, labels=POOL)
    power.status = 401
    api.apply(pool_monitor(prometheus.url, power.url))

    assert "could not be removed" in wait_condition(api, "Ready", "PermissionDenied")["message"]
    holds(lambda: api.list("Node"), lambda nodes: all(map(untouched, nodes)), seconds=LONGER_THAN_A_REMOVAL)
    assert len(power.calls) == 1


def test_what_keeps_a_node_on_is_named(api, control_plane, operator, prometheus, gpus, power):
    control_plane.add_node("loaded", "ROCm", labels=POOL)
    gpus.more["loaded"] = {"gpu_used_vram": 77_581}
    for name, zone in (("zoned", "east"), ("west-1", "west"), ("west-2", "west")):
        is_gpu = name == "zoned"
        control_plane.add_node(
            name, "CUDA" if is_gpu else None, labels={"zone": zone, **(POOL if is_gpu else {})}
        )
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "apart"}}}
    zoned = {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}
    rule = "requiredDuringSchedulingIgnoredDuringExecution"
    affinity = {"podAntiAffinity": {rule: [term]}, "nodeAffinity": {rule: {"nodeSelectorTerms": [zoned]}}}
    api.apply(workload("Deployment", "apart", replicas=2, affinity=affinity))
    control_plane.add_node("master", labels={**POOL, "node-role.kubernetes.io/control-plane": "true"})
    control_plane.add_node("cordoned", labels=POOL, spec={"unschedulable": True})
    control_plane.add_node("claimed", labels={**POOL, "other": "pool"})
    for name in ("bare", "stored", "pinned", "spare"):
        control_plane.add_node(name, labels=POOL)
    api.apply(pod("shell", nodeName="bare"))
    api.apply(workload("Deployment", "web", nodeSelector={"kubernetes.io/hostname": "pinned"}))
    on_node = {
        "matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["stored"]}]
    }
    api.apply(
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": api.namespace},
            "spec": {
                "capacity": {"storage": "1Gi"},
                "accessModes": ["ReadWriteOnce"],
                "local": {"path": "/data"},
                "claimRef": {"namespace": api.namespace, "name": "checkpoints"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
            },
        }
    )
    wait_for(lambda: api.list("Pod", fields="spec.nodeName!="), lambda pods: len(pods) == 4)
    api.apply(pool_monitor(prometheus.url, power.url, "rival", {"other": "pool"}))
    api.apply(pool_monitor(prometheus.url, power.url, dryRun=True))

    for node, why in {
        "master": "control-plane",
        "cordoned": "someone else has cordoned it",
        "claimed": "GPUMonitor rival claims it too",
        "bare": "shell has no controller",
        "stored": f"local volume {api.namespace}",
        "pinned": "has no other node to go to",
        "loaded": "the memory of GPU 0 is in use",
        "zoned": "anti-affinity or a spread constraint",
        "spare": "dry run",
    }.items():
        obj = wait_state(api, node, "Idle", why)
    wait_state(api, "claimed", "Idle", "GPUMonitor gpus claims it too", "rival")
    assert [action["action"] for action in obj["status"]["actions"]] == ["WouldTurnOff"]
    assert not any(map(mark, api.list("Node")))
    assert not power.calls
    api.delete("PersistentVolume", api.namespace)


def test_data_on_a_node_outlives_its_pod_and_the_operator(api, control_plane, operator, prometheus, power):
    for name in ("path", "volume"):
        control_plane.add_node(name, labels=POOL)
    claim = {"namespace": api.namespace, "name": "checkpoints"}
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "claimRef": claim}
    meta = {"name": api.namespace}
    api.apply(
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": meta,
            "spec": spec | {"hostPath": {"path": "/ckpt"}},
        }
    )
    api.apply(pool_monitor(prometheus.url, power.url, dryRun=True))
    wait_condition(api, "Ready", "DryRun")
    sources = {
        "path": {"hostPath": {"path": "/results"}},
        "volume": {"persistentVolumeClaim": {"claimName": "checkpoints"}},
    }
    for node, source in sources.items():
        api.apply(pod(node, nodeName=node, volumes=[{"name": "out", **source}]))
        run(api, node)
        api.delete("Pod", node, grace=0)
        api.wait(
            "Node", node, lambda obj: "trainwarden.dev/local-data" in obj["metadata"].get("annotations", {})
        )
    operator.stop()
    operator.start()
    api.apply(pool_monitor(prometheus.url, power.url, dryRun=False))

    wait_state(api, "volume", "Idle", f"hostPath volume {api.namespace}")
    reason = node_report(wait_state(api, "path", "Idle", "may have written to /results"), "path")["reason"]
    assert not power.calls
    api.kubectl(*reason.partition("run: kubectl ")[2].removesuffix(".").split())
    wait_stage(api, "path", "Off")
    api.apply(pod("tolerant", nodeName="path"))
    api.wait("Node", "path", untouched)
    assert asked(power) == [("PowerOff", "path"), ("PowerOn", "path")]
    api.delete("PersistentVolume", api.namespace)


@pytest.mark.long
def test_a_disruption_budget_is_honoured(api, control_plane, operator, prometheus, power):
    control_plane.add_node("idle", labels=POOL)
    control_plane.add_node("plain", None)
    for app in ("free", "guarded"):
        api.apply(workload("Deployment", app, affinity=prefers("idle")))
    names = [
        each["metadata"]["name"] for each in wait_for(lambda: api.list("Pod"), lambda pods: len(pods) == 2)
    ]
    uids = {run(api, name)["metadata"]["uid"] for name in names}
    api.apply(budget("guarded"))
    api.apply(pool_monitor(prometheus.url, power.url, pool={"drainTimeout": "3s"}))

    assert "disruption budget guarded" in wait_action(api, "DrainAborted")
    assert {each["metadata"]["uid"] for each in api.list("Pod")} == uids
    assert not power.calls


@pytest.mark.long
def test_deleting_the_monitor_strands_no_node(api, control_plane, operator, prometheus, power, switch):
    for name in ("one", "two"):
        control_plane.add_node(name, labels=POOL)
    api.apply(pool_monitor(prometheus.url, power.url))
    off = wait_for(lambda: power.calls)[0]["node"]
    draining = ({"one", "two"} - {off}).pop()
    wait_stage(api, draining, "Draining")
    api.delete("GPUMonitor", "gpus")

    api.wait("Node", draining, untouched)
    node = api.wait("Node", off, lambda obj: mark(obj)["monitor"] == "" and mark(obj)["stage"] == "Off")
    assert f"kubectl uncordon {off}" in mark(node)["note"]
    events = api.within("default").events(off)
    assert (
        f"kubectl uncordon {off}" in [each for each in events if each["reason"] == "LeftOff"][-1]["message"]
    )

    api.apply(pool_monitor(prometheus.url, power.url, "heir", pool={"minNodes": 2}))
    api.wait("Node", off, untouched)
    assert asked(power) == [("PowerOff", off), ("PowerOn", off)]
