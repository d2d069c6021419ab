"""When a running job is stalled, and when it must be left alone."""

import pytest

from tests.unit.job.world import START, World, training
from trainwarden.decisions.job.actions import WorkerCommand
from trainwarden.decisions.job.log_progress import LogProgress, after_match, first_match
from trainwarden.decisions.job.refresh import refresh_seconds
from trainwarden.model.evidence import Evidence, PodGpus, QueriedProgress
from trainwarden.protocol.measurements import Measurements
from trainwarden.protocol.waits import RankWait, WaitKind

HOUR = 3600
KEY = ("team", "job")


def monitor(world, gpus=None, **more):
    pods = {member.pod.meta.key: gpus for member in world.workers} if gpus else {}
    world.evidence = [Evidence(world.now, world.now + 100 * HOUR, pod_gpus=pods, **more)]


def dump(world, suspect):
    number = world.status.current.dump + 1
    for index in range(2):
        activity, line = ("in its own code", 41) if index == suspect else ("waiting for other ranks", 44)
        world.logs[index] = (
            f"[trainwarden] dump {number}: rank {index} (pid 9, parent 1) is {activity}\n"
            f'[trainwarden]   File "/app/train.py", line {line} in step\n'
        )


def test_no_progress_for_the_timeout_is_charged_and_names_the_suspect():
    world = training()
    dump(world, suspect=1)
    assert world.hang(HOUR - 1).reasons == []
    assert world.requeue_after == 1
    (entry,) = world.hang(1).status.history
    assert (entry.reason, entry.worker, entry.node, entry.step) == ("Stalled", 1, "n1", 50)
    assert "/app/train.py:41" in entry.message
    assert (world.status.restarts, world.status.attempt, world.status.placements) == (1, 2, 1)


def test_progress_on_any_worker_is_progress():
    world = training()
    world.now += 2 * HOUR
    world.workers[0].report(quiet=2 * HOUR)
    assert world.settle().condition("Progressing").reason == "Advancing"


def test_a_frozen_job_restarts_free_and_the_rule_is_then_turned_off():
    world = World().settle().train(1000)
    assert world.hang(179, frozen=True).reasons == []
    assert (world.hang(1, frozen=True).reasons, world.status.restarts) == (["Stalled"], 0)
    assert world.train(900).hang(1000, frozen=True).reasons == ["Stalled"]
    # It came back, so that was a pause; and it has now trained for longer than the attempt before.
    world.train(200, longest_pause=1000)
    assert world.hang(2999, frozen=True).reasons == ["Stalled"]
    assert world.hang(1, frozen=True).reasons == ["Stalled", "Stalled"]
    assert world.status.learned.longest_pause_seconds == 1000


@pytest.mark.parametrize(
    "safeguard",
    [
        lambda world: [member.report(steps=19) for member in world.workers],
        lambda world: world.workers[0].report(pause_left=10),
        lambda world: monitor(world, PodGpus(working_power=True)),
    ],
    ids=["few steps", "declared pause", "working power"],
)
def test_the_frozen_rule_does_not_fire(safeguard):
    world = training()
    safeguard(world)
    assert world.hang(HOUR - 1, frozen=True).reasons == []


def test_an_unreachable_collector_means_unknown():
    world = training()
    world.workers[1].silent = True
    condition = world.hang(10 * HOUR, frozen=True).wait(8).condition("Progressing")
    assert (condition.status, condition.reason, world.reasons) == ("Unknown", "CollectorUnreachable", [])
    assert "NetworkPolicy" in condition.message


def test_time_in_a_queue_and_time_without_an_operator_prove_nothing():
    world = World(stall={"startupTimeout": "10m"}, maxRunTime="30h")
    world.schedulable = False
    world.settle().wait(48 * HOUR)
    world.schedulable = True
    assert world.settle().train(20 * HOUR).status.phase == "Running"
    assert world.reasons == []


def test_the_first_start_may_take_any_time_and_later_ones_three_times_as_long():
    world = World().settle()
    for member in world.workers:
        member.report(has_signal=True)
    assert world.hang(2 * HOUR).condition("Progressing").reason == "AwaitingFirstStep"
    world.train(1).ask_for_restart()
    for member in world.settle().workers:
        member.report(has_signal=True)
    assert world.hang(6 * HOUR - 1).reasons == ["Requested"]
    assert world.hang(1).reasons == ["Requested", "Stalled"]


def test_a_job_with_no_signal_is_stalled_by_idle_gpus_alone():
    world = World(stall={"timeout": "10m"}).settle()
    assert world.hang(HOUR).condition("Progressing").reason == "NoProgressSignal"
    monitor(world, PodGpus(idle_seconds=HOUR))
    del world.evidence[0].pod_gpus[world.workers[0].pod.meta.key]
    assert world.settle().reasons == []
    monitor(world, PodGpus(idle_seconds=599))
    assert world.settle().reasons == []
    monitor(world, PodGpus(idle_seconds=600))
    assert world.settle().reasons == ["Stalled"]


