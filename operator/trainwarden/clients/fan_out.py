"""Makes a request for each worker of a job, without a large job keeping the event loop to itself."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# For each job, so that one job's silent pods never use up connections that another needs.
_AT_ONCE = 256
_PER_TURN = 8


async def for_each(
    items: Sequence[T], request: Callable[[T], Awaitable[R]], at_once: int = _AT_ONCE
) -> list[R]:
    """The results, in order. A failure is raised only once all the others have ended."""
    started: list[asyncio.Future[R]] = []
    slots = asyncio.Semaphore(at_once)
    try:
        for number, item in enumerate(items, start=1):
            await slots.acquire()
            started.append(asyncio.ensure_future(request(item)))
            started[-1].add_done_callback(lambda _: slots.release())
            if number % _PER_TURN == 0:
                await asyncio.sleep(0)
    except asyncio.CancelledError:
        for task in started:
            task.cancel()
        raise
    await asyncio.gather(*started, return_exceptions=True)
    return [task.result() for task in started]
