"""Which commands a worker is sent."""

from tests.unit.job.world import training
from trainwarden.decisions.job.actions import (
    DumpStacks,
    SaveCheckpoint,
    StartWorker,
    StopWorker,
    WorkerCommand,
)
from trainwarden.protocol.saving import Saving


def commands_sent(world):
    return [(type(each), each.worker.index) for each in world.actions if isinstance(each, WorkerCommand)]


def test_each_hang_is_dumped_then_stopped_then_started():
    world = training().hang(3600).train().hang(3600)
    restart = [(action, worker) for action in (DumpStacks, StopWorker, StartWorker) for worker in (0, 1)]
    assert commands_sent(world) == restart * 2


def test_a_stop_that_the_operator_died_before_sending_follows_from_the_status():
    world = training()
    world.workers[0].report(exit_code=1, exit_age=0)
    world.reconcile(applied=False)
    unsent = world.decision.all_of(StopWorker)
    world.reconcile()
    assert len(unsent) == 2
    assert world.decision.all_of(StopWorker) == unsent


def test_a_save_request_is_sent_as_a_save():
    world = training(checkpoints={"claimName": "saves"}).train(saving=Saving(on_demand=True))
    world.annotate("trainwarden.dev/save")
    assert commands_sent(world.settle()) == [(SaveCheckpoint, 0), (SaveCheckpoint, 1)]
