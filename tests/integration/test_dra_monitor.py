"""GPUMonitors over DRA nodes that have no kubelet: idleness, faults, reclaim and pools."""

import time

import pytest

from dev.fakes.dra_devices import AMD, amd_gpus, gpu_uuid, mig_devices, nvidia_gpus, nvlink_channels
from dev.fakes.hardware import PowerWebhook
from dev.host.waiting import holds, wait_for
from tests.support.dra import (
    allow_admin_access,
    claim_spec,
    claiming_pod,
    dra_object,
    mark_running,
    with_claim,
)
from tests.support.jobs import bound_pods, name_of, status_when
from tests.support.monitor.objects import (
    POOL,
    asked,
    mark,
    monitor,
    node_report,
    pool_monitor,
    untouched,
    wait_action,
    wait_state,
    workload,
)
from tests.support.workers import plain_job, run
from trainwarden.api.base import format_time

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("operator")]

CHANNEL = "compute-domain-default-channel.nvidia.com"
RECLAIM = {"after": "6s", "warnBefore": "3s", "action": "Release"}
with_and_without_pod_labels = pytest.mark.parametrize("labelled", [True, False], ids=["labelled", "bare"])


@pytest.fixture
def power(api):
    """A kubelet that starts deletes its node's slices. The test publishes them again."""

    def switch(node, on):
        if on:
            for each in api.list("ResourceSlice", fields=f"spec.nodeName={node}"):
                api.delete("ResourceSlice", name_of(each))
        ready = {"type": "Ready", "status": str(on), "lastTransitionTime": format_time(time.time())}
        api.patch("Node", node, {"status": {"conditions": [ready]}}, "status")

    with PowerWebhook(switch) as webhook:
        yield webhook


def hold(api, name, *request, **options):
    claiming_pod(api, name, *request, **options)
    mark_running(api, name)


def run_exporter(api, node):
    """As the GPU Operator does: a DaemonSet with admin access to every GPU."""
    allow_admin_access(api)
    api.apply(dra_object("ResourceClaimTemplate", "admin", {"spec": claim_spec(None, adminAccess=True)}))
    daemons = workload("DaemonSet", "exporter", nodeSelector={"kubernetes.io/hostname": node})
    del daemons["spec"]["replicas"]
    with_claim(daemons["spec"]["template"]["spec"], resourceClaimTemplateName="admin")
    api.apply(daemons)
    mark_running(api, name_of(wait_for(lambda: api.list("Pod", labels="app=exporter"))[0]))


def wait_until_off(api, *nodes):
    for node in nodes:
        api.wait("Node", node, lambda now: mark(now).get("stage") == "Off")


@with_and_without_pod_labels
def test_a_claimed_gpu_is_held_whatever_it_reads(api, control_plane, prometheus, gpus, labelled):
    gpus.labels_claims = labelled
    nodes = {
        "whole": nvidia_gpus(2),
        "amd": amd_gpus(2),
        "mig": mig_devices(0, "3g.40gb", "3g.40gb"),
        "watched": nvidia_gpus(2) + nvlink_channels(),
        "free-mig": mig_devices(0, "3g.40gb", "3g.40gb"),
        "free-partitions": amd_gpus(1, profile="dpx_nps2"),
    }
    for name, devices in nodes.items():
        control_plane.add_dra_node(name, devices)
        gpus.set(name, utilization=0)
    hold(api, "whole", node="whole")
    hold(api, "amd", 1, AMD, node="amd")
    hold(api, "mig", 1, "mig.nvidia.com", node="mig")
    hold(api, "channel", 1, CHANNEL, node="watched")
    run_exporter(api, "watched")
    api.apply(monitor(prometheus.url))

    for name in ("watched", "free-mig", "free-partitions"):
        obj = wait_state(api, name, "Idle")
    assert [node_report(obj, name)["state"] for name in ("whole", "amd", "mig")] == ["Busy"] * 3
    assert (obj["status"]["gpus"]["total"], obj["status"]["gpus"]["allocated"]) == (12, 3)
    api.delete("Pod", "whole")
    wait_state(api, "whole", "Idle")


def test_a_gpu_with_no_readings_makes_its_node_unknown(api, control_plane, prometheus, gpus):
    node = control_plane.add_dra_node("gpus", nvidia_gpus(2))
    api.apply(monitor(prometheus.url))
    wait_state(api, "gpus", "Idle")
    two = gpus._gpus(node)
    gpus._gpus = lambda _: two
    control_plane.publish(node, nvidia_gpus(3), generation=2)
    wait_state(api, "gpus", "Unknown")


