"""The order in which jobs get a namespace's ResourceQuota."""

from dataclasses import replace

import pytest

from tests.unit.job.fleets import GPU, allocated, fleet_of, gpu_node, job
from tests.unit.job.queue_model import QUOTA, worker_pods
from trainwarden.model.policies import LimitRange, Quota

NODES = [gpu_node("a"), gpu_node("amd", resource="amd.com/gpu")]
METADATA = {"name": "share", "namespace": "team"}


def quota(hard, used=None, **spec):
    return Quota.from_body({"metadata": METADATA, "spec": spec, "status": {"hard": hard, "used": used or {}}})


def reasons(fleet, *jobs):
    return [each.reason for each in allocated(fleet, *jobs).values()]


def test_jobs_get_it_in_order_and_other_namespaces_are_not_held_up():
    fleet = fleet_of(NODES, quotas=[quota({QUOTA: "1"})])
    answers = allocated(fleet, *(job(name, gpus=1) for name in "123"), job("4", gpus=7, namespace="x"))
    assert [(each.fits, each.position) for each in answers.values()] == [
        (True, None), (False, 1), (False, 2), (True, None)
    ]  # fmt: skip
    shared = ", which other pods use or wait for"
    assert answers["2"].shortage == f"exceeded quota: share, requested: {QUOTA}=1, limited: 1{shared}"


def test_a_large_job_keeps_its_turn_only_if_the_quota_will_come_free():
    jobs, quotas = [job("1", gpus=2), job("2", gpus=1)], [quota({QUOTA: "2"}, {QUOTA: "1"})]
    (worker,) = worker_pods("running", "a", 1)
    notebook = replace(worker, meta=replace(worker.meta, owner=None))
    assert reasons(fleet_of(NODES, [worker], quotas=quotas), *jobs) == ["QuotaExceeded"] * 2
    assert reasons(fleet_of(NODES, just_ended=[worker], quotas=quotas), *jobs) == ["QuotaExceeded"] * 2
    assert reasons(fleet_of(NODES, [notebook], quotas=quotas), *jobs) == ["QuotaExceeded", None]


@pytest.mark.parametrize(
    ("holder", "claimant"),
    [
        (job("holder", gpus=1, choices=[{"models": ["typo"]}]), job("later", gpus=1, since=1)),
        (job("holder", gpus=1), job("later", gpus=1, since=1, priority=5)),
    ],
)
def test_pending_pods_give_up_their_quota_before_the_job_that_it_falls_to_is_created(holder, claimant):
    target = allocated(fleet_of(NODES), holder)["holder"].target
    holder = replace(holder, target=target, pods=1, unbound_pods=1)
    fleet = fleet_of(NODES, quotas=[quota({QUOTA: "1"}, {QUOTA: "1"})])
    assert not any(each.may_have_pods for each in allocated(fleet, holder, claimant).values())
    holder = replace(holder, target=None, pods=0, unbound_pods=0)
    answers = allocated(fleet_of(NODES, quotas=[quota({QUOTA: "1"})]), holder, claimant)
    assert (answers["later"].fits, answers["holder"].may_have_pods) == (True, False)


def test_pods_that_are_being_created_count():
    fleet = fleet_of(NODES, quotas=[quota({QUOTA: "1"})])
    target = allocated(fleet, job("1", gpus=1))["1"].target
    placed = job("1", gpus=1, target=target, unbound_pods=1, is_binding=True)
    assert reasons(fleet, placed, job("2", gpus=1)) == ["QuotaExceeded"]


def test_a_job_takes_the_vendor_for_which_it_has_quota():
    fleet = fleet_of(NODES, quotas=[quota({"requests.amd.com/gpu": "0"})])
    answer = allocated(fleet, job("1", choices=[{"vendor": "ROCm"}, {}]))["1"]
    assert (answer.fits, answer.target.choice) == (True, 1)


def of_class(operator, *values):
    return {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("limit", "fields", "applies"),
    [
        (quota({"pods": "0"}), {}, True),
        (quota({GPU: "0", f"limits.{GPU}": "0"}), {}, False),  # admission ignores both
        (quota({"cpu": "3"}), {"cpu": 4}, True),
        (quota({"limits.memory": "1Gi"}), {}, True),
        (quota({"requests.memory": "1Gi"}), {}, False),
        (quota({"requests.memory": "1000Mi"}), {}, True),
        (quota({"pods": "0"}, scopes=["Terminating"]), {}, False),
        (quota({"pods": "0"}, scopes=["Terminating"]), {"pod": {"activeDeadlineSeconds": 9}}, True),
        (quota({"pods": "0"}, scopes=["BestEffort"]), {}, False),
        (quota({"pods": "0"}, scopeSelector=of_class("In", "class-5")), {"priority": 5}, True),
        (quota({"pods": "0"}, scopeSelector=of_class("In", "class-5")), {}, False),
        (quota({"pods": "0"}, scopeSelector=of_class("NotIn", "class-5")), {}, True),
        (quota({"pods": "0"}), {"uses_kueue": True}, False),
    ],
)
def test_names_scopes_and_defaults_are_read_as_admission_does(limit, fields, applies):
    defaults = {"type": "Container", "default": {"memory": "2Gi"}, "defaultRequest": {"memory": "1Gi"}}
    limit_range = LimitRange.from_body({"metadata": METADATA, "spec": {"limits": [defaults]}})
    fleet = fleet_of(NODES, quotas=[limit], limit_ranges=[limit_range])
    assert reasons(fleet, job("1", **fields)) == ["QuotaExceeded" if applies else None]
