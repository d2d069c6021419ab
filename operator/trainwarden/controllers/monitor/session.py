"""All that runs, and is remembered, for one GPUMonitor."""

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from trainwarden.api.gpumonitor import GPUMonitor
from trainwarden.api.meta import Key
from trainwarden.api.monitor_spec import GPUMonitorSpec
from trainwarden.api.monitor_status import Fault, GPUMonitorStatus, Growth
from trainwarden.api.names import GPU_MONITORS, NODES
from trainwarden.api.updating import updated
from trainwarden.clients.pools.providers import Providers
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.local_data import LocalDataRecorder
from trainwarden.controllers.monitor.pool_driver import PoolDriver
from trainwarden.controllers.monitor.reader import Readers, Subscription, way_of_reading
from trainwarden.controllers.monitor.reclaimer import Reclaimer
from trainwarden.decisions.monitor import status as reporting
from trainwarden.decisions.monitor.faults import fault_notice, standing_faults
from trainwarden.decisions.monitor.observation import evidence_of
from trainwarden.decisions.pool.plan import PoolPlan
from trainwarden.decisions.pool.shape import learned_shape, possible_nodes
from trainwarden.decisions.pool.snapshot import PoolSnapshot
from trainwarden.decisions.reporting import Event
from trainwarden.decisions.scheduling import has_labels
from trainwarden.model.cluster import Node, Pod
from trainwarden.runtime.store import Store

_IDLE_HOURS_EVERY = 3600
_EVENT_LIFETIME = 3600
_EVENTS_PER_REPORT = 20


@dataclass
class Shared:
    """What all monitors have in common."""

    context: Context
    monitors: Store[GPUMonitor]
    providers: Providers
    readers: Readers
    watched_since: float = 0
    pod_changes: dict[str, float] = field(default_factory=dict)
    promised: dict[str, Sequence[Node]] = field(default_factory=dict)

    async def write_status(self, monitor: GPUMonitor, status: GPUMonitorStatus) -> None:
        if (body := status.to_json()) != monitor.status.to_json():
            meta = monitor.meta
            self.monitors.put(
                await self.context.kube.replace_status(GPU_MONITORS, meta.key, meta.version, body)
            )


