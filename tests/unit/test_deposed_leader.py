"""A leader that thaws after its Lease has run out does nothing, by any route."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest
from kubernetes.aio.client import Configuration

from trainwarden.api.job_status import TrainingJobStatus
from trainwarden.api.meta import Meta
from trainwarden.api.monitor_status import Growth
from trainwarden.api.names import NODES
from trainwarden.api.resource import Resource
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.controllers.context import Context
from trainwarden.controllers.job.executor import Executor
from trainwarden.controllers.monitor.pool_driver import PoolDriver
from trainwarden.decisions.job.actions import Decision, StopWorker
from trainwarden.decisions.job.snapshot import JobSnapshot, Worker
from trainwarden.decisions.pool.steps import CallProvider, CancelGrowth, Grow
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.power import PowerState, Stage
from trainwarden.protocol.commands import Command
from trainwarden.protocol.state import WorkerState

DEPOSED = {"expected_exception": ApiError, "match": "no longer leads"}


@pytest.fixture
async def kube():
    deposed = Kube(Configuration(host="http://127.0.0.1:1"))
    deposed.may_write = lambda: False
    yield deposed
    await deposed.close()


async def test_it_writes_nothing(kube):
    with pytest.raises(**DEPOSED):
        await kube.patch(NODES, ("", "a"), {})


async def test_a_write_that_was_waiting_for_its_connection_is_not_sent():
    received = asyncio.Queue()

    async def keep(reader, writer):
        received.put_nowait(await reader.read(1))
        writer.close()

    async with await asyncio.start_server(keep, "127.0.0.1") as server:
        kube = Kube(Configuration(host=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"))
        write = asyncio.create_task(kube.patch(NODES, ("", "a"), {}))
        await asyncio.sleep(0)  # it is connecting
        kube.may_write = lambda: False
        with pytest.raises(ApiError):
            await write
        await kube.close()
        assert await received.get() == b""


async def test_it_commands_no_collector(kube):
    collectors, pod = Mock(send_command=AsyncMock()), Pod(Meta("worker"))
    job = Resource(Meta("job"), None, TrainingJobStatus())
    seen = JobSnapshot(job, workers=[Worker(0, pod, state=WorkerState(attempt=1))])
    decision = Decision(job.status, [StopWorker(seen.workers[0], Command(stop=1))])
    with pytest.raises(**DEPOSED):
        await Executor(kube, Mock(), collectors, Mock(), Mock(), Mock()).execute(seen, decision)
    collectors.send_command.assert_not_called()


@pytest.mark.parametrize(
    "step",
    [
        CallProvider(Node(Meta("a")), PowerState(monitor="gpus", stage=Stage.STOPPING, since=0, gpus={})),
        Grow(Growth(request_id="1", size=2, since=0)),
        CancelGrowth(),
    ],
)
async def test_it_calls_no_provider(kube, step):
    provider = AsyncMock()
    with pytest.raises(**DEPOSED):
        await PoolDriver(Context(kube, "own"), provider, Mock(), Mock(), Mock()).take([step])
    assert provider.mock_calls == []
