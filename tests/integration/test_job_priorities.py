"""Priorities and preemption against the real scheduler. The tests decide when a deleted pod has stopped."""

import time
from functools import partial

import pytest

from dev.cluster.operators import NAME
from dev.cluster.priorities import priority_class, priority_classes
from dev.host.waiting import holds, wait_for
from tests.support.collectors import OK, Collectors
from tests.support.fleets import (
    GPU_QUOTA,
    LINGERING,
    Fleet,
    by_name,
    default_cpu_request,
    let_go,
    pod_affinity_to,
    side_by_side,
)
from tests.support.jobs import bound_pods, in_phase, message_of, name_of, pods_of, reasons, status_when
from tests.support.preemption import (
    evicted_by_the_scheduler,
    go_one_by_one,
    is_gated,
    left_alone,
    preempts,
    running,
    told_to_stop,
    was_preempted_once,
)
from tests.support.workers import end, run, succeed, volume_in_zone
from trainwarden.api.base import parse_time
from trainwarden.protocol.state import WorkerState

pytestmark = pytest.mark.usefixtures("operator", "classes")

GPU = "nvidia.com/gpu"
HIGH_PODS = {"trainwarden.dev/job": "high"}


@pytest.fixture
def classes(api):
    values = {"middle": 100, "high": 1000, "top": 10_000}
    polite = priority_class("polite", 1000, preemptionPolicy="Never")
    with priority_classes(api, polite, *map(priority_class, values, values.values())):
        yield


def job(api, name):
    return api.get("TrainingJob", name)


def takes_the_place_of_low(fleet, pods, workers, api=None):
    """From the submission of `high` to its end, and the second attempt of `low`."""
    api = api or fleet.api
    told = preempts(api, "high", job(fleet.api, "low"))
    go_one_by_one(fleet.api, pods[:workers], lambda: is_gated(api, "high", workers))
    go_one_by_one(fleet.api, pods[workers:])
    assert {pod["spec"]["priorityClassName"] for pod in run(api, workers, "high")} == {"high"}
    assert fleet.status("high", api).get("queuePosition") is None
    status = succeed(api, workers, "high")
    assert status["history"] == []
    run(fleet.api, len(pods), "low")
    return status["placements"], told, was_preempted_once(fleet.api, "low")


def whole_fleet(nodes, workers, fleet):
    fleet.add_nodes(nodes)
    pods = running(fleet, "low", nodes)
    fleet.submit("high", workers, priority="high")
    jobs_made, told, heard = takes_the_place_of_low(fleet, pods, workers)
    assert jobs_made == 1 and "low" in told and "TrainingJob high" in heard


def even(fleet):
    """With the class in the template, and pods that all go at once."""
    fleet.add_nodes(2)
    fleet.submit("low", 2)
    run(fleet.api, 2, "low")
    fleet.submit("high", 2, pod={"priorityClassName": "high"})
    assert succeed(fleet.api, 2, "high")["placements"] == 1
    succeed(fleet.api, 2, "low")
    was_preempted_once(fleet.api, "low")


def queued(fleet):
    """The preemptor passes an older job, and so does its victim, which is older still."""
    fleet.add_nodes(2)
    pods = running(fleet, "low", 2)
    fleet.submit_younger("a-waiting", 2)
    message_of(fleet.api, "Scheduled", "InsufficientGPUs", "a-waiting")
    fleet.submit("high", 2, priority="high")
    assert takes_the_place_of_low(fleet, pods, 2)[0] == 1
    assert "startTime" not in fleet.status("a-waiting")
    succeed(fleet.api, 2, "low")
    assert succeed(fleet.api, 2, "a-waiting")["history"] == []


def pending_singles(fleet):
    """Their pods would fit on the first node that the victim leaves."""
    api, singles = fleet.api, ["single-1", "single-2", "single-3"]
    fleet.add_nodes(2)
    pods = running(fleet, "low", 2)
    for name in singles:
        fleet.submit_younger(name, 1, 4, pod=LINGERING)
    wait_for(lambda: pods_of(api, singles[0]))
    fleet.submit("high", 2, priority="high")
    assert takes_the_place_of_low(fleet, pods, 2)[0] == 1
    bound = [each["involvedObject"] for each in api.events() if each.get("reason") == "Scheduled"]
    assert [each["name"] for each in bound if each["kind"] == "Pod" and "single" in each["name"]] == []
    succeed(api, 2, "low")
    for name in singles:
        assert succeed(api, 1, name)["history"] == []


