"""Merges a user's pod template over the generated one, much like a strategic merge patch."""

import re
from collections import Counter
from typing import Any

from trainwarden.api.base import Json

# Containers with the same key are merged. Other entries are replaced whole,
# since half of one volume or variable and half of another makes no sense.
_MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "volumeMounts": "mountPath",
    "imagePullSecrets": "name",
}
_REPLACED_LISTS = ("command", "args")
# The user chooses their keys, so a key such as `env` has no special meaning there.
_STRING_MAPS = ("nodeSelector", "labels", "annotations")


def merged(base: Json, overlay: Json) -> Json:
    """Raises ValueError where the overlay has the wrong structure."""
    return {**base, **{field: _merge(field, base.get(field), value) for field, value in overlay.items()}}


def _merge(field: str, base: Any, overlay: Any) -> Any:
    if field in _STRING_MAPS and isinstance(overlay, dict):
        return {**(base or {}), **overlay}
    if key := _MERGE_KEYS.get(field):
        return _merge_by_key(field, key, base or [], overlay)
    if isinstance(base, dict | list) and not isinstance(overlay, type(base)):
        raise ValueError(f"{field} must be {'an object' if isinstance(base, dict) else 'a list'}")
    if isinstance(base, dict):
        return merged(base, overlay)
    return base + overlay if isinstance(base, list) and field not in _REPLACED_LISTS else overlay


def _merge_by_key(field: str, key: str, base: list[Json], overlay: Any) -> list[Json]:
    if not isinstance(overlay, list) or not all(
        isinstance(entry, dict) and isinstance(entry.get(key), str) for entry in overlay
    ):
        raise ValueError(f"{field} must be a list in which each entry has a {key}")
    is_containers = field in ("containers", "initContainers")
    for name, count in Counter(entry[key] for entry in overlay if is_containers).items():
        if count > 1:
            raise ValueError(f"{field} has {count} entries named {name}")
    entries = {entry[key]: entry for entry in base}
    referred_to = set(re.findall(r"\$\(([^$()]+)\)", str(base))) if field == "env" and overlay else set()
    for entry in overlay:
        if is_containers:
            entries[entry[key]] = merged(entries.get(entry[key], {}), entry)
        elif field == "env" and entry[key] not in referred_to:
            # Moved to the end so that it can refer to all the others, unless one of them refers to it.
            entries.pop(entry[key], None)
            entries[entry[key]] = entry
        else:
            entries[entry[key]] = entry
    return list(entries.values())