def test_queried_progress_counts_and_its_outage_is_unknown():
    world = training()
    monitor(world, job_progress={KEY: QueriedProgress(5, changed=world.now)})
    assert world.hang(2 * HOUR).condition("Progressing").reason == "Advancing"
    for outage in (
        [Evidence(world.now, world.now + 60, progress_unknown=True)],
        [Evidence(START, START)],
        [],
    ):
        world.evidence, world.evidence_due = outage, not outage
        assert world.settle().condition("Progressing").reason == "ProgressQueryUnavailable"
    monitor(world, job_progress={KEY: QueriedProgress(HOUR, changed=START + 1)})
    assert world.settle().reasons == ["Stalled"]


def test_a_log_that_cannot_be_read_is_unknown():
    world = World(stall={"logPattern": "step"}).settle()
    world.log = LogProgress(world.now, matched=True, unreadable="the kubelet does not answer")
    assert world.hang(2 * HOUR).condition("Progressing").reason == "LogUnreadable"
    world.log = LogProgress(START, matched=True)
    assert world.settle().reasons == ["Stalled"]


def test_log_lines_give_step_total_and_loss_and_ours_never_count():
    pattern, quiet = r"step (?P<step>[\d,]+)/(?P<total>\d+) loss (?P<loss>\S+)", LogProgress(0)
    read = after_match(
        quiet, first_match(pattern, ["noise", "step 1,200/5000 loss 0.25", "step 1/5 loss 9"]), 7
    )
    assert read == LogProgress(7, matched=True, step=1200, total_steps=5000, loss=0.25)
    assert after_match(read, first_match(pattern, [f"step {'9' * 400}/1 loss nan"]), 8).loss == 0.25
    assert first_match("step", ['[trainwarden]   File "a.py", line 1 in step']) is None


def test_alert_reports_each_stall_once_and_fail_ends_the_job():
    world = training(stall={"action": "Alert"}).hang(HOUR).hang(HOUR)
    assert (world.condition("Progressing").status, world.reasons) == ("False", [])
    world.train().hang(HOUR)
    assert [n.reason for n in world.events if n.reason in ("Stalled", "Recovered")] == [
        "Stalled",
        "Recovered",
        "Stalled",
    ]
    world.edit(stall={"action": "Fail"})
    assert (world.settle().status.phase, world.status.reason) == ("Failed", "Stalled")


def test_progress_during_the_stack_dump_calls_the_restart_off():
    world = training()
    world.now += HOUR
    for member in world.workers:
        member.report(quiet=HOUR)
    world.reconcile()
    assert world.status.current.dump == 1
    assert world.train(1).reasons == []


def test_a_dump_is_asked_for_until_the_worker_has_made_it_though_no_annotation_holds_it():
    world = training(stall={"action": "Alert"})
    world.now += HOUR
    for member in world.workers:
        member.report(quiet=HOUR)
    world.reconcile(applied=False)
    for member, still_asked in zip(world.workers, ([world.workers[1].pod.meta], []), strict=True):
        member.report(dumped=1)
        world.reconcile(applied=False)
        assert [each.worker.pod.meta for each in world.decision.all_of(WorkerCommand)] == still_asked


def test_a_large_fleet_is_refreshed_less_often_but_no_deadline_waits_for_that():
    assert [refresh_seconds(workers) for workers in (0, 2000, 2001, 10**6)] == [30, 30, 60, 60]
    world = training()
    assert world.requeue_after == 30
    world.refresh = 60
    assert world.settle().requeue_after == 60
    assert world.hang(HOUR - 45).requeue_after == 45


def test_a_node_that_is_the_suspect_twice_is_avoided_if_there_is_another():
    for spare, nodes in ((True, ["n0", "n2"]), (False, ["n0", "n1"])):
        world = training(gpusPerWorker=8)
        if not spare:
            del world.nodes["n2"]
        for _ in range(2):
            dump(world, suspect=1)
            world.train().hang(HOUR)
        assert (world.status.placements, [member.pod.node for member in world.workers]) == (2, nodes)


def test_progress_is_written_about_once_a_minute():
    world = training()
    steps = [world.train(10, steps=1).status.progress.step for _ in range(12)]
    assert len(set(steps)) == 3


def test_progress_is_written_at_each_slow_refresh_though_steps_are_long():
    world = training()
    assert [world.train(61, steps=1, quiet=quiet).status.progress.step for quiet in (9, 0, 9)] == [51, 52, 53]
    assert world.hang(61).status == world.hang(61).status


