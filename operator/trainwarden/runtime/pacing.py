"""Keeps work whose cost a tenant chooses from filling the event loop, which also heals every other job."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_COSTLY_SECONDS = 0.005  # an ordinary step takes a tenth of this
_PAUSE_FACTOR = 3


class Pacer:
    def __init__(self) -> None:
        self._paused_until = 0.0

    @asynccontextmanager
    async def step(self) -> AsyncIterator[None]:
        """For a block that only computes. A costly one is followed by a pause, and pauses do not overlap."""
        began = time.thread_time()
        yield
        if (spent := time.thread_time() - began) > _COSTLY_SECONDS:
            self._paused_until = max(self._paused_until, time.monotonic()) + _PAUSE_FACTOR * spent
            await asyncio.sleep(self._paused_until - time.monotonic())
