"""Reads a Prometheus, round after round, apart from everything else. Monitors that read alike share one."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Protocol, TypeVar

from trainwarden.api.base import Json
from trainwarden.api.monitor_spec import GPUMonitorSpec, Prometheus
from trainwarden.clients.prometheus import CONCURRENT_QUERIES, QueryError
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.directory import ExporterDirectory
from trainwarden.decisions.monitor.attribution import Locator
from trainwarden.decisions.monitor.clusters import Census, Origins, sort_out
from trainwarden.decisions.monitor.exporters import CUSTOM
from trainwarden.decisions.monitor.observation import (
    NOT_YET,
    Observation,
    failed,
    lookback,
    observe,
    shelf_life,
)
from trainwarden.decisions.monitor.queries import Query, detail_queries, sample_queries
from trainwarden.decisions.monitor.readings import Readings
from trainwarden.decisions.pool.snapshot import selected_nodes

log = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_PROGRESS_SERIES = 50_000


class Source(Protocol):
    async def query(
        self, promql: str, take: Callable[[Iterable[Json]], T], *, samples: bool = False, max_age: int = 0
    ) -> T: ...

    def close(self) -> None: ...


def way_of_reading(spec: GPUMonitorSpec) -> object:
    return spec.prometheus, spec.queries, spec.idle.below_percent, spec.stale_seconds, spec.interval.seconds


@dataclass(eq=False)
class Subscription:
    spec: GPUMonitorSpec  # may be replaced by one with the same way of reading
    on_round: Callable[[], None] = lambda: None
    seen: Observation = NOT_YET


class Reader:
    def __init__(self, context: Context, spec: GPUMonitorSpec, source: Source) -> None:
        self.spec = spec
        self.subscriptions: list[Subscription] = []
        self._context = context
        self._source = source
        self._directory = ExporterDirectory(context.kube)
        self._named_pods = ExporterDirectory(context.kube)  # they show which cluster is ours
        self._origins = Origins()
        self._hurry = asyncio.Event()

    async def run(self) -> None:
        with contextlib.closing(self._source):
            while True:
                began = time.monotonic()
                await self.read()
                self._hurry.clear()
                for subscription in list(self.subscriptions):
                    try:
                        subscription.on_round()
                    except Exception:
                        log.exception("a round could not be passed on")
                rest = self.spec.interval.seconds - (time.monotonic() - began)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(max(rest, self.spec.interval.seconds / 4)):
                        await self._hurry.wait()

    def hurry(self) -> None:
        self._hurry.set()

    async def read(self) -> None:
        now = time.time()
        try:
            async with asyncio.timeout(limit := shelf_life(self.spec)):
                await self._round(self.spec, now)
        except TimeoutError:
            message = f"A round's queries took over {limit}s in all. Raise interval or prometheus.timeout."
            self._fail("TimedOut", message, now)
        except QueryError as error:
            self._fail(error.reason, str(error), now)
        except Exception:
            log.exception("a reply from Prometheus could not be read")
            self._fail("BadReply", "A reply is not what the query API defines. See the operator's log.", now)

    def _fail(self, reason: str, message: str, now: float) -> None:
        for each in self.subscriptions:
            each.seen = failed(each.seen, reason, message, now)

    async def _round(self, spec: GPUMonitorSpec, now: float) -> None:
        """Reads for all nodes, so that a monitor that subscribes meanwhile is served too."""
        context = self._context
        seconds = max(lookback(spec, seen, now) for seen in (NOT_YET, *(s.seen for s in self.subscriptions)))
        readings, locator = await self._samples(spec, seconds, now)
        exporters = [exporter for exporter in readings.exporters if exporter is not CUSTOM]
        labels = (*locator.needed_labels, *sorted(readings.census.label_names if readings.foreign else ()))
        await self._ask(detail_queries(spec, seconds, exporters, labels), readings.add_details, samples=False)
        progress = (
            await self._own(spec.queries.progress, "progress", _bounded) if spec.queries.progress else []
        )
        for each in self.subscriptions:
            nodes = selected_nodes(each.spec, context.nodes)
            each.seen = observe(each.spec, each.seen, readings, progress, nodes, context.pods, now)

    async def _samples(self, spec: GPUMonitorSpec, seconds: int, now: float) -> tuple[Readings, Locator]:
        """Asks again if what it learns from the replies changes whose they are."""
        nodes, pods = self._context.nodes, self._context.pods
        while True:
            locator = Locator(nodes, pods, self._directory.nodes, spec.queries.node_label)
            readings = Readings(spec, locator, {node.name for node in nodes}, now, self._origins.foreign)
            await self._ask(sample_queries(spec, seconds), readings.add_samples, samples=True)
            await self._sort_out(readings.census, now)
            learned = await self._directory.learn(locator.unplaced, now)
            if not learned and self._origins.foreign == readings.foreign:
                return readings, locator

    async def _sort_out(self, census: Census, now: float) -> None:
        matchers, named = self.spec.prometheus.matchers, self._named_pods
        self._origins = sort_out(census, self._origins, matchers, named.nodes)
        if self._origins.pods_to_find and await named.learn(set(self._origins.pods_to_find), now):
            self._origins = sort_out(census, self._origins, matchers, named.nodes)

    async def _ask(
        self, queries: Iterable[Query], take: Callable[[Query, Iterable[Json]], None], *, samples: bool
    ) -> None:
        """Each reply is folded in as it is decoded, in the thread that fetched it."""
        waiting, one_at_a_time = iter(queries), threading.Lock()

        def fold(query: Query, reply: Iterable[Json]) -> None:
            with one_at_a_time:
                take(query, reply)

        async def work() -> None:
            for query in waiting:
                if query.exporter is CUSTOM:
                    await self._own(query.text, "utilization", partial(fold, query), samples=samples)
                else:
                    await self._source.query(query.text, partial(fold, query), samples=samples)

        # A TaskGroup or gather would forget that we were cancelled if a query failed at the same moment.
        tasks = [asyncio.create_task(work()) for _ in range(CONCURRENT_QUERIES)]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        finally:
            errors = [task.exception() for task in tasks if task.done()]
            for task in tasks:
                task.cancel()
        if error := next(filter(None, errors), None):
            raise error

    async def _own(
        self, promql: str, field: str, take: Callable[[Iterable[Json]], T], *, samples: bool = False
    ) -> T:
        # Within an expression, a server would repeat a lost series' last 0% for 5 minutes.
        max_age = self.spec.stale_seconds if field == "utilization" else 0
        try:
            return await self._source.query(promql, take, samples=samples, max_age=max_age)
        except QueryError as error:
            if error.reason in ("BadQuery", "ReplyTooLarge"):
                raise QueryError(error.reason, f"queries.{field}: {error}") from None
            raise


def _bounded(reply: Iterable[Json]) -> list[Json]:
    if len(series := list(islice(reply, _MAX_PROGRESS_SERIES + 1))) > _MAX_PROGRESS_SERIES:
        raise QueryError(
            "ReplyTooLarge", f"It gives over {_MAX_PROGRESS_SERIES:,} series. Aggregate them by job."
        )
    return series


class Readers:
    """One running reader for each way of reading that a monitor has."""

    def __init__(self, context: Context, connect: Callable[[Prometheus], Source]) -> None:
        self._context = context
        self._connect = connect
        self._running: dict[Reader, asyncio.Task[None]] = {}

    def subscribe(self, subscription: Subscription) -> Reader:
        spec = subscription.spec
        reader = next((r for r in self._running if way_of_reading(r.spec) == way_of_reading(spec)), None)
        if not reader:
            reader = Reader(self._context, spec, self._connect(spec.prometheus))
            self._running[reader] = asyncio.create_task(reader.run())
        reader.subscriptions.append(subscription)
        reader.hurry()
        return reader

    def unsubscribe(self, reader: Reader, subscription: Subscription) -> None:
        reader.subscriptions.remove(subscription)
        if not reader.subscriptions:
            self._running.pop(reader).cancel()
