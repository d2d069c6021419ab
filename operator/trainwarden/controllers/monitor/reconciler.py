"""One pass over a GPUMonitor: run its pool, reclaim idle GPUs, write its status."""

import time

from trainwarden.api.gpumonitor import GPUMonitor
from trainwarden.api.monitor_spec import GPUMonitorSpec
from trainwarden.clients.pools.providers import Providers
from trainwarden.controllers.monitor.local_data import LocalDataTracker
from trainwarden.controllers.monitor.pool_driver import PoolDriver
from trainwarden.controllers.monitor.reader import Subscription, query_settings
from trainwarden.controllers.monitor.reclaimer import Reclaimer
from trainwarden.controllers.monitor.snapshot_reader import MonitorCache, PoolSnapshotReader
from trainwarden.controllers.monitor.status_writer import StatusWriter
from trainwarden.decisions.monitor.observation import evidence_of
from trainwarden.decisions.pool.plan import PoolPlan
from trainwarden.decisions.pool.shape import possible_nodes
from trainwarden.decisions.pool.snapshot import PoolSnapshot
from trainwarden.model.evidence import Evidence

_MIN_REQUEUE = 0.1


class MonitorReconciler:
    def __init__(
        self, cache: MonitorCache, providers: Providers, monitor: GPUMonitor, subscription: Subscription
    ) -> None:
        self.subscription = subscription
        self.status = StatusWriter(cache, monitor)
        self.local_data = LocalDataTracker(cache.context)
        self._cache, self._providers, self._meta = cache, providers, monitor.meta
        self._snapshots = PoolSnapshotReader(cache, monitor.meta, subscription)
        self._reclaimed_round = 0.0
        self._configure(subscription.spec)

    def _configure(self, spec: GPUMonitorSpec) -> None:
        """An edit ends every back-off, and reclaim warns afresh under the new spec."""
        context, name = self._cache.context, self._meta.name
        # First: if this raised once the spec is replaced, the old provider would serve the new spec.
        provider = self._providers.open(spec.pool, name) if spec.pool else None
        self.subscription.spec = spec
        self.local_data.configure(spec)
        self._cache.expected_nodes.pop(name, None)
        self._plan = PoolPlan([])
        self._reclaimer = Reclaimer(context, self._snapshots)
        self._pool = provider and PoolDriver(context, provider, self._snapshots, self.status, self.local_data)

    def can_serve(self, monitor: GPUMonitor) -> bool:
        """Whether what has been read so far still holds for the monitor as it now is."""
        is_same = monitor.spec and query_settings(monitor.spec) == query_settings(self.subscription.spec)
        return bool(is_same) and monitor.meta.uid == self._meta.uid

    async def reconcile(self, spec: GPUMonitorSpec) -> float:
        """Returns the seconds after which to requeue."""
        if spec != self.subscription.spec:
            self._configure(spec)
            self.subscription.request_round()
        try:
            if self._pool:
                async for plan in self._pool.run():
                    self._plan = plan
                    self._cache.expected_nodes[self._meta.name] = plan.expected_nodes
                    if plan.wants_round:
                        self.subscription.request_round()
            latest, now = self.subscription.latest, time.time()
            if spec.reclaim and latest.time > self._reclaimed_round and latest.is_fresh(spec, now):
                self._reclaimed_round = latest.time
                async for event in self._reclaimer.run(spec.reclaim, latest, now, dry_run=spec.dry_run):
                    await self.status.post_action(event)
        finally:
            if snapshot := self._snapshot():
                await self.status.write(snapshot, self._plan, self.subscription.faults)
        if self._plan.steps or self.status.unwritten_actions:
            return _MIN_REQUEUE
        # Readings must turn to Unknown even if no round ever ends.
        now = time.time()
        times = (self._plan.requeue_at or 0, latest.expires(spec) + 1, now + 2 * spec.interval.seconds)
        return max(_MIN_REQUEUE, min(moment for moment in times if moment > now - 1) - now + 0.01)

    def evidence(self) -> Evidence | None:
        if not (snapshot := self._snapshot()):
            return None
        possible = possible_nodes(snapshot) if snapshot.spec.pool else ()
        return evidence_of(snapshot.spec, snapshot.observation, self.subscription.faults, possible)

    def _snapshot(self) -> PoolSnapshot | None:
        return self._pool.snapshot() if self._pool else self._snapshots.read()
