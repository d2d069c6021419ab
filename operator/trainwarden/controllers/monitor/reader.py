"""Polls Prometheus in a task of its own. Monitors with the same query settings share one reader."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TypeVar

from trainwarden.api.base import Json
from trainwarden.api.monitor_reasons import MetricsReason
from trainwarden.api.monitor_spec import GPUMonitorSpec, Prometheus
from trainwarden.api.monitor_status import Fault
from trainwarden.clients.prometheus import CONCURRENT_QUERIES, PrometheusClient, QueryError
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.pod_lookup import PodLookup
from trainwarden.decisions.monitor.attribution import Locator
from trainwarden.decisions.monitor.clusters import ClusterOwnership, SeenClusters, classify_clusters
from trainwarden.decisions.monitor.exporters import CUSTOM
from trainwarden.decisions.monitor.faults import active_faults
from trainwarden.decisions.monitor.observation import NOT_YET, Observation, failed, lookback, max_age, observe
from trainwarden.decisions.monitor.queries import Query, detail_queries, sample_queries
from trainwarden.decisions.monitor.readings import Readings
from trainwarden.decisions.pool.snapshot import selected_nodes

log = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_PROGRESS_SERIES = 50_000


def query_settings(spec: GPUMonitorSpec) -> object:
    return spec.prometheus, spec.queries, spec.idle.below_percent, spec.stale_seconds, spec.interval.seconds


@dataclass(eq=False)
class Subscription:
    """One monitor's share of a reader: its spec, and what the latest round showed of its nodes."""

    spec: GPUMonitorSpec  # may be replaced by one with the same query settings
    on_round: Callable[[], None] = lambda: None
    latest: Observation = NOT_YET
    faults: Sequence[Fault] = ()
    request_round: Callable[[], None] = lambda: None  # set by the reader


