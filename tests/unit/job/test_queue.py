"""Jobs that cannot run, places in the queue, and what a round costs the rest of the operator."""

import asyncio
import itertools
import random
from dataclasses import replace

import pytest

from tests.unit.job.fleets import GPU, allocated, fleet_of, gpu_node, holding, job, run_round
from tests.unit.job.queue_model import worker_pods
from trainwarden.controllers.context import Context
from trainwarden.controllers.job import gpu_queue
from trainwarden.controllers.job.cache import JobCache
from trainwarden.controllers.pod_store import PodStore
from trainwarden.decisions.placement.refusals import taken_over
from trainwarden.decisions.placement.reservations import rounded_position
from trainwarden.model.usage import Lifetime, Usage


def with_pods(fleet, pending, **more):
    target = allocated(fleet, pending)[pending.key[1]].target
    pods = pending.request.workers
    return replace(pending, **{"target": target, "pods": pods, "unbound_pods": pods} | more)


def test_a_job_that_lacks_cpu_says_so():
    nodes = [gpu_node(name) for name in "ab"]
    for lifetime, position in ((Lifetime.LASTING, None), (Lifetime.FINITE, 1)):
        others = [Usage(name, {"cpu": 2}, lifetime=lifetime) for name in "ab"]
        answer = allocated(fleet_of(nodes, other_usage=others), job("j", 2, cpu=63))["j"]
        assert (answer.reason, answer.position) == ("Unschedulable", position)
        assert answer.shortage.endswith("2 nodes: too little cpu")


def test_a_refusal_is_believed_after_the_schedulers_back_off_and_checked_again_later():
    nodes, refusals = [gpu_node(name) for name in "ab"], {}
    stuck = with_pods(fleet_of(nodes), job("1", 2), refused_since=0, why_unbound="no such zone")

    def at(now, pods=(), first=stuck):
        nonlocal refusals
        result = run_round(fleet_of(nodes, pods, now=now), [first, job("2")], refusals)
        refusals = result.refusals
        return *result.allocations.values(), result.next_round

    first, second, next_round = at(100)
    assert (first.fits, second.fits, next_round) == (True, False, 115)
    first, second, next_round = at(115)
    assert (first.reason, first.refusal, second.fits) == ("Unschedulable", "no such zone", True)
    busy = [holding("a", 1), holding("b", 1)]
    assert at(200, busy)[1].may_have_pods
    assert at(next_round, busy)[1].reason == "WaitingInLine"
    assert at(next_round + 1, worker_pods("1", "a", 8), replace(stuck, unbound_pods=1))[0].fits


def test_a_new_operator_lets_a_refused_job_reserve_only_one_node():
    fleet = fleet_of([gpu_node(name) for name in "ab"], [holding("a", 1), holding("b", 1)], now=9)
    stuck = with_pods(fleet, job("1", 2), refused_since=0, why_unbound="it is full", was_refused=True)
    assert taken_over(stuck, "ab", 9) is None
    refusals = {"1": taken_over(replace(stuck, why_unschedulable="no such zone"), "ab", 9)}
    first, second = run_round(fleet, [stuck, job("2", gpus=7)], refusals).allocations.values()
    assert (first.refusal, second.fits, second.target.avoid_nodes) == ("no such zone", True, ["a"])


@pytest.mark.parametrize(("workers", "cpu", "notebook"), [(2, 63, 0), (3, 0, 0), (2, 0, 1)])
def test_a_job_that_may_never_run_keeps_some_gpus_only_while_nobody_wants_them(workers, cpu, notebook):
    nodes, daemon = [gpu_node(name) for name in "ab"], Usage("b", {"cpu": 2}, lifetime=Lifetime.LASTING)
    fleet = fleet_of(nodes, [*worker_pods("1", "a", 8), holding("b", notebook, "X")], other_usage=[daemon])
    stuck = with_pods(fleet, job("1", workers, cpu=cpu), unbound_pods=workers - 1)
    assert allocated(fleet, stuck)["1"].may_have_pods
    assert not allocated(fleet, stuck, job("2", 3, 4))["1"].may_have_pods


def test_a_queue_forms_behind_pods_that_may_never_end_but_holds_no_gpu():
    fleet = fleet_of([gpu_node(name) for name in "ab"], [holding("a", 8, "X"), holding("b", 7, "X")])
    answers = allocated(fleet, job("1", 2), job("2", 2, 4), job("3", gpus=1))
    assert [each.reason for each in answers.values()] == ["InsufficientGPUs", "WaitingInLine", None]


def test_a_job_that_is_short_of_cpu_is_not_passed_by_equal_jobs_that_need_less():
    jobs = job("1", gpus=1, cpu=60), job("2", gpus=1, cpu=1)
    for cpu, passes in ((1, True), (10, False)):
        fleet = fleet_of([gpu_node("a")], [holding("a", 8)], other_usage=[Usage("a", {"cpu": cpu})])
        assert allocated(fleet, *jobs)["2"].may_have_pods == passes