def test_a_wrong_world_size_is_a_warning():
    world = World(gpusPerWorker=4).settle().train(world_size=4)
    assert world.condition("WorldSize").status == "False"
    assert "asks for 8 processes" in world.condition("WorldSize").message
    assert (world.status.reason, world.condition("Progressing").reason) == ("WorldSizeMismatch", "Advancing")
    assert world.train(world_size=8).condition("WorldSize").status == "True"
    assert world.status.reason == "Advancing"


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ({"command": ["python", "train.py", "--accelerator=gpu"]}, "Trainer(num_nodes=2, devices=4)"),
        ({"command": ["torchrun", "train.py"]}, "Trainer(num_nodes=2, devices=4)"),
        ({"command": ["accelerate"], "args": ["launch", "a.py"]}, "--num_machines=2, --num_processes=8"),
        ({"command": ["sh", "-c", "torchrun --standalone train.py"]}, "Remove --standalone"),
        ({"framework": "TensorFlow"}, "MultiWorkerMirroredStrategy"),
        ({"framework": "JAX"}, "jax.distributed.initialize"),
    ],
)
def test_the_advice_on_a_wrong_world_size_fits_the_job(spec, advice):
    message = World(gpusPerWorker=4, **spec).settle().train(world_size=1).condition("WorldSize").message
    assert advice in message and ("accelerate" in message) == ("accelerate" in spec.get("command", ()))


@pytest.mark.parametrize("fix", [{"workers": 1}, {"framework": "None"}, {"command": ["fixed"]}])
def test_a_wrong_world_size_is_not_held_against_the_next_attempt(fix):
    world = World().settle().train(world_size=1)
    world.edit(**fix)
    world.ask_for_restart()
    world.wait(10).wait(60).train()
    assert (world.status.attempt, world.status.reason) == (2, "Advancing")
    assert world.condition("WorldSize").status != "False"


def test_a_stall_is_shown_ahead_of_a_wrong_world_size():
    world = World(stall={"action": "Alert"}).settle().train(world_size=1)
    assert world.hang(2 * HOUR).status.reason == "Stalled"


def test_a_checkpoint_volume_that_hangs_is_reported():
    world = training()
    world.workers[0].report(checkpoint_wait=120)
    assert world.settle().condition("Progressing").reason == "CheckpointVolumeHangs"


def test_deleting_the_monitor_leaves_the_hooks_count_to_judge_by():
    world = training()
    monitor(world, job_progress={KEY: QueriedProgress(5, changed=world.now)})
    world.settle().evidence = []
    assert world.hang(HOUR).reasons == ["Stalled"]


def test_the_end_of_the_only_worker_that_reported_progress_is_progress():
    world = World().settle().train(2 * HOUR)
    world.workers[1].report(steps=0, quiet=2 * HOUR)
    world.workers[0].exit(0)
    assert world.settle().hang(HOUR - 1).reasons == []
    assert world.hang(1).reasons == ["Stalled"]


def test_busy_gpus_of_a_job_with_no_signal_are_no_slow_start_even_when_the_reading_lapses():
    world = World(stall={"startupTimeout": "10m"}).settle()
    monitor(world, PodGpus())
    world.hang(24 * HOUR).evidence = []
    assert world.settle().reasons == []
    monitor(world, PodGpus(idle_seconds=30))
    assert world.settle().reasons == []
    monitor(world, PodGpus(idle_seconds=600))
    assert world.settle().reasons == ["Stalled"]


def test_neither_a_missing_nor_one_low_reading_lifts_the_veto_of_working_power():
    world = training()
    monitor(world, PodGpus(working_power=True))
    world.hang(900, frozen=True).evidence = []
    assert world.settle().reasons == []
    monitor(world, PodGpus())
    assert world.hang(179, frozen=True).reasons == []
    assert world.hang(1, frozen=True).reasons == ["Stalled"]


def rdma(world, *rates):
    for member, rate in zip(world.workers, rates, strict=True):
        member.report(measurements=Measurements(rdma_sent=rate, rdma_received=rate))
    return world


def test_a_long_collective_over_rdma_is_frozen_only_once_its_traffic_has_stopped():
    world = rdma(training(), 3e9, 3e9)
    assert world.hang(900, frozen=True).reasons == []
    assert rdma(world, 0, 0).hang(179, frozen=True).reasons == []
    assert world.hang(1, frozen=True).reasons == ["Stalled"]


def test_rdma_traffic_does_not_put_off_the_timeout():
    assert rdma(training(), 3e9, 3e9).hang(HOUR, frozen=True).reasons == ["Stalled"]


@pytest.mark.parametrize(
    ("rates", "kind"),
    [((500, 500), WaitKind.PEERS), ((3e9, 0), WaitKind.PEERS), ((3e9, 3e9), WaitKind.OWN_JOB)],
    ids=["keep-alives", "a neighbour on one node", "a rank that is stuck elsewhere"],
)
def test_rdma_traffic_that_cannot_be_its_collective_hides_no_hang(rates, kind):
    waits = [RankWait(kind=WaitKind.PEERS), RankWait(kind=kind)]
    assert rdma(training(), *rates).hang(180, waits=waits).reasons == ["Stalled"]


def test_working_power_shortly_before_the_frozen_deadline_vetoes_too():
    world = training()
    world.refresh = 60
    monitor(world, PodGpus(working_power=True))
    assert world.hang(100, frozen=True).requeue_after == 30
    monitor(world, PodGpus())
    assert world.hang(179, frozen=True).reasons == []
    assert world.hang(1, frozen=True).reasons == ["Stalled"]
