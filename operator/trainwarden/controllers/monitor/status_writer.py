"""Writes one GPUMonitor's status, and posts its Events."""

import time
from collections.abc import Mapping, Sequence

from trainwarden.api.gpumonitor import GPUMonitor
from trainwarden.api.monitor_reasons import ActionReason
from trainwarden.api.monitor_status import Fault, GPUMonitorStatus, Growth
from trainwarden.api.names import GPU_MONITORS, NODES
from trainwarden.api.updating import updated
from trainwarden.controllers.monitor.snapshot_reader import MonitorCache
from trainwarden.decisions.monitor import status as rules
from trainwarden.decisions.monitor.faults import fault_event
from trainwarden.decisions.monitor.observation import Observation
from trainwarden.decisions.pool.plan import PoolPlan
from trainwarden.decisions.pool.snapshot import PoolSnapshot
from trainwarden.decisions.reporting import Event
from trainwarden.model.cluster import Node

_IDLE_HOURS_EVERY = 3600
_EVENT_LIFETIME = 3600
_KEPT_ON_EVENTS_PER_PASS = 20


async def write_status(cache: MonitorCache, monitor: GPUMonitor, status: GPUMonitorStatus) -> None:
    """Fails if the monitor has changed since it was cached."""
    if (body := status.to_json()) != monitor.status.to_json():
        kube, meta = cache.context.kube, monitor.meta
        cache.monitors.put(await kube.replace_status(GPU_MONITORS, meta.key, meta.version, body))


class StatusWriter:
    def __init__(self, cache: MonitorCache, monitor: GPUMonitor) -> None:
        self.node_states: rules.NodeStates = {}  # of all nodes; the status lists only some
        self.unwritten_actions: list[tuple[float, Event]] = []
        self._earlier_idle_seconds = monitor.status.idle_gpu_hours * 3600
        self._cache, self._context, self._key = cache, cache.context, monitor.meta.key
        self._written_at = time.time()
        self._kept_on_events: dict[str, tuple[str, float]] = {}  # by node: the cause, and when it was posted

    def idle_gpu_seconds(self, observation: Observation) -> float:
        return self._earlier_idle_seconds + observation.idle_gpu_seconds

    async def post_action(self, event: Event, node: Node | None = None) -> None:
        """Posts the Event now, and adds it to `status.actions` at the next write."""
        self.unwritten_actions.append((time.time(), event))
        if monitor := self._cache.monitors.get(self._key):
            await self._context.events.post(GPU_MONITORS, monitor.meta, event)
        if node:
            await self._context.events.post(NODES, node.meta, event)

    async def write_growth(self, growth: Growth | None) -> None:
        if monitor := self._cache.monitors.get(self._key):
            await write_status(self._cache, monitor, updated(monitor.status, growth=growth))

    async def write(self, snapshot: PoolSnapshot, plan: PoolPlan, faults: Sequence[Fault]) -> None:
        if not (monitor := self._cache.monitors.get(self._key)):
            return
        before, self.node_states = monitor.status, rules.node_states(snapshot, plan)
        ready = rules.readiness(snapshot, plan)
        status = rules.next_status(before, snapshot, self.node_states, ready, monitor.meta.generation)
        status = updated(rules.with_actions(status, self.unwritten_actions), faults=list(faults))
        if status.to_json() != before.to_json() or snapshot.now - self._written_at > _IDLE_HOURS_EVERY:
            self._written_at = snapshot.now
            hours = self.idle_gpu_seconds(snapshot.observation) / 3600
            await write_status(self._cache, monitor, updated(status, idle_gpu_hours=round(hours, 2)))
        self.unwritten_actions = []
        for event in rules.metrics_events(before, status):
            await self._context.events.post(GPU_MONITORS, monitor.meta, event)
        listed = {report.name for report in status.nodes}
        await self._post_kept_on({n: why for n, why in plan.kept_on.items() if n not in listed}, snapshot.now)
        known = {fault.node for fault in before.faults}
        for fault in faults:
            if fault.node not in known:
                await self.post_action(fault_event(fault), self._context.nodes.get(("", fault.node)))

    async def _post_kept_on(self, kept_on: Mapping[str, str], now: float) -> None:
        """A node that the status has no room for says in an Event of its own why it stays on."""
        self._kept_on_events = posted = {
            name: (why, when)
            for name, (why, when) in self._kept_on_events.items()
            if kept_on.get(name) == why and now - when < _EVENT_LIFETIME
        }
        for name in [name for name in kept_on if name not in posted][:_KEPT_ON_EVENTS_PER_PASS]:
            posted[name] = kept_on[name], now
            if node := self._context.nodes.get(("", name)):
                message = f"It is idle, but stays on: {kept_on[name].removesuffix('.')}."
                await self._context.events.post(NODES, node.meta, Event(ActionReason.KEPT_ON, message))
