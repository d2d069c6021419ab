"""The operator's own HTTP port: probes and metrics."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from trainwarden.controllers.queue import WorkQueue
from trainwarden.controllers.watching import Watch

Check = Callable[[], str]  # what is wrong, or nothing

# Every call in a reconciliation has a timeout, so one that takes this long is a bug.
_STUCK_SECONDS = 900
_DEAD_SECONDS = 120


def liveness(queues: Iterable[WorkQueue], watches: Iterable[Watch], now: float) -> str:
    """What only a restart can cure. `now` is on the monotonic clock."""
    troubles = [
        *(f"the queue of {each.name} is stuck" for each in queues if now - each.busy_since > _STUCK_SECONDS),
        *(f"the watch of {each.name} is dead" for each in watches if now - each.heard > _DEAD_SECONDS),
    ]
    return "; ".join(troubles)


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
