"""One namespace's slow requests leave connections to the API server for the others."""

import asyncio

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from kubernetes.aio.client import Configuration

from trainwarden.api.names import NODES, PODS
from trainwarden.clients.kube import Kube


async def test_a_namespace_whose_requests_all_hang_holds_up_no_other():
    hanging, release = asyncio.Queue(), asyncio.Event()

    async def answer(request):
        if "/namespaces/slow/" in request.path:
            hanging.put_nowait(request)
            await release.wait()
        return web.json_response({"path": request.path})

    async with RawTestServer(answer) as server, asyncio.timeout(30):
        configuration = Configuration(host=f"http://127.0.0.1:{server.port}")
        configuration.connection_pool_maxsize = 24
        async with Kube(configuration) as kube:
            kube.shares_connections = True
            slow = asyncio.gather(*(kube.get(PODS, ("slow", str(number))) for number in range(100)))
            for _ in range(16):
                await hanging.get()
            assert await kube.get(PODS, ("other", "a")) and await kube.get(NODES, ("", "a"))
            assert hanging.empty()
            release.set()
            assert len(await slow) == 100
