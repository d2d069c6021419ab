"""A cloud pool of DRA nodes, with stand-ins for GKE and AKS."""

import pytest

from dev.fakes.dra_devices import nvidia_gpus
from dev.host.waiting import holds, wait_for
from tests.integration import test_monitor_clouds
from tests.support.dra import claiming_pod
from tests.support.monitor.objects import POOL, monitor, wait_action

pytestmark = pytest.mark.long

cloud = test_monitor_clouds.cloud


def test_it_shrinks_to_zero_and_grows_for_a_claim_that_its_gpus_suit(api, control_plane, cloud, prometheus):
    withdrawn = {"nvidia.com/gpu": "0"}
    for name in cloud.running():
        node = api.patch(
            "Node", name, {"status": {"capacity": withdrawn, "allocatable": withdrawn}}, "status"
        )
        control_plane.publish(node, nvidia_gpus(8))
    api.apply(monitor(prometheus.url, nodeSelector=POOL, pool={**cloud.settings, "maxNodes": 2}))
    wait_for(lambda: not cloud.running(), timeout=120)
    shape = api.get("GPUMonitor", "gpus")["status"]["nodeShape"]
    assert shape["gpuMemory"] == {"nvidia.com/gpu@NVIDIA H100 80GB HBM3": 81559 * 2**20}

    claiming_pod(api, "too-large", 9)
    holds(lambda: not cloud.created, seconds=3)
    claiming_pod(api, "waiter", 8)
    assert "from 0 to 1 nodes" in wait_action(api, "Growing")
    [new] = wait_for(cloud.running)
    control_plane.publish(api.wait("Node", new), nvidia_gpus(8))
    api.wait("Pod", "waiter", lambda now: now["spec"].get("nodeName") == new)
    assert cloud.created == [new]
