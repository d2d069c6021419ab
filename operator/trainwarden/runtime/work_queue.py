"""A work queue that runs one reconciliation at a time for each object, and owns all retries."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable

from trainwarden.api.meta import Key
from trainwarden.clients.kube import ApiError
from trainwarden.runtime import metrics
from trainwarden.runtime.lane import Lane

log = logging.getLogger(__name__)

_MIN_BACKOFF = 0.1
_MAX_BACKOFF = 30.0


class WorkQueue:
    def __init__(
        self, name: str, reconcile: Callable[[Key], Awaitable[float | None]], lane_of: Callable[[Key], Lane]
    ) -> None:
        """`reconcile` returns the seconds after which to requeue the object, or None.

        An object waits only for those in its own lane. `lane_of` is asked whenever it is added.
        """
        self.name = name
        self._reconcile, self._lane_of = reconcile, lane_of
        self._lanes: list[Lane] = []
        self._in_line: dict[Key, Lane] = {}
        self._waiting: dict[Key, float] = {}  # since when; in a line, or until its running pass ends
        self._running: dict[Key, float] = {}
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: dict[Key, int] = {}
        self._changed, self._idle = asyncio.Event(), asyncio.Event()
        self._idle.set()
        metrics.QUEUE_DEPTH.labels(name).set_function(lambda: len(self._waiting))
        self._waits, self._times = metrics.QUEUE_WAIT.labels(name), metrics.RECONCILE_TIME.labels(name)
        self._errors = metrics.RECONCILE_ERRORS.labels(name)

    @property
    def busy_since(self) -> float:
        """When the oldest of the running reconciliations began."""
        return min(self._running.values(), default=math.inf)

    def __contains__(self, key: Key) -> bool:
        """Whether a pass that has not begun yet is due."""
        return key in self._waiting

    def add(self, key: Key) -> None:
        self._waiting.setdefault(key, time.monotonic())
        self._idle.clear()
        if key in self._running or (lane := self._lane_of(key)) is (before := self._in_line.get(key)):
            return
        if before:
            before.leave(key)
        if lane not in self._lanes:
            self._lanes.append(lane)
        self._in_line[key] = lane
        lane.join(key)
        self._changed.set()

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
                await self._idle.wait()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                await self._changed.wait()
                self._changed.clear()
                for lane in self._lanes:
                    for key in lane.admit():
                        del self._in_line[key]
                        self._running[key] = time.monotonic()
                        group.create_task(self._work(key, lane))
                        self._changed.set()
                await asyncio.sleep(0)  # reconciliations that do no I/O must not starve the watches

    def _on_timer(self, key: Key) -> None:
        del self._timers[key]
        self.add(key)

    async def _work(self, key: Key, lane: Lane) -> None:
        self._waits.observe(time.monotonic() - self._waiting.pop(key))
        if timer := self._timers.pop(key, None):
            timer.cancel()
        delay = await self._reconcile_once(key)
        self._times.observe(time.monotonic() - self._running.pop(key))
        lane.finish(key)
        self._changed.set()
        if key in self._waiting:
            self.add(key)
        elif delay is not None:
            self.add_after(key, delay)
        if not self._waiting and not self._running:
            self._idle.set()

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
