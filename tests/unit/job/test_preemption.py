"""Whom a job preempts, and what both sides then do."""

from dataclasses import replace

import pytest

from tests.unit.job.fleets import allowed_nodes, fleet_of, gpu_node, holding, job, run_round
from tests.unit.job.queue_model import training_job, worker_pods
from tests.unit.job.world import World, training
from trainwarden.api.base import Condition
from trainwarden.api.meta import Meta
from trainwarden.api.updating import updated
from trainwarden.decisions.placement.refusals import Refusal
from trainwarden.decisions.placement.requests import Eviction
from trainwarden.model.policies import Volume

NOW = 10_000
HIGH = ("team", "high")
SAVES = {
    "saves_on_demand": True,
    "conditions": [Condition(type="Saving", status="True", reason="OnDemand", last_transition_time=1)],
}


def runs(name, nodes, gpus=8, priority=0, saved_ago=100, **more):
    resource = training_job(name, len(nodes), gpus, start_time=1, checkpoint_time=NOW - saved_ago, **more)
    return resource, worker_pods(name, nodes, gpus, priority)


def fleet_with(*running, nodes="ab", pods=(), **more):
    machines = [gpu_node(name, labels={"zone": name}) for name in nodes]
    jobs = {("team", each.meta.uid): each for each, _ in running}
    return fleet_of(machines, [*pods, *(p for _, own in running for p in own)], jobs=jobs, now=NOW, **more)


def answer(fleet, *shape, **more):
    return run_round(fleet, [job("high", *shape, priority=10, **more)]).allocations[HIGH]


@pytest.mark.parametrize(
    ("running", "shape", "victims"),
    [
        ([runs("x", "a", saved_ago=900), runs("y", "b", saved_ago=60)], (1, 8), "y"),
        ([runs("x", "a", saved_ago=900), runs("y", "b", priority=5, saved_ago=1)], (1, 8), "x"),
        ([runs("x", "a", saved_ago=900, **SAVES), runs("y", "b", saved_ago=200)], (1, 8), "x"),
        ([runs("x", "a", saved_ago=900, **SAVES), runs("y", "b", saved_ago=200, **SAVES)], (1, 8), "y"),
        ([runs("x", "a", 4), runs("y", "a", 4), runs("z", "b", 4, saved_ago=150)], (1, 8), "z"),
        ([runs("x", "a", 2, saved_ago=1), runs("y", "a", 6), runs("z", "b", priority=10)], (1, 6), "y"),
        ([runs("x", "ab", 4, saved_ago=60), runs("y", "a", 4), runs("z", "b", 4)], (2, 4), "x"),
        (
            [runs("x", "ab", 4, saved_ago=60), runs("y", "a", 4), runs("z", "b", 4, saved_ago=110)],
            (1, 4),
            "y",
        ),
        ([runs("x", "a"), runs("y", "b", priority=10)], (2, 8), ""),
    ],
)
def test_the_lowest_priority_goes_first_and_then_the_least_unsaved_work(running, shape, victims):
    assert "".join(each.uid for each in answer(fleet_with(*running), *shape).victims) == victims


def test_a_victim_is_stopped_only_once_named_and_stays_the_victim():
    fleet = fleet_with(runs("x", "a", saved_ago=900), runs("y", "b", saved_ago=60))
    assert run_round(fleet, [job("high", priority=10)]).evictions == {}
    named = job("high", priority=10, victims=frozenset("x"))
    assert run_round(fleet, [named]).evictions == {("team", "x"): Eviction("x", "x-1", HIGH, 10)}
    assert run_round(fleet_with(runs("x", "a")), [named]).evictions == {}


def test_two_preemptors_share_a_victim_that_frees_enough_for_both():
    fleet = fleet_with(runs("x", "ab", saved_ago=1), runs("y", "c"), nodes="abc")
    first, second = run_round(fleet, [job(name, priority=10) for name in "12"]).allocations.values()
    assert (len(first.victims), second.victims, second.preempts) == (1, (), True)


def test_only_so_many_are_planned_at_once_and_the_rest_get_no_pods_that_could_preempt():
    names = "abcdefghijkl"
    fleet = fleet_with(*(runs(name, name) for name in names), nodes=names)
    answers = run_round(fleet, [job(f"high-{name}", priority=10) for name in names]).allocations.values()
    assert [(len(each.victims), each.may_have_pods) for each in answers] == [(1, True)] * 8 + [(0, False)] * 4


def test_a_job_that_would_not_wholly_fit_keeps_the_scheduler_from_preempting_for_a_part():
    fleet = fleet_with(runs("x", "a"), runs("y", "b", priority=10), nodes="abc")
    assert allowed_nodes(answer(fleet, 3), fleet.nodes.index.nodes) == ["c"]
    assert answer(fleet, 3, preempts=False).target.avoid_nodes == []


