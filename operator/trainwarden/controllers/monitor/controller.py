"""Queues the GPUMonitors that a change concerns, and keeps a reconciler for each."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from prometheus_client import REGISTRY

from trainwarden.api.gpumonitor import GPUMonitor, parse_monitor
from trainwarden.api.meta import Key
from trainwarden.api.names import GPU_MONITORS, NODES
from trainwarden.api.resource import is_edit
from trainwarden.clients.identity import Identity
from trainwarden.clients.pools.providers import Providers
from trainwarden.clients.prometheus import PrometheusClient
from trainwarden.clients.secrets import Secrets
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.metrics import MonitorMetrics
from trainwarden.controllers.monitor.nodes import set_power
from trainwarden.controllers.monitor.reader import PrometheusReaders, Subscription
from trainwarden.controllers.monitor.reconciler import MonitorReconciler
from trainwarden.controllers.monitor.snapshot_reader import MonitorCache
from trainwarden.controllers.monitor.status_writer import write_status
from trainwarden.decisions.monitor.status import invalid_spec_status
from trainwarden.decisions.pool.lifecycle import advance_orphan, is_orphan
from trainwarden.decisions.pool.steps import EmitEvent
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.power import power_state_of
from trainwarden.runtime.lane import Lane
from trainwarden.runtime.store import Store
from trainwarden.runtime.work_queue import WorkQueue

_WORKERS = 16
_ORPHANS: Key = "", ""  # in the queue, stands for the nodes that were cordoned by a pool that is gone
_ORPHANS_RESYNC = 60
_DEBOUNCE = 0.5  # a job's pods come in a burst


class MonitorController:
    def __init__(self, context: Context, providers: Providers | None = None) -> None:
        self._context = context
        self._cache = MonitorCache(context, Store(GPU_MONITORS, parse_monitor))
        self._providers = providers or Providers(Secrets(context.kube, context.namespace), Identity())
        connect = partial(
            PrometheusClient, secrets=self._providers.secrets, identity=self._providers.identity
        )
        self._readers = PrometheusReaders(context, connect)
        self._reconcilers: dict[str, MonitorReconciler] = {}
        self.metrics = MonitorMetrics(context, self._cache.monitors, self._reconcilers)
        lane = Lane(_WORKERS)
        self.queue = WorkQueue(GPU_MONITORS.name, self._reconcile, lambda _: lane)
        self.stores: Sequence[Store[Any]] = [self._cache.monitors]
        self._cache.monitors.subscribe(self._monitor_changed)
        context.nodes.subscribe(self._node_changed)
        context.pods.subscribe(self._pod_changed)
        context.dra.subscribe(self._claims_changed)

    async def run(self) -> None:
        self._cache.watched_since = time.time()
        self._cache.pod_changes.clear()
        REGISTRY.register(self.metrics)
        try:
            await self.queue.run()
        finally:
            REGISTRY.unregister(self.metrics)
            for name in list(self._reconcilers):
                self._stop(name)

    def _monitor_changed(self, old: GPUMonitor | None, new: GPUMonitor | None) -> None:
        if (monitor := new or old) and is_edit(old, new):
            self.queue.add(monitor.meta.key)
            self.queue.add(_ORPHANS)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and not new:
            self._cache.pod_changes.pop(old.name, None)
        if new and new.is_scaled_down:
            self.queue.add_after(_ORPHANS, _DEBOUNCE)
        self._queue_pools()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """Notes the pod's use of GPUs and disks at once, since it may come and go between two rounds."""
        nodes = [pod.node if pod and pod.wants_gpus else None for pod in (old, new)]
        if nodes[0] != nodes[1]:
            for node in filter(None, nodes):
                if self._context.nodes.get(("", node)):
                    self._cache.pod_changes[node] = time.time()
        host = self._context.nodes.get(("", new.node)) if new else None
        if nodes[0] != nodes[1] or "" in nodes or (host and host.is_scaled_down):
            self._queue_pools()
        for name, reconciler in self._reconcilers.items():
            reconciler.local_data.track(old, new)
            if any(pod and pod.meta.uid in reconciler.local_data.pending for pod in (old, new)):
                self.queue.add(("", name))

    def _claims_changed(self, node: str) -> None:
        if self._context.nodes.get(("", node)):
            self._cache.pod_changes[node] = time.time()
        self._queue_pools()

    def _round_ended(self, name: str) -> None:
        """Jobs get their evidence at once, even while the reconciler waits for the pool's provider."""
        if evidence := self._reconcilers[name].evidence():
            self._context.evidence.publish(name, evidence)
        self.queue.add(("", name))

    def _queue_pools(self) -> None:
        for monitor in self._cache.monitors:
            if monitor.spec and monitor.spec.pool:
                self.queue.add_after(monitor.meta.key, _DEBOUNCE)

    async def _reconcile(self, key: Key) -> float | None:
        if key == _ORPHANS:
            return await self._reconcile_orphans()
        monitor, name = self._cache.monitors.get(key), key[1]
        if name in self._reconcilers and not (monitor and self._reconcilers[name].can_serve(monitor)):
            self._stop(name)
        if not monitor or not monitor.spec:
            self._context.evidence.publish(name, None)
            if monitor:
                await write_status(self._cache, monitor, invalid_spec_status(monitor, time.time()))
            return None
        if name not in self._reconcilers:
            on_round = partial(self._round_ended, name)
            subscription = Subscription(monitor.spec, on_round, faults=monitor.status.faults)
            self._reconcilers[name] = MonitorReconciler(self._cache, self._providers, monitor, subscription)
            self._readers.subscribe(subscription)
        return await self._reconcilers[name].reconcile(monitor.spec)

    def _stop(self, name: str) -> None:
        self._readers.unsubscribe(self._reconcilers.pop(name).subscription)
        self._cache.expected_nodes.pop(name, None)

    async def _reconcile_orphans(self) -> float | None:
        specs = {monitor.meta.name: monitor.spec for monitor in self._cache.monitors}
        orphans = [
            (node, power)
            for node in self._context.nodes
            if (power := power_state_of(node)) and is_orphan(node, specs.get(power.monitor))
        ]
        for node, power in orphans:
            for step in advance_orphan(node, power, time.time()):
                if isinstance(step, EmitEvent):
                    await self._context.events.post(NODES, node.meta, step.event)
                elif not await set_power(self._context, step):
                    break
        return _ORPHANS_RESYNC if orphans else None
