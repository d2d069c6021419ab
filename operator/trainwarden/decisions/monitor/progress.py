"""Tracks when the series of `queries.progress` last changed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from trainwarden.api.base import Json
from trainwarden.api.meta import Key
from trainwarden.model.evidence import QueriedProgress

ProgressKey = tuple[str, Key]  # "trainingjob" or "pod", and which one


@dataclass(frozen=True, slots=True)
class ProgressSeries:
    values: frozenset[float]  # several series may be about one job
    quiet_since: float
    changed: float | None = None


def track_progress(
    reply: Iterable[Json], before: Mapping[ProgressKey, ProgressSeries], now: float, *, unbroken: bool
) -> dict[ProgressKey, ProgressSeries]:
    """`unbroken` is whether `before` is from the round just before this one."""
    found: defaultdict[ProgressKey, set[float]] = defaultdict(set)
    for series in reply:
        value = float(series["value"][1])
        if math.isfinite(value) and (key := _key_of(series["metric"])):
            found[key].add(value)
    tracked = {}
    for key, values in found.items():
        old = before.get(key)
        if old and old.values != values:
            tracked[key] = ProgressSeries(frozenset(values), now, now)
        else:
            since = old.quiet_since if old and unbroken else now
            tracked[key] = ProgressSeries(frozenset(values), since, old.changed if old else None)
    return tracked


def _key_of(metric: Mapping[str, str]) -> ProgressKey | None:
    labels = {name.lower(): value for name, value in metric.items()}
    namespace = labels.get("exported_namespace") or labels.get("namespace")
    for kind in ("trainingjob", "pod"):
        if namespace and (name := labels.get(f"exported_{kind}") or labels.get(kind)):
            return kind, (namespace, name)
    return None


def progress_of(
    kind: str, tracked: Mapping[ProgressKey, ProgressSeries], now: float
) -> dict[Key, QueriedProgress]:
    return {
        key: QueriedProgress(now - series.quiet_since, series.changed)
        for (its_kind, key), series in tracked.items()
        if its_kind == kind
    }
