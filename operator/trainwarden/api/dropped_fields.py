"""Finds the misspelt fields that the API server has silently dropped from a manifest.

It drops them unless the client asks for strict validation, which Argo CD may not. The original manifest
is still in the last-applied annotation. Ignoring such a field could be costly:
`dryrun: true` would turn nodes off.
"""

import difflib
import json
from collections.abc import Iterator
from itertools import islice

from trainwarden.api.base import Json
from trainwarden.api.misplaced_fields import MISPLACED

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_MAX_NAMED = 5
_MAX_NAME_LENGTH = 64


def last_applied(body: Json) -> str:
    return str((body["metadata"].get("annotations") or {}).get(_LAST_APPLIED, "null"))


def describe_dropped(body: Json, schema: Json) -> str:
    """A message that names the dropped fields, or an empty string."""
    try:
        applied = json.loads(last_applied(body))
    except (ValueError, RecursionError):
        return ""
    named = "; ".join(islice(_dropped(applied, body, schema, ""), _MAX_NAMED))
    return named and f"The API server has dropped {named}. Correct the manifest, and apply it again."


def _dropped(applied: object, stored: object, schema: Json, path: str) -> Iterator[str]:
    if isinstance(applied, list) and isinstance(stored, list) and "items" in schema:
        for index, (item, stored_item) in enumerate(zip(applied, stored, strict=False)):
            yield from _dropped(item, stored_item, schema["items"], f"{path}[{index}]")
    elif isinstance(applied, dict) and isinstance(stored, dict) and "properties" in schema:
        known, prefix = schema["properties"], path and f"{path}."
        for name, value in applied.items():
            if name in known:
                yield from _dropped(value, stored.get(name), known[name], prefix + name)
            elif name not in stored and value is not None:  # one that is stored belongs to a newer CRD
                shown = name[:_MAX_NAME_LENGTH]
                yield f"the unknown field {prefix}{shown}{_hint(shown, known, path)}"


def _hint(name: str, known: Json, path: str) -> str:
    # Only a TrainingJob has a pod template. Such a field was dropped under a CRD that did not yet refuse it.
    if (misplaced := MISPLACED.get(path, {}).get(name)) and (path != "spec" or "template" in known):
        return f" ({misplaced.advice})"
    meant = difflib.get_close_matches(name, known, n=1)
    return f" (did you mean {meant[0]}?)" if meant else ""
