"""Which commands are written to a pod's annotation, and when."""

import asyncio
import itertools
from unittest.mock import AsyncMock, Mock

import pytest

from trainwarden.api.job_status import TrainingJobStatus
from trainwarden.api.meta import Meta
from trainwarden.api.names import PODS
from trainwarden.api.resource import Resource
from trainwarden.clients.kube import ApiError
from trainwarden.controllers.job.annotator import Annotator
from trainwarden.controllers.job.executor import Executor
from trainwarden.decisions.job.actions import Decision, DumpStacks, StartWorker, StopWorker
from trainwarden.decisions.job.snapshot import JobSnapshot, Worker
from trainwarden.model.cluster import Pod
from trainwarden.protocol.commands import ANNOTATION, Command
from trainwarden.protocol.delivery import DIGEST_ANNOTATION
from trainwarden.protocol.state import WorkerState
from trainwarden.runtime.store import Store

STOP, START = Command(stop=1, grace=3), Command(run=2, stop=1, grace=3)


class Rig:
    """An executor and its annotator, with an API server that holds each patch until `may_answer`."""

    def __init__(self):
        self.patches, self.failed_jobs, self.error = asyncio.Queue(), asyncio.Queue(), None
        self.may_answer, self._versions = asyncio.Event(), itertools.count(1)
        self.may_answer.set()
        self.pods = Store(PODS, Pod.from_body)
        self.annotator = Annotator(self, self.pods, self.failed_jobs.put_nowait)
        self.collectors = Mock(send_command=AsyncMock(return_value=True), token_digest=lambda _: "ours")
        self._executor = Executor(self, Mock(), self.collectors, Mock(), Mock(), self.annotator)

    def add_pod(self, name="worker", digest="ours"):
        self.pods.put(self._body(name, {DIGEST_ANNOTATION: digest}))

    def worker(self, name="worker"):
        return self.annotator.as_written(Worker(0, self.pods.get(("", name)), state=WorkerState(attempt=1)))

    async def send(self, action, command, name="worker", job="job"):
        snapshot = JobSnapshot(Resource(Meta(job), None, TrainingJobStatus()), workers=[self.worker(name)])
        decision = Decision(snapshot.resource.status, [action(snapshot.workers[0], command)])
        await self._executor.execute(snapshot, decision)

    async def next_patch(self):
        return await asyncio.wait_for(self.patches.get(), 30)

    def require_lead(self):
        pass

    async def patch(self, kind, key, patch):
        annotations = patch["metadata"]["annotations"]
        self.patches.put_nowait((key[1], annotations))
        await self.may_answer.wait()
        if self.error:
            raise self.error
        return self._body(key[1], self.pods.get(key).meta.annotations | annotations)

    def _body(self, name, annotations):
        version = str(next(self._versions))
        metadata = {"name": name, "uid": name, "resourceVersion": version, "annotations": annotations}
        return {"metadata": metadata, "spec": {}}


@pytest.fixture
async def rig():
    rig = Rig()
    rig.add_pod()
    writing = asyncio.create_task(rig.annotator.run())
    yield rig
    assert not writing.done()
    writing.cancel()


@pytest.mark.parametrize(("action", "command"), [(DumpStacks, Command(dump=1)), (StopWorker, STOP)])
async def test_a_command_that_the_collector_refuses_is_written_before_the_pass_ends(rig, action, command):
    rig.collectors.send_command.return_value = False
    await rig.send(action, command)
    assert rig.pods.get(("", "worker")).meta.annotations[ANNOTATION] == command.encode()


async def test_an_accepted_command_is_written_later_but_counts_as_given_at_once(rig):
    rig.may_answer.clear()
    await rig.send(StopWorker, STOP)
    assert Command.annotated(rig.worker().pod.meta.annotations) == STOP
    assert await rig.next_patch() == ("worker", {ANNOTATION: STOP.encode()})


async def test_an_accepted_dump_is_never_written(rig):
    rig.add_pod("other")
    await rig.send(DumpStacks, Command(dump=1))
    await rig.send(StopWorker, STOP, "other")
    assert ((await rig.next_patch())[0], rig.patches.qsize()) == ("other", 0)
    assert ANNOTATION not in rig.worker().pod.meta.annotations


async def test_a_newer_command_is_written_after_the_older_one_that_is_on_its_way(rig):
    rig.may_answer.clear()
    await rig.send(StopWorker, STOP)
    await rig.next_patch()
    await rig.send(StartWorker, START)
    rig.add_pod("other")
    await rig.send(StopWorker, STOP, "other", job="other")
    assert ((await rig.next_patch())[0], rig.patches.qsize()) == ("other", 0)
    rig.may_answer.set()
    assert await rig.next_patch() == ("worker", {ANNOTATION: START.encode()})


async def test_a_new_operators_digest_goes_along_with_a_command_that_was_refused_for_lack_of_it():
    rig = Rig()
    rig.add_pod(digest="the last operator's")
    rig.collectors.send_command.return_value = False
    await rig.send(StopWorker, STOP)
    assert rig.patches.get_nowait() == ("worker", {DIGEST_ANNOTATION: "ours", ANNOTATION: STOP.encode()})


async def test_a_write_that_fails_has_the_job_reconciled_again_with_the_command_not_given(rig):
    rig.error = ApiError(500, "no")
    await rig.send(StopWorker, STOP)
    assert await asyncio.wait_for(rig.failed_jobs.get(), 30) == ("", "job")
    assert ANNOTATION not in rig.worker().pod.meta.annotations


async def test_a_small_job_does_not_wait_for_all_the_pods_of_a_large_one():
    rig = Rig()
    for job, name in [*(("large", f"large-{number}") for number in range(100)), ("small", "small")]:
        rig.add_pod(name)
        await rig.send(StopWorker, STOP, name, job)
    writing = asyncio.create_task(rig.annotator.run())
    assert "small" in [(await rig.next_patch())[0] for _ in range(2)]
    writing.cancel()
