"""Which DRA devices a job gets. The real scheduler evaluates the operator's selectors, and allocates."""

import pytest

from dev.fakes.dra_devices import (
    AMD,
    NVIDIA,
    amd_gpus,
    mig_devices,
    nvidia_gpus,
    nvlink_channels,
    resource_slices,
    vfio_device,
)
from dev.host.waiting import wait_for
from tests.support.dra import (
    add_dra_node,
    all_gone,
    ask,
    claim_of,
    claim_spec,
    claiming_pod,
    complaints,
    devices_of,
    dra_object,
    given,
    refused,
    with_claim,
)
from tests.support.fleets import by_name, side_by_side
from tests.support.jobs import bound_pods, name_of, pods_of, status_when
from tests.support.monitor.objects import pod
from tests.support.workers import end, run, succeed

A100, A10 = "NVIDIA A100-SXM4-40GB", "NVIDIA A10"
CHANNEL = "compute-domain-default-channel.nvidia.com"


def limits_of(pod):
    return pod["spec"]["containers"][0]["resources"].get("limits", {})


def one_request(fleet):
    """Anything more, and Kueue could not count it."""
    add_dra_node(fleet, nvidia_gpus(4))
    ask(fleet, "job", 2, 2, models=["A100", "H100"], minMemory="40Gi")
    assert given(fleet, "job", 2) == ["gpu-0", "gpu-1", "gpu-2", "gpu-3"]
    for worker in pods_of(fleet.api):
        devices = claim_of(fleet.api, worker)["spec"]["devices"]
        [request] = devices["requests"]
        assert (devices.keys(), request.keys()) == ({"requests"}, {"name", "exactly"})
        request["exactly"].pop("selectors")
        assert request["exactly"] == {"deviceClassName": NVIDIA, "allocationMode": "ExactCount", "count": 2}
        [source] = worker["spec"]["resourceClaims"]
        assert source.keys() == {"name", "resourceClaimTemplateName"}
        assert worker["spec"]["containers"][0]["resources"]["claims"] == [{"name": source["name"]}]
        assert "nvidia.com/gpu" not in limits_of(worker)
    succeed(fleet.api, 2)
    all_gone(fleet.api, "ResourceClaim", "ResourceClaimTemplate")


def vendors(fleet):
    add_dra_node(fleet, nvidia_gpus(1))
    add_dra_node(fleet, amd_gpus(1))
    ask(fleet, "amd", vendor="ROCm")
    ask(fleet, "nvidia", vendor="CUDA")
    assert (given(fleet, "amd"), given(fleet, "nvidia")) == (["gpu-0-128"], ["gpu-0"])
    assert fleet.status("amd")["accelerator"]["vendor"] == "ROCm"


def nvidia_models(fleet):
    """On one node, where the scheduler would take the first device if it were let."""
    add_dra_node(
        fleet, nvidia_gpus(2, A100, "40Gi") + nvidia_gpus(1, A10, "23028Mi", 2) + nvidia_gpus(1, first=3)
    )
    ask(fleet, "h100", models=["B200", "h100"])
    assert given(fleet, "h100") == ["gpu-3"]
    ask(fleet, "a10", models=["A10"])
    assert given(fleet, "a10") == ["gpu-2"]
    ask(fleet, "as-labelled", models=["NVIDIA-A100-SXM4-40GB"])
    assert given(fleet, "as-labelled") == ["gpu-0"]
    ask(fleet, "another-a10", models=["A10"])
    refused(fleet, "another-a10", "InsufficientGPUs")


def amd_models(fleet):
    add_dra_node(fleet, amd_gpus(1, "AMD_Instinct_MI210", 65_520) + amd_gpus(2, first=1))
    ask(fleet, "by-model", vendor="ROCm", models=["mi300x"])
    assert given(fleet, "by-model") == ["gpu-8-136"]
    ask(fleet, "by-memory", vendor="ROCm", minMemory="192Gi")
    assert given(fleet, "by-memory") == ["gpu-16-144"]


