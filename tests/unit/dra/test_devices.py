"""What nodes offer and pods hold, by ResourceSlices and claims."""

import itertools

import pytest

from dev.fakes.dra_devices import (
    amd_gpus,
    dynamic_mig,
    mig_devices,
    nvidia_gpus,
    nvlink_channels,
    vfio_device,
)
from tests.unit.dra.cached import H100, Cached, stamped
from trainwarden.decisions.monitor.devices import expected_devices, held_gpus
from trainwarden.manifests.gpu_claim import device_request
from trainwarden.model.device_selectors import gpu_filter
from trainwarden.model.gpu_types import DRIVERS, GpuFilter, gpu_type

GPUS = nvidia_gpus(2)
MIG = "nvidia.com/mig-1g.10gb@NVIDIA H100 80GB HBM3"
MI300X = "@AMD_Instinct_MI300X_OAM"
NVIDIA, AMD = DRIVERS.values()
A = "device.attributes['gpu.nvidia.com']"


@pytest.mark.parametrize(
    ("devices", "offered", "to_read"),
    [
        ([*GPUS, vfio_device(0), *nvlink_channels()], {H100: 2}, (2, 0)),
        (nvlink_channels(), {}, (0, 0)),
        ([GPUS[0].tainted(), GPUS[1].tainted(effect="None")], {H100: 1}, (2, 0)),
        ([GPUS[0], *mig_devices(1, "1g.10gb", "1g.10gb")], {H100: 1, MIG: 2}, (1, 2)),
        ([GPUS[0], *mig_devices(0, "1g.10gb")], {MIG: 1}, (0, 1)),
        (dynamic_mig(0), {H100: 1}, (1, 0)),
        (amd_gpus(2), {f"amd.com/gpu{MI300X}": 2}, (2, 0)),
        (amd_gpus(1, profile="cpx_nps4"), {f"amd.com/cpx_nps4{MI300X}": 8}, (0, 8)),
        (amd_gpus(1, product=""), {"amd.com/gpu@": 1}, (1, 0)),
    ],
)
def test_a_node_offers_each_usable_gpu_once(devices, offered, to_read):
    node = Cached(a=devices).node("a")
    assert (node.gpus, expected_devices(node)) == (offered, to_read)
    assert all(gpu_type(name).name == name for name in offered)


def test_only_the_newest_generation_counts_and_a_device_plugin_goes_first():
    cached = Cached(a=nvidia_gpus(4))
    cached.add_node("a", GPUS, generation=2)
    assert cached.node("a").gpus == {H100: 2}
    cached.add_node("a", GPUS, plugin=2, generation=3)
    assert cached.node("a").gpus == {"nvidia.com/gpu": 2}


@pytest.mark.parametrize(
    ("selector", "effect", "left"),
    [
        ({"pool": "a", "device": "gpu-1"}, "NoSchedule", [1, 2]),
        ({"driver": "gpu.nvidia.com"}, "NoExecute", [0, 0]),
        ({}, "NoSchedule", [0, 0]),
        ({}, "None", [2, 2]),
        (None, "NoSchedule", [2, 2]),
        ({"driver": "gpu.amd.com"}, "NoSchedule", [2, 2]),
        ({"deviceClassName": "mig.nvidia.com"}, "NoSchedule", [2, 2]),
    ],
)
def test_a_taint_rule_withdraws_the_devices_that_it_selects(selector, effect, left):
    cached = Cached(a=GPUS, b=GPUS)
    rules = cached.dra.taint_rules[1]
    rules.set_readable(True)
    rules.put(stamped({"spec": {"deviceSelector": selector, "taint": {"effect": effect}}}, "repair"))
    assert [cached.node(name).allocatable[H100] for name in "ab"] == left
    rules.remove(("", "repair"), "repair")
    assert [cached.node(name).allocatable[H100] for name in "ab"] == [2, 2]


def test_a_card_that_is_divided_on_demand_is_no_longer_whole():
    cached = Cached(a=[*dynamic_mig(0), *dynamic_mig(1)])
    pod = cached.holder("small", "a", dynamic_mig(0)[1:2])
    assert (cached.node("a").gpus, pod.gpus) == ({H100: 1, MIG: 1}, {MIG: 1})
    cached.claims.remove(("team", "small"), "small")
    assert cached.node("a").gpus == {H100: 2}


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_the_order_in_which_the_watches_report_does_not_matter(order):
    cached = Cached(readable=False)
    steps = [
        lambda: cached.add_node("a", GPUS),
        lambda: cached.claim("c", "a", GPUS),
        lambda: cached.pod("p", "c", "a"),
        lambda: [store.set_readable(True) for store in cached.dra.needed],
    ]
    for number in order:
        steps[number]()
    pod = cached.get_pod("p")
    assert (pod.demand.gpus, pod.has_unknown_claims) == ({H100: 2}, False)


