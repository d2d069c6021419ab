"""Reads one monitor's Prometheus, round after round, apart from everything else."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from trainwarden.api.base import Json
from trainwarden.api.monitor_spec import GPUMonitorSpec
from trainwarden.clients.prometheus import CONCURRENT_QUERIES, QueryError
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.directory import ExporterDirectory
from trainwarden.decisions.monitor.attribution import Locator
from trainwarden.decisions.monitor.exporters import CUSTOM
from trainwarden.decisions.monitor.observation import (
    NOT_YET,
    Observation,
    failed,
    lookback,
    observe,
    shelf_life,
)
from trainwarden.decisions.monitor.pool.view import selected_nodes
from trainwarden.decisions.monitor.queries import Query, detail_queries, sample_queries
from trainwarden.decisions.monitor.readings import Readings

log = logging.getLogger(__name__)


class Source(Protocol):
    async def query(self, promql: str, *, samples: bool = False) -> list[Json]: ...


class Reader:
    def __init__(self, context: Context, spec: GPUMonitorSpec, source: Source) -> None:
        self.spec = spec  # may be replaced by one that reads the same way
        self.seen: Observation = NOT_YET
        self._context = context
        self._source = source
        self._directory = ExporterDirectory(context.kube)
        self._hurry = asyncio.Event()

    async def run(self, on_round: Callable[[], None]) -> None:
        while True:
            began = time.monotonic()
            await self.read()
            self._hurry.clear()
            try:
                on_round()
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
                self.seen = await self._round(self.spec, now)
        except TimeoutError:
            message = f"A round's queries took over {limit}s in all. Raise interval or prometheus.timeout."
            self.seen = failed(self.seen, "TimedOut", message, now)
        except QueryError as error:
            self.seen = failed(self.seen, error.reason, str(error), now)
        except Exception:
            log.exception("a reply from Prometheus could not be read")
            message = "A reply is not what the query API defines. See the operator's log."
            self.seen = failed(self.seen, "BadReply", message, now)

    async def _round(self, spec: GPUMonitorSpec, now: float) -> Observation:
        nodes = selected_nodes(spec, self._context.nodes)
        seconds = lookback(spec, self.seen, now)
        while True:
            locator = Locator(
                self._context.nodes, self._context.pods, self._directory.nodes, spec.queries.node_label
            )
            readings = Readings(spec, locator, {node.name for node in nodes}, now)
            await self._ask(sample_queries(spec, seconds), readings.add_samples, samples=True)
            if not await self._directory.learn(locator.unplaced, now):
                break
        exporters = [exporter for exporter in readings.exporters if exporter is not CUSTOM]
        details = detail_queries(spec, seconds, exporters, locator.needed_labels)
        await self._ask(details, readings.add_details, samples=False)
        progress = await self._own(spec.queries.progress, "progress") if spec.queries.progress else []
        return observe(spec, self.seen, readings, progress, nodes, self._context.pods, now)

    async def _ask(
        self, queries: Iterable[Query], take: Callable[[Query, Sequence[Json]], None], *, samples: bool
    ) -> None:
        """Each reply is folded in as it comes, so that few are in memory at once."""
        waiting = iter(queries)

        async def work() -> None:
            for query in waiting:
                if query.exporter is CUSTOM:
                    take(query, await self._own(query.text, "utilization", samples=samples))
                else:
                    take(query, await self._source.query(query.text, samples=samples))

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

    async def _own(self, promql: str, field: str, *, samples: bool = False) -> list[Json]:
        try:
            return await self._source.query(promql, samples=samples)
        except QueryError as error:
            if error.reason == "BadQuery":
                raise QueryError(error.reason, f"queries.{field}: {error}") from None
            raise
