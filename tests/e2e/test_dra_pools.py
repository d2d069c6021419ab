"""A pool with a DRA node that really stops and starts. Its driver and its GPUs' readings are stand-ins."""

import pytest

from dev.fakes.dra_devices import AMD, NVIDIA, amd_gpus, nvidia_gpus
from dev.host.waiting import holds
from dev.toolchain.images import BASE
from tests.support.dra import claiming_pod, devices_of
from tests.support.jobs import in_phase, training_job
from tests.support.monitor.objects import asked, mark, pool_monitor, untouched, wait_state

pytestmark = pytest.mark.long

LONGER_THAN_A_REMOVAL = 15


@pytest.fixture
def pool(api, cluster, operator, prometheus, power):
    """Its node is not the one with the operator, which has no GPUs here."""
    cluster.cuda.advertise(None)
    urls = map(cluster.expose, (prometheus.url, power.url))
    return pool_monitor(*urls, selector={"kubernetes.io/hostname": cluster.rocm.name})


def goes_off(api, node):
    api.wait("Node", node.name, lambda now: mark(now).get("stage") == "Off", timeout=120)
    assert not node.on


def test_an_idle_node_goes_off_and_comes_back_for_a_job_and_for_a_plain_pod(api, cluster, pool, power):
    node = cluster.rocm
    node.use_dra(amd_gpus(2))
    api.apply(pool)
    goes_off(api, node)

    accelerators = [{"vendor": "ROCm", "models": ["MI300X"]}]
    api.apply(training_job(image=BASE, command=["true"], gpusPerWorker=2, accelerators=accelerators))
    assert in_phase(api, "Succeeded", timeout=180)["attempt"] == 1
    goes_off(api, node)

    claiming_pod(api, "waiter", 2, AMD)
    waiter = api.wait("Pod", "waiter", lambda now: now["status"]["phase"] == "Running", timeout=180)
    assert devices_of(api, waiter) == ["gpu-0-128", "gpu-8-136"]
    assert asked(power) == [("PowerOff", node.name), ("PowerOn", node.name)] * 2
    assert untouched(api.get("Node", node.name))


@pytest.mark.parametrize("labelled", [True, False], ids=["labelled", "bare"])
def test_a_node_with_a_claimed_gpu_stays_on(api, cluster, pool, gpus, power, labelled):
    """The GPU reads 0%, and the pod is marked safe to evict: only its claim keeps the node on."""
    node = cluster.rocm
    node.use_dra(nvidia_gpus(2))
    gpus.labels_claims = labelled
    gpus.set(node.name, utilization=0)
    safe = {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}}
    claiming_pod(api, "holder", 1, NVIDIA, metadata=safe)
    api.wait("Pod", "holder", lambda now: now["status"]["phase"] == "Running")
    api.apply(pool)
    wait_state(api, node.name, "Busy", "holder")
    holds(lambda: api.get("Node", node.name), untouched, seconds=LONGER_THAN_A_REMOVAL)
    assert not power.calls

    api.delete("Pod", "holder")
    goes_off(api, node)
