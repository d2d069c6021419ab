"""The queue and priorities on DRA nodes, where the scheduler preempts nobody."""

import pytest

from dev.cluster.priorities import priority_class, priority_classes
from dev.fakes.dra_devices import nvidia_gpus
from tests.support.dra import add_dra_node, all_gone, claiming_pod, devices_of, given, refused
from tests.support.fleets import by_name, side_by_side
from tests.support.jobs import bound_pods, message_of, name_of, pods_of, status_when
from tests.support.preemption import (
    go_one_by_one,
    is_gated,
    left_alone,
    preempts,
    running,
    was_preempted_once,
)
from tests.support.workers import end, run, succeed

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("operator")]


def add_nodes(fleet, count):
    for _ in range(count):
        add_dra_node(fleet, nvidia_gpus(8))


def in_order(fleet):
    """Two large jobs never split the devices, and a small one does not pass them."""
    api = fleet.api
    add_nodes(fleet, 2)
    fleet.submit("a-running", gpus=4)
    [first] = run(api, 1, "a-running")
    for name in ("b-large", "c-large"):
        fleet.submit(name, 2)
    message_of(api, "Scheduled", "InsufficientGPUs", "b-large", "2 nodes match, with 8 and 4 free")
    fleet.submit("d-small", gpus=1)
    for name in ("c-large", "d-small"):
        message_of(api, "Scheduled", "WaitingInLine", name, "behind TrainingJob b-large")
        assert pods_of(api, name) == []
    end(api, first)
    for name, workers in (("b-large", 2), ("c-large", 2), ("d-small", 1)):
        assert succeed(api, workers, name)["history"] == []
    all_gone(api, "ResourceClaim")


def all_at_once(fleet):
    """Devices are spoken for from the moment that a job is placed, before any claim exists."""
    add_nodes(fleet, 2)
    names = [f"job-{number}" for number in range(4)]
    for name in names:
        fleet.submit(name, 2)
    for name in names:
        assert succeed(fleet.api, 2, name)["placements"] == 1


def partly_placed(fleet):
    api = fleet.api
    add_nodes(fleet, 2)
    devices_of(api, claiming_pod(api, "notebook", node=fleet.nodes[1]))
    fleet.submit("large", 2, scheduleTimeout="2s")
    status_when(api, lambda status: status["learned"]["scheduleTimeouts"], "large")
    fleet.submit("small")
    succeed(api, 1, "small")
    api.delete("Pod", "notebook")
    status_when(api, lambda status: status["reason"] == "Starting", "large")
    assert succeed(api, 2, "large")["history"] == []


def quota(fleet):
    """It is charged for claims, so the pods themselves are admitted."""
    api, devices = fleet.api, "gpu.nvidia.com.deviceclass.resource.k8s.io/devices"
    add_nodes(fleet, 2)
    fleet.limit({devices: 8})
    fleet.submit("first", gpus=4)
    [first] = run(api, 1, "first")
    fleet.submit("second", 2, 4)
    refused(fleet, "second", "QuotaExceeded", devices)
    end(api, first)
    assert len(given(fleet, "second", 2)) == 8


def preempted(fleet):
    api = fleet.api
    add_nodes(fleet, 2)
    pods = running(fleet, "low", 2)
    fleet.submit("high", 2, priority="high")
    preempts(api, "high", api.get("TrainingJob", "low"))
    go_one_by_one(api, pods, lambda: is_gated(api, "high", 2))
    assert succeed(api, 2, "high")["placements"] == 1
    assert len(given(fleet, "low", 2)) == 16
    was_preempted_once(api, "low")


def right_victim(fleet):
    """Only the job that has the model that is wanted."""
    api = fleet.api
    add_dra_node(fleet, nvidia_gpus(2, "NVIDIA A10", "23028Mi") + nvidia_gpus(2, first=2))

    def of(model):
        return [{"vendor": "CUDA", "models": [model], "nodeSelector": fleet.selector}]

    pods = {model: running(fleet, model, gpus=2, accelerators=of(model)) for model in ("a10", "h100")}
    fleet.submit("high", gpus=2, priority="high", accelerators=of("H100"))
    preempts(api, "high", api.get("TrainingJob", "h100"))
    go_one_by_one(api, pods["h100"])
    assert given(fleet, "high") == ["gpu-2", "gpu-3"]
    left_alone(api, "a10", pods["a10"])


def plain_holder(fleet):
    """Nobody will stop a plain pod for its claim, so the job takes a victim that the operator can stop."""
    api = fleet.api
    add_nodes(fleet, 2)
    devices_of(api, claiming_pod(api, "notebook", 8, node=fleet.nodes[0]))
    pods = running(fleet, "low")
    fleet.submit("high", priority="high")
    preempts(api, "high", api.get("TrainingJob", "low"))
    go_one_by_one(api, pods)
    assert bound_pods(api, 1, "high")[0]["spec"]["nodeName"] == fleet.nodes[1]


def in_vain(fleet):
    """With half of what it needs held by a plain pod, it stops nobody, and lets others pass."""
    api = fleet.api
    add_nodes(fleet, 2)
    notebook = claiming_pod(api, "notebook", 8, node=fleet.nodes[0])
    devices_of(api, notebook)
    pods = running(fleet, "low", gpus=4)
    fleet.submit("high", 2, priority="high")
    refused(fleet, "high", "InsufficientGPUs")
    left_alone(api, "low", pods, seconds=3)
    fleet.submit("small", gpus=4)
    succeed(api, 1, "small")
    assert api.get("Pod", name_of(notebook))


def test_the_queue(api, control_plane):
    side_by_side(control_plane, api, by_name(in_order, all_at_once, partly_placed, quota))


def test_priorities(api, control_plane):
    with priority_classes(api, priority_class("high", 1000)):
        side_by_side(control_plane, api, by_name(preempted, right_victim, plain_holder, in_vain))