def two_tenants(fleet):
    fleet.add_nodes(1)
    pods, other = running(fleet, "low"), fleet.tenant("other")
    fleet.submit("high", priority="high", api=other)
    _, told, heard = takes_the_place_of_low(fleet, pods, 1, other)
    assert "another namespace" in told and "another namespace" in heard
    assert "low" not in told.replace("lower", "").split() and fleet.api.namespace not in told
    assert "TrainingJob high" not in heard and other.namespace not in heard


def lowest_first(fleet):
    """Though the job of middle priority has less to lose."""
    api = fleet.api
    fleet.add_nodes(2)
    pods = running(fleet, "low")
    spared = running(fleet, "middle", priority="middle")
    fleet.submit("high", priority="high")
    takes_the_place_of_low(fleet, pods, 1)
    left_alone(api, "middle", spared)


def least_unsaved(fleet):
    """The older job saves all the time, so it loses less than the younger one, which never does."""
    api = fleet.api
    fleet.add_nodes(2)

    def answer(checkpoint_age, connection, uid):
        age = time.monotonic() - began
        progress = {"age": age, "steps": 1 + int(age), "first_step_age": age, "has_signal": True}
        connection.sendall(OK + WorkerState(uid, checkpoint_age=checkpoint_age, **progress).encode())

    with Collectors(api) as collectors:
        for name, checkpoint_age in (("saves", 0), ("never-saves", None)):
            fleet.submit_younger(name, collector=None, pod=LINGERING)
            began = time.monotonic()
            collectors.run(name, partial(answer, checkpoint_age))
            current = status_when(api, lambda status: status["current"]["firstStepTime"], name)["current"]
        since = parse_time(current["firstStepTime"])
        status_when(api, lambda status: parse_time(status["current"]["checkpointTime"]) > since + 1, "saves")
        fleet.submit("high", priority="high")
        preempts(api, "high", job(api, "saves"))


def several_victims(fleet):
    """And no more than it needs."""
    api = fleet.api
    fleet.add_nodes(1)
    spared = running(fleet, "middle", 1, 2, "middle")
    pods = running(fleet, "low-1", 1, 3) + running(fleet, "low-2", 1, 3)
    fleet.submit("high", 1, 6, "high")
    preempts(api, "high", job(api, "low-1"), job(api, "low-2"))
    go_one_by_one(api, pods, lambda: is_gated(api, "high", 1))
    run(api, 1, "high")
    left_alone(api, "middle", spared)
    for name in ("low-1", "low-2"):
        was_preempted_once(api, name)


def two_preemptors(fleet):
    """Neither counts on the GPUs that are coming free for the other."""
    api, highs = fleet.api, ("high-1", "high-2")
    fleet.add_nodes(2)
    pods = running(fleet, "low-1") + running(fleet, "low-2")
    for name in highs:
        fleet.submit(name, priority="high")
    records = [status_when(api, lambda status: status["preemption"], name)["preemption"] for name in highs]
    assert sorted(uid for record in records for uid in record["victims"]) == sorted(
        job(api, name)["metadata"]["uid"] for name in ("low-1", "low-2")
    )
    go_one_by_one(api, pods)
    for name in highs:
        run(api, 1, name)
        assert fleet.status(name)["placements"] == 1
    for name in ("low-1", "low-2"):
        was_preempted_once(api, name)


def overtaken(fleet):
    """A job of yet higher priority arrives while the victim saves."""
    api = fleet.api
    fleet.add_nodes(2)
    pods = running(fleet, "low", 2)
    fleet.submit("high", 2, priority="high")
    preempts(api, "high", job(api, "low"))
    fleet.submit("top", 2, priority="top")
    status_when(api, lambda status: status["reason"], "top")
    go_one_by_one(api, pods)
    for name in ("top", "high", "low"):
        assert succeed(api, 2, name)["restarts"] == 0
    was_preempted_once(api, "low")


