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

_MIN_BACKOFF = 0.1
_MAX_BACKOFF = 30.0


class WorkQueue:
    def __init__(self, name: str, reconcile: Callable[[Key], Awaitable[float | None]]) -> None:
        """`reconcile` returns the seconds after which to requeue the object, or None."""
        self.name = name
        self._reconcile = reconcile
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        self._waiting: dict[Key, float] = {}  # since when
        self._running: dict[Key, float] = {}
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: dict[Key, int] = {}
        metrics.QUEUE_DEPTH.labels(name).set_function(lambda: len(self._waiting))
        self._waits, self._times = metrics.QUEUE_WAIT.labels(name), metrics.RECONCILE_TIME.labels(name)
        self._errors = metrics.RECONCILE_ERRORS.labels(name)

    @property
    def busy_since(self) -> float:
        """When the oldest of the running reconciliations began."""
        return min(self._running.values(), default=math.inf)

    def add(self, key: Key) -> None:
        if key not in self._waiting:
            self._waiting[key] = time.monotonic()
            if key not in self._running:
                self._ready.put_nowait(key)

    def add_after(self, key: Key, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            if timer.when() <= loop.time() + seconds:
                return
            timer.cancel()
        self._timers[key] = loop.call_later(seconds, self._on_timer, key)

    async def caught_up(self, timeout: float) -> None:
        """Returns once nothing is waiting or running, or after the timeout."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._ready.join()

    async def run(self, workers: int, per_namespace: int | None = None) -> None:
        """The second limit keeps one tenant's slow objects from holding up another's."""
        overall_limit = asyncio.Semaphore(workers)
        namespace_limits: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        async with asyncio.TaskGroup() as group:
            while True:
                key = await self._ready.get()
                limit = namespace_limits.setdefault(key[0], asyncio.Semaphore(per_namespace or workers))
                group.create_task(self._work(key, limit, overall_limit))

    def _on_timer(self, key: Key) -> None:
        del self._timers[key]
        self.add(key)

    async def _work(
        self, key: Key, namespace_limit: asyncio.Semaphore, overall_limit: asyncio.Semaphore
    ) -> None:
        async with namespace_limit, overall_limit:
            self._waits.observe(time.monotonic() - self._waiting.pop(key))
            if timer := self._timers.pop(key, None):
                timer.cancel()
            self._running[key] = time.monotonic()
            delay = await self._reconcile_once(key)
            self._times.observe(time.monotonic() - self._running.pop(key))
            if key in self._waiting:
                self._ready.put_nowait(key)
            elif delay is not None:
                self.add_after(key, delay)
            self._ready.task_done()
            await asyncio.sleep(0)  # a reconciliation that did no I/O must not starve the watches

    async def _reconcile_once(self, key: Key) -> float | None:
        label = "/".join(filter(None, key))
        try:
            delay = await self._reconcile(key)
        except ApiError as error:
            level = logging.DEBUG if error.status == 409 else logging.WARNING
            log.log(level, "%s %s: %s", self.name, label, error)
        except Exception:
            log.exception("%s %s could not be reconciled", self.name, label)
        else:
            self._failures.pop(key, None)
            return delay
        self._errors.inc()
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        return min(_MAX_BACKOFF, _MIN_BACKOFF * 2.0 ** min(failures - 1, 16))
