"""Which cause is reported, and when."""

from dataclasses import replace

import pytest

from trainwarden.api.diagnosis import Cause, Diagnosis
from trainwarden.api.meta import Meta
from trainwarden.decisions.diagnosis.diagnose import diagnose
from trainwarden.decisions.job.snapshot import Worker
from trainwarden.model.cluster import Container, Pod
from trainwarden.model.evidence import PodGpus
from trainwarden.protocol.measurements import Link, Measurements, Split, VolumeUsage
from trainwarden.protocol.state import WorkerState

HEALTHY = Measurements(window=30, step_seconds=0.2, best_step_seconds=0.2, asynchronous=False, loss=1.0)
SLOW_DATA, HUNG = (VolumeUsage("/data", 0.08),), (VolumeUsage("/data", 40),)
RUNNING = Pod(Meta("worker"), containers=(Container("trainer", running=True),))
BUSY, STARVED = PodGpus(utilization=(0.98, 0.97)), PodGpus(utilization=(0.4, 0.45))


def cpu(data=0.02, peers=0.05, saving=0.0, quiet=0, still=0, run_queue=0.01, **measured):
    measured = {"ranks": (Split(0, data, peers, saving, run_queue),), **measured}
    return WorkerState(step=50, quiet=quiet, still=still, measurements=replace(HEALTHY, **measured))


def gpu(in_flight=None, count=4, **measured):
    state = cpu(asynchronous=True, **measured)
    if in_flight is None:
        return state
    ranks = tuple(
        replace(state.measurements.ranks[0], rank=rank, collectives=count, in_collectives=share)
        for rank, share in enumerate(in_flight)
    )
    return replace(state, measurements=replace(state.measurements, ranks=ranks))


def ring(state, *busy):
    """Each worker sends to the next, over a link that is so busy."""
    links = [
        Link(f"10.0.0.{(n + 1) % len(busy)}", 2e6, 2e6, share, 0.03, 0.05) for n, share in enumerate(busy)
    ]
    return [
        replace(state, measurements=replace(state.measurements, addresses=(f"10.0.0.{n}",), links=(link,)))
        for n, link in enumerate(links)
    ]


def passes(rounds, gpus=(), stalled=False, previous=None):
    """The diagnosis after each of these rounds, half a minute apart, and through the status as JSON."""
    results, began = [], (previous.since + 1000 if previous else 0)
    for number, states in enumerate(rounds):
        workers = [Worker(index, RUNNING, state=state) for index, state in enumerate(states)]
        now = began + 30.2 * number
        made = diagnose(workers, dict(enumerate(gpus)), stalled=stalled, previous=previous, now=now)
        results.append(previous := Diagnosis.model_validate(made.to_json()))
    return results


