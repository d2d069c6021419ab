"""Which cause is reported, and when."""

from dataclasses import replace

import pytest

from trainwarden.api.diagnosis import Cause, Diagnosis
from trainwarden.api.meta import Meta
from trainwarden.decisions.diagnosis.diagnose import diagnose
from trainwarden.decisions.job.snapshot import Worker
from trainwarden.model.cluster import Container, Pod
from trainwarden.model.evidence import PodGpus
from trainwarden.protocol.measurements import Measurements, Split, VolumeUsage
from trainwarden.protocol.state import WorkerState

HEALTHY = Measurements(window=30, step_seconds=0.2, best_step_seconds=0.2, asynchronous=False, loss=1.0)
SLOW_DATA, HUNG = (VolumeUsage("/data", 0.08),), (VolumeUsage("/data", 40),)
RUNNING = Pod(Meta("worker"), containers=(Container("trainer", running=True),))
BUSY, STARVED = PodGpus(utilization=(0.98, 0.97)), PodGpus(utilization=(0.4, 0.45))


def cpu(data=0.02, peers=0.05, saving=0.0, quiet=0, still=0, **measured):
    measured = {"ranks": (Split(0, data, peers, saving),), **measured}
    return WorkerState(step=50, quiet=quiet, still=still, measurements=replace(HEALTHY, **measured))


def gpu(**measured):
    return cpu(asynchronous=True, **measured)


def passes(rounds, gpus=(), stalled=False, previous=None):
    """The diagnosis after each of these rounds, half a minute apart, and through the status as JSON."""
    results, began = [], (previous.since + 1000 if previous else 0)
    for number, states in enumerate(rounds):
        workers = [Worker(index, RUNNING, state=state) for index, state in enumerate(states)]
        now = began + 30.2 * number
        made = diagnose(workers, dict(enumerate(gpus)), stalled=stalled, previous=previous, now=now)
        results.append(previous := Diagnosis.model_validate(made.to_json()))
    return results


LOSSY = {"retransmitted": 0.05, "ethernet_sent": 5e7}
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
    "a slow link": ([cpu(peers=0.7, ethernet_sent=2e6)] * 2, (), "Network", None, "2 MB/s"),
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
    "a late host": ([gpu(), gpu()], [BUSY, STARVED], "Straggler", 1, "40% busy"),
    "a lossy link": ([gpu(step_seconds=0.5, **LOSSY), gpu()], [BUSY] * 2, "Network", None, "5.0%"),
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
    "a GPU that idles through a checkpoint": ([gpu(window=300)] * 2, [STARVED, BUSY]),
    "a lossy link that slows nothing": ([gpu(**LOSSY)] * 2, [BUSY] * 2),
}


@pytest.mark.parametrize("name", HEALTHY_JOBS)
def test_a_healthy_job_is_not_blamed(name):
    states, gpus = HEALTHY_JOBS[name]
    first, *later = passes([states] * 4, gpus)
    assert first.cause is Cause.NONE and later == [first] * 3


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
