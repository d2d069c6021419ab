"""Where a job's time has gone, and the trace that tells the same story."""

from dataclasses import replace

from tests.unit.job.world import START, World, training
from trainwarden.decisions.job.goodput import seconds_by_activity
from trainwarden.decisions.job.spans import ended_spans
from trainwarden.model.cluster import Container
from trainwarden.protocol.saving import Checkpoint, Saving
from trainwarden.protocol.state import WorkerState

SAVES = {"checkpoints": {"claimName": "saves"}}


def warm_up(world, seconds):
    for member in world.workers:
        member.report(has_signal=True)
    return world.settle().hang(seconds)


def succeed(world):
    for member in world.workers:
        member.exit(0)
    return world.settle()


def parts(world):
    return {name: amount for name, amount in seconds_by_activity(world.status.goodput).items() if amount}


def eventful_run(world):
    world.schedulable = False
    world.settle().wait(500).schedulable = True
    warm_up(world.settle(), 60).train(1000, checkpoint_age=300).hang(3600)
    return succeed(warm_up(world, 40).train(2000))


def test_every_second_of_an_eventful_run_is_accounted_for():
    world = eventful_run(World(checkpoints={"claimName": "saves"}, gpusPerWorker=4))
    assert parts(world) == {
        "queued": 500,
        "starting": 60,
        "training": 2700,
        "redone": 300,
        "stalled": 3600,
        "restarting": 40,
    }
    goodput = world.wait(999).status.goodput
    assert (goodput.percent, goodput.lost_gpu_hours, goodput.update_time) == (40, 8.889, START + 7200)


def crash(world):
    world.workers[0].report(exit_code=1, exit_age=0)
    return world.settle()


def test_without_a_checkpoint_volume_work_is_lost_unless_the_scripts_own_step_says_otherwise():
    world = crash(World().settle().train(1000, 100, first_step=1, saving=Saving()))
    assert parts(world) == {"redone": 1000}
    world.train(100, 10, first_step=81, step=90, saving=Saving())
    assert (parts(world), world.condition("Resumed").status) == ({"training": 900, "redone": 200}, "True")


def test_a_checkpoint_that_the_next_attempt_does_not_load_has_kept_nothing():
    saved = Saving(saved=Checkpoint("/checkpoints/last.pt", 40, age=10))
    world = crash(World(**SAVES).settle().train(1000, saving=saved))
    assert parts(world) == {"training": 990, "redone": 10}
    world.train(100, saving=Saving())
    assert parts(world) == {"training": 100, "redone": 1000}
    assert [each.redone_seconds for each in world.status.history] == [1000]


def test_a_save_during_the_stop_has_kept_everything():
    world = World(**SAVES).settle().train(1000, saving=Saving(on_demand=True))
    pod = world.workers[0].pod
    world.edit(suspend=True)
    assert parts(world.settle()) == {"redone": 1000}
    words = WorkerState(attempt=1, step=51, saving=Saving(saved=Checkpoint("/checkpoints/51", 51, age=1)))
    collector = Container(
        "collector", exit_code=0, message=words.encode_briefly().decode(), finished=world.now + 5
    )
    world.deleted_pods = [replace(pod, containers=(collector,))]
    status = world.wait(6).status
    assert parts(world) == {"training": 1000, "queued": 6}
    assert (status.checkpoints.step, status.progress.step, status.history[0].step) == (51, 51, 51)
    assert world.wait(60).status == status


def test_a_run_that_fails_has_trained_only_as_far_as_it_saved():
    assert crash(World(restarts={"limit": 0}).settle().wait(700).wait(700)).status.goodput.percent == 0
    assert crash(training(restarts={"limit": 0})).status.goodput.percent == 0
    world = World(maxRunTime="1000s", **SAVES).settle().train(1000, checkpoint_age=100)
    assert (world.condition("Failed").reason, world.status.goodput.percent) == ("MaxRunTimeExceeded", 90)


def test_a_stall_that_is_only_reported_counts_until_the_job_comes_back():
    world = training(stall={"action": "Alert"}).hang(3600).hang(400).train(0).train(900)
    assert parts(succeed(world)) == {"training": 1000, "stalled": 4000}


def test_a_job_with_no_signal_is_presumed_to_train_and_a_new_run_starts_from_zero():
    world = succeed(World().settle().wait(700))
    assert parts(world) == {"training": 700}
    world.wait(5000).edit(runID="again")
    assert parts(world.settle().train(100)) == {"training": 100}


def test_a_finished_job_shows_the_last_step_that_its_collector_saw():
    world = training(workers=1)
    last = Container("collector", exit_code=0, message=WorkerState(step=57, loss=0.5).encode().decode())
    world.workers[0].exit(0)
    world.workers[0].change(containers=(last, *world.workers[0].pod.containers))
    assert (world.settle().status.progress.step, world.status.progress.loss) == (57, 0.5)


def test_the_trace_holds_queueing_attempts_stalls_and_restarts():
    spans = []

    class Traced(World):
        def reconcile(self):
            before = self.status
            super().reconcile()
            spans.extend(ended_spans(before, self.status, self.now))

    eventful_run(Traced()).wait(100)
    assert [(span.name, span.start - START, span.end - START, span.parent) for span in spans] == [
        ("queued", 0, 500, "run"),
        ("attempt", 500, 5160, "run"),
        ("stall", 1560, 5160, "attempt 1"),
        ("restart", 5160, 5160, "run"),
        ("attempt", 5160, 7200, "run"),
        ("run", 0, 7200, None),
    ]
