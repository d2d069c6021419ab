"""Verdicts from what each rank waits for, and what the status says meanwhile."""

from dataclasses import replace

import pytest

from tests.unit.job.world import World, training
from trainwarden.decisions.job.log_progress import LogProgress
from trainwarden.model.cluster import Container
from trainwarden.protocol.state import Hook
from trainwarden.protocol.waits import STUCK, Collective, Entered, RankWait, WaitKind

HOUR = 3600
IN_ALL_REDUCE = RankWait(
    kind=WaitKind.PEERS,
    detail="waiting for other ranks",
    place="/app/train.py:58 in step",
    pending=(Collective("nccl:0", 51, "all_reduce", "9 x Float", 0, 2, 1),),
    entered=(Entered("nccl:0", 51),),
)
IN_BROADCAST = replace(IN_ALL_REDUCE, pending=(Collective("nccl:0", 51, "broadcast", "", 0, 2, 1),))
NCCL_TIMEOUT = "[rank0]: Watchdog caught collective operation timeout: WorkNCCL(SeqNum=51)\n"


def busy(kind, **more):
    return RankWait(kind=kind, detail="reading", place="/app/data.py:7 in load", **more)


def events(world, *reasons):
    return [event for event in world.events if event.reason in reasons]


@pytest.mark.parametrize("kind", [*sorted(set(WaitKind) - STUCK - {WaitKind.TIMER}), "from a later release"])
def test_while_one_rank_can_go_on_only_the_timeout_restarts(kind):
    world, waits = training(), [IN_ALL_REDUCE, busy(kind)]
    assert world.hang(HOUR - 1, waits=waits).reasons == []
    (entry,) = world.hang(1, waits=waits).status.history
    assert (entry.charged, entry.worker) == (True, 1) and entry.message.startswith("No progress for 1h")


@pytest.mark.parametrize(("left", "reasons"), [(HOUR - 181, []), (HOUR - 180, ["Stalled"])])
def test_a_timer_counts_if_it_ends_before_the_timeout(left, reasons):
    assert training().hang(180, waits=[IN_ALL_REDUCE, busy(WaitKind.TIMER, timer=left)]).reasons == reasons


def test_a_worker_that_says_nothing_of_its_ranks_may_be_at_work():
    assert training().hang(HOUR - 1, waits=[IN_ALL_REDUCE, None]).reasons == []


def test_ranks_that_have_all_ended_are_not_frozen():
    assert training().hang(HOUR - 1, waits=[busy(WaitKind.ENDED)] * 2).reasons == []


def test_waiting_is_reported_once_with_rank_collective_and_line():
    world, waits = training(), [IN_ALL_REDUCE, busy(WaitKind.OUTSIDE)]
    assert world.hang(59, waits=waits).status.reason == "Advancing"
    assert world.requeue_after == 1
    condition = world.hang(1, waits=waits).condition("Progressing")
    assert (condition.status, condition.reason) == ("False", "Waiting")
    assert condition.message.endswith(
        "The suspect is worker 1 on n1: rank 1 is reading at /app/data.py:7 in load; rank 0 is waiting for "
        "rank 1 in all_reduce #51 of process group nccl:0 at /app/train.py:58 in step."
    )
    assert world.hang(60, waits=waits).status == world.hang(60, waits=waits).status
    assert [event.message for event in events(world, "Waiting")] == [condition.message]
    assert (world.train(1).status.reason, world.status.current.wait, world.reasons) == ("Advancing", None, [])
    assert world.status.current.dump == 0  # which could have signalled the trainer


def test_a_job_with_long_pauses_waits_three_times_as_long_but_its_evidence_is_kept_early():
    world, waits = World().settle().train(longest_pause=100), [IN_ALL_REDUCE, busy(WaitKind.OUTSIDE)]
    assert (world.hang(299, waits=waits).status.reason, world.status.current.wait.worker) == ("Advancing", 1)
    assert world.hang(1, waits=waits).status.reason == "Waiting"


