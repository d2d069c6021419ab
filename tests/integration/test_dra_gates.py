"""Device taints, extended resources and partitionable devices: alpha in 1.34, and on by default from 1.36."""

import contextlib

import pytest

from dev.cluster import control_plane as control_planes
from dev.cluster.operators import apply_crds
from dev.fakes.dra_devices import NVIDIA, dynamic_mig, nvidia_gpus
from tests.support.dra import (
    add_dra_node,
    all_gone,
    ask,
    claiming_pod,
    complaints,
    devices_of,
    given,
    mark_running,
    refused,
)
from tests.support.fleets import by_name, side_by_side
from tests.support.jobs import bound_pods, message_of, name_of
from tests.support.monitor.objects import monitor, pod, wait_state
from tests.support.views.user import User

pytestmark = pytest.mark.long


@contextlib.contextmanager
def _with_gates():
    with control_planes.control_plane(dra_gates=True) as started:
        apply_crds(started.api)
        yield started


@pytest.fixture(scope="module")
def any_cluster(shared_cluster):
    return shared_cluster.use(_with_gates)


def tainted(fleet):
    good, bad = nvidia_gpus(2)
    node = add_dra_node(fleet, [bad.tainted(), good])
    ask(fleet, "first")
    assert given(fleet, "first") == ["gpu-0"]
    ask(fleet, "second")
    refused(fleet, "second", "InsufficientGPUs", "with 0 free")
    fleet._control_plane.publish(node, [bad, good], generation=2)
    assert given(fleet, "second") == ["gpu-1"]


def tainted_node(fleet):
    """The job goes to its second choice at once, and not after a refusal by the scheduler."""
    add_dra_node(fleet, [gpu.tainted("gpu.nvidia.com/gpu-lost") for gpu in nvidia_gpus(2)])
    add_dra_node(fleet, nvidia_gpus(2, "NVIDIA A10", "23028Mi"))
    ask(fleet, "job", 2, models=["H100", "A10"])
    assert bound_pods(fleet.api, 1)[0]["spec"]["nodeName"] == fleet.nodes[1]
    assert fleet.status("job")["placements"] == 1


def taint_rule(fleet):
    """An administrator takes one GPU out of service. Its slice does not show that."""
    api, rules = fleet.api, "/apis/resource.k8s.io/v1alpha3/devicetaintrules"
    spec = {
        "deviceSelector": {"driver": NVIDIA, "pool": f"{api.namespace}-0", "device": "gpu-0"},
        "taint": {"key": "example.com/repair", "effect": "NoSchedule"},
    }
    api.send("POST", rules, {"metadata": {"name": api.namespace}, "spec": spec})
    add_dra_node(fleet, nvidia_gpus(2))
    ask(fleet, "first")
    assert given(fleet, "first") == ["gpu-1"]
    ask(fleet, "second")
    refused(fleet, "second", "InsufficientGPUs", "with 0 free")
    api.send("DELETE", f"{rules}/{api.namespace}")
    assert given(fleet, "second") == ["gpu-0"]


def unhealthy(fleet):
    """Only a pod's status says so, and the scheduler would hand the device to the next pod."""
    api, node = fleet.api, name_of(add_dra_node(fleet, nvidia_gpus(2)))
    claiming_pod(api, "user", node=node)
    mark_running(api, "user")

    def report(health):
        devices = [{"resourceID": f"{NVIDIA}/{node}/gpu-0", "health": health}]
        container = {
            "name": api.get("Pod", "user")["spec"]["containers"][0]["name"],
            "state": {"running": {}},
            "ready": True,
            "restartCount": 0,
            "image": "x",
            "imageID": "x",
            "allocatedResourcesStatus": [{"name": "claim:gpus", "resources": devices}],
        }
        api.patch("Pod", "user", {"status": {"containerStatuses": [container]}}, "status")

    # A job that waits anyway shows when the operator has seen the report.
    ask(fleet, "large", 2)
    message_of(api, "Scheduled", "InsufficientGPUs", "large")
    report("Unhealthy")
    message_of(api, "Scheduled", "NoMatchingNodes", "large", "1 node: GPU fault")
    report("Healthy")
    message_of(api, "Scheduled", "InsufficientGPUs", "large")
    report("Unhealthy")
    message_of(api, "Scheduled", "NoMatchingNodes", "large", "1 node: GPU fault")
    api.delete("TrainingJob", "large")
    all_gone(api, "Job")
    api.delete("Pod", "user", grace=0)
    ask(fleet, "next")
    refused(fleet, "next", "NoMatchingNodes", "1 node: GPU fault")


def extended_resource(fleet):
    """Such a pod has both a limit and a claim, for the same devices."""
    add_dra_node(fleet, nvidia_gpus(4))
    fleet.api.apply(pod("classic", 2, nodeSelector=fleet.selector))
    fleet.api.wait("Pod", "classic", lambda now: now["status"]["extendedResourceClaimStatus"])
    ask(fleet, "job", 2)
    assert given(fleet, "job") == ["gpu-2", "gpu-3"]
    ask(fleet, "more")
    refused(fleet, "more", "InsufficientGPUs", "with 0 free")


def partitioned_on_demand(fleet):
    """A card that has a MIG device in use is no whole GPU."""
    node = name_of(add_dra_node(fleet, dynamic_mig(0) + dynamic_mig(1)))
    [part] = devices_of(fleet.api, claiming_pod(fleet.api, "part", 1, "mig.nvidia.com", node=node))
    ask(fleet, "two", 2)
    refused(fleet, "two", "NoMatchingNodes")
    fleet.api.delete("TrainingJob", "two")
    ask(fleet, "one")
    [whole] = given(fleet, "one")
    assert not part.startswith(whole)


def parts_on_demand(fleet):
    """The operator does not count MIG devices that do not exist yet, and leaves them to the scheduler."""
    add_dra_node(fleet, dynamic_mig(0))
    ask(fleet, "whole")
    assert given(fleet, "whole") == ["gpu-0"]
    ask(fleet, "halves", 2, resourceName="nvidia.com/mig-3g.40gb")
    refused(fleet, "halves", "NoMatchingNodes")
    fleet.api.delete("TrainingJob", "whole")
    assert given(fleet, "halves") == ["gpu-0-mig-3g40gb-9-0", "gpu-0-mig-3g40gb-9-4"]


def test_placement(api, control_plane, operator):
    scenarios = by_name(
        tainted,
        tainted_node,
        taint_rule,
        unhealthy,
        extended_resource,
        partitioned_on_demand,
        parts_on_demand,
    )
    side_by_side(control_plane, api, scenarios)
    assert complaints(operator) == []


def test_cards_and_holders_are_counted_once(api, control_plane, operator, prometheus, tmp_path):
    control_plane.add_dra_node("on-demand", dynamic_mig(0) + dynamic_mig(1), {"for": "nothing"})
    control_plane.add_dra_node("classic", nvidia_gpus(4), {"for": "classic"})
    api.apply(pod("classic", 2, nodeSelector={"for": "classic"}))
    mark_running(api, "classic")
    api.apply(monitor(prometheus.url))
    wait_state(api, "on-demand", "Idle")
    counted = {"total": 6, "allocated": 2, "busy": 2, "idle": 4, "unknown": 0}
    api.wait("GPUMonitor", "gpus", lambda now: now["status"]["gpus"] == counted)
    top = User.of(api, tmp_path).json("top")
    assert {node["name"]: (node["gpus"], node["heldGpus"]) for node in top["nodes"]} == {
        "classic": (4, 2),
        "on-demand": (2, 0),
    }
