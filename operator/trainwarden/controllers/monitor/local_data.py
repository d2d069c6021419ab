"""Notes on a pool's nodes what pods write to their disks, so that it is known when the pods are gone."""

import time
from collections import defaultdict
from collections.abc import Sequence

from trainwarden.api.meta import Key
from trainwarden.api.monitor_spec import Pool
from trainwarden.api.names import LOCAL_DATA_ANNOTATION, NODES
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.nodes import list_volumes
from trainwarden.decisions.pool.storage import claims_of, may_leave_data, with_data_of
from trainwarden.model.cluster import Pod
from trainwarden.model.local_data import local_data_of
from trainwarden.model.node_contents import PersistentVolume

_VOLUMES_LIFETIME = 60


class LocalDataRecorder:
    def __init__(self, context: Context) -> None:
        self.since = time.time()
        self.unrecorded: dict[str, Pod] = {}  # by UID
        self._context = context
        self._noticed: set[str] = set()
        self._volumes: dict[Key, PersistentVolume] = {}  # by claim
        self._listed = 0.0

    def notice(self, pod: Pod) -> bool:
        """Whether it is new. A pod counts once, so that a user can clear the record."""
        if pod.meta.uid in self._noticed or not may_leave_data(pod):
            return False
        self._noticed.add(pod.meta.uid)
        self.unrecorded[pod.meta.uid] = pod
        return True

    def forget(self, pod: Pod) -> None:
        self._noticed.discard(pod.meta.uid)

    async def record(self, pods: Sequence[Pod], pool: Pool) -> None:
        kube, nodes, claims = self._context.kube, self._context.nodes, claims_of(pods)
        if claims and (claims - self._volumes.keys() or time.time() > self._listed + _VOLUMES_LIFETIME):
            self._volumes = {volume.claim: volume for volume in await list_volumes(kube)}
            self._listed = time.time()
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
                del self.unrecorded[pod.meta.uid]
