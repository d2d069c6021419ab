"""A work queue that runs one reconciliation at a time for each object, and owns all retries."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from trainwarden.api.meta import Key
from trainwarden.clients.kube import ApiError
from trainwarden.runtime import metrics

log = logging.getLogger(__name__)

_FIRST_RETRY = 0.1
_LONGEST_RETRY = 30.0


class WorkQueue:
    def __init__(self, name: str, reconcile: Callable[[Key], Awaitable[float | None]]) -> None:
        """`reconcile` returns the seconds after which it wants to run again, or None."""
        self.name = name
        self._reconcile = reconcile
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        self._wanted: dict[Key, float] = {}  # since when
        self._running: dict[Key, float] = {}
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: dict[Key, int] = {}
        metrics.QUEUE_DEPTH.labels(name).set_function(lambda: len(self._wanted))
        self._waits, self._times = metrics.QUEUE_WAIT.labels(name), metrics.RECONCILE_TIME.labels(name)
        self._errors = metrics.RECONCILE_ERRORS.labels(name)

    @property
    def busy_since(self) -> float:
        """When the oldest of the running reconciliations began."""
        return min(self._running.values(), default=math.inf)

    def add(self, key: Key) -> None:
        if key not in self._wanted:
            self._wanted[key] = time.monotonic()
            if key not in self._running:
                self._ready.put_nowait(key)

    def add_after(self, key: Key, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            if timer.when() <= loop.time() + seconds:
                return
            timer.cancel()
        self._timers[key] = loop.call_later(seconds, self._ring, key)

    async def caught_up(self, timeout: float) -> None:
        """Returns once nothing is waiting or running, or after the timeout."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._ready.join()

    async def run(self, workers: int, per_namespace: int | None = None) -> None:
        """The second limit keeps one tenant's slow objects from holding up another's."""
        crew = asyncio.Semaphore(workers)
        shares: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        async with asyncio.TaskGroup() as group:
            while True:
                key = await self._ready.get()
                share = shares.setdefault(key[0], asyncio.Semaphore(per_namespace or workers))
                group.create_task(self._work(key, share, crew))

    def _ring(self, key: Key) -> None:
        del self._timers[key]
        self.add(key)

    async def _work(self, key: Key, share: asyncio.Semaphore, crew: asyncio.Semaphore) -> None:
        async with share, crew:
            self._waits.observe(time.monotonic() - self._wanted.pop(key))
            if timer := self._timers.pop(key, None):
                timer.cancel()
            self._running[key] = time.monotonic()
            delay = await self._try(key)
            self._times.observe(time.monotonic() - self._running.pop(key))
            if key in self._wanted:
                self._ready.put_nowait(key)
            elif delay is not None:
                self.add_after(key, delay)
            self._ready.task_done()
            await asyncio.sleep(0)  # a reconciliation that did no I/O must not starve the watches

    async def _try(self, key: Key) -> float | None:
        label = "/".join(filter(None, key))
        try:
            delay = await self._reconcile(key)
        except ApiError as error:
            log.log(
                logging.DEBUG if error.status == 409 else logging.WARNING,
                "%s %s: %s",
                self.name,
                label,
                error,
            )
        except Exception:
            log.exception("%s %s could not be reconciled", self.name, label)
        else:
            self._failures.pop(key, None)
            return delay
        self._errors.inc()
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        return min(_LONGEST_RETRY, _FIRST_RETRY * 2.0 ** min(failures - 1, 16))
