"""Which nodes match a job, and the order in which jobs get GPUs."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.job.fleets import GPU, accelerator, allocated, allowed_nodes, fleet_of, gpu_node, holding, job
from trainwarden.api.meta import Meta
from trainwarden.decisions.placement.hardware import Match, match
from trainwarden.model.cluster import Node, Taint

PRODUCT = "nvidia.com/gpu.product"
H100 = {PRODUCT: "NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu.memory": "81559"}
MI300X = {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM", "amd.com/gpu.vram": "192G"}


@pytest.mark.parametrize(
    ("wanted", "labels", "matches"),
    [
        ({"models": ["h100"]}, H100, True),
        ({"models": ["H100-80GB"]}, {"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"}, True),
        ({"models": ["A100"]}, {"node.kubernetes.io/instance-type": "Standard_NC24ads_A100_v4"}, True),
        ({"models": ["T4"]}, {"k8s.amazonaws.com/accelerator": "nvidia-tesla-t4"}, True),
        ({"models": ["T4"]}, {"karpenter.k8s.aws/instance-gpu-name": "t4"}, True),
        ({"models": ["a100"]}, {"karpenter.azure.com/sku-gpu-name": "A100"}, True),
        ({"models": ["Tesla V100"]}, {"accelerator": "nvidia-tesla-v100"}, True),
        ({"models": ["RTX4090"]}, {PRODUCT: "NVIDIA-GeForce-RTX-4090"}, True),
        ({"models": ["T4"]}, {PRODUCT: "Tesla-T4-SHARED"}, True),
        ({"vendor": "amd", "models": ["mi300x"], "minMemory": "192Gi"}, MI300X, True),
        ({"vendor": "amd", "models": ["MI300"]}, MI300X, False),
        ({"models": ["A10"]}, {PRODUCT: "NVIDIA-A100-SXM4-40GB"}, False),
        ({"models": ["L4"]}, {PRODUCT: "NVIDIA-L40S"}, False),
        ({"models": ["A100"]}, {PRODUCT: "A100-SXM4-40GB-MIG-1g.5gb"}, False),
        ({"models": ["A100-MIG-1g.5gb"]}, {PRODUCT: "A100-SXM4-40GB-MIG-1g.5gb"}, True),
        ({"minMemory": "80Gi"}, H100, True),
        ({"minMemory": "80G"}, {"cloud.google.com/gke-accelerator": "nvidia-a100-80gb"}, True),
        ({"minMemory": "16Gi"}, {"nvidia.com/gpu.memory": "15360"}, True),
        ({"minMemory": "94Gi"}, H100, False),
        ({"minMemory": "20Gi", "resourceName": "nvidia.com/mig-1g.10gb"}, H100, False),
        ({"minMemory": "10Gi", "resourceName": "nvidia.com/mig-1g.10gb"}, H100, True),
    ],
)
def test_models_and_memory_in_every_label_scheme(wanted, labels, matches):
    assert isinstance(match(accelerator(**wanted), labels), Match) == matches


def test_what_a_node_does_not_state_is_not_guessed():
    aks = {"accelerator": "nvidia", "node.kubernetes.io/instance-type": "Standard_ND96asr_v4"}
    assert match(accelerator(models=["A100"]), aks) == "model not stated in any known label"
    v100 = {"accelerator": "nvidia-tesla-v100"}
    assert match(accelerator(minMemory="16Gi"), v100) == "GPU memory not stated in any known label"


def test_a_waiting_job_says_what_it_lacks():
    fleet = fleet_of([gpu_node(name, labels=H100) for name in "abc"], [holding("a", 8), holding("c", 4)])
    allocation = allocated(fleet, job("j", 2, choices=[{"models": ["H100"]}]))["j"]
    assert allocation.shortage == "needs 2 x 8 H100; 3 nodes match, with 8, 4 and 0 free"


def test_slices_and_partitions_are_counted_by_their_own_resource():
    fleet = fleet_of([gpu_node("mig", 7, "nvidia.com/mig-1g.10gb"), gpu_node("cpx", 64, "amd.com/cpx_nps4")])
    choices = [
        {},
        {"resourceName": "nvidia.com/mig-1g.10gb"},
        {"vendor": "amd", "resourceName": "amd.com/cpx_nps4"},
    ]
    allocations = allocated(fleet, job("a", gpus=7, choices=choices), job("b", gpus=7, choices=choices))
    assert [(each.fits, each.target.choice) for each in allocations.values()] == [(True, 1), (True, 2)]


def test_unusable_nodes_are_skipped_and_faulty_ones_avoided():
    nodes = [
        gpu_node("cordoned", unschedulable=True),
        gpu_node("unready", ready=False),
        gpu_node("tainted", taints=(Taint("amd-gpu-unhealthy", "", "NoSchedule"),)),
        gpu_node("labelled", labels={"metricsexporter.amd.com.gpu.0.state": "unhealthy"}),
        gpu_node("xid", problems=("XidCriticalError",)),
        gpu_node("faulty"),
    ]
    allocation = allocated(fleet_of(nodes, faulty={"faulty"}), job("j"))["j"]
    assert (allocation.fits, allocation.target.avoid_nodes) == (False, ["faulty", "labelled", "xid"])


def test_workers_stay_on_one_model_also_where_some_nodes_state_none():
    nodes = [gpu_node("h100", labels=H100), gpu_node("bare-1"), gpu_node("bare-2")]
    assert allowed_nodes(allocated(fleet_of(nodes), job("j", 2))["j"], nodes) == ["bare-1", "bare-2"]


def test_a_job_waits_for_the_first_choice_that_could_ever_be_supplied():
    labels = {"pool": "h100", PRODUCT: "H100"}
    template = Node(Meta("t", labels=labels, annotations={"trainwarden.dev/template": "x"}), {GPU: 8})
    asked = job("j", choices=[{"vendor": "ROCm"}, {"models": ["H100"]}])
    allocation = allocated(fleet_of([], possible_nodes=[template]), asked)["j"]
    assert (allocation.fits, allocation.is_hopeless, allocation.target.choice) == (False, False, 1)
    assert allowed_nodes(allocation, [gpu_node("new", labels={"pool": "h100"}), gpu_node("other")]) == ["new"]


def test_unbound_pods_of_a_placed_job_count_as_using_gpus():
    fleet = fleet_of([gpu_node("a")])
    target = allocated(fleet, job("first"))["first"].target
    assert not allocated(
        fleet, job("first", target=target, unbound_pods=1, is_binding=True), job("a-second")
    )["a-second"].fits


def test_small_jobs_use_what_the_large_one_does_not_wait_for():
    nodes = [gpu_node(name) for name in "abc"]
    fleet = fleet_of(nodes, [holding("b", 2), holding("c", 7)])
    allocations = allocated(fleet, job("1-large", 2), job("2-small", gpus=1), job("3-small", gpus=1))
    assert (allocations["2-small"].fits, allowed_nodes(allocations["2-small"], nodes)) == (True, ["c"])
    assert allocations["3-small"].blocked_by == ("team", "1-large")


def test_equal_single_worker_jobs_and_kueue_jobs_are_never_blocked():
    fleet = fleet_of([gpu_node("a")], [holding("a", 8)])
    assert [each.blocked_by for each in allocated(fleet, job("1"), job("2"), job("3")).values()] == [None] * 3
    assert allocated(fleet, job("1", 2, 4), job("2", gpus=1, uses_kueue=True))["2"].blocked_by is None


@pytest.mark.parametrize(("holder", "fits"), [("Job", False), ("StatefulSet", True)])
def test_a_job_in_back_off_reserves_nodes_only_if_their_pods_will_end(holder, fits):
    fleet = fleet_of([gpu_node("a"), gpu_node("b")], [holding("b", 1, holder)])
    assert (
        allocated(fleet, job("1-large", 2, backing_off=True), job("2-small", gpus=1))["2-small"].fits == fits
    )


def _can_be_packed(pods, free):
    """By exhaustive search, independent of the product's own packing."""
    if not pods:
        return True
    (gpus, nodes), rest = pods[0], pods[1:]
    return any(_can_be_packed(rest, {**free, n: free[n] - gpus}) for n in nodes if free[n] >= gpus)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(["H100", "A100"]), st.integers(0, 8)), min_size=1, max_size=4),
    st.lists(st.tuples(st.integers(1, 3), st.sampled_from([1, 2, 4, 8]), st.booleans()), max_size=5),
)
def test_placement_never_over_commits_and_never_lets_two_gangs_wait_on_the_same_nodes(machines, requests):
    nodes = [gpu_node(f"n{i}", labels={PRODUCT: model}) for i, (model, _) in enumerate(machines)]
    fleet = fleet_of(nodes, [holding(f"n{i}", used) for i, (_, used) in enumerate(machines)])
    jobs = [
        job(str(i), n, gpus, [{"models": ["H100"]} if picky else {}])
        for i, (n, gpus, picky) in enumerate(requests)
    ]
    pods, waiting_gangs = [], Counter()
    for (workers, gpus, _), allocation in zip(requests, allocated(fleet, *jobs).values(), strict=True):
        allowed = allowed_nodes(allocation, nodes)
        if allocation.fits:
            pods += [(gpus, allowed)] * workers
        elif workers > 1 and allocation.may_have_pods:
            # A job that can never run may overlap with others, until scheduleTimeout releases its GPUs.
            waiting_gangs.update((node, allocation.is_hopeless) for node in allowed)
        assert workers == 1 or len({machines[int(name[1:])][0] for name in allowed}) <= 1
    free = {f"n{i}": 8 - used for i, (_, used) in enumerate(machines)}
    assert _can_be_packed(sorted(pods, reverse=True), free)
    assert max(waiting_gangs.values(), default=0) <= 1


@pytest.mark.parametrize(
    "impossible", [job("1", gpus=16), job("1", 40), job("1", 2, choices=[{"models": ["typo"]}])]
)
def test_a_job_that_can_never_run_blocks_no_other(impossible):
    off = Node(Meta("off", annotations={"trainwarden.dev/power": "{}"}), {GPU: 8})
    assert allocated(fleet_of([off]), impossible, job("2", gpus=1))["2"].blocked_by is None
    assert allocated(fleet_of([gpu_node("a")], [holding("a", 1)]), impossible, job("2", gpus=1))["2"].fits