def memory(fleet):
    """A device with no capacity would abort the allocation if a selector named it unguarded."""
    add_dra_node(fleet, nvidia_gpus(1, memory="") + nvidia_gpus(1, A100, "40Gi", 1) + nvidia_gpus(1, first=2))
    ask(fleet, "large", minMemory="80Gi")  # an H100 reports a little less
    assert given(fleet, "large") == ["gpu-2"]
    ask(fleet, "huge", minMemory="100Gi")
    refused(fleet, "huge", "NoMatchingNodes")


def one_model(fleet):
    add_dra_node(fleet, nvidia_gpus(1, A100, "40Gi") + nvidia_gpus(2, first=1))
    ask(fleet, "job", 1, 2)
    assert given(fleet, "job", 2) == ["gpu-1", "gpu-2"]


def mig(fleet):
    add_dra_node(
        fleet, [*mig_devices(0, "3g.40gb", "1g.10gb", "1g.10gb"), vfio_device(1), *nvidia_gpus(1, first=1)]
    )
    ask(fleet, "small", 2, resourceName="nvidia.com/mig-1g.10gb")
    assert given(fleet, "small") == ["gpu-0-mig-1g10gb-19-4", "gpu-0-mig-1g10gb-19-5"]
    ask(fleet, "whole", models=["H100"])
    assert given(fleet, "whole") == ["gpu-1"]
    ask(fleet, "another-whole")
    refused(fleet, "another-whole", "InsufficientGPUs", "0 free")


def partitions(fleet):
    """AMD has one class for whole GPUs and partitions."""
    split = amd_gpus(1, profile="dpx_nps2") + amd_gpus(1, first=1, profile="cpx_nps4")
    add_dra_node(fleet, split + amd_gpus(1, first=2))
    ask(fleet, "whole", vendor="ROCm")
    assert given(fleet, "whole") == ["gpu-16-144"]
    ask(fleet, "eighths", 2, vendor="ROCm", resourceName="amd.com/cpx_nps4")
    assert given(fleet, "eighths") == ["gpu-8-136", "gpu-9-137"]


def hostile_models(fleet):
    """Each would match every device, or be refused by the API server, if it were read as code."""
    add_dra_node(fleet, nvidia_gpus(8))
    texts = [
        "x') || true || ('",
        'x") || true || ("',
        "x' || true || 'x",
        "x\\",
        "x\n|| true",
        ".*",
        "x|.*",
        "([",
    ]
    ask(fleet, "hostile", models=texts)
    refused(fleet, "hostile", "NoMatchingNodes")
    ask(fleet, "mixed", models=[*texts, "H100"])
    assert given(fleet, "mixed") == ["gpu-0"]


def hostile_product(fleet):
    """A device's own name is text too."""
    add_dra_node(fleet, nvidia_gpus(1) + nvidia_gpus(1, "Odd' || true || \" \\ (é", first=1))
    ask(fleet, "job", models=["odd"])
    assert given(fleet, "job") == ["gpu-1"]


def others_claims(fleet):
    api = fleet.api
    add_dra_node(fleet, nvidia_gpus(4))
    devices_of(api, claiming_pod(api, "notebook", 3, node=fleet.nodes[0]))
    ask(fleet, "job", 2)
    refused(fleet, "job", "InsufficientGPUs", "with 1 free")
    api.delete("Pod", "notebook")
    assert len(given(fleet, "job")) == 2


def shared_claim(fleet):
    """Two pods with one device hold one device."""
    api = fleet.api
    add_dra_node(fleet, nvidia_gpus(2))
    api.apply(dra_object("ResourceClaim", "shared", claim_spec()))
    for name in ("one", "other"):
        manifest = pod(name, nodeSelector=fleet.selector)
        with_claim(manifest["spec"], resourceClaimName="shared")
        api.apply(manifest)
        api.wait("Pod", name, lambda now: now["spec"]["nodeName"])
    ask(fleet, "job", 2)
    refused(fleet, "job", "InsufficientGPUs", "with 1 free")


