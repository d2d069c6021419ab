"""The stand-in DRA drivers do what they say, with a real kubelet and no operator."""

import pytest

from dev.cluster.api import condition
from dev.fakes.dra_devices import AMD, amd_gpus, nvidia_gpus, nvlink_channels
from dev.host.waiting import wait_for
from tests.support.dra import claim_of, claiming_pod, devices_of

pytestmark = pytest.mark.long


def run_with_claim(api, name, *request):
    claiming_pod(api, name, *request)
    return api.wait("Pod", name, lambda pod: pod["status"]["phase"] == "Running")


def test_the_kubelet_prepares_a_claim_and_unprepares_it(api, cluster, gpus, prometheus):
    node = cluster.cuda
    node.use_dra(nvidia_gpus(2) + nvlink_channels())
    assert "nvidia.com/gpu" not in api.get("Node", node.name)["status"]["allocatable"]
    pod = run_with_claim(api, "gpu")
    channel = run_with_claim(api, "channel", 1, "compute-domain-default-channel.nvidia.com")
    assert node.drivers.prepared() == {claim_of(api, each)["metadata"]["uid"] for each in (pod, channel)}

    def busy():
        series = prometheus.query("DCGM_FI_DEV_GPU_UTIL == 100")
        return [(each["metric"].get("pod"), each["metric"].get("dra_device_name")) for each in series]

    wait_for(busy, [("gpu", *devices_of(api, pod))].__eq__)
    gpus.labels_claims = False
    wait_for(busy, [(None, None)].__eq__)

    api.delete_all("Pod")
    wait_for(node.drivers.prepared, lambda claims: not claims)
    node.reset()
    assert api.list("ResourceSlice") == []
    assert api.get("Node", node.name)["status"]["allocatable"]["nvidia.com/gpu"] == "32"


def test_a_node_keeps_its_slices_while_off_and_gets_new_ones_when_it_boots(api, cluster):
    node = cluster.rocm
    node.use_dra(amd_gpus(2))
    [before] = api.list("ResourceSlice")
    node.stop()
    api.wait("Node", node.name, lambda now: condition(now, "Ready")["status"] == "Unknown", 120)
    assert api.list("ResourceSlice") == [before]

    node.start()
    wait_for(lambda: api.list("ResourceSlice")[0]["metadata"]["uid"] != before["metadata"]["uid"])
    assert devices_of(api, run_with_claim(api, "after", 2, AMD)) == ["gpu-0-128", "gpu-8-136"]
    assert "amd.com/gpu" not in api.get("Node", node.name)["status"]["allocatable"]