def test_a_proven_deadlock_is_restarted_after_ten_seconds_and_charged():
    world, waits = World().settle().train(steps=1), [IN_ALL_REDUCE, IN_BROADCAST]
    assert (world.hang(9, waits=waits).reasons, world.requeue_after) == ([], 1)
    (entry,) = world.hang(1, waits=waits).status.history
    assert entry.charged and entry.message.startswith("Deadlocked: the ranks are in collectives that cannot")
    assert "all_reduce #51" in entry.message and "broadcast #51" in entry.message


def test_a_silent_collector_hides_no_deadlock_among_the_others():
    world = training(workers=3)
    world.workers[2].silent = True
    assert world.hang(10, waits=[IN_ALL_REDUCE, IN_BROADCAST, None]).reasons == ["Stalled"]


@pytest.mark.parametrize(("wait", "reasons"), [(IN_ALL_REDUCE, []), (busy(WaitKind.STOPPED), ["Stalled"])])
def test_beside_a_silent_collector_the_timeout_needs_a_rank_that_is_itself_stuck(wait, reasons):
    world = World().settle().train(world_size=2)
    world.workers[1].silent = True
    assert world.hang(HOUR - 1, waits=[wait, None]).reasons == []
    assert world.hang(1, waits=[wait, None]).reasons == reasons


def test_ranks_that_wait_for_a_finished_worker_are_deadlocked():
    world = World().settle().train(world_size=2)
    world.workers[1].exit(0)
    (entry,) = world.settle().hang(11, waits=[IN_ALL_REDUCE, None]).status.history
    assert entry.worker == 1 and entry.message.startswith("Deadlocked: ranks wait for one that has ended")


@pytest.mark.parametrize(
    ("log", "code", "recovers", "ending"),
    [
        (NCCL_TIMEOUT, 134, False, ("Stalled", 1)),
        (NCCL_TIMEOUT, 134, True, ("Crashed", 0)),
        (NCCL_TIMEOUT, 2, False, ("Crashed", 0)),
        ("KeyError: 'label'", 1, False, ("Crashed", 0)),
    ],
)
def test_the_frameworks_timeout_is_blamed_on_the_rank_that_was_awaited(log, code, recovers, ending):
    world = training().hang(100, waits=[IN_ALL_REDUCE, busy(WaitKind.OUTSIDE)])
    if recovers:
        world.train(1)
    else:
        world.hang(1, waits=[busy(WaitKind.ENDED), busy(WaitKind.COMPUTING)])
    world.logs[0] = log
    world.workers[0].report(exit_code=code, exit_age=0)
    (entry,) = world.settle().status.history
    assert (entry.reason, entry.worker, entry.charged) == (*ending, True)
    assert ("rank 1 is reading at /app/data.py:7" in entry.message) == (entry.reason == "Stalled")


def test_neither_a_restarted_collector_nor_a_new_leader_takes_a_hang_for_a_recovery():
    world = training(stall={"action": "Alert"}).hang(HOUR)
    reported = world.condition("Progressing")
    for member in world.workers:
        member.report(quiet=0, unobserved=HOUR)
    world.log = LogProgress(world.now, matched=True)  # old lines, read for the first time
    assert world.settle().hang(100).condition("Progressing") == reported
    assert [event.reason for event in events(world, "Stalled", "Recovered", "Waiting")] == ["Stalled"]
    assert world.train(unobserved=0).status.reason == "Advancing"
    assert len(events(world, "Recovered")) == 1


@pytest.mark.parametrize(
    ("waits", "seconds"),
    [
        ([busy(WaitKind.LOCK_FILE), IN_ALL_REDUCE], 180),
        ([busy(WaitKind.POLLING), IN_ALL_REDUCE], 300),
        ([busy(WaitKind.LOCK_FILE), busy(WaitKind.COMPILING)], None),
    ],
)
def test_a_restart_in_place_that_waits_for_a_stale_lock_gets_new_pods(waits, seconds):
    world = World().settle().hang(100).train(0)
    world.ask_for_restart()
    for member in world.settle().workers:
        member.report(has_signal=True)
    assert world.hang((seconds or HOUR) - 1, waits=waits).reasons == ["Requested"]
    if seconds:
        status = world.hang(1, waits=waits).status
        assert (world.reasons[-1], status.restarts, status.placements) == ("Stalled", 0, 2)


