"""What fails the liveness probe."""

import asyncio
import time
from unittest.mock import AsyncMock, Mock

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from prometheus_client import REGISTRY

from dev.host.processes import free_port
from trainwarden.api.names import NODES
from trainwarden.model.cluster import Node
from trainwarden.runtime.health import liveness, serving
from trainwarden.runtime.informer import Watches
from trainwarden.runtime.store import Store
from trainwarden.runtime.work_queue import WorkQueue


async def test_a_dead_watch_and_a_stuck_queue_are_named():
    began = asyncio.Event()

    async def hang(_):
        began.set()
        await asyncio.Event().wait()

    queue, watches = WorkQueue("Thing", hang), Watches(None, [Store(NODES, Node.from_body)])
    running = asyncio.create_task(queue.run(workers=1))
    assert liveness([queue], watches, time.monotonic()) == ""
    assert liveness([queue], watches, time.monotonic() + 901) == "the watch of nodes is dead"
    queue.add(("", "a"))
    await began.wait()
    assert liveness([queue], watches, time.monotonic()) == ""
    assert liveness([queue], [], time.monotonic() + 901) == "the queue of Thing is stuck"
    running.cancel()


async def test_a_watch_that_keeps_failing_is_counted_and_fails_the_probe():
    def errors():
        return REGISTRY.get_sample_value("trainwarden_watch_errors_total", {"resource": "nodes"}) or 0

    async def refuse(request):
        if not request.path.endswith("/nodes"):
            return web.json_response({"versions": [], "groups": []})
        if errors() > before:
            has_retried.set()
        return web.json_response({"message": "no"}, status=403)

    before, has_retried, port = errors(), asyncio.Event(), free_port()
    async with RawTestServer(refuse) as server, aiohttp.ClientSession() as session:
        kube = Mock(credentials=AsyncMock(return_value={"server": str(server.make_url("/"))}))
        watches = Watches(kube, [Store(NODES, Node.from_body)])
        two_minutes_on = time.monotonic() + 120
        running = asyncio.create_task(watches.run(on_stop=lambda: None))
        await asyncio.wait_for(has_retried.wait(), 30)
        async with (
            serving(("127.0.0.1", port), live=lambda: liveness([], watches, two_minutes_on), ready=str),
            session.get(f"http://127.0.0.1:{port}/healthz") as reply,
        ):
            assert (reply.status, await reply.text()) == (503, "the watch of nodes is dead")
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
