"""Finds the misspelt fields that the API server has silently dropped from a manifest.

It does that for a client that does not ask for strict validation. Such a client, as Argo CD can be, still
leaves the manifest that it was given in an annotation. Going on without the field could be costly:
`dryrun: true` would turn nodes off.
"""

import difflib
import json
from collections.abc import Iterator
from itertools import islice

from trainwarden.api.base import Json

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_MOST_NAMED = 5
_LONGEST_NAME = 64


def last_applied(body: Json) -> str:
    return str((body["metadata"].get("annotations") or {}).get(_LAST_APPLIED, "null"))


def describe_dropped(body: Json, schema: Json) -> str:
    """Empty if none is known."""
    try:
        applied = json.loads(last_applied(body))
    except (ValueError, RecursionError):
        return ""
    named = "; ".join(islice(_dropped(applied, body, schema, ""), _MOST_NAMED))
    return named and f"The API server has dropped {named}. Correct the manifest, and apply it again."


def _dropped(applied: object, stored: object, schema: Json, path: str) -> Iterator[str]:
    if isinstance(applied, list) and isinstance(stored, list) and "items" in schema:
        for index, (ours, theirs) in enumerate(zip(applied, stored, strict=False)):
            yield from _dropped(ours, theirs, schema["items"], f"{path}[{index}]")
    elif isinstance(applied, dict) and isinstance(stored, dict) and "properties" in schema:
        known, prefix = schema["properties"], path and f"{path}."
        for name, value in applied.items():
            if name in known:
                yield from _dropped(value, stored.get(name), known[name], prefix + name)
            elif name not in stored and value is not None:  # one that is stored belongs to a newer CRD
                shown = name[:_LONGEST_NAME]
                meant = difflib.get_close_matches(shown, known, n=1)
                yield f"the unknown field {prefix}{shown}" + (f" (did you mean {meant[0]}?)" if meant else "")
