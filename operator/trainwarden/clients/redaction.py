"""Keeps credentials out of messages that quote a server."""

import json
from collections.abc import Iterable


def redacted(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "[hidden]").replace(json.dumps(secret)[1:-1], "[hidden]")
    return text
