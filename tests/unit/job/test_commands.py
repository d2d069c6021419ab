"""Which commands a worker is sent, and which of them are also written to its pod's annotation."""

from unittest.mock import AsyncMock, Mock

import pytest

from tests.unit.job.world import training
from trainwarden.api.job_status import TrainingJobStatus
from trainwarden.api.meta import Meta
from trainwarden.api.resource import Resource
from trainwarden.controllers.job.executor import Executor
from trainwarden.decisions.job.actions import (
    Decision,
    DumpStacks,
    SaveCheckpoint,
    StartWorker,
    StopWorker,
    WorkerCommand,
)
from trainwarden.decisions.job.snapshot import JobSnapshot, Worker
from trainwarden.model.cluster import Pod
from trainwarden.protocol.commands import ANNOTATION, Command
from trainwarden.protocol.delivery import DIGEST_ANNOTATION
from trainwarden.protocol.saving import Saving
from trainwarden.protocol.state import WorkerState


@pytest.mark.parametrize(
    ("before", "action", "command", "accepted", "is_written"),
    [
        (Command(), DumpStacks, Command(dump=1), True, False),
        (
            Command(run=2, stop=1, grace=3, dump=1),
            DumpStacks,
            Command(run=2, stop=1, grace=3, dump=2),
            True,
            False,
        ),
        (Command(), DumpStacks, Command(dump=1), False, True),
        (Command(), StopWorker, Command(stop=1, grace=3, dump=1), True, True),
        (Command(stop=1, grace=3), StartWorker, Command(run=2, stop=1, grace=3), True, True),
    ],
)
async def test_only_an_accepted_dump_goes_unwritten(before, action, command, accepted, is_written):
    pod = Pod(Meta("worker", annotations={ANNOTATION: before.encode(), DIGEST_ANNOTATION: "ours"}))
    kube, collectors = (
        Mock(patch=AsyncMock()),
        Mock(send_command=AsyncMock(return_value=accepted), token_digest=lambda _: "ours"),
    )
    job = Resource(Meta("job"), None, TrainingJobStatus())
    snapshot = JobSnapshot(job, workers=[Worker(0, pod, state=WorkerState(attempt=1))])
    await Executor(kube, Mock(), collectors, Mock(), Mock()).execute(
        snapshot, Decision(job.status, [action(snapshot.workers[0], command)])
    )
    written = [call.args[2]["metadata"]["annotations"] for call in kube.patch.await_args_list]
    assert written == [{ANNOTATION: command.encode()}] * is_written
    collectors.send_command.assert_awaited_once()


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