def withdrawn(fleet):
    """The preemptor is deleted while its victim saves."""
    api = fleet.api
    fleet.add_nodes(2)
    pods = running(fleet, "low", 2)
    fleet.submit("high", 2, priority="high")
    told_to_stop(api, pods)
    api.delete("TrainingJob", "high")
    go_one_by_one(api, pods, lambda: pods_of(api, "low") == [])
    succeed(api, 2, "low")
    was_preempted_once(api, "low")


def never(fleet):
    """It goes to the front of the queue, and no further."""
    api = fleet.api
    fleet.add_nodes(2)
    pods = running(fleet, "low", 2)
    fleet.submit("older", 2)
    message_of(api, "Scheduled", "InsufficientGPUs", "older")
    fleet.submit_younger("polite", 2, priority="polite")
    message_of(api, "Scheduled", "InsufficientGPUs", "polite")
    message_of(api, "Scheduled", "WaitingInLine", "older", "behind TrainingJob polite")
    left_alone(api, "low", pods)
    for name in ("low", "polite", "older"):
        assert succeed(api, 2, name)["history"] == []


def refused(fleet, other, reason, words, allow):
    """Nobody is preempted for pods that admission refuses, until it no longer does."""
    fleet.add_nodes(2)
    pods = running(fleet, "low", 2)
    fleet.submit("high", 2, priority="high", api=other)
    message_of(other, "Scheduled", reason, "high", words)
    left_alone(fleet.api, "low", pods)
    assert "preemption" not in fleet.status("high", other)
    allow()
    takes_the_place_of_low(fleet, pods, 2, other)


def quota(fleet):
    """One of its two pods would be admitted."""
    other = fleet.tenant("other")
    fleet.limit({GPU_QUOTA: 8}, api=other)
    refused(fleet, other, "QuotaExceeded", "share", lambda: fleet.limit({GPU_QUOTA: 16}, api=other))


def quota_of_the_class(fleet):
    other = fleet.tenant("other")
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]}
    limit = partial(fleet.limit, api=other, scopeSelector=scope)
    limit({"pods": 1})
    refused(fleet, other, "QuotaExceeded", "share", lambda: limit({"pods": 2}))