SLOWER, TIMED = {"step_seconds": 0.32, "best_link_busy": 0.3}, {"collectives_timed": True}
RANKS = tuple(Split(rank, communication=0.02 if rank == 2 else 0.5) for rank in range(4))
FAULTS = {
    "a slow loader": (
        [cpu(0.6), cpu(0.55)],
        (),
        "DataLoading",
        None,
        "200 ms step, rank 0 (worker 0) waits 60%",
    ),
    "one worker's loader": ([cpu(peers=0.6), cpu(0.6)], (), "DataLoading", 1, "more workers"),
    "a slow volume": ([cpu(0.6, volumes=SLOW_DATA)], (), "Storage", None, "/data takes 80 ms"),
    "a slow loader beside slow checkpoints": (
        [cpu(0.6, volumes=(VolumeUsage("/checkpoints", 0.08, holds_checkpoints=True),))],
        (),
        "DataLoading",
        None,
        "",
    ),
    "saving too often": ([cpu(saving=0.5), cpu(peers=0.5)], (), "Storage", 0, "Saving takes 50%"),
    "a hung volume": ([cpu(quiet=40), cpu(quiet=40, volumes=HUNG)], (), "Storage", 1, "for 40s"),
    "a slow worker": ([cpu(peers=0.5), cpu(), cpu(peers=0.5)], (), "Straggler", 1, "wait 50%"),
    "a slow rank": ([cpu(ranks=RANKS)], (), "Straggler", 0, "rank 2"),
    "a slow link": (
        ring(cpu(peers=0.37), 0.02, 0.4),
        (),
        "Network",
        None,
        "from worker 1 to worker 0 is busy 40% of the time with 2 MB/s. A round trip takes 30 ms, and 5.0%",
    ),
    "one worker's links": (ring(cpu(peers=0.5), 0.01, 0.4, 0.5, 0.01), (), "Network", 2, "links of worker 2"),
    "every link": (ring(cpu(peers=0.5), 0.4, 0.5, 0.4), (), "Network", None, "send less"),
    "ranks that take turns": (ring(cpu(peers=0.4), 0.02, 0.01), (), "Straggler", None, "take turns"),
    "a neighbour": ([cpu(peers=0.5), cpu(run_queue=0.5)], (), "CPUStarved", 1, "other pods"),
    "a CPU limit": ([cpu(run_queue=0.4, cpu_throttled=0.9)] * 2, (), "CPUStarved", None, "limit in 90%"),
    "loaders without a CPU": ([cpu(0.6, cpu_wait=0.7)], (), "CPUStarved", None, "70% for a CPU"),
    "NaN": (
        [cpu(loss=None, gradient_norm=1, non_finite_for=20)] * 2,
        (),
        "ModelDiverged",
        None,
        "loss has been NaN",
    ),
    "an explosion": (
        [cpu(first_loss=2, loss=900, exploded_for=20)],
        (),
        "ModelDiverged",
        None,
        "from 2 to 900",
    ),
    "no rate": ([cpu(learning_rate=0, no_updates_for=20)], (), "ModelPlateau", None, "been 0 for 20s"),
    "a constant loss": ([cpu(same_loss_for=50)] * 2, (), "ModelPlateau", None, "exactly 1 for 50s"),
    "starved GPUs": ([gpu(data=0.6)], [STARVED], "DataLoading", None, "at most 45% busy"),
    "a late host": ([gpu([0.8]), gpu([0.4])], (), "Straggler", 1, "only 40%, so it arrives last"),
    "a late host within a worker": ([gpu([0.8, 0.8, 0.4, 0.8])], (), "Straggler", 0, "rank 2"),
    "a host that falls behind": ([gpu([1], **SLOWER), gpu([0.5], **SLOWER)], (), "Straggler", 1, ""),
    "a slow GPU": ([gpu([0.97, 0.3], **TIMED)], (), "Straggler", 0, "rank 1"),
    "a host that is late for lack of data": ([gpu([0.8]), gpu([0.3], data=0.5)], (), "DataLoading", 1, ""),
    "or of a CPU": ([gpu([0.8]), gpu([0.3], run_queue=0.5)], (), "CPUStarved", 1, ""),
    "GPUs whose link slows down": (ring(gpu([0.9], **SLOWER), 0.55, 0.5), (), "Network", None, "busy 55%"),
    "GPUs whose link is full": (ring(gpu([0.95]), 0.9, 0.9), (), "Network", None, "busy 90%"),
    "the same with no recorder": (ring(gpu(), 0.9, 0.9), (), "Network", None, "busy 90%"),
    "RDMA that slows down": (
        [gpu([0.55], best_in_collectives=0.3, rdma_sent=5e9, **SLOWER, **TIMED)] * 2,
        (),
        "Network",
        None,
        "RDMA carries 5 GB/s",
    ),
    "GPUs that take turns": (
        ring(gpu([0.55], best_in_collectives=0.3, **SLOWER, **TIMED), 0.1, 0.1),
        (),
        "Straggler",
        None,
        "take turns",
    ),
    "a throttled straggler": (
        [cpu(peers=0.5), cpu()],
        [BUSY, PodGpus(throttled=2, temperature=92)],
        "GPUThrottled",
        1,
        "92 C",
    ),
    "a GPU fault": ([cpu(), None], [BUSY, PodGpus(fault="XID 79")], "GPUFault", 1, "XID 79"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_reported_by_the_second_pass_and_then_costs_no_writes(name):
    states, gpus, cause, worker, words = FAULTS[name]
    _, second, *later = passes([states] * 5, gpus)
    assert (second.cause, second.worker) == (cause, worker)
    assert words in second.message
    assert later == [second] * 3


HEALTHY_JOBS = {
    "plain": ([cpu(), cpu()], ()),
    "a toy model": ([cpu(0.4, 0.5, step_seconds=0.003)] * 2, ()),
    "ranks of one pod that share its cores": ([cpu(ranks=(Split(0, 0, 0.6), Split(1, 0, 0.6)))], ()),
    "a slow volume that the loader hides": ([cpu(volumes=SLOW_DATA)], ()),
    "a hung volume that it does not use": ([cpu(volumes=HUNG)], ()),
    "an overflow of mixed precision": ([cpu(non_finite_for=10)], ()),
    "a pipeline stage with a constant loss": ([cpu(same_loss_for=500), cpu()], ()),
    "a host that runs ahead of its GPUs": ([gpu(data=0.9, volumes=SLOW_DATA)], [BUSY]),
    "hosts that wait for their GPUs in a collective": ([gpu(peers=0.9)] * 2, [BUSY] * 2),
    "one host that does so": ([gpu(peers=0.9), gpu()], [BUSY] * 2),
    "GPUs that are all half used": ([gpu(), gpu()], [STARVED] * 2),
    "one GPU that is less used": ([gpu([0.5])] * 2, [STARVED, BUSY]),
    "a busy link behind the backward pass": (ring(gpu([0.9], best_link_busy=0.6), 0.6, 0.6), ()),
    "longer steps with the same traffic": (ring(gpu([0.9], **SLOWER), 0.2, 0.2), ()),
    "hosts that are always ahead": ([gpu([1, 1])] * 2, ()),
    "short steps in time with the watchdog": ([gpu([0.8, 0.5], step_seconds=0.1)], ()),
    "a host that logs its loss": ([gpu([0.6, 1]), gpu([1, 1])], ()),
    "a rank with other collectives": ([gpu([0.8, 0.8]), gpu([0.1], count=1)], ()),
    "a host without a CPU beside busy GPUs": ([gpu(run_queue=0.5)], [BUSY]),
    "a CPU limit that costs little": ([cpu(run_queue=0.1, cpu_throttled=0.6)], ()),
    "an upload beside the job": ([cpu(links=(Link("10.9.9.9", busy=1),))] * 2, ()),
}


@pytest.mark.parametrize("name", HEALTHY_JOBS)
def test_a_healthy_job_is_not_blamed(name):
    states, gpus = HEALTHY_JOBS[name]
    first, *later = passes([states] * 4, gpus)
    assert first.cause is Cause.NONE and later == [first] * 3


def test_without_links_between_workers_a_long_wait_is_not_put_down_to_the_network():
    waiting = cpu(peers=0.6, links=(Link("10.9.9.9", busy=1),))
    assert passes([[waiting] * 2] * 4)[-1].cause is Cause.UNKNOWN


def test_ranks_that_may_wait_for_an_unmeasured_one_are_not_said_to_take_turns():
    seen = ring(replace(cpu(peers=0.6), world_size=3), 0.02, 0.02)
    assert passes([[*seen, None]] * 4)[-1].cause is Cause.UNKNOWN


def test_a_worker_is_known_by_its_pods_address_whatever_another_claims():
    states = [cpu(peers=0.6, links=(Link("10.0.0.1", busy=0.6),)), cpu(peers=0.6)]
    states.append(cpu(peers=0.6, addresses=("10.0.0.1",)))
    workers = [Worker(n, replace(RUNNING, ip=f"10.0.0.{n}"), state=each) for n, each in enumerate(states)]
    pending = diagnose(workers, {}, stalled=False, previous=None, now=0)
    assert "to worker 1 is" in diagnose(workers, {}, stalled=False, previous=pending, now=30).message


def test_without_gpu_readings_a_waiting_host_proves_nothing():
    last = passes([[gpu(data=0.9)]] * 4)[-1]
    assert last.cause is Cause.UNKNOWN and "GPUMonitor" in last.message


@pytest.mark.parametrize(
    ("states", "cause", "worker"),
    [
        ([cpu(ranks_waiting_for_peers=1), cpu(ranks_elsewhere=1)], "Deadlock", 1),
        ([cpu(ranks_waiting_for_peers=1)] * 2, "Deadlock", None),
        ([cpu(ranks_elsewhere=1, still=60)], "Deadlock", None),
        ([cpu(ranks_waiting_for_peers=1), cpu(ranks_waiting_for_data=1)], "DataLoading", 1),
        ([cpu(ranks_waiting_for_data=1, quiet=60, volumes=HUNG)], "Storage", 0),
        ([cpu(ranks_elsewhere=1)], "Unknown", None),
        ([None], "Unknown", None),
    ],
)
def test_a_stall_is_explained_at_once(states, cause, worker):
    [healthy] = passes([[cpu()]])
    first, second = passes([states] * 2, stalled=True, previous=healthy)
    assert (first.cause, first.worker) == (cause, worker) and second == first


def causes(*waits):
    return [each.cause for each in passes([[cpu(wait)] for wait in waits])]


def test_it_does_not_flap():
    assert set(causes(0.02, 0.9, 0.02, 0.9, 0.02)) == {Cause.NONE}
    assert set(causes(0.28, 0.28, 0.32, 0.24, 0.28)) == {Cause.NONE}
    assert set(causes(0.4, 0.4, 0.02, 0.4, 0.02, 0.02, 0.4)[1:]) == {Cause.DATA_LOADING}
    assert set(causes(0.32, 0.27, 0.28, 0.25, 0.28, 0.25)[1:]) == {Cause.DATA_LOADING}
    assert causes(0.4, 0.4, 0.02, 0.02, 0.02)[-2:] == [Cause.DATA_LOADING, Cause.NONE]


def test_it_is_unknown_until_there_are_steps_and_holds_through_a_pause():
    early, paused = cpu(ranks=(), step_seconds=None, best_step_seconds=None), cpu(ranks=(), step_seconds=None)
    assert [each.cause for each in passes([[early], [cpu()]])] == [Cause.UNKNOWN, Cause.NONE]
    _, named, *later = passes([[cpu(0.6)]] * 2 + [[paused]] * 5)
    assert later == [named] * 5


def test_without_measurements_it_becomes_unknown():
    assert passes([[cpu(0.6)]] * 2 + [[None]] * 3)[-1].cause is Cause.UNKNOWN


def test_a_collector_is_not_blamed_for_one_missed_reading():
    early = cpu(ranks=(), step_seconds=None, best_step_seconds=None)

    def blamed(*states):
        return ["collector" in each.message for each in passes([[state] for state in states])]

    assert not any(blamed(None, early, None, early, None, cpu(), None))
    assert blamed(None, None) == [False, True]
    assert blamed(early, None, None) == [False, False, True]


def test_a_slow_volume_that_hangs_gets_new_advice_and_the_old_again_afterwards():
    slow, hung = [cpu(0.6, volumes=SLOW_DATA)] * 2, [cpu(quiet=40, volumes=HUNG)] * 2
    named = passes([slow] * 2)[-1]
    [stalled] = passes([hung], stalled=True, previous=named)
    assert (stalled.cause, stalled.worker) == (named.cause, named.worker)
    assert "has not answered" in stalled.message
    assert passes([slow] * 2, previous=stalled)[-1].message == named.message
