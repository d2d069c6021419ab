"""Where a job's time has gone, and the trace that tells the same story."""

from tests.unit.job.world import START, World, training
from trainwarden.api.cluster import Container
from trainwarden.decisions.job.goodput import seconds_by_activity
from trainwarden.decisions.job.spans import ended_spans
from trainwarden.protocol.state import WorkerState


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


def test_without_a_checkpoint_volume_no_work_is_presumed_lost():
    assert "redone" not in parts(eventful_run(World()))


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