def pod_security(fleet):
    other = fleet.tenant("other")

    def enforce(level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        other.patch("Namespace", other.namespace, {"metadata": {"labels": labels}})

    enforce("restricted")
    refused(fleet, other, "PodSecurityViolation", "restricted", lambda: enforce("baseline"))


def preempts_nobody(fleet, pods):
    """Neither the operator nor the scheduler preempts for `high`."""
    api = fleet.api
    waits = ("InsufficientGPUs", "Unschedulable", "NoMatchingNodes")
    status_when(api, lambda status: status["reason"] in waits, "high")
    left_alone(api, "low", pods, seconds=4)
    assert "preemption" not in fleet.status("high") and evicted_by_the_scheduler(api) == []


def would_not_fit(fleet, pods, make_room):
    preempts_nobody(fleet, pods)
    make_room()
    takes_the_place_of_low(fleet, pods, 2)


def cpu_of_higher_pods(fleet):
    _, node = fleet.add_nodes(2)
    fleet.occupy("database", node, {"cpu": 40}, priorityClassName="top")
    pods = running(fleet, "low", 2)
    fleet.submit("high", 2, priority="high", resources={"requests": {"cpu": 32}})
    would_not_fit(fleet, pods, lambda: fleet.api.delete("Pod", "database"))


def far_volume(fleet):
    def move(node):
        fleet.api.patch("Node", node, {"metadata": {"labels": {"zone": "there"}}})

    near, far = fleet.add_nodes(2)
    move(near)
    volume_in_zone(fleet.api, "corpus", "there")
    pods = running(fleet, "low", 2)
    fleet.submit("high", 2, priority="high", data=[{"claimName": "corpus", "mountPath": "/data"}])
    would_not_fit(fleet, pods, lambda: move(far))


def partly_held_by_an_equal(fleet):
    fleet.add_nodes(2)
    (equal,) = running(fleet, "equal", priority="high")
    pods = running(fleet, "low")
    fleet.submit("high", 2, priority="high")
    would_not_fit(fleet, pods, lambda: end(fleet.api, equal))


def default_requests(fleet):
    """Only admission makes its pods too large."""
    for node in fleet.add_nodes(2):
        fleet.occupy(f"database-{node}", node, {"cpu": 40}, priorityClassName="top")
    pods = running(fleet, "low", 2, resources={"requests": {"cpu": 1}})
    fleet.api.apply(default_cpu_request(30))
    fleet.submit("high", 2, priority="high")
    preempts_nobody(fleet, pods)


def runtime_class(fleet):
    """Only admission gives its pods a selector that no node meets."""
    api = fleet.api
    fleet.add_nodes(2)
    pods = running(fleet, "low", 2)
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": api.namespace}}
    api.apply({**kind, "handler": "sandbox", "scheduling": {"nodeSelector": {"sandbox": "true"}}})
    fleet.submit("high", 2, priority="high", pod={"runtimeClassName": api.namespace})
    preempts_nobody(fleet, pods)
    api.delete("RuntimeClass", api.namespace)


def one_worker_a_node(pod, fleet):
    fleet.add_nodes(1)
    pods = running(fleet, "low")
    fleet.submit("high", 2, 4, "high", pod=pod)
    preempts_nobody(fleet, pods)


def repelled(fleet):
    """Another pod's anti-affinity shows only when the scheduler refuses. That costs the victim one stop."""
    api, affinity = fleet.api, pod_affinity_to(HIGH_PODS, "podAntiAffinity")
    for node in fleet.add_nodes(2):
        fleet.occupy(f"database-{node}", node, {}, priorityClassName="top", affinity=affinity)
    pods = running(fleet, "low", 2)
    fleet.submit("high", 2, priority="high")
    go_one_by_one(api, pods)
    message_of(api, "Scheduled", "Unschedulable", "high", "anti-affinity")
    left_alone(api, "low", run(api, 2, "low"), seconds=4, history=["Preempted"])
    assert fleet.status("low")["placements"] == 2


def refused_on_one_node(is_first, fleet):
    """The template's claim is left to the scheduler, which preempts where it can: once at most."""
    api, (near, _) = fleet.api, fleet.add_nodes(2)
    api.patch("Node", near, {"metadata": {"labels": {"zone": "there"}}})
    volume_in_zone(api, "corpus", "there")
    volumes = [{"name": "corpus", "persistentVolumeClaim": {"claimName": "corpus"}}]
    pods = [] if is_first else running(fleet, "low", 2)
    fleet.submit("high", 2, priority="high", pod={"volumes": volumes})
    go_one_by_one(api, pods)
    message_of(api, "Scheduled", "Unschedulable", "high", "affinity")
    if is_first:
        fleet.submit("low", 2)
    left_alone(api, "low", run(api, 2, "low"), seconds=4, history=[] if is_first else ["Disrupted"])


def bare_victim(fleet):
    api = fleet.api
    (node,) = fleet.add_nodes(1)
    fleet.occupy("notebook", node, {GPU: 8})
    fleet.submit("high", priority="high")
    assert "preemption" not in succeed(api, 1, "high")
    wait_for(lambda: evicted_by_the_scheduler(api) == ["notebook"])


def unmodelled(fleet):
    """Only the scheduler can tell where a pod affinity is met."""
    api = fleet.api
    (node,) = fleet.add_nodes(1)
    fleet.occupy("cache", node, {}, labels={"app": "cache"}, priorityClassName="top")
    pods = running(fleet, "low")
    affinity = pod_affinity_to({"app": "cache"})
    fleet.submit("high", priority="high", pod={"affinity": affinity})
    go_one_by_one(api, pods, lambda: "preemption" not in fleet.status("high"))
    assert succeed(api, 1, "high")["placements"] == 1
    status = succeed(api, 1, "low")
    assert (len(status["history"]), status["restarts"]) == (1, 0)
    assert evicted_by_the_scheduler(api) == [name_of(pods[0])]


def misnamed(fleet):
    api, name = fleet.api, fleet.api.namespace
    fleet.add_nodes(1)
    fleet.submit("both", 1, 1, "high", pod={"priorityClassName": "middle"})
    fleet.submit("same", 1, 1, "high", pod={"priorityClassName": "high"})
    fleet.submit("missing", 1, 1, name)
    message_of(api, "Scheduled", "InvalidSpec", "both", "priorityClassName")
    message_of(api, "Scheduled", "PriorityClassMissing", "missing", name)
    succeed(api, 1, "same")
    assert list(map(name_of, api.list("Job"))) == ["same-1"]
    with priority_classes(api, priority_class(name, 7)):
        assert bound_pods(api, 1, "missing")[0]["spec"]["priority"] == 7


def test_a_preemption_happens_once_is_free_and_spares_whom_it_can(api, control_plane):
    shapes = {"uneven": partial(whole_fleet, 2, 2), "big": partial(whole_fleet, 4, 2)}
    shapes["single"] = partial(whole_fleet, 2, 1)
    others = by_name(even, queued, pending_singles, two_tenants, lowest_first, several_victims, misnamed)
    side_by_side(control_plane, api, shapes | others)


def test_nobody_is_preempted_for_a_job_that_may_not_or_could_not_run(api, control_plane):
    may_not = by_name(never, quota, quota_of_the_class, pod_security)
    could_not = by_name(cpu_of_higher_pods, far_volume, partly_held_by_an_equal)
    could_not |= by_name(default_requests, runtime_class, repelled)
    host_port = {"containers": [{"name": "trainer", "ports": [{"containerPort": 99, "hostPort": 99}]}]}
    apart = {"affinity": pod_affinity_to(HIGH_PODS, "podAntiAffinity")}
    could_not |= {"port": partial(one_worker_a_node, host_port), "apart": partial(one_worker_a_node, apart)}
    could_not |= {"first": partial(refused_on_one_node, True), "later": partial(refused_on_one_node, False)}
    side_by_side(control_plane, api, may_not | could_not | by_name(bare_victim, unmodelled))


def test_large_preemptions_and_those_that_cross(api, control_plane):
    shapes = {"all": partial(whole_fleet, 8, 8), "half": partial(whole_fleet, 8, 4)}
    side_by_side(control_plane, api, shapes | by_name(two_preemptors, overtaken, withdrawn, least_unsaved))


@pytest.mark.long
def test_the_default_class_applies_and_the_order_is_priority_then_age(api, control_plane):
    fleet = Fleet(control_plane, api)
    fleet.add_nodes(2)
    running(fleet, "first", 2, priority="top")
    with priority_classes(api, priority_class("usual", 500, globalDefault=True)):
        submitted = {"e": "middle", "d": None, "c": "high", "b": None, "a": "high"}
        for name, priority in submitted.items():
            fleet.submit_younger(name, 2, priority=priority)
        order = ["c", "a", "d", "b", "e"]
        wait_for(lambda: [fleet.status(name)["queuePosition"] for name in order] == [1, 2, 3, 4, 5])
        for name in ("first", *order):
            assert succeed(api, 2, name)["history"] == []

        pods = running(fleet, "low", 2, priority="middle")
        fleet.submit("usual", 2)
        preempts(api, "usual", job(api, "low"))
        go_one_by_one(api, pods, lambda: is_gated(api, "usual", 2))
        assert {pod["spec"]["priority"] for pod in bound_pods(api, 2, "usual")} == {500}


def test_a_preemption_ends_the_same_though_the_operator_is_killed_at_each_stage(api, control_plane, operator):
    def killed(meanwhile=lambda: None):
        operator.kill()
        meanwhile()
        api.within(NAME).delete("Lease", NAME)  # or its successor would wait for it to expire
        operator.start()

    fleet = Fleet(control_plane, api)
    fleet.add_nodes(2)
    first, second = pods = running(fleet, "low", 2)
    fleet.submit_younger("a-waiting", 1, 4)
    message_of(api, "Scheduled", "InsufficientGPUs", "a-waiting")
    fleet.submit("high", 2, priority="high")
    api.kubectl("wait", "trainingjob/high", "--for=jsonpath={.status.placements}=1", "--timeout=60s")
    killed()
    preempts(api, "high", job(api, "low"))
    told_to_stop(api, pods)
    killed(lambda: let_go(api, first))
    holds(lambda: is_gated(api, "high", 2), seconds=2)
    killed(lambda: let_go(api, second))
    assert succeed(api, 2, "high")["placements"] == 1
    succeed(api, 2, "low")
    was_preempted_once(api, "low")
    succeed(api, 1, "a-waiting")
    assert reasons(in_phase(api, "Succeeded", "a-waiting")) == []