@pytest.mark.parametrize(
    "ahead", [[job("1", gpus=4, priority=1, preempts=False)], [job("1", gpus=4), job("2", 2, 2)]]
)
def test_a_job_has_no_pods_that_could_pass_one_of_higher_priority_or_one_that_has_none(ahead):
    fleet = fleet_of([gpu_node("a")], [holding("a", 8)])
    assert allocated(fleet, *ahead, job("3"))["3"].reason == "WaitingInLine"


def test_places_count_only_jobs_that_want_the_same_nodes():
    nodes = [gpu_node("a"), gpu_node("amd", resource="amd.com/gpu")]
    taken = replace(
        holding("amd", 0), demand=job("x", choices=[{"vendor": "ROCm"}]).request.options[0].demand
    )
    wanted = [[{}], [{"vendor": "ROCm"}], [{}], [{"vendor": "ROCm"}, {}]]
    jobs = [job(str(number), choices=choices) for number, choices in enumerate(wanted)]
    answers = allocated(fleet_of(nodes, [holding("a", 8), taken]), *jobs)
    assert [each.position for each in answers.values()] == [1, 1, 2, 4]
    assert list(map(rounded_position, (10, 11, 30, 31, 100, 101, 3001))) == [10, 30, 30, 100, 100, 300, 10000]


@pytest.mark.parametrize("workers", [[1], [1, 2, 4, 8]])
def test_a_freed_gpu_and_the_start_that_follows_change_few_answers(workers):
    draw, nodes = random.Random(1), [gpu_node(f"n{i}") for i in range(50)]
    shapes = [(draw.choice(workers), draw.choice([1, 2, 4, 8])) for _ in range(1500)]
    jobs = [job(f"{i:04}", *shape, cpu=1 + i % 4) for i, shape in enumerate([(1, 1), *shapes])]
    full = [holding(node.name, 8) for node in nodes]
    before = allocated(fleet_of(nodes, full), *jobs)
    answers = zip(jobs, before.values(), strict=True)
    jobs = [replace(each, target=answer.target if answer.may_have_pods else None) for each, answer in answers]
    freed = allocated(fleet_of(nodes, [holding("n0", 7), *full[1:]]), *jobs)
    started = allocated(fleet_of(nodes, full), *jobs[1:])
    assert freed["0000"].fits
    assert sum(freed[name] != before[name] for name in freed) <= 16
    assert sum(started[name] != freed[name] for name in started) <= 3


def pod_body(name, version, phase="Running", requests=None, **metadata):
    spec = {"nodeName": "a", "containers": [{"resources": {"requests": requests or {"cpu": "100m"}}}]}
    metadata |= {"name": name, "namespace": "x", "uid": name, "resourceVersion": str(version)}
    return {"metadata": metadata, "spec": spec, "status": {"phase": phase}}


def test_pods_without_gpus_are_kept_as_one_sum_that_follows_them():
    store = PodStore()
    for name in "123":
        store.put(pod_body(name, 1))
        store.put(pod_body(name, 2))
    store.put(pod_body("gpu", 1, requests={GPU: 1, "cpu": 1}))
    assert list(store.other_usage.values()) == [Usage("a", {"cpu": 0.3}, 0, Lifetime.LASTING)]
    assert [pod.meta.name for pod in store] == ["gpu"]
    store.put(pod_body("1", 3, "Succeeded"))
    store.remove(("x", "2"), "2")
    store.keep_only(["gpu"], "", "9")
    assert store.other_usage == {}


async def test_a_round_lets_other_work_run_and_holds_back_what_it_may_give_to_another(monkeypatch):
    monkeypatch.setattr(gpu_queue, "_SLICE_SECONDS", 1e-4)
    context, requeued = Context(None, "trainwarden"), asyncio.Queue()
    queue = gpu_queue.GpuQueue(JobCache(context, lambda _: None), requeued.put_nowait)
    status = {"allocatable": {GPU: "8"}, "conditions": [{"type": "Ready", "status": "True"}]}
    context.nodes.put({"metadata": {"name": "a", "uid": "a", "resourceVersion": "1"}, "status": status})
    low, high = job("low"), job("high", priority=1)
    running = asyncio.create_task(queue.run())
    queue.update(low.key, low)
    assert await requeued.get() == low.key and queue.allocation(low.key).fits

    broken = job("broken", pod={"tolerations": [{"key": "x"}], "nodeSelector": {"a": ["not text"]}})
    for each in (high, broken, *(job(f"later-{number}", since=1) for number in range(500))):
        queue.update(each.key, each)
    seen = []
    while not queue.allocation(high.key):
        seen.append(queue.allocation(low.key))
        await asyncio.sleep(0)
    running.cancel()
    assert [bool(each) for each, _ in itertools.groupby(seen)] == [True, False]
    assert queue.allocation(high.key).fits and not queue.allocation(low.key).fits
    assert queue.allocation(broken.key) is None
