"""Which commands are written to a pod's annotation, besides going straight to its collector."""

from unittest.mock import AsyncMock, Mock

import pytest

from trainwarden.api.job_status import TrainingJobStatus
from trainwarden.api.meta import Meta
from trainwarden.api.resource import Resource
from trainwarden.controllers.job.actions import Actions
from trainwarden.decisions.job.plan import JobPlan
from trainwarden.decisions.job.snapshot import JobSnapshot, Worker
from trainwarden.model.cluster import Pod
from trainwarden.protocol.commands import ANNOTATION, Command
from trainwarden.protocol.delivery import DIGEST_ANNOTATION
from trainwarden.protocol.state import WorkerState


@pytest.mark.parametrize(
    ("before", "command", "accepted", "is_written"),
    [
        (Command(), Command(dump=1), True, False),
        (Command(run=2, stop=1, grace=3, dump=1), Command(run=2, stop=1, grace=3, dump=2), True, False),
        (Command(), Command(dump=1), False, True),
        (Command(), Command(stop=1, grace=3, dump=1), True, True),
        (Command(stop=1, grace=3), Command(run=2, stop=1, grace=3), True, True),
    ],
)
async def test_only_an_accepted_dump_goes_unwritten(before, command, accepted, is_written):
    pod = Pod(Meta("worker", annotations={ANNOTATION: before.encode(), DIGEST_ANNOTATION: "ours"}))
    kube, collectors = (
        Mock(patch=AsyncMock()),
        Mock(tell=AsyncMock(return_value=accepted), token_digest=lambda _: "ours"),
    )
    job = Resource(Meta("job"), None, TrainingJobStatus())
    seen = JobSnapshot(job, workers=[Worker(0, pod, state=WorkerState(attempt=1))])
    await Actions(kube, Mock(), collectors, Mock(), Mock()).apply(
        seen, JobPlan(job.status, commands=[(pod.meta, command)])
    )
    written = [call.args[2]["metadata"]["annotations"] for call in kube.patch.await_args_list]
    assert written == [{ANNOTATION: command.encode()}] * is_written
    collectors.tell.assert_awaited_once()
