"""A node's pods and volumes, listed afresh whenever the node may be turned off."""

from dataclasses import dataclass
from typing import Self

from trainwarden.api.base import Json
from trainwarden.api.meta import Key, optional_time
from trainwarden.model.cluster import REQUIRED, Pod, containers_of
from trainwarden.model.pool_replies import Refused, RetryAfter

_VISIBLE_DEVICES = ("NVIDIA_VISIBLE_DEVICES", "AMD_VISIBLE_DEVICES")
# The one other key of a PersistentVolume's spec is its source.
_VOLUME_SETTINGS = {
    "accessModes",
    "capacity",
    "claimRef",
    "mountOptions",
    "nodeAffinity",
    "persistentVolumeReclaimPolicy",
    "storageClassName",
    "volumeAttributesClassName",
    "volumeMode",
}


@dataclass(frozen=True, slots=True)
class NodePod:
    pod: Pod
    local_volumes: tuple[str, ...] = ()  # hostPath, emptyDir on disk, and ephemeral claims
    host_ports: frozenset[int] = frozenset()
    has_pod_affinity: bool = False  # a required one
    spread: tuple[Json, ...] = ()  # the topology spread constraints that bar a node
    images: tuple[str, ...] = ()
    gpu_variable: str = ""  # which gives it GPUs without a request

    @classmethod
    def from_body(cls, body: Json) -> Self:
        spec = body["spec"]
        containers, affinity = containers_of(spec), spec.get("affinity") or {}
        ports = (port for container in containers for port in container.get("ports") or [])
        gpu_variables = (
            variable["name"]
            for container in containers
            for variable in container.get("env") or []
            if variable["name"] in _VISIBLE_DEVICES
            and ("valueFrom" in variable or variable.get("value", "") not in ("", "none", "void"))
        )
        return cls(
            pod=Pod.from_body(body),
            local_volumes=tuple(
                volume["name"]
                for volume in spec.get("volumes") or []
                if "hostPath" in volume
                or "ephemeral" in volume
                or ("emptyDir" in volume and volume["emptyDir"].get("medium") != "Memory")
            ),
            host_ports=frozenset(port["hostPort"] for port in ports if port.get("hostPort")),
            has_pod_affinity=bool((affinity.get("podAffinity") or {}).get(REQUIRED)),
            spread=tuple(
                constraint
                for constraint in spec.get("topologySpreadConstraints") or []
                if constraint["whenUnsatisfiable"] == "DoNotSchedule"
            ),
            images=tuple(container.get("image", "") for container in spec["containers"]),
            gpu_variable=next(gpu_variables, ""),
        )


@dataclass(frozen=True, slots=True)
class PersistentVolume:
    """A PersistentVolume that has, or had, a claim."""

    name: str
    claim: Key
    driver: str  # the CSI driver, or the kind of source, such as hostPath
    node_terms: tuple[Json, ...] = ()
    path: str = ""  # on the node
    created: float = 0

    @property
    def on_host(self) -> bool:
        return self.driver in ("local", "hostPath")

    @classmethod
    def from_body(cls, body: Json) -> Self | None:
        spec = body["spec"]
        if not (claim := spec.get("claimRef")):
            return None
        terms = ((spec.get("nodeAffinity") or {}).get("required") or {}).get("nodeSelectorTerms")
        source = min(spec.keys() - _VOLUME_SETTINGS, default="")
        return cls(
            name=body["metadata"]["name"],
            claim=(claim.get("namespace", ""), claim.get("name", "")),
            driver=spec["csi"]["driver"] if "csi" in spec else source,
            node_terms=tuple(terms or ()),
            path=(spec.get("hostPath") or spec.get("local") or {}).get("path", ""),
            created=optional_time(body["metadata"].get("creationTimestamp")) or 0,
        )


@dataclass(frozen=True, slots=True)
class NodeContents:
    pods: tuple[NodePod, ...] = ()
    volumes: tuple[PersistentVolume, ...] = ()  # of the whole cluster
    storage_replicas: int = 0  # Longhorn's
    finished: tuple[Pod, ...] = ()
    refusal: RetryAfter | Refused | None = None  # why the provider would not remove the node