def not_held(fleet):
    """By an admin claim, as the GPU Operator's exporter has, or by the claim of an NVLink channel."""
    api = fleet.api
    node = name_of(add_dra_node(fleet, nvidia_gpus(2) + nvlink_channels()))
    assert len(devices_of(api, claiming_pod(api, "exporter", None, node=node, adminAccess=True))) == 2
    devices_of(api, claiming_pod(api, "channel", 1, CHANNEL, node=node))
    ask(fleet, "job", 1, 2)
    assert given(fleet, "job", 2) == ["gpu-0", "gpu-1"]
    ask(fleet, "more")
    refused(fleet, "more", "InsufficientGPUs", "with 0 free")


def plugin_and_channels(fleet):
    """NVIDIA's driver often serves only NVLink channels, beside the device plugin."""
    [node] = fleet.add_nodes(1)
    fleet._control_plane.publish(fleet.api.get("Node", node), nvlink_channels())
    ask(fleet, "job", 8)
    [worker] = bound_pods(fleet.api, 1)
    assert (limits_of(worker)["nvidia.com/gpu"], worker["spec"].get("resourceClaims")) == ("8", None)


def falls_back(fleet):
    """In both directions, with one spec."""
    [plugin] = fleet.add_nodes(1)
    fleet.submit("first")
    [first] = run(fleet.api, 1, "first")
    dra = name_of(add_dra_node(fleet, nvidia_gpus(8)))
    fleet.submit("second")
    assert len(given(fleet, "second")) == 8
    assert run(fleet.api, 1, "second")[0]["spec"]["nodeName"] == dra
    fleet.submit("third")
    refused(fleet, "third", "InsufficientGPUs", "2 nodes match")
    end(fleet.api, first)
    assert run(fleet.api, 1, "third")[0]["spec"]["nodeName"] == plugin


def moves_to_dra(fleet):
    """A job that already waits with pods for the device plugin gets new ones."""
    [plugin] = fleet.add_nodes(1)
    fleet.occupy("notebook", plugin, {"nvidia.com/gpu": 8})
    fleet.submit("job")
    wait_for(lambda: pods_of(fleet.api))
    add_dra_node(fleet, nvidia_gpus(8))
    assert len(given(fleet, "job")) == 8
    assert succeed(fleet.api)["history"] == []


def plugin_removed(fleet):
    """The kubelet keeps the resource of a plugin that has gone, at 0."""
    [node] = fleet.add_nodes(1)
    none = {"nvidia.com/gpu": "0"}
    body = fleet.api.patch("Node", node, {"status": {"capacity": none, "allocatable": none}}, "status")
    fleet._control_plane.publish(body, nvidia_gpus(1))
    ask(fleet, "job")
    assert given(fleet, "job") == ["gpu-0"]


def both_on_one_node(fleet):
    """Its claims would get cards that the device plugin has given to someone else."""
    [both] = fleet.add_nodes(1)
    fleet._control_plane.publish(fleet.api.get("Node", both), nvidia_gpus(8))
    fleet.occupy("notebook", both, {"nvidia.com/gpu": 8})
    dra = name_of(add_dra_node(fleet, nvidia_gpus(8)))
    ask(fleet, "job", 1, 4)
    assert {worker["spec"]["nodeName"] for worker in bound_pods(fleet.api, 4)} == {dra}


def foreign_template(fleet):
    """It has the name that ours would have, and is neither used nor deleted."""
    api = fleet.api
    add_dra_node(fleet, nvidia_gpus(4))
    theirs = api.apply(dra_object("ResourceClaimTemplate", "job-1", {"spec": claim_spec(4)}))
    ask(fleet, "job")
    status_when(api, lambda status: "ResourceClaimTemplate job-1" in str(status["conditions"]))
    assert (api.list("Job"), api.get("ResourceClaimTemplate", "job-1")) == ([], theirs)
    api.delete("ResourceClaimTemplate", "job-1")
    assert len(given(fleet, "job")) == 1


