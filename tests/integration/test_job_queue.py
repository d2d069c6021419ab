"""Who waits for whom, against the real scheduler and quota admission, on stand-in nodes."""

from functools import partial

import pytest

from dev.cluster.api import condition
from dev.host.processes import in_parallel
from dev.host.waiting import holds, wait_for
from tests.support.fleets import GPU_QUOTA, Fleet, by_name, default_cpu_request, pod_affinity_to, side_by_side
from tests.support.jobs import bound_pods, message_of, name_of, pods_of, status_when
from tests.support.workers import claim, end, run, serve_claim, set_trainer, succeed, volume_in_zone

pytestmark = pytest.mark.usefixtures("operator")

OTHERS = [f"small-{number}" for number in range(6)]


def passes_the_stuck_job(fleet, reason, words, **spec):
    """A job that asks for the whole fleet cannot start. All of another tenant's jobs then run at once."""
    fleet.submit("stuck", 4, 8, **spec)
    other = fleet.tenant("other")
    for name in OTHERS:
        fleet.submit(name, 2, 2, api=other)
    pods = [pod for name in OTHERS for pod in run(other, 2, name)]
    message_of(fleet.api, "Scheduled", reason, "stuck", words)
    for pod in pods:
        end(other, pod)
    for name in OTHERS:
        assert status_when(other, lambda status: status["phase"] == "Succeeded", name)["history"] == []
    message_of(fleet.api, "Scheduled", reason, "stuck", words)


def starts(fleet):
    status = succeed(fleet.api, 4, "stuck")
    assert (status["history"], status.get("queuePosition")) == ([], None)


def cpu(fleet):
    for node in fleet.nodes:
        fleet.occupy(f"daemon-{node}", node, {"cpu": 2})
    passes_the_stuck_job(fleet, "Unschedulable", "cpu", resources={"requests": {"cpu": 63}})
    for node in fleet.nodes:
        fleet.api.delete("Pod", f"daemon-{node}")
    starts(fleet)


def pod_affinity(fleet):
    affinity = pod_affinity_to({"app": "cache"})
    passes_the_stuck_job(fleet, "Unschedulable", "match pod affinity", pod={"affinity": affinity})
    for node in fleet.nodes:
        fleet.occupy(f"cache-{node}", node, {}, labels={"app": "cache"})
    starts(fleet)


def absent_scheduler(fleet):
    passes_the_stuck_job(fleet, "Unschedulable", "volcano", pod={"schedulerName": "volcano"})
    fleet.submit("stuck", 4, 8)
    starts(fleet)


def far_volume(fleet):
    volume_in_zone(fleet.api, "far", "elsewhere")
    passes_the_stuck_job(fleet, "Unschedulable", "affinity", data=[{"claimName": "far", "mountPath": "/d"}])
    for node in fleet.nodes:
        fleet.api.patch("Node", node, {"metadata": {"labels": {"zone": "elsewhere"}}})
    starts(fleet)


def small_quota(gpus, fleet):
    fleet.limit({GPU_QUOTA: gpus})
    passes_the_stuck_job(fleet, "QuotaExceeded", "share")
    assert pods_of(fleet.api, "stuck") == []
    fleet.limit({GPU_QUOTA: 32})
    starts(fleet)


def missing_claim(fleet):
    passes_the_stuck_job(fleet, "ClaimMissing", "corpus", data=[{"claimName": "corpus", "mountPath": "/d"}])
    fleet.api.apply(claim("corpus"))
    serve_claim(fleet.api, "corpus")
    starts(fleet)


def unbound_claim(fleet):
    passes_the_stuck_job(fleet, "ClaimNotBound", "no storage class", checkpoints={"size": "1Gi"})
    serve_claim(fleet.api, "stuck-checkpoints")
    starts(fleet)


def mistyped_selector(fleet):
    passes_the_stuck_job(fleet, "NoMatchingNodes", "", pod={"nodeSelector": {"zone": "typo"}})
    fleet.submit("stuck", 4, 8)
    starts(fleet)


def gives_up_its_pods(fleet, reason, workers, **spec):
    """Some of its workers get a node, but never all."""
    fleet.submit("stuck", workers, 8, **spec)
    message_of(fleet.api, "Scheduled", reason, "stuck")
    wait_for(lambda: [pod for pod in pods_of(fleet.api, "stuck") if "nodeName" in pod["spec"]])
    other = fleet.tenant("other")
    fleet.submit("whole", 4, 8, api=other)
    assert succeed(other, 4, "whole")["history"] == fleet.status("stuck")["history"] == []


def too_large(fleet):
    gives_up_its_pods(fleet, "NoMatchingNodes", 5)


def cpu_on_one_node(fleet):
    fleet.occupy("daemon", fleet.nodes[0], {"cpu": 2})
    gives_up_its_pods(fleet, "Unschedulable", 4, resources={"requests": {"cpu": 63}})


def volume_on_one_node(fleet):
    fleet.api.patch("Node", fleet.nodes[0], {"metadata": {"labels": {"zone": "near"}}})
    volume_in_zone(fleet.api, "near", "near")
    gives_up_its_pods(fleet, "Unschedulable", 4, data=[{"claimName": "near", "mountPath": "/d"}])


