"""Placing jobs on GPUs that DRA drivers offer."""

from dataclasses import replace

import pytest

from dev.fakes.dra_devices import amd_gpus, mig_devices, nvidia_gpus
from tests.unit.dra.cached import H100, Cached
from tests.unit.job.fleets import allocated, job
from tests.unit.job.queue_model import training_job
from trainwarden.api.job_status import TrainingJobStatus
from trainwarden.api.names import JOB_LABEL, UID_LABEL
from trainwarden.model.policies import Quota

GPUS = nvidia_gpus(2)
UNLIKE = [GPUS[0], *nvidia_gpus(1, "NVIDIA L4", "23034Mi", first=1), *mig_devices(2, "3g.40gb")]
MIG = "nvidia.com/mig-3g.40gb"


def answer(cached, *shape, **more):
    return allocated(cached.fleet(), job("x", *shape, **more))["x"]


def owned_by(name):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": f"{name}-1", "uid": name, "controller": True}
    return {"labels": {JOB_LABEL: name, UID_LABEL: name}, "ownerReferences": [owner]}


@pytest.mark.parametrize(
    ("wanted", "outcome"),
    [
        ({"models": ["l4", "h100"]}, "nvidia.com/gpu@NVIDIA L4"),
        ({"minMemory": "80Gi"}, H100),
        ({"resourceName": MIG, "minMemory": "40Gi"}, f"{MIG}@NVIDIA H100 80GB HBM3"),
        ({"models": ["H100 MIG 3g.40gb"]}, f"{MIG}@NVIDIA H100 80GB HBM3"),
        ({"vendor": "AMD", "models": ["MI300X"]}, "amd.com/gpu@AMD_Instinct_MI300X_OAM"),
        ({"models": ["L40S"]}, "1 node: model is NVIDIA H100 80GB HBM3"),
        ({"minMemory": "141Gi"}, "1 node: only 80Gi of GPU memory"),
    ],
)
def test_the_devices_own_attributes_decide(wanted, outcome):
    cached = Cached(a=UNLIKE, b=amd_gpus(1))
    found = answer(cached, 1, 1, [wanted])
    assert found.target.devices == outcome if found.fits else outcome in found.shortage


def test_one_worker_never_gets_two_models_or_a_tainted_device():
    assert not answer(Cached(a=UNLIKE), 1, 2).fits
    cached = Cached(a=[GPUS[0].tainted(), GPUS[1]])
    cached.holder("on-the-tainted-one", "a", GPUS[:1])
    assert (answer(cached, 1, 1).fits, answer(cached, 1, 2).fits) == (True, False)


def test_a_job_takes_a_device_plugins_gpus_first_and_never_both_kinds():
    cached = Cached(a=2, b=GPUS)
    answers = allocated(cached.fleet(), *(job(name, 1, 2) for name in "123"))
    assert [(each.fits, each.target.devices) for each in answers.values()][:2] == [(True, None), (True, H100)]
    assert not answers["3"].fits
    assert "2 nodes match, but only some use DRA" in answer(cached, 2, 2).shortage


def test_claims_keep_off_a_node_whose_cards_a_device_plugin_hands_out_too():
    cached = Cached(b=GPUS)
    cached.add_node("a", GPUS, plugin=2)
    answers = allocated(cached.fleet(), job("1", 1, 2), job("2", 1, 2))
    targets = [(each.target.devices, each.target.avoid_nodes) for each in answers.values()]
    assert targets == [(None, []), (H100, ["a"])]


def test_a_claim_that_no_pod_has_holds_its_gpu():
    cached = Cached(a=GPUS)
    cached.claim("kept", "a", GPUS[:1], users=0)
    assert answer(cached, 1, 2).shortage == "needs 1 x 2 CUDA; 1 node matches, with 1 free"


def test_a_missing_device_class_is_named():
    cached = Cached(a=GPUS)
    cached.classes.remove(("", "gpu.nvidia.com"), "gpu.nvidia.com")
    assert "1 node: DeviceClass gpu.nvidia.com does not exist" in answer(cached, 1, 1).shortage


@pytest.mark.parametrize(("mapped", "devices"), [(False, "nvidia.com/gpu@"), (True, None)])
def test_with_no_node_the_pods_ask_in_a_way_that_an_autoscaler_can_serve(mapped, devices):
    cached = Cached(mapped=mapped, a=GPUS)
    cached.nodes.remove(("", "a"), "a")
    assert answer(cached, 1, 1).target.devices == devices


def test_plain_requests_keep_off_reserved_dra_nodes_that_the_scheduler_would_serve_them_from():
    cached = Cached(mapped=True, a=1, b=GPUS)
    cached.holder("other", "b", GPUS[:1], **owned_by("other"))
    answers = allocated(
        cached.fleet(), job("large", 1, 2), job("small", 1, 1, since=1), job("z", 1, 1, since=2)
    )
    assert (answers["small"].fits, answers["small"].target.avoid_nodes) == (True, ["b"])
    assert not answers["z"].may_have_pods


def test_only_training_jobs_are_preempted_for_a_claim_as_the_scheduler_preempts_nobody():
    cached = Cached(a=GPUS)
    cached.holder("low", "a", GPUS[:1], **owned_by("low"))
    cached.holder("notebook", "a", GPUS[1:])
    fleet = cached.fleet(jobs={("team", "low"): training_job("low", 1, 1, start_time=1)})
    assert [each.uid for each in allocated(fleet, job("x", 1, 1, priority=9))["x"].victims] == ["low"]
    for asked in (job("x", 1, 2, priority=9), job("x", 1, 1, priority=9, pod={"schedulerName": "other"})):
        found = allocated(fleet, asked)["x"]
        assert (found.reason, found.victims, "scheduler" in found.shortage) == ("InsufficientGPUs", (), False)


def test_a_preemptor_keeps_its_turn_while_its_victim_stops():
    cached = Cached(a=GPUS)
    cached.holder("low", "a", GPUS, **owned_by("low"), deletionTimestamp="2026-01-01T00:00:00Z")
    victim = training_job("low", 1, 2)
    fleet = cached.fleet(jobs={("team", "low"): replace(victim, status=TrainingJobStatus())})
    assert allocated(fleet, job("x", 1, 2, priority=9))["x"].preempts


def test_a_quota_on_the_device_class_is_handed_out_in_order():
    limit = "gpu.nvidia.com.deviceclass.resource.k8s.io/devices"
    quota = Quota.from_body(
        {"metadata": {"name": "q", "namespace": "team"}, "status": {"hard": {limit: "1"}}}
    )
    answers = allocated(replace(Cached(a=GPUS).fleet(), quotas=[quota]), job("1", 1, 1), job("2", 1, 1))
    assert [each.reason for each in answers.values()] == [None, "QuotaExceeded"]
    assert limit in answers["2"].shortage
