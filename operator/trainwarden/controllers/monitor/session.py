"""All that runs, and is remembered, for one GPUMonitor."""

import asyncio
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from trainwarden.api.cluster import Key, Node
from trainwarden.api.gpumonitor import GPUMonitor
from trainwarden.api.monitor_spec import GPUMonitorSpec
from trainwarden.api.monitor_status import Fault, GPUMonitorStatus, Growth
from trainwarden.api.names import GPU_MONITORS, NODES
from trainwarden.clients.pools.providers import Providers
from trainwarden.clients.prometheus import PrometheusClient
from trainwarden.controllers.context import Context
from trainwarden.controllers.events import post_event
from trainwarden.controllers.monitor.pool_driver import PoolDriver
from trainwarden.controllers.monitor.reader import Reader
from trainwarden.controllers.monitor.reclaimer import Reclaimer
from trainwarden.controllers.store import Store
from trainwarden.decisions.monitor import status as reporting
from trainwarden.decisions.monitor.faults import fault_notice, standing_faults
from trainwarden.decisions.monitor.observation import evidence_of
from trainwarden.decisions.monitor.pool.plan import Plan
from trainwarden.decisions.monitor.pool.shape import learned_shape, possible_nodes
from trainwarden.decisions.monitor.pool.view import View
from trainwarden.decisions.reporting import Notice

_IDLE_HOURS_EVERY = 3600


@dataclass
class Shared:
    """What all monitors have in common."""

    context: Context
    monitors: Store[GPUMonitor]
    providers: Providers
    watched_since: float = 0
    pod_changes: dict[str, float] = field(default_factory=dict)
    promised: dict[str, Sequence[Node]] = field(default_factory=dict)

    async def write_status(self, monitor: GPUMonitor, status: GPUMonitorStatus) -> None:
        if (body := status.to_json()) != monitor.status.to_json():
            meta = monitor.meta
            self.monitors.put(
                await self.context.kube.replace_status(GPU_MONITORS, meta.key, meta.version, body)
            )


def _way_of_reading(spec: GPUMonitorSpec) -> object:
    return spec.prometheus, spec.queries, spec.idle.below_percent, spec.stale_seconds


