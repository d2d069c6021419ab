"""Readings and pools on nodes whose GPUs a DRA driver offers."""

from dataclasses import replace

import pytest

from dev.fakes.dra_devices import gpu_uuid, mig_devices, nvidia_gpus
from tests.support.monitor.pools import GKE, NOW, WEBHOOK, next_stage, pool_snapshot, scale_up_size
from tests.support.monitor.records import node_of
from tests.support.monitor.rounds import Rounds
from tests.unit.dra.cached import H100, Cached
from trainwarden.api.names import POWER_ANNOTATION
from trainwarden.decisions.monitor.attribution import Device, Locator
from trainwarden.decisions.pool.blockers import node_blocker
from trainwarden.decisions.pool.demand import node_needs
from trainwarden.decisions.pool.shape import learned_shape
from trainwarden.model.pool_replies import Inventory
from trainwarden.model.power import PowerState, Stage

GPUS = nvidia_gpus(2)


def selecting(expression):
    return {"selectors": [{"cel": {"expression": expression}}]}


AN_L4 = selecting("device.attributes['gpu.nvidia.com'].productName == 'NVIDIA L4'")
LARGER = selecting("device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('100Gi')) >= 0")


def test_a_series_without_a_pod_label_is_tied_to_its_pod_by_the_claim():
    slices = mig_devices(2, "3g.40gb", "1g.10gb", "1g.10gb")
    cached = Cached(a=[*GPUS, *slices])
    for name, device in {"whole": GPUS[1], "large": slices[0], "one-of-two": slices[1]}.items():
        cached.holder(name, "a", [device])
    locator = Locator(cached.nodes, cached.pods, {}, None)

    def holders(card, part="", **labels):
        device = Device(gpu_uuid("a", card).lower().removeprefix("gpu-"), part)
        return [name for _, name in locator.holders(labels, "a", device)]

    assert (holders(0), holders(1, namespace="team", pod="exporter")) == ([], ["whole"])
    assert holders(2, "1", gpu_i_profile="3g.40gb") == ["large"]
    assert holders(2, "7", gpu_i_profile="1g.10gb") == []


def test_a_pod_that_no_series_is_tied_to_is_idle_only_if_its_whole_node_is():
    cached = Cached(a=GPUS)
    pod = cached.holder("p", "a", GPUS[:1])
    assert Rounds(pod, node=cached.node("a")).run(300, (0, 90)).gpus("p").idle_seconds == 0
    quiet = Rounds(pod, node=cached.node("a")).run(300)
    assert (quiet.gpus("p").idle_seconds > 200, quiet.quiet) == (True, 0)
    assert Rounds(node=cached.node("a")).run(300).quiet > 200


def test_a_claim_keeps_its_node_on_even_without_a_pod():
    cached = Cached(a=GPUS)
    cached.claim("kept", "a", GPUS[:1], users=0)
    snapshot = pool_snapshot(WEBHOOK, cached.nodes, claims=cached.dra.claims_by_node())
    assert "ResourceClaim team/kept holds one of its GPUs" in node_blocker(snapshot, cached.node("a"))


@pytest.mark.parametrize(
    ("request_", "helps"),
    [
        ({"count": 2}, True),
        ({"count": None}, True),
        (selecting("device.attributes['gpu.nvidia.com'].productName.contains('H100')"), True),
        ({"count": 3}, False),
        ({"device_class": "mig.nvidia.com"}, False),
        ({"admin": True}, False),
        (AN_L4, False),
        (LARGER, False),
    ],
)
def test_a_node_is_started_or_added_for_a_claim_that_it_could_serve(request_, helps):
    cached = Cached(a=GPUS)
    cached.claim("c", **request_)
    pods, was = [cached.pod("p", "c")], cached.node("a")
    power = PowerState(monitor="gpus", stage=Stage.OFF, since=NOW, gpus=was.gpus, gpu_memory=was.gpu_memory)
    off = node_of("a", {}, annotations={POWER_ANNOTATION: power.encode()}, unschedulable=True, ready=False)
    assert next_stage(pool_snapshot(WEBHOOK, [off], pods)) == (Stage.STARTING if helps else None)
    shape = learned_shape(pool_snapshot(GKE, [was]))
    assert shape.allocatable[H100] == 2
    assert scale_up_size(pool_snapshot(GKE, [], pods, shape=shape)) == (1 if helps else None)


@pytest.mark.parametrize(("request_", "size"), [({}, 1), (AN_L4, None)])
def test_a_node_template_serves_claims_too(request_, size):
    cached = Cached(a=GPUS)
    cached.claim("c", **request_)
    pool = GKE | {"nodeTemplate": {"vendor": "CUDA", "model": "H100", "gpus": 2}}
    assert scale_up_size(pool_snapshot(pool, [], [cached.pod("p", "c")])) == size


@pytest.mark.parametrize("mapped", [True, False])
@pytest.mark.parametrize("resource", ["nvidia.com/gpu", "deviceclass.resource.kubernetes.io/gpu.nvidia.com"])
def test_a_plain_request_grows_a_dra_pool_only_if_a_class_serves_it(mapped, resource):
    cached = Cached(mapped=mapped, a=GPUS)
    shape = learned_shape(pool_snapshot(GKE, cached.nodes))
    snapshot = pool_snapshot(GKE, [], [cached.pod("p", limits={resource: 1})], shape=shape)
    assert scale_up_size(snapshot) == (1 if mapped or "deviceclass" in resource else None)


def test_a_node_that_a_claim_fills_is_not_counted_on():
    cached = Cached(a=GPUS)
    cached.claim("kept", "a", GPUS, users=0)
    cached.claim("c")
    snapshot = pool_snapshot(GKE, cached.nodes, [cached.pod("p", "c")], Inventory(1))
    snapshot = replace(snapshot, shape=learned_shape(snapshot), claims=cached.dra.claims_by_node())
    assert scale_up_size(snapshot) == 2


def test_a_pod_whose_claim_or_class_is_missing_keeps_no_node_on():
    cached = Cached(a=GPUS)
    cached.claim("typo", device_class="gpu.nvidai.com")
    pods = [cached.pod("p", "typo"), cached.pod("q", "missing")]
    assert node_needs(pool_snapshot(WEBHOOK, cached.nodes, pods)).wanted_by(cached.node("a")) is None