def missing_image(fleet):
    """Its pods do hold the GPUs, so the others have to wait, and both sides say why."""
    api, other = fleet.api, fleet.tenant("other")
    fleet.submit("stuck", 4, 8)
    for pod in bound_pods(api, 4, "stuck"):
        set_trainer(api, pod, "Pending", {"waiting": {"reason": "ImagePullBackOff"}})
    message_of(api, "Progressing", "ImagePullFailed", "stuck")
    for name in OTHERS:
        fleet.submit(name, 2, 2, api=other)
    message_of(other, "Scheduled", "InsufficientGPUs", OTHERS[0], "with 0")
    api.delete("TrainingJob", "stuck")
    for name in OTHERS:
        bound_pods(other, 2, name)


def on_four_nodes(scenarios):
    def play(scenario, fleet):
        fleet.add_nodes(4)
        scenario(fleet)

    return {name: partial(play, scenario) for name, scenario in scenarios.items()}


def waiting_for_quota(fleet, names):
    for name in names:
        message_of(fleet.api, "Scheduled", "QuotaExceeded", name, "share")
    assert not {job["metadata"]["labels"]["trainwarden.dev/job"] for job in fleet.api.list("Job")} & {*names}


def take_turns(fleet, names, **spec):
    """They are named against the alphabet, so that only their age can put them in order."""
    for name in names:
        fleet.submit_younger(name, 1, 1, **spec)
    for turn, name in enumerate(names):
        (pod,) = run(fleet.api, 1, name)
        waiting_for_quota(fleet, names[turn + 1 :])
        end(fleet.api, pod)
    for name in names:
        status = status_when(fleet.api, lambda status: status["phase"] == "Succeeded", name)
        assert (status["placements"], status["history"]) == (1, [])


def quota_order(fleet):
    fleet.add_nodes(1)
    fleet.limit({GPU_QUOTA: 1})
    fleet.submit("too-large", 1, 2)
    take_turns(fleet, ["e", "d", "c", "b", "a"])
    waiting_for_quota(fleet, ["too-large"])


def default_requests(fleet):
    """The jobs name no CPU. Only the LimitRange's default makes them count against the quota."""
    fleet.add_nodes(1)
    fleet.api.apply(default_cpu_request(2))
    fleet.limit({"requests.cpu": 3})
    take_turns(fleet, ["c", "b", "a"])


def large_in_quota(fleet):
    """Younger jobs do not take the quota bit by bit while an older one waits for all of it."""
    api = fleet.api
    fleet.add_nodes(1)
    fleet.limit({GPU_QUOTA: 2})
    fleet.submit("running", 1, 1)
    (running,) = run(api, 1, "running")
    fleet.submit("older", 2, 1)
    waiting_for_quota(fleet, ["older"])
    fleet.submit_younger("a-younger", 1, 1)
    status_when(api, lambda status: status["reason"] in ("QuotaExceeded", "WaitingInLine"), "a-younger")
    holds(lambda: pods_of(api, "a-younger") == [], seconds=1)
    end(api, running)
    assert succeed(api, 2, "older")["placements"] == 1
    succeed(api, 1, "a-younger")


def bare_pods(fleet):
    api, names = fleet.api, ["c", "b", "a"]
    for node in fleet.add_nodes(2):
        fleet.occupy(f"notebook-{node}", node, {"nvidia.com/gpu": 8})
    for name in names:
        fleet.submit_younger(name, 2, 8)
    message_of(api, "Scheduled", "InsufficientGPUs", "c")
    for name in names[1:]:
        message_of(api, "Scheduled", "WaitingInLine", name, "behind TrainingJob c")
        assert pods_of(api, name) == []
    for node in fleet.nodes:
        api.delete("Pod", f"notebook-{node}")
    for name in names:
        assert succeed(api, 2, name)["history"] == []


def test_no_job_waits_behind_one_that_cannot_start_and_the_rest_go_in_order(api, control_plane):
    stuck = by_name(cpu, pod_affinity, absent_scheduler, far_volume)
    stuck |= by_name(too_large, cpu_on_one_node, volume_on_one_node) | {
        "half_quota": partial(small_quota, 16)
    }
    in_order = by_name(quota_order, default_requests, large_in_quota, bare_pods)
    side_by_side(control_plane, api, on_four_nodes(stuck) | in_order)


@pytest.mark.long
def test_nor_behind_one_that_lacks_a_volume_a_node_or_any_quota(api, control_plane):
    stuck = by_name(missing_claim, unbound_claim, mistyped_selector, missing_image)
    side_by_side(control_plane, api, on_four_nodes(stuck | {"no_quota": partial(small_quota, 0)}))


def test_a_waiting_job_shows_its_place_exactly_near_the_front_and_roughly_further_back(api, control_plane):
    def positions():
        return {name_of(job): job["status"].get("queuePosition") for job in api.list("TrainingJob")}

    def expect(running, waiting):
        places = [*range(1, 11), *[30] * 20, *[100] * 70]
        wanted = dict.fromkeys(running) | dict(zip(waiting, places, strict=False))
        wait_for(positions, lambda found: found == wanted, what=f"the places {wanted}")

    fleet, names = Fleet(control_plane, api), [f"job-{number:02}" for number in range(32)]
    fleet.add_nodes(2)
    fleet.submit("first", 2, 8)
    pods = run(api, 2, "first")
    for name in names:
        fleet.submit(name, 2, 8)
    expect(["first"], names)
    assert {condition(api.get("TrainingJob", name), "Scheduled")["reason"] for name in names[1:]} == {
        "WaitingInLine"
    }
    in_parallel(partial(end, api), pods)
    run(api, 2, names[0])
    expect(["first", names[0]], names[1:])
