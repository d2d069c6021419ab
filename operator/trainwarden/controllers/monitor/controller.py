"""Keeps a session running for each GPUMonitor, and looks after the nodes that deleted ones left behind."""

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
from trainwarden.controllers.monitor.nodes import set_mark
from trainwarden.controllers.monitor.reader import Readers
from trainwarden.controllers.monitor.session import Session, Shared
from trainwarden.decisions.monitor.status import invalid
from trainwarden.decisions.pool.lifecycle import unattended
from trainwarden.decisions.pool.steps import EmitEvent, SetMark
from trainwarden.decisions.scheduling import has_labels
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.power import PowerMark, mark_of
from trainwarden.runtime.store import Store
from trainwarden.runtime.work_queue import WorkQueue

_WORKERS = 16
_UNATTENDED: Key = "", ""  # in the queue, stands for the marked nodes that no monitor has
_GATHER = 0.5  # a job's pods come in a burst
_UNATTENDED_POLL = 60


class MonitorController:
    def __init__(self, context: Context, providers: Providers | None = None) -> None:
        self._context = context
        self._monitors: Store[GPUMonitor] = Store(GPU_MONITORS, parse_monitor)
        providers = providers or Providers(Secrets(context.kube, context.namespace), Identity())
        connect = partial(PrometheusClient, secrets=providers.secrets, identity=providers.identity)
        self._shared = Shared(context, self._monitors, providers, Readers(context, connect))
        self._sessions: dict[str, Session] = {}
        self.metrics = MonitorMetrics(context, self._monitors, self._sessions)
        self.queue = WorkQueue(GPU_MONITORS.name, self._reconcile)
        self._monitors.subscribe(self._monitor_changed)
        context.nodes.subscribe(self._node_changed)
        context.pods.subscribe(self._pod_changed)

    @property
    def stores(self) -> Sequence[Store[Any]]:
        return [self._monitors]

    async def run(self) -> None:
        self._shared.watched_since = time.time()
        self._shared.pod_changes.clear()
        REGISTRY.register(self.metrics)
        try:
            await self.queue.run(_WORKERS)
        finally:
            REGISTRY.unregister(self.metrics)
            while self._sessions:
                self._sessions.popitem()[1].close()

    def _monitor_changed(self, old: GPUMonitor | None, new: GPUMonitor | None) -> None:
        if (monitor := new or old) and is_edit(old, new):
            self.queue.add(monitor.meta.key)
            self.queue.add(_UNATTENDED)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and not new:
            self._shared.pod_changes.pop(old.name, None)
        if new and new.parked:
            self.queue.add_after(_UNATTENDED, _GATHER)
        self._wake_pools()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        nodes = [pod.node if pod and pod.wants_gpus else None for pod in (old, new)]
        # Here, not in a round: a pod may come and go between two of those.
        if nodes[0] != nodes[1]:
            for node in filter(None, nodes):
                if self._context.nodes.get(("", node)):
                    self._shared.pod_changes[node] = time.time()
        host = self._context.nodes.get(("", new.node)) if new else None
        if nodes[0] != nodes[1] or "" in nodes or (host and host.parked):
            self._wake_pools()
        for session in self._sessions.values():
            if old and not (new and new.meta.uid == old.meta.uid):
                session.note_pod(old, is_gone=True)
            if new:
                session.note_pod(new, is_gone=False)

    def _wake_pools(self) -> None:
        for monitor in self._monitors:
            if monitor.spec and monitor.spec.pool:
                self.queue.add_after(monitor.meta.key, _GATHER)

    async def _reconcile(self, key: Key) -> float | None:
        if key == _UNATTENDED:
            return await self._tend_unattended()
        monitor, name = self._monitors.get(key), key[1]
        if (session := self._sessions.get(name)) and not (monitor and session.follows(monitor)):
            self._sessions.pop(name).close()
        if not monitor or not monitor.spec:
            self._context.evidence.publish(name, None)
            if monitor:
                await self._shared.write_status(monitor, invalid(monitor, time.time()))
            return None
        if name not in self._sessions:
            self._sessions[name] = Session(self._shared, monitor, monitor.spec, lambda: self.queue.add(key))
        return await self._sessions[name].reconcile(monitor.spec)

    async def _tend_unattended(self) -> float | None:
        marks = ((node, mark_of(node)) for node in self._context.nodes if node.parked)
        left = [(node, mark) for node, mark in marks if mark and not self._is_attended(node, mark)]
        for node, mark in left:
            for step in unattended(node, mark, time.time()):
                if isinstance(step, EmitEvent):
                    await self._context.events.post(NODES, node.meta, step.notice)
                elif isinstance(step, SetMark) and not await set_mark(self._context, step):
                    break
        return _UNATTENDED_POLL if left else None

    def _is_attended(self, node: Node, mark: PowerMark) -> bool:
        monitor = self._monitors.get(("", mark.monitor))
        spec = monitor.spec if monitor else None
        return bool(spec and spec.pool and has_labels(node.meta.labels, spec.node_selector))
