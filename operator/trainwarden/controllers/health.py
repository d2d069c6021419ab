"""The operator's own HTTP port: probes and metrics."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

Check = Callable[[], str]  # what is wrong, or nothing


@asynccontextmanager
async def serving(address: tuple[str, int], *, live: Check, ready: Check) -> AsyncIterator[None]:
    async def probe(request: web.Request) -> web.Response:
        trouble = (ready if request.path == "/readyz" else live)()
        return web.Response(text=trouble or "ok", status=503 if trouble else 200)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    application = web.Application()
    application.add_routes(
        [web.get("/healthz", probe), web.get("/readyz", probe), web.get("/metrics", metrics)]
    )
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, *address).start()
        yield
    finally:
        await runner.cleanup()
