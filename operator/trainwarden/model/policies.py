"""The cluster's rules for pods, as they are cached: priorities, quotas, defaults and volumes' zones."""

from dataclasses import dataclass, field
from typing import Self

from trainwarden.api.base import Json, parse_quantity
from trainwarden.api.meta import Meta
from trainwarden.model.cluster import Resources


@dataclass(frozen=True, slots=True)
class PriorityClass:
    meta: Meta
    value: int = 0
    preempts: bool = True
    is_default: bool = False

    @classmethod
    def from_body(cls, body: Json) -> Self:
        preempts = body.get("preemptionPolicy") != "Never"
        return cls(Meta.from_body(body), body.get("value", 0), preempts, body.get("globalDefault", False))


@dataclass(frozen=True, slots=True)
class Quota:
    meta: Meta
    hard: Resources
    used: Resources = field(default_factory=dict)
    scopes: tuple[Json, ...] = ()  # as `matchExpressions`, with the scope's name as the key

    @classmethod
    def from_body(cls, body: Json) -> Self:
        """Admission goes by the status, which follows the spec within moments."""
        spec, status = body.get("spec", {}), body.get("status", {})
        scopes = [{"key": name, "operator": "Exists"} for name in spec.get("scopes") or []]
        selector = (spec.get("scopeSelector") or {}).get("matchExpressions") or []
        scopes += [{"key": each["scopeName"], **each} for each in selector]
        hard, used = ({k: parse_quantity(v) for k, v in status.get(x, {}).items()} for x in ("hard", "used"))
        return cls(Meta.from_body(body), hard, used, tuple(scopes))


@dataclass(frozen=True, slots=True)
class LimitRange:
    """What it gives to a container that states no request, or no limit."""

    meta: Meta
    requests: Json
    limits: Json

    @classmethod
    def from_body(cls, body: Json) -> Self:
        entries = [each for each in body["spec"].get("limits") or [] if each["type"] == "Container"]
        requests, limits = (
            {name: amount for each in entries for name, amount in each.get(part, {}).items()}
            for part in ("defaultRequest", "default")
        )
        return cls(Meta.from_body(body), requests, limits)


@dataclass(frozen=True, slots=True)
class Volume:
    """A PersistentVolume that only some nodes can reach."""

    meta: Meta
    node_terms: tuple[Json, ...]

    @classmethod
    def from_body(cls, body: Json) -> Self | None:
        terms = body["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms")
        return cls(Meta.from_body(body), tuple(terms)) if terms else None