class PrometheusReader:
    def __init__(self, context: Context, spec: GPUMonitorSpec, client: PrometheusClient) -> None:
        self.spec = spec
        self.subscriptions: list[Subscription] = []
        self.round_requested = asyncio.Event()
        self._context = context
        self._client = client
        self._exporter_pods = PodLookup(context.kube)
        self._named_pods = PodLookup(context.kube)  # they show which cluster is ours
        self._clusters = ClusterOwnership()

    async def run(self) -> None:
        with contextlib.closing(self._client):
            while True:
                began = time.monotonic()
                await self.read()
                self.round_requested.clear()
                nodes = {node.name: node for node in self._context.nodes}
                for each in list(self.subscriptions):
                    try:
                        faults = [*each.faults, *each.latest.new_faults]
                        each.faults = active_faults(faults, nodes, each.latest.nodes, time.time())
                        each.on_round()
                    except Exception:
                        log.exception("a monitor could not handle the latest readings")
                rest = self.spec.interval.seconds - (time.monotonic() - began)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(max(rest, self.spec.interval.seconds / 4)):
                        await self.round_requested.wait()

    async def read(self) -> None:
        now = time.time()
        try:
            async with asyncio.timeout(limit := max_age(self.spec)):
                await self._round(self.spec, now)
        except TimeoutError:
            message = f"A round's queries took over {limit}s in all. Raise interval or prometheus.timeout."
            self._fail(MetricsReason.TIMED_OUT, message, now)
        except QueryError as error:
            self._fail(error.reason, str(error), now)
        except Exception:
            log.exception("a reply from Prometheus could not be read")
            message = "A reply is not what the query API defines. See the operator's log."
            self._fail(MetricsReason.BAD_REPLY, message, now)

    def _fail(self, reason: MetricsReason, message: str, now: float) -> None:
        for each in self.subscriptions:
            each.latest = failed(each.latest, reason, message, now)

    async def _round(self, spec: GPUMonitorSpec, now: float) -> None:
        """Reads for all nodes, so that a monitor that subscribes meanwhile is served too."""
        seconds = max(
            lookback(spec, seen, now) for seen in (NOT_YET, *(s.latest for s in self.subscriptions))
        )
        readings = await self._samples(spec, seconds, now)
        exporters = [exporter for exporter in readings.exporters if exporter is not CUSTOM]
        details = detail_queries(spec, seconds, exporters, readings.grouping_labels)
        await self._query_all(details, readings.add_details, samples=False)
        promql = spec.queries.progress
        progress = await self._query_custom(promql, "progress", _limited_series) if promql else []
        for each in self.subscriptions:
            nodes = selected_nodes(each.spec, self._context.nodes)
            each.latest = observe(each.spec, each.latest, readings, progress, nodes, self._context.pods, now)

    async def _samples(self, spec: GPUMonitorSpec, seconds: int, now: float) -> Readings:
        """Asks again if the replies change which node or cluster a series is taken to be of."""
        nodes, pods = self._context.nodes, self._context.pods
        while True:
            locator = Locator(nodes, pods, known := self._exporter_pods.nodes, spec.queries.node_label)
            readings = Readings(spec, locator, {node.name for node in nodes}, now, self._clusters.foreign)
            await self._query_all(sample_queries(spec, seconds), readings.add_samples, samples=True)
            await self._classify(readings.clusters, now)
            await self._exporter_pods.refresh(readings.unknown_hosts, now)
            if self._exporter_pods.nodes == known and self._clusters.foreign == readings.foreign:
                return readings

    async def _classify(self, seen: SeenClusters, now: float) -> None:
        matchers, named = self.spec.prometheus.matchers, self._named_pods
        self._clusters = classify_clusters(seen, self._clusters, matchers, named.nodes)
        if self._clusters.pods_to_find:
            await named.refresh(self._clusters.pods_to_find, now)
            self._clusters = classify_clusters(seen, self._clusters, matchers, named.nodes)

    async def _query_all(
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
                    await self._query_custom(query.text, "utilization", partial(fold, query), samples=samples)
                else:
                    await self._client.query(query.text, partial(fold, query), samples=samples)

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

    async def _query_custom(
        self, promql: str, field: str, take: Callable[[Iterable[Json]], T], *, samples: bool = False
    ) -> T:
        # Within an expression, a server would repeat a lost series' last 0% for 5 minutes.
        age = self.spec.stale_seconds if field == "utilization" else 0
        try:
            return await self._client.query(promql, take, samples=samples, max_age=age)
        except QueryError as error:
            if error.reason in (MetricsReason.BAD_QUERY, MetricsReason.REPLY_TOO_LARGE):
                raise QueryError(error.reason, f"queries.{field}: {error}") from None
            raise


def _limited_series(reply: Iterable[Json]) -> list[Json]:
    if len(series := list(islice(reply, _MAX_PROGRESS_SERIES + 1))) > _MAX_PROGRESS_SERIES:
        message = f"It gives over {_MAX_PROGRESS_SERIES:,} series. Aggregate them by job."
        raise QueryError(MetricsReason.REPLY_TOO_LARGE, message)
    return series


class PrometheusReaders:
    """One running reader for each set of query settings in use."""

    def __init__(self, context: Context, connect: Callable[[Prometheus], PrometheusClient]) -> None:
        self._context = context
        self._connect = connect
        self._running: dict[PrometheusReader, asyncio.Task[None]] = {}

    def subscribe(self, subscription: Subscription) -> None:
        spec = subscription.spec
        reader = next((r for r in self._running if query_settings(r.spec) == query_settings(spec)), None)
        if not reader:
            reader = PrometheusReader(self._context, spec, self._connect(spec.prometheus))
            self._running[reader] = asyncio.create_task(reader.run())
        reader.subscriptions.append(subscription)
        subscription.request_round = reader.round_requested.set
        subscription.request_round()

    def unsubscribe(self, subscription: Subscription) -> None:
        reader = next(reader for reader in self._running if subscription in reader.subscriptions)
        reader.subscriptions.remove(subscription)
        if not reader.subscriptions:
            self._running.pop(reader).cancel()
