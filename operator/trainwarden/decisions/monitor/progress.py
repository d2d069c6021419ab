"""Follows the series of `queries.progress`."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from trainwarden.api.base import Json
from trainwarden.api.meta import Key
from trainwarden.model.evidence import QueriedProgress

Subject = tuple[str, Key]  # "trainingjob" or "pod", and which one


@dataclass(frozen=True, slots=True)
class Course:
    values: frozenset[float]  # several series may be about one job
    quiet_since: float
    changed: float | None = None


def follow(
    reply: Iterable[Json], before: Mapping[Subject, Course], now: float, *, unbroken: bool
) -> dict[Subject, Course]:
    """`unbroken` is whether `before` is from the round just before this one."""
    found: defaultdict[Subject, set[float]] = defaultdict(set)
    for series in reply:
        value = float(series["value"][1])
        if math.isfinite(value) and (subject := _subject(series["metric"])):
            found[subject].add(value)
    courses = {}
    for subject, values in found.items():
        old = before.get(subject)
        if old and old.values != values:
            courses[subject] = Course(frozenset(values), now, now)
        else:
            since = old.quiet_since if old and unbroken else now
            courses[subject] = Course(frozenset(values), since, old.changed if old else None)
    return courses


def _subject(metric: Mapping[str, str]) -> Subject | None:
    labels = {name.lower(): value for name, value in metric.items()}
    namespace = labels.get("exported_namespace") or labels.get("namespace")
    for kind in ("trainingjob", "pod"):
        if namespace and (name := labels.get(f"exported_{kind}") or labels.get(kind)):
            return kind, (namespace, name)
    return None


def progress_of(kind: str, courses: Mapping[Subject, Course], now: float) -> dict[Key, QueriedProgress]:
    return {
        key: QueriedProgress(now - course.quiet_since, course.changed)
        for (subject_kind, key), course in courses.items()
        if subject_kind == kind
    }
