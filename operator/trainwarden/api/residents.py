"""Everything that lives on a node, listed afresh whenever the node may be turned off."""

from dataclasses import dataclass
from typing import Self

from trainwarden.api.base import Json
from trainwarden.api.cluster import Key, Pod

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass(frozen=True, slots=True)
class Resident:
    pod: Pod
    mirror: bool = False  # of a static pod
    local_volumes: tuple[str, ...] = ()  # hostPath, and emptyDir on disk
    claims: tuple[str, ...] = ()
    host_ports: frozenset[int] = frozenset()
    needs_company: bool = False  # required pod affinity
    shuns: tuple[Json, ...] = ()  # required pod anti-affinity terms

    @classmethod
    def from_body(cls, body: Json) -> Self:
        spec = body["spec"]
        volumes, affinity = spec.get("volumes") or [], spec.get("affinity") or {}
        ports = (port for container in spec["containers"] for port in container.get("ports") or [])
        return cls(
            pod=Pod.from_body(body),
            mirror="kubernetes.io/config.mirror" in (body["metadata"].get("annotations") or {}),
            local_volumes=tuple(
                volume["name"]
                for volume in volumes
                if "hostPath" in volume
                or ("emptyDir" in volume and volume["emptyDir"].get("medium") != "Memory")
            ),
            claims=tuple(
                volume["persistentVolumeClaim"]["claimName"]
                for volume in volumes
                if "persistentVolumeClaim" in volume
            ),
            host_ports=frozenset(port["hostPort"] for port in ports if port.get("hostPort")),
            needs_company=bool((affinity.get("podAffinity") or {}).get(_REQUIRED)),
            shuns=tuple((affinity.get("podAntiAffinity") or {}).get(_REQUIRED) or ()),
        )


@dataclass(frozen=True, slots=True)
class Volume:
    """A claimed PersistentVolume that only some nodes can reach."""

    name: str
    claim: Key
    node_terms: tuple[Json, ...]
    on_host: bool = False

    @classmethod
    def from_body(cls, body: Json) -> Self | None:
        spec = body["spec"]
        terms = ((spec.get("nodeAffinity") or {}).get("required") or {}).get("nodeSelectorTerms")
        on_host = "local" in spec or "hostPath" in spec
        if not ((terms or on_host) and (claim := spec.get("claimRef"))):
            return None
        return cls(
            name=body["metadata"]["name"],
            claim=(claim.get("namespace", ""), claim.get("name", "")),
            node_terms=tuple(terms or ()),
            on_host=on_host,
        )


@dataclass(frozen=True, slots=True)
class Listing:
    residents: tuple[Resident, ...] = ()
    volumes: tuple[Volume, ...] = ()  # of the whole cluster
    storage_replicas: int = 0  # Longhorn's