class Session:
    def __init__(
        self, shared: Shared, monitor: GPUMonitor, spec: GPUMonitorSpec, wake: Callable[[], None]
    ) -> None:
        self.uid = monitor.meta.uid
        self.states: Mapping[str, reporting.Verdict] = {}
        self._shared = shared
        self._key: Key = monitor.meta.key
        self._wake = wake
        self._client = PrometheusClient(spec.prometheus, shared.providers.secrets, shared.providers.identity)
        self.reader = Reader(shared.context, spec, self._client)
        self._reading = asyncio.create_task(self.reader.run(self._on_round))
        self._plan = Plan([])
        self._faults: list[Fault] = list(monitor.status.faults)
        self._unrecorded: list[tuple[float, Notice]] = []
        self._hours_before, self._hours_written = monitor.status.idle_gpu_hours, time.time()
        self._reclaimed_at = 0.0
        self._adopt(spec)

    def _adopt(self, spec: GPUMonitorSpec) -> None:
        """An edit ends every back-off, and every warning is given afresh under the new terms."""
        context, name = self._shared.context, self._key[1]
        self.reader.spec = spec
        self._plan = Plan([])
        self._reclaimer = Reclaimer(context, self.announce, lambda: self.view() is not None)
        self._pool = (
            PoolDriver(context, self, self._shared.providers.open(spec.pool, name)) if spec.pool else None
        )
        self._shared.promised.pop(name, None)

    def follows(self, monitor: GPUMonitor) -> bool:
        """Whether what has been read so far still holds for the monitor as it now is."""
        spec = monitor.spec
        return bool(
            spec
            and monitor.meta.uid == self.uid
            and _way_of_reading(spec) == _way_of_reading(self.reader.spec)
        )

    def close(self) -> None:
        self._reading.cancel()
        self._client.close()
        self._shared.promised.pop(self._key[1], None)

    @property
    def idle_gpu_seconds(self) -> float:
        return self._hours_before * 3600 + self.reader.seen.idle_gpu_seconds

    async def reconcile(self, spec: GPUMonitorSpec) -> float:
        if spec != self.reader.spec:
            self._adopt(spec)
            self.reader.hurry()
        try:
            if self._pool:
                await self._pool.turn(self._on_plan)
            seen = self.reader.seen
            if spec.reclaim and seen.time > self._reclaimed_at and seen.current(spec, time.time()):
                self._reclaimed_at = seen.time
                await self._reclaimer.act(spec.reclaim, seen, time.time(), dry_run=spec.dry_run)
        finally:
            await self._report()
        if self._plan.steps:
            return 0.1
        # Readings must turn to Unknown even if no round ever ends.
        times = (self._plan.wake or 0, seen.expires(spec) + 1, time.time() + 2 * spec.interval.seconds)
        return max(0.1, min(moment for moment in times if moment > time.time() - 1) - time.time() + 0.01)

    def view(self) -> View | None:
        shared, name, spec = self._shared, self._key[1], self.reader.spec
        monitor = shared.monitors.get(self._key)
        if not monitor or monitor.meta.uid != self.uid or monitor.spec != spec:
            return None
        view = View(
            name=name,
            spec=spec,
            now=time.time(),
            cluster=list(shared.context.nodes),
            pods=list(shared.context.pods),
            seen=self.reader.seen,
            watched_since=shared.watched_since,
            pod_changes=shared.pod_changes,
            new_id=lambda: str(uuid.uuid4()),
        )
        if not self._pool:
            return view
        view = replace(
            view,
            inventory=self._pool.inventory,
            rivals={
                other.meta.name: other.spec.node_selector
                for other in shared.monitors
                if other.meta.name != name and other.spec and other.spec.pool
            },
            promised=[node for other, nodes in shared.promised.items() if other != name for node in nodes],
            not_joining=bool(self._pool.inventory and self._pool.trouble),
            growth=monitor.status.growth,
            shape=monitor.status.node_shape,
            pauses=self._pool.pauses,
            listings=self._pool.listings,
        )
        return replace(view, shape=learned_shape(view))

    async def announce(self, notice: Notice, node: Node | None = None) -> None:
        self._unrecorded.append((time.time(), notice))
        kube = self._shared.context.kube
        if monitor := self._shared.monitors.get(self._key):
            await post_event(kube, GPU_MONITORS, monitor.meta, notice)
        if node:
            await post_event(kube, NODES, node.meta, notice)

    async def record_growth(self, growth: Growth | None) -> None:
        if monitor := self._shared.monitors.get(self._key):
            await self._shared.write_status(monitor, monitor.status.but(growth=growth))

    def _on_plan(self, plan: Plan) -> None:
        self._plan = plan
        self._shared.promised[self._key[1]] = plan.promised
        if plan.wants_round:
            self.reader.hurry()

    def _on_round(self) -> None:
        """Jobs get their evidence at once, whatever the pool's provider is keeping us waiting for."""
        seen, nodes = self.reader.seen, {node.name: node for node in self._shared.context.nodes}
        self._faults = standing_faults([*self._faults, *seen.new_faults], nodes, seen.nodes, time.time())
        if view := self.view():
            possible = possible_nodes(view) if view.spec.pool else ()
            self._shared.context.evidence.publish(
                view.name, evidence_of(view.spec, seen, self._faults, possible)
            )
        self._wake()

    async def _report(self) -> None:
        if not (monitor := self._shared.monitors.get(self._key)) or not (view := self.view()):
            return
        before, faults, recorded = monitor.status, self._faults, len(self._unrecorded)
        self.states = reporting.verdicts(view, self._plan)
        ready = reporting.readiness(view, self._plan, self._pool.trouble if self._pool else None)
        status = reporting.reported(before, view, self.states, ready, monitor.meta.generation)
        status = reporting.with_actions(status, self._unrecorded).but(faults=faults)
        if status.to_json() != before.to_json() or view.now - self._hours_written > _IDLE_HOURS_EVERY:
            self._hours_written = view.now
            await self._shared.write_status(
                monitor, status.but(idle_gpu_hours=round(self.idle_gpu_seconds / 3600, 2))
            )
            del self._unrecorded[:recorded]
        for notice in reporting.news(before, status):
            await post_event(self._shared.context.kube, GPU_MONITORS, monitor.meta, notice)
        known = {fault.node for fault in before.faults}
        for fault in faults:
            if fault.node not in known:
                await self.announce(fault_notice(fault), self._shared.context.nodes.get(("", fault.node)))
                self._wake()
