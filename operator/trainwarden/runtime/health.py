"""The operator's own HTTP port: probes and metrics."""

import asyncio
import copy
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, Metric, generate_latest
from prometheus_client.registry import Collector

from trainwarden.runtime.informer import Watch
from trainwarden.runtime.work_queue import WorkQueue

Check = Callable[[], str]  # what is wrong, or nothing

# Every call in a reconciliation has a timeout, so one that takes this long is a bug.
_STUCK_SECONDS = 900
_DEAD_SECONDS = 120
_SAMPLES_AT_ONCE = 2000


def liveness(queues: Iterable[WorkQueue], watches: Iterable[Watch], now: float) -> str:
    """What only a restart can cure. `now` is on the monotonic clock."""
    problems = [
        *(f"the queue of {it.name} is stuck" for it in queues if now - it.busy_since > _STUCK_SECONDS),
        *(f"the watch of {it.name} is dead" for it in watches if now - it.last_success > _DEAD_SECONDS),
    ]
    return "; ".join(problems)


@dataclass(frozen=True)
class _OneFamily(Collector):
    family: Metric

    def collect(self) -> list[Metric]:
        return [self.family]


def _texts(family: Metric) -> Iterator[bytes]:
    """Only the first piece keeps its HELP and TYPE lines."""
    for start in range(0, len(family.samples) or 1, _SAMPLES_AT_ONCE):
        piece = copy.copy(family)
        piece.samples = family.samples[start : start + _SAMPLES_AT_ONCE]
        text = generate_latest(_OneFamily(piece))
        yield text.split(b"\n", 2)[2] if start else text


async def _metrics(more: Callable[[], Iterable[str]], request: web.Request) -> web.StreamResponse:
    """A piece at a time: all at once would take a large fleet 10 MB, and stop other work for 0.4 s."""
    reply = web.StreamResponse(headers={"Content-Type": CONTENT_TYPE_LATEST})
    families = chain.from_iterable(map(_texts, REGISTRY.collect()))
    with suppress(ConnectionError):
        await reply.prepare(request)
        for text in chain(families, (text.encode() for text in more() if text)):
            await reply.write(text)
            await asyncio.sleep(0)
    return reply


@asynccontextmanager
async def serving(
    address: tuple[str, int], *, live: Check, ready: Check, more_metrics: Callable[[], Iterable[str]] = tuple
) -> AsyncIterator[None]:
    async def probe(request: web.Request) -> web.Response:
        problem = (ready if request.path == "/readyz" else live)()
        return web.Response(text=problem or "ok", status=503 if problem else 200)

    application = web.Application()
    application.add_routes(
        [
            web.get("/healthz", probe),
            web.get("/readyz", probe),
            web.get("/metrics", partial(_metrics, more_metrics)),
        ]
    )
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, *address).start()
        yield
    finally:
        await runner.cleanup()
