"""Waits for a job to end."""

import asyncio
import math
import time
from collections.abc import Callable

from trainwarden.clients.kube import ApiError
from trainwarden.sdk.connection import Connection
from trainwarden.sdk.errors import WaitTimeout
from trainwarden.sdk.results import Job

_POLL_SECONDS = 1


async def until_done(
    cluster: Connection, name: str, timeout: float | None = None, seen: Callable[[Job], None] = lambda _: None
) -> Job:
    """It outlasts an API server that is away for a while. `seen` gets every reading."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    seen(latest := Job.of(await cluster.job(name)))
    while not latest.done:
        if (left := deadline - time.monotonic()) <= 0:
            raise WaitTimeout(f"{name} is still {latest.phase}. {latest.message}".rstrip())
        await asyncio.sleep(min(_POLL_SECONDS, left))
        try:
            seen(latest := Job.of(await cluster.job(name)))
        except ApiError as error:
            if not error.retryable:
                raise
    return latest
