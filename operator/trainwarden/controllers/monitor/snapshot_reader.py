"""Reads from the caches the snapshot that a monitor's decisions are made on."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

from trainwarden.api.gpumonitor import GPUMonitor
from trainwarden.api.meta import Meta
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.reader import Subscription
from trainwarden.decisions.pool.snapshot import PoolSnapshot
from trainwarden.model.cluster import Node
from trainwarden.runtime.store import Store


@dataclass
class MonitorCache:
    """The state that all monitors share. PoolSnapshot describes the fields."""

    context: Context
    monitors: Store[GPUMonitor]
    watched_since: float = 0
    pod_changes: dict[str, float] = field(default_factory=dict)
    expected_nodes: dict[str, Sequence[Node]] = field(default_factory=dict)  # by monitor


@dataclass(frozen=True)
class PoolSnapshotReader:
    cache: MonitorCache
    meta: Meta
    subscription: Subscription

    def monitor(self) -> GPUMonitor | None:
        """None once it is deleted or edited: nothing more may be done under the old spec."""
        monitor = self.cache.monitors.get(self.meta.key)
        is_same = monitor and monitor.meta.uid == self.meta.uid and monitor.spec == self.subscription.spec
        return monitor if is_same else None

    def read(self) -> PoolSnapshot | None:
        if not (monitor := self.monitor()):
            return None
        cache, name, spec = self.cache, self.meta.name, self.subscription.spec
        others = {other.meta.name: other.spec for other in cache.monitors if other.meta.name != name}
        return PoolSnapshot(
            name=name,
            spec=spec,
            now=time.time(),
            cluster=list(cache.context.nodes),
            pods=list(cache.context.pods),
            claims=cache.context.dra.claims_by_node(),
            observation=self.subscription.latest,
            watched_since=cache.watched_since,
            pod_changes=cache.pod_changes,
            new_id=lambda: str(uuid.uuid4()),
            other_pools={other: its.node_selector for other, its in others.items() if its and its.pool},
            expected_nodes=[node for other in others for node in cache.expected_nodes.get(other, ())],
            growth=monitor.status.growth,
            shape=monitor.status.node_shape if spec.pool else None,
        )