def test_admin_claims_and_nvlink_channels_are_no_gpus_but_an_unknown_claim_may_be():
    cached = Cached(a=[*GPUS, *nvlink_channels()])
    cached.claim("admin", "a", GPUS, admin=True)
    cached.claim("channel", "a", nvlink_channels()[:1])
    wants = [cached.pod(claim, claim, "a").wants_gpus for claim in ("admin", "channel", "unknown")]
    assert (wants, cached.dra.claims_by_node()) == ([False, False, True], {})


def test_without_the_claims_the_slices_count_for_nothing():
    cached = Cached(a=GPUS)
    cached.claim("admin", "a", GPUS, admin=True)
    cached.pod("exporter", "admin", "a")
    cached.claims.set_readable(False)
    assert (cached.node("a").gpus, cached.get_pod("exporter").wants_gpus) == ({}, True)
    cached.claims.set_readable(True)
    assert (cached.node("a").gpus, cached.get_pod("exporter").wants_gpus) == ({H100: 2}, False)


def test_a_gpu_stays_held_while_its_driver_restarts_and_until_its_pod_has_ended():
    cached = Cached(a=GPUS)
    cached.holder("p", "a", GPUS[:1])
    [listed] = cached.slices
    cached.slices.remove(listed.meta.key, listed.meta.uid)
    assert (cached.node("a").gpus, cached.get_pod("p").gpus) == ({}, {"nvidia.com/gpu@": 1})
    cached.add_node("a", GPUS, generation=2)
    cached.claims.remove(("team", "p"), "p")
    assert cached.get_pod("p").gpus == {H100: 1}


def test_a_shared_claim_and_one_for_an_extended_resource_count_once():
    cached = Cached(mapped=True, a=GPUS)
    cached.claim("shared", "a", GPUS[:1], users=2)
    cached.claim("made", "a", GPUS[1:])
    status = {"extendedResourceClaimStatus": {"resourceClaimName": "made"}}
    pods = [cached.pod(name, "shared", "a") for name in "pq"]
    pods.append(cached.pod("plain", None, "a", {"nvidia.com/gpu": 1}, status))
    assert [pod.gpus for pod in pods] == [{H100: 1}] * 3
    assert held_gpus(pods, cached.dra.claims_on("a")) == 2
    assert sum(usage.requests.get(H100, 0) for usage in cached.fleet().usages()) == 2


@pytest.mark.parametrize(
    ("selector", "understood"),
    [
        (f"{A}.type == 'mig' && ({A}.profile == '1g.10gb')", GpuFilter(NVIDIA, True, "1g.10gb")),
        (f'{A}.productName == "NVIDIA L4"\n', GpuFilter(NVIDIA, product="NVIDIA L4")),
        (f"{A}.productName == 'a' || {A}.productName == 'b'", GpuFilter(NVIDIA)),
        (f"!({A}.type == 'mig' && {A}.productName == 'a')", GpuFilter(NVIDIA)),
        (f"{A}.productName.matches('H100')", GpuFilter(NVIDIA)),
        (
            "device.capacity['gpu.amd.com'].memory.compareTo(quantity('1Ki')) >= 0",
            GpuFilter(AMD, min_memory=1024),
        ),
        ("device.capacity['gpu.amd.com'].memory.compareTo(quantity('much')) >= 0", GpuFilter(AMD)),
        ("device.driver == 'compute-domain.nvidia.com'", None),
    ],
)
def test_a_selector_is_understood_or_taken_to_accept_more(selector, understood):
    assert gpu_filter((), (selector,)) == understood


@pytest.mark.parametrize("name", [H100, MIG, f"amd.com/cpx_nps4{MI300X}", "amd.com/gpu@"])
def test_our_own_selectors_are_understood_exactly(name):
    gpus = gpu_type(name)
    selectors = [each["cel"]["expression"] for each in device_request(gpus, 1, 2**30)["exactly"]["selectors"]]
    understood = gpu_filter((), tuple(selectors))
    assert understood == GpuFilter(gpus.driver, bool(gpus.profile), gpus.profile, gpus.product, 2**30)
