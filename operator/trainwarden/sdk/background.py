"""Runs coroutines for a blocking caller, which in a notebook is itself inside an event loop."""

import asyncio
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

_T = TypeVar("_T")


@contextmanager
def event_loop() -> Iterator[Callable[[Coroutine[Any, Any, _T]], "Future[_T]"]]:
    """A loop in another thread. On the way out, as after Ctrl-C, its tasks are cancelled and awaited."""
    started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()

    async def serve() -> None:
        started.set_result((asyncio.get_running_loop(), done := asyncio.Event()))
        await done.wait()

    thread = threading.Thread(target=lambda: asyncio.run(serve()), name="trainwarden", daemon=True)
    thread.start()
    loop, done = started.result()
    try:
        yield lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop)
    finally:
        loop.call_soon_threadsafe(done.set)
        if not sys.is_finalizing():  # by then the thread has been stopped
            thread.join()