class Session:
    def __init__(
        self, shared: Shared, monitor: GPUMonitor, spec: GPUMonitorSpec, wake: Callable[[], None]
    ) -> None:
        self.uid = monitor.meta.uid
        self.states: Mapping[str, reporting.Verdict] = {}
        self._shared = shared
        self._key: Key = monitor.meta.key
        self._wake = wake
        self.reading = Subscription(spec, self._on_round)
        self._reader = shared.readers.subscribe(self.reading)
        self._recorder: LocalDataRecorder | None = None
        self._explained: dict[str, tuple[str, float]] = {}  # why a node stays on, and when an Event said so
        self._plan = PoolPlan([])
        self._faults: list[Fault] = list(monitor.status.faults)
        self._unrecorded: list[tuple[float, Event]] = []
        self._hours_before, self._hours_written = monitor.status.idle_gpu_hours, time.time()
        self._reclaimed_at = 0.0
        self._adopt(spec)

    def _adopt(self, spec: GPUMonitorSpec) -> None:
        """An edit ends every back-off, and every warning is given afresh under the new terms."""
        context, name = self._shared.context, self._key[1]
        self.reading.spec = spec
        self._plan = PoolPlan([])
        self._reclaimer = Reclaimer(context, self.announce, lambda: self.view() is not None)
        self._shared.promised.pop(name, None)
        self._pool: PoolDriver | None = None
        self._recorder = (self._recorder or LocalDataRecorder(context)) if spec.pool else None
        if spec.pool and self._recorder:
            self._pool = PoolDriver(
                context, self, self._shared.providers.open(spec.pool, name), self._recorder
            )
            for pod in context.pods:
                self.note_pod(pod, is_gone=False)

    def note_pod(self, pod: Pod, *, is_gone: bool) -> None:
        """At each change, since a pod may write to its node and go between two rounds."""
        spec, node = self.reading.spec, self._shared.context.nodes.get(("", pod.node))
        if not (self._recorder and spec.pool) or spec.pool.autoscaler:
            return
        if node and has_labels(node.meta.labels, spec.node_selector) and self._recorder.notice(pod):
            self._wake()
        if is_gone:
            self._recorder.forget(pod)

    def follows(self, monitor: GPUMonitor) -> bool:
        """Whether what has been read so far still holds for the monitor as it now is."""
        spec = monitor.spec
        return bool(
            spec
            and monitor.meta.uid == self.uid
            and way_of_reading(spec) == way_of_reading(self.reading.spec)
        )

    def close(self) -> None:
        self._shared.readers.unsubscribe(self._reader, self.reading)
        self._shared.promised.pop(self._key[1], None)

    @property
    def idle_gpu_seconds(self) -> float:
        return self._hours_before * 3600 + self.reading.seen.idle_gpu_seconds

    async def reconcile(self, spec: GPUMonitorSpec) -> float:
        if spec != self.reading.spec:
            self._adopt(spec)
            self._reader.hurry()
        try:
            if self._pool:
                await self._pool.turn(self._on_plan)
            seen = self.reading.seen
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

    def view(self) -> PoolSnapshot | None:
        shared, name, spec = self._shared, self._key[1], self.reading.spec
        monitor = shared.monitors.get(self._key)
        if not monitor or monitor.meta.uid != self.uid or monitor.spec != spec:
            return None
        view = PoolSnapshot(
            name=name,
            spec=spec,
            now=time.time(),
            cluster=list(shared.context.nodes),
            pods=list(shared.context.pods),
            seen=self.reading.seen,
            watched_since=shared.watched_since,
            pod_changes=shared.pod_changes,
            new_id=lambda: str(uuid.uuid4()),
        )
        if not (self._pool and self._recorder):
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
            found=self._pool.found,
            unrecorded=list(self._recorder.unrecorded.values()),
            recording_since=self._recorder.since,
        )
        return replace(view, shape=learned_shape(view))

    async def announce(self, notice: Event, node: Node | None = None) -> None:
        self._unrecorded.append((time.time(), notice))
        events = self._shared.context.events
        if monitor := self._shared.monitors.get(self._key):
            await events.post(GPU_MONITORS, monitor.meta, notice)
        if node:
            await events.post(NODES, node.meta, notice)

    async def record_growth(self, growth: Growth | None) -> None:
        if monitor := self._shared.monitors.get(self._key):
            await self._shared.write_status(monitor, updated(monitor.status, growth=growth))

    def _on_plan(self, plan: PoolPlan) -> None:
        self._plan = plan
        self._shared.promised[self._key[1]] = plan.promised
        if plan.wants_round:
            self._reader.hurry()

    def _on_round(self) -> None:
        """Jobs get their evidence at once, whatever the pool's provider is keeping us waiting for."""
        seen, nodes = self.reading.seen, {node.name: node for node in self._shared.context.nodes}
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
        status = updated(reporting.with_actions(status, self._unrecorded), faults=faults)
        if status.to_json() != before.to_json() or view.now - self._hours_written > _IDLE_HOURS_EVERY:
            self._hours_written = view.now
            await self._shared.write_status(
                monitor, updated(status, idle_gpu_hours=round(self.idle_gpu_seconds / 3600, 2))
            )
            del self._unrecorded[:recorded]
        for notice in reporting.news(before, status):
            await self._shared.context.events.post(GPU_MONITORS, monitor.meta, notice)
        await self._explain(view, {report.name for report in status.nodes})
        known = {fault.node for fault in before.faults}
        for fault in faults:
            if fault.node not in known:
                await self.announce(fault_notice(fault), self._shared.context.nodes.get(("", fault.node)))
                self._wake()

    async def _explain(self, view: PoolSnapshot, in_status: set[str]) -> None:
        """A node that the status has no room for says in an Event of its own why it stays on."""
        kept_on = {name: why for name, why in self._plan.kept_on.items() if name not in in_status}
        self._explained = {
            name: (why, when)
            for name, (why, when) in self._explained.items()
            if kept_on.get(name) == why and view.now - when < _EVENT_LIFETIME
        }
        for name in [name for name in kept_on if name not in self._explained][:_EVENTS_PER_REPORT]:
            self._explained[name] = kept_on[name], view.now
            if node := self._shared.context.nodes.get(("", name)):
                notice = Event("KeptOn", f"It is idle, but stays on: {kept_on[name].removesuffix('.')}.")
                await self._shared.context.events.post(NODES, node.meta, notice)
