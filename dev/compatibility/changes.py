"""Tells a change that breaks something from one that only adds."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from trainwarden.api.base import Json

_OFFERS = ("labels", "variables", "versions", "shortNames", "categories")
_DEMANDS = ("required", "rules")
_UPPER_BOUNDS = ("maximum", "maxLength", "maxItems", "maxProperties")
_LOWER_BOUNDS = ("minimum", "minLength", "minItems", "minProperties")


def breaks(recorded: Mapping[str, Json], current: Mapping[str, Json]) -> Iterator[str]:
    for name, old in recorded.items():
        if (new := current.get(name)) is None:
            yield f"{name} is gone"
            continue
        rules = [rule for rule in new.get("rules", []) if not _is_about_a_new_field(rule, name, recorded)]
        for fact in sorted(old.keys() | new.keys()):
            before, now = old.get(fact), rules if fact == "rules" else new.get(fact)
            if not _keeps(fact, before, now):
                yield f"{name}: {fact} was {before!r}, and is {now!r}"


def _is_about_a_new_field(rule: str, name: str, recorded: Mapping[str, Json]) -> bool:
    """Such a rule cannot be judged here. The stored objects must still pass it."""
    return any(f"{name}.{field}" not in recorded for field in re.findall(r"has\(self\.(\w+)\)", rule))


def _keeps(fact: str, before: Any, now: Any) -> bool:
    if fact in _OFFERS:
        return set(before or ()) <= set(now or ())
    if fact in _DEMANDS:
        return set(now or ()) <= set(before or ())
    if fact not in ("enum", "pattern", *_UPPER_BOUNDS, *_LOWER_BOUNDS):
        return bool(before == now)
    if before is None or now is None:
        return now is None  # a restriction may be lifted, and not imposed
    if fact == "enum":
        return set(before) <= set(now)
    return bool(
        now >= before if fact in _UPPER_BOUNDS else now <= before if fact in _LOWER_BOUNDS else now == before
    )
