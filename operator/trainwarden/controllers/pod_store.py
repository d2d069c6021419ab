"""The cache of pods: whole for those that decisions read, and as sums of requests for the rest."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import NamedTuple

from trainwarden.api.base import Json
from trainwarden.api.meta import Key, Meta, interned
from trainwarden.api.names import JOB_LABEL, PODS
from trainwarden.api.vendors import vendor_of
from trainwarden.model.cluster import HOSTNAME, Pod, anti_affinity_terms, pod_requests
from trainwarden.model.dra import CLASS_RESOURCE_PREFIX
from trainwarden.model.usage import Lifetime, Usage, lifetime_of
from trainwarden.runtime.store import Store


class _Shape(NamedTuple):
    priority: int
    lifetime: Lifetime
    requests: tuple[tuple[str, float], ...]


_shared_shape = lru_cache(maxsize=1024)(_Shape)


class PodStore(Store[Pod]):
    def __init__(self) -> None:
        super().__init__(PODS, _parse_relevant_pod)
        # Of bound pods that hold no GPU and are no workers, such as DaemonSets', by node and kind.
        self.other_usage: dict[tuple[str, int, Lifetime], Usage] = {}
        self.on_other_usage: Callable[[], None] = lambda: None
        self._others: dict[str, tuple[str, _Shape]] = {}  # by UID, with the node

    def put(self, body: Json) -> None:
        super().put(body)
        meta, spec = body["metadata"], body["spec"]
        if meta["uid"] in self._deleted:
            return
        cached = self.get((meta.get("namespace", ""), meta["name"]))
        is_live = spec.get("nodeName") and body.get("status", {}).get("phase") not in ("Succeeded", "Failed")
        if is_live and not (cached and is_worker_or_on_gpus(cached)) and (requests := pod_requests(spec)):
            lifetime = lifetime_of(Meta.from_body(body))
            shape = _shared_shape(spec.get("priority", 0), lifetime, tuple(requests.items()))
            self._count(meta["uid"], (interned(spec["nodeName"]), shape))
        else:
            self._count(meta["uid"], None)

    def remove(self, key: Key, uid: str) -> None:
        super().remove(key, uid)
        self._count(uid, None)

    def keep_only(self, uids: Collection[str], namespace: str, version: str) -> None:
        super().keep_only(uids, namespace, version)
        for uid in [uid for uid in self._others if uid not in uids]:
            self._count(uid, None)

    def _count(self, uid: str, new: tuple[str, _Shape] | None) -> None:
        if new == (old := self._others.get(uid)):
            return
        if old:
            self._add(*self._others.pop(uid), -1)
        if new:
            self._others[uid] = new
            self._add(*new, 1)
        self.on_other_usage()

    def _add(self, node: str, shape: _Shape, sign: int) -> None:
        key = node, shape.priority, shape.lifetime
        total = dict(self.other_usage.pop(key).requests) if key in self.other_usage else {}
        for name, amount in shape.requests:
            total[name] = round(total.get(name, 0) + sign * amount, 6)
        if any(total.values()):
            self.other_usage[key] = Usage(node, total, shape.priority, shape.lifetime)


def is_worker_or_on_gpus(pod: Pod) -> bool:
    """Such a pod is not in `other_usage`."""
    return pod.wants_gpus or bool(pod.training_job or pod.device_claims)


def _may_be_gpus(request: tuple[str, float]) -> bool:
    name, amount = request
    return amount > 0 and (vendor_of(name) is not None or name.startswith(CLASS_RESOURCE_PREFIX))


def _parse_relevant_pod(body: Json) -> Pod | None:
    """Our workers, whatever asks for GPUs, and what pools must know of. No selector can pick those out."""
    spec = body["spec"]
    ours = JOB_LABEL in (body["metadata"].get("labels") or {})
    has_claims = spec.get("resourceClaims") or "extendedResourceClaimStatus" in body.get("status", {})
    if ours or has_claims or any(map(_may_be_gpus, pod_requests(spec).items())):
        return Pod.from_body(body)
    if not spec.get("nodeName"):
        return None
    may_have_local_data = any(
        "hostPath" in each or "persistentVolumeClaim" in each for each in spec.get("volumes") or []
    )
    may_wait_for_power = body.get("status", {}).get("phase") == "Pending"
    excludes_other_nodes = any(term["topologyKey"] != HOSTNAME for term in anti_affinity_terms(spec))
    pod = Pod.from_body(body) if may_have_local_data or may_wait_for_power or excludes_other_nodes else None
    return pod if pod and (excludes_other_nodes or not pod.belongs_to_node) else None
