"""The parts of an object's metadata that are cached."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

from trainwarden.api.base import Json, parse_time
from trainwarden.api.names import GROUP

Key = tuple[str, str]  # namespace ("" for a cluster-scoped object) and name

MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
_KEPT_ANNOTATIONS = (
    f"{GROUP}/",
    "cluster-autoscaler.kubernetes.io/",
    "karpenter.sh/",
    "cluster.x-k8s.io/",
    "machine.openshift.io/",
    MIRROR_ANNOTATION,
)


@lru_cache(maxsize=4096)
def interned(text: str) -> str:
    """One copy of a string that many objects have. Python 3.12 would never free an interned one."""
    return text


def optional_time(moment: str | None) -> float | None:
    return parse_time(moment) if moment else None


@dataclass(frozen=True, slots=True)
class Owner:
    api_version: str
    kind: str
    name: str
    uid: str


@dataclass(frozen=True, slots=True)
class Meta:
    name: str
    namespace: str = ""
    uid: str = ""
    generation: int = 0
    created: float = 0
    deleted: float | None = None  # the end of the grace period, once deletion has begun
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)  # ours and the autoscalers' only
    owner: Owner | None = None  # the controlling one
    version: str = field(default="", compare=False)

    @property
    def key(self) -> Key:
        return self.namespace, self.name

    @classmethod
    def from_body(cls, body: Json) -> Self:
        meta = body["metadata"]
        owners = (
            Owner(*(interned(ref[key]) for key in ("apiVersion", "kind", "name", "uid")))
            for ref in meta.get("ownerReferences") or []
            if ref.get("controller")
        )
        annotations = meta.get("annotations") or {}
        return cls(
            name=meta["name"],
            namespace=interned(meta.get("namespace", "")),
            uid=meta.get("uid", ""),
            generation=meta.get("generation", 0),
            created=optional_time(meta.get("creationTimestamp")) or 0,
            deleted=optional_time(meta.get("deletionTimestamp")),
            labels={interned(key): interned(value) for key, value in (meta.get("labels") or {}).items()},
            annotations={
                interned(key): interned(value)
                for key, value in annotations.items()
                if key.startswith(_KEPT_ANNOTATIONS)
            },
            owner=next(owners, None),
            version=meta.get("resourceVersion", ""),
        )


@dataclass(frozen=True, slots=True)
class MetadataOnly:
    """An object of which nothing else is cached."""

    meta: Meta

    @classmethod
    def from_body(cls, body: Json) -> Self:
        return cls(Meta.from_body(body))
