"""What all of a collector's JSON replies have in common."""

import json
from typing import Any


def fields_of(reply: bytes, max_bytes: int, version: int, format_name: str) -> dict[str, Any]:
    """Raises ValueError unless the reply is a small object of that version."""
    if len(reply) > max_bytes:
        raise ValueError(f"the reply is over {max_bytes} bytes")
    try:
        fields = json.loads(reply)
    except RecursionError:
        raise ValueError("the reply is nested too deeply") from None
    if not isinstance(fields, dict) or fields.get("version") != version:
        raise ValueError(f"the reply is not version {version} of {format_name}")
    return fields
