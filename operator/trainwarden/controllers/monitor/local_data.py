"""Annotates a pool's nodes with what pods write to their disks, so that it is known after the pods."""

import time
from collections import defaultdict
from collections.abc import Sequence

from trainwarden.api.meta import Key
from trainwarden.api.monitor_spec import GPUMonitorSpec, Pool
from trainwarden.api.names import LOCAL_DATA_ANNOTATION, NODES
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.nodes import list_volumes
from trainwarden.decisions.pool.storage import claims_of, is_tracked, with_data_of
from trainwarden.model.cluster import Pod
from trainwarden.model.local_data import local_data_of
from trainwarden.model.node_contents import PersistentVolume

_VOLUMES_LIFETIME = 60


class LocalDataTracker:
    def __init__(self, context: Context) -> None:
        self.since = time.time()
        self.pending: dict[str, Pod] = {}  # by UID: pods that their node's annotation does not cover yet
        self._context = context
        self._spec: GPUMonitorSpec | None = None
        self._tracked: set[str] = set()  # a pod counts once, so that a user can clear the annotation
        self._volumes: dict[Key, PersistentVolume] = {}  # by claim
        self._listed_at = 0.0

    def configure(self, spec: GPUMonitorSpec) -> None:
        if not (self._spec and self._spec.pool and spec.pool):  # nothing was tracked without a pool
            self.since, self.pending, self._tracked = time.time(), {}, set()
        self._spec = spec
        for pod in self._context.pods:
            self.track(None, pod)

    def track(self, old: Pod | None, new: Pod | None) -> None:
        gone = old if old and not (new and new.meta.uid == old.meta.uid) else None
        for pod in filter(None, (gone, new)):
            node, uid = self._context.nodes.get(("", pod.node)), pod.meta.uid
            if self._spec and node and uid not in self._tracked and is_tracked(pod, node, self._spec):
                self._tracked.add(uid)
                self.pending[uid] = pod
        if gone:
            self._tracked.discard(gone.meta.uid)

    async def annotate_nodes(self, pods: Sequence[Pod], pool: Pool) -> None:
        kube, nodes, claims = self._context.kube, self._context.nodes, claims_of(pods)
        if claims and (claims - self._volumes.keys() or time.time() > self._listed_at + _VOLUMES_LIFETIME):
            self._volumes = {volume.claim: volume for volume in await list_volumes(kube)}
            self._listed_at = time.time()
        by_node = defaultdict(list)
        for pod in pods:
            by_node[pod.node].append(pod)
        for name, here in by_node.items():
            if node := nodes.get(("", name)):
                volumes = filter(None, map(self._volumes.get, claims_of(here)))
                if (data := with_data_of(here, volumes, before := local_data_of(node), pool)) != before:
                    annotations = {LOCAL_DATA_ANNOTATION: data.encode()}
                    patch = {"metadata": {"resourceVersion": node.meta.version, "annotations": annotations}}
                    nodes.put(await kube.patch(NODES, node.meta.key, patch))
            for pod in here:
                del self.pending[pod.meta.uid]