def test_a_partly_bound_job_counts_on_its_own_nodes():
    own = worker_pods("high", "c", 8, 10)
    assert [each.uid for each in answer(fleet_with(runs("x", "a"), nodes="abc", pods=own), 3).victims] == [
        "x"
    ]


def test_nobody_is_preempted_where_the_volumes_do_not_reach():
    terms = ({"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]},)
    running = runs("x", "a", saved_ago=900), runs("y", "b", saved_ago=1)
    fleet = fleet_with(*running, volumes={"data": Volume(Meta("data"), terms)})
    assert [each.uid for each in answer(fleet, volumes=("data",)).victims] == ["x"]
    assert not answer(fleet, 2, volumes=("data",)).victims


def test_other_pods_and_unknown_constraints_are_left_to_the_scheduler():
    notebooks = fleet_with(pods=[holding(node, 8, "StatefulSet") for node in "ab"])
    for left in (answer(notebooks), answer(fleet_with(runs("x", "ab")), pod={"schedulerName": "x"})):
        assert (left.preempts, left.may_have_pods, left.target.avoid_nodes) == (False, True, [])


def test_a_job_that_the_scheduler_has_refused_picks_no_victims_and_if_large_is_kept_from_them():
    fleet = fleet_with(runs("x", "ab"))
    single, large = (answer(fleet, workers, was_refused=True) for workers in (1, 2))
    assert (single.victims, single.target.avoid_nodes) == ((), [])
    assert (large.victims, large.target.avoid_nodes) == ((), ["a", "b"])
    pending = job("high", 2, priority=10)
    refusals = {"high": Refusal(pending.request, 1, frozenset("b"), "no such zone")}
    assert run_round(fleet, [pending], refusals).allocations[HIGH].target.avoid_nodes == ["a", "b"]


def test_workers_that_cannot_share_a_node_are_counted_so():
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "x"}}}
    pod = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}}
    assert answer(fleet_with(runs("x", "a"), nodes="a"), 2, 4, pod=pod).target.avoid_nodes == ["a"]
    assert answer(fleet_with(runs("x", "ab")), 2, 4, pod=pod).target.avoid_nodes == []


def test_a_victim_gets_no_pods_until_the_preemptors_are_bound():
    fleet = fleet_with()
    placed = job("high", 2, priority=10, target=answer(fleet, 2).target, unbound_pods=2, is_binding=True)
    assert not run_round(fleet, [placed, job("x", 2)]).allocations["team", "x"].may_have_pods


def test_a_lower_job_gets_no_pods_while_those_of_a_stuck_one_could_preempt_them():
    fleet = fleet_with(pods=worker_pods("high", "ab", 8, 10))
    stuck = job("high", 3, priority=10, target=answer(fleet, 3).target, pods=3, unbound_pods=1)
    given_up = job("high", 3, priority=10, old_pods=3, has_old_pending_pod=True)
    for high, is_placed in (
        (stuck, False),
        (given_up, False),
        (job("high", 3, priority=10, old_pods=2), True),
    ):
        answers = run_round(fleet, [high, job("x", 2)]).allocations
        assert (answers[HIGH].may_have_pods, ("team", "x") in answers) == (False, is_placed)


def test_a_pod_that_never_ends_is_not_waited_for():
    resource, (pod,) = runs("x", "a")
    for overdue, victims in ((10, []), (100, ["y"])):
        stuck = resource, [replace(pod, meta=replace(pod.meta, deleted=NOW - overdue))]
        assert [each.uid for each in answer(fleet_with(stuck, runs("y", "b"))).victims] == victims


@pytest.mark.parametrize(
    ("namespace", "named"), [("team", "TrainingJob high"), ("x", "in another namespace")]
)
def test_a_victim_ends_once_for_free_and_keeps_its_age(namespace, named):
    world = training()
    submitted = world.status.submit_time
    world.eviction = Eviction(world.meta.uid, "job-1", (namespace, "high"), 10)
    status = world.wait(1).wait(1).status
    assert (world.reasons, status.restarts, status.attempt, status.phase) == (["Preempted"], 0, 2, "Running")
    assert named in status.history[0].message and status.submit_time == submitted
    assert world.commands == []  # none that would cut its save short


def test_a_refused_job_stops_avoiding_a_node_once_its_probe_has_emptied_it():
    world = World(workers=1)
    world.schedulable, world.nodes = False, {"n0": world.nodes["n0"]}
    for _ in range(3):
        world.wait(20).workers[0].change(unschedulable="no such zone")
    placement = world.status.placement
    avoiding = updated(placement, target=updated(placement.target, avoid_nodes=["n0"]))
    world.status = updated(world.status, placement=avoiding)
    assert world.wait(1).status.placement.target.avoid_nodes == []


def test_preemptions_before_any_progress_cause_no_back_off():
    world = World().settle()
    for number in (1, 2, 3):
        world.eviction = Eviction(world.meta.uid, f"job-{number}", HIGH, 10)
        assert world.wait(1).status.phase == "Running"
    assert world.reasons == ["Preempted"] * 3
