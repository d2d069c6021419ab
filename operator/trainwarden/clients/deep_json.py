"""Reads JSON that is nested more deeply than Python can follow.

The API server stores whatever a tenant nests in a TrainingJob's `template`, up to 10,000 levels deep.
Python 3.13 gives up just short of that, whatever its recursion limit, and 3.11 at 1,000. One such object
would fail every list and watch of its kind.
"""

import json
import re
from typing import Any

_MAX_DEPTH = 100  # more than a spec may have, so that a truncated spec is refused
_TOKEN = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[\[\]{}]', re.DOTALL)


def loads(text: bytes) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        return json.loads(truncate(text))


def end_of_first(text: bytes) -> int | None:
    """Where the object or array that the text begins with ends, if it does."""
    depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in (b"[", b"{")) - (token[0] in (b"]", b"}"))
        if not depth:
            return token.end()
    return None


def truncate(text: bytes) -> bytes:
    """With null for each value that lies too deep."""
    kept, depth, start = [], 0, 0
    for token in _TOKEN.finditer(text):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _MAX_DEPTH + 1:
                kept += [text[start : token.start()], b"null"]
                start = len(text)
        elif token[0] in (b"]", b"}"):
            if depth == _MAX_DEPTH + 1:
                start = token.end()
            depth -= 1
    return b"".join([*kept, text[start:]])