def initializing(**spec):
    world = World(**spec)
    world.schedulable = False
    for member in world.settle().workers:
        member.change(node="n0", initializing="fetch", containers=(Container("fetch", running=True),))
    world.schedulable = True
    return world.settle()


def test_an_init_container_is_named_and_bounded():
    world = initializing(stall={"startupTimeout": "10m"})
    assert world.condition("Progressing").message.startswith("Init container fetch of worker 0 on n0 has not")
    assert world.wait(599).reasons == []
    (entry,) = world.wait(1).status.history
    assert (entry.reason, entry.charged, world.status.placements) == ("Stalled", True, 2)
    assert "fetch" in entry.message


def test_a_first_init_container_may_take_any_time_and_later_ones_three_times_as_long():
    world = initializing(restarts={"strategy": "Recreate"}).wait(2 * HOUR)
    for member in world.workers:
        member.change(node="", initializing="")
    world.settle().train().ask_for_restart()
    world.schedulable = False
    for member in world.settle().workers:
        member.change(node="n0", initializing="fetch")
    assert world.settle().wait(6 * HOUR - 1).reasons == ["Requested"]
    assert world.wait(1).reasons == ["Requested", "Stalled"]


@pytest.mark.parametrize(
    ("hook", "reason"),
    [
        (Hook.ATTACHED, "Watched"),
        (Hook.NOT_LOADED, "HookNotLoaded"),
        (Hook.OFF, "HookFailed"),
        (Hook.NO_LAUNCHER, "NoCommand"),
        (Hook.NO_PYTHON, "NotPython"),
    ],
)
def test_watched_gives_the_real_cause(hook, reason):
    world = World().settle()
    world.workers[0].report(hook=Hook.ATTACHED)
    world.workers[1].report(hook=hook)
    assert world.hang(60).condition("Watched").reason == reason
    world.workers[1].report(hook=Hook.ATTACHED)
    assert world.settle().condition("Watched").status == "True"


def test_a_job_that_is_importing_is_not_told_that_it_has_no_signal():
    world = World().settle()
    assert world.hang(59).status.reason == "AwaitingFirstStep"
    assert world.hang(600, waits=[busy(WaitKind.IMPORTING)] * 2).status.reason == "AwaitingFirstStep"
    assert world.hang(1, waits=[busy(WaitKind.COMPUTING)] * 2).status.reason == "NoProgressSignal"


def test_the_first_minute_shows_fresh_steps_and_then_an_estimate():
    world = World().settle().train(0, steps=1, total_steps=1001)
    assert (world.status.progress.step, world.requeue_after) == (1, 5)
    assert [world.train(seconds, steps=seconds).status.progress.step for seconds in (5, 5, 10)] == [6, 11, 21]
    assert world.status.progress.estimated_completion_time == world.now + 980
    world.ask_for_restart()
    assert world.settle().status.progress.estimated_completion_time is None


@pytest.mark.parametrize(("workers", "is_advised"), [(1, True), (2, False)])
def test_a_lone_process_that_crashes_in_ddp_is_told_of_framework_none(workers, is_advised):
    world = training(workers=workers)
    world.logs[0] = 'File "/lib/torch/nn/parallel/distributed.py", line 9\nRuntimeError: Expected to have'
    world.workers[0].report(exit_code=1, exit_age=0)
    assert ("framework: None" in world.settle().status.history[0].message) == is_advised


def test_a_job_that_waits_soon_after_its_first_step_shows_the_step_that_it_reached():
    world = World().settle().train(1, steps=1).train(1, steps=29)
    assert world.status.progress.step == 1
    for member in world.workers:
        member.report(quiet=1)
    timer = RankWait(kind=WaitKind.OUTSIDE, detail="waiting for a child process")
    assert world.hang(70, waits=(timer, timer)).hang(30, waits=(timer, timer)).status.progress.step == 30