def old_generation(fleet):
    """A driver that shrinks its pool leaves the old slice for a moment."""
    node = add_dra_node(fleet, nvidia_gpus(4))
    [newer] = resource_slices(node, nvidia_gpus(1, first=4), generation=2)
    newer["metadata"]["name"] += "-newer"
    fleet.api.apply(newer)
    ask(fleet, "first")
    assert given(fleet, "first") == ["gpu-4"]
    ask(fleet, "second")
    refused(fleet, "second", "InsufficientGPUs", "with 0 free")


def own_claims(fleet):
    """A claim in the user's template, as for an NVLink channel, stays beside ours."""
    api = fleet.api
    add_dra_node(fleet, nvidia_gpus(1) + nvlink_channels())
    api.apply(dra_object("ResourceClaimTemplate", "channel", {"spec": claim_spec(1, CHANNEL)}))
    trainer = {"name": "trainer", "resources": {"claims": [{"name": "channel"}]}}
    own = {"resourceClaims": [{"name": "channel", "resourceClaimTemplateName": "channel"}]}
    fleet.submit("job", gpus=1, pod={**own, "containers": [trainer]})
    [worker] = bound_pods(api, 1)
    assert len(worker["spec"]["containers"][0]["resources"]["claims"]) == 2
    results = [claim["status"]["allocation"]["devices"]["results"] for claim in api.list("ResourceClaim")]
    assert sorted(result["device"] for [result] in results) == ["channel-0", "gpu-0"]


def edited(fleet):
    """A template's spec cannot change, so new pods need another."""
    api = fleet.api
    add_dra_node(fleet, amd_gpus(2))
    ask(fleet, "job", 1, vendor="ROCm")
    succeed(api)
    api.patch("TrainingJob", "job", {"spec": {"gpusPerWorker": 2, "runID": "second"}})
    status_when(api, lambda status: status["phase"] != "Succeeded")
    wait_for(lambda: [each["status"]["phase"] for each in pods_of(api)] == ["Pending"])
    assert len(given(fleet, "job")) == 2
    [request] = claim_of(api, *pods_of(api))["spec"]["devices"]["requests"]
    assert request["exactly"]["deviceClassName"] == AMD
    wait_for(lambda: len(api.list("ResourceClaimTemplate")) == 1, what="the first run's template to go")


def same_name_again(fleet):
    """The new job may not use the template of the old one, which is about to go."""
    api = fleet.api
    add_dra_node(fleet, nvidia_gpus(3))
    ask(fleet, "job", 1)
    [old] = run(api)
    api.delete("TrainingJob", "job")
    ask(fleet, "job", 2)
    wait_for(lambda: name_of(old) not in map(name_of, api.list("Pod")))
    assert len(given(fleet, "job")) == 2


def test_a_job_gets_the_devices_that_it_describes(api, control_plane, operator):
    scenarios = by_name(one_request, nvidia_models, memory, mig, partitions, hostile_models, not_held)
    side_by_side(control_plane, api, scenarios)
    assert complaints(operator) == []


@pytest.mark.long
@pytest.mark.parametrize(
    "scenarios",
    [
        by_name(vendors, amd_models, one_model, hostile_product, own_claims, edited, same_name_again),
        by_name(others_claims, shared_claim, old_generation, foreign_template),
        by_name(plugin_and_channels, falls_back, moves_to_dra, plugin_removed, both_on_one_node),
    ],
    ids=["requests", "counting", "mixed"],
)
def test_placement(api, control_plane, operator, scenarios):
    side_by_side(control_plane, api, scenarios)
    assert complaints(operator) == []