@with_and_without_pod_labels
def test_reclaim_frees_only_the_pod_whose_gpus_are_idle(api, control_plane, prometheus, gpus, labelled):
    """The exporter's GPUs are busy while a running pod has them, except those of `lazy`."""
    gpus.labels_claims = labelled
    control_plane.add_dra_node("gpus", nvidia_gpus(4) + nvlink_channels())
    every_gpu = gpus._gpus
    gpus._gpus = lambda node: [gpu._replace(in_use=gpu.in_use and gpu.number > 0) for gpu in every_gpu(node)]
    hold(api, "lazy")
    hold(api, "working")
    hold(api, "channel", 1, CHANNEL)
    hold(api, "admin", None, adminAccess=True)
    api.apply(monitor(prometheus.url, reclaim=RECLAIM))

    wait_for(lambda: api.get("Pod", "lazy") is None)
    assert "lazy" in wait_action(api, "GPUsReleased")
    holds(lambda: sorted(map(name_of, api.list("Pod"))), ["admin", "channel", "working"].__eq__, seconds=4)


def test_reclaim_does_not_guess_whose_amd_gpu_is_the_busy_one(api, control_plane, prometheus, gpus):
    """With no pod label, nothing ties AMD's series to a device."""
    gpus.labels_claims = False
    for name in ("mixed", "idle"):
        control_plane.add_dra_node(name, amd_gpus(2))
    gpus.set("idle", utilization=0)
    every_gpu = gpus._gpus
    gpus._gpus = lambda node: [gpu._replace(number=1 - gpu.number) for gpu in every_gpu(node)]
    hold(api, "working", 1, AMD, node="mixed")
    api.apply(monitor(prometheus.url, reclaim=RECLAIM))
    wait_state(api, "idle", "Idle")
    holds(lambda: api.get("Pod", "working"), seconds=10)


@with_and_without_pod_labels
def test_a_fault_ends_only_the_job_that_has_that_gpu(
    api, control_plane, pushgateway, prometheus, gpus, labelled
):
    gpus.labels_claims = labelled

    def report_xid(code):
        labels = f'UUID="{gpu_uuid("faulty", 1)}",Hostname="faulty"'
        pushgateway.push("xid", f"DCGM_FI_DEV_XID_ERRORS{{{labels}}} {code}")

    control_plane.add_dra_node("faulty", nvidia_gpus(2))
    for name in ("lucky", "unlucky"):
        api.apply(plain_job(name))
        run(api, 1, name)
    run_exporter(api, "faulty")
    control_plane.add_dra_node("sound", nvidia_gpus(2))
    report_xid(0)
    api.apply(monitor(prometheus.url))
    wait_state(api, "sound", "Idle")

    report_xid(79)
    [ended] = status_when(api, lambda status: status["history"], "unlucky")["history"]
    assert (ended["reason"], ended["node"]) == ("GPUFault", "faulty")
    assert bound_pods(api, 1, "unlucky", "unlucky-2")[0]["spec"]["nodeName"] == "sound"
    assert not api.get("TrainingJob", "lucky")["status"].get("history")


def test_a_pool_turns_on_the_node_that_a_claim_can_use(api, control_plane, prometheus, power):
    devices = {"nvidia": nvidia_gpus(2) + nvlink_channels(), "amd": amd_gpus(2)}
    nodes = {name: control_plane.add_dra_node(name, each, POOL) for name, each in devices.items()}
    run_exporter(api, "nvidia")
    api.apply(pool_monitor(prometheus.url, power.url))
    wait_until_off(api, *nodes)

    claiming_pod(api, "too-large", 3, AMD)
    claiming_pod(api, "other-class", 1, "mig.nvidia.com")
    holds(lambda: len(power.calls) == 2, seconds=4)
    claiming_pod(api, "waiter", 2, AMD)
    wait_state(api, "amd", "Starting")
    wait_for(lambda: not api.list("ResourceSlice", fields="spec.nodeName=amd"))
    holds(lambda: api.get("Node", "amd")["spec"].get("unschedulable"), seconds=2)  # it has no driver yet
    control_plane.publish(nodes["amd"], devices["amd"])
    api.wait("Pod", "waiter", lambda now: now["spec"].get("nodeName") == "amd")
    assert asked(power)[2:] == [("PowerOn", "amd")]
    assert untouched(api.get("Node", "amd"))


@pytest.mark.parametrize("slices_stay", [True, False], ids=["slices-stay", "slices-go"])
def test_a_pool_turns_on_the_model_that_a_job_wants(
    api, control_plane, operator, prometheus, power, slices_stay
):
    """A kubelet deletes the slices if their driver stops some time before the power does."""
    devices = {"a10": nvidia_gpus(2, "NVIDIA A10", "23028Mi"), "h100": nvidia_gpus(2)}
    nodes = {name: control_plane.add_dra_node(name, each, POOL) for name, each in devices.items()}
    api.apply(pool_monitor(prometheus.url, power.url))
    wait_until_off(api, *nodes)
    if not slices_stay:
        api.delete_all("ResourceSlice")
    operator.stop()
    operator.start()

    api.apply(plain_job(gpusPerWorker=2, accelerators=[{"vendor": "CUDA", "models": ["H100"]}]))
    wait_for(lambda: asked(power)[2:])
    wait_for(lambda: not api.list("ResourceSlice", fields="spec.nodeName=h100"))
    control_plane.publish(nodes["h100"], devices["h100"])
    assert run(api)[0]["spec"]["nodeName"] == "h100"
    assert asked(power)[2:] == [("PowerOn", "h100")]
