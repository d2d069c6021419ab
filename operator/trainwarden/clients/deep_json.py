"""Lets this process read JSON that is nested more deeply than Python can follow.

The API server stores whatever a tenant nests in a TrainingJob's `template`, thousands of levels deep.
One such object would fail every list and watch of its kind.
"""

import json
import re
from typing import Any

_KEPT_DEPTH = 100  # over what a spec may have, so that a spec which was cut is refused
_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[\[\]{}]', re.DOTALL)


class _Decoder(json.JSONDecoder):
    def decode(self, text: str, *more: Any) -> Any:
        try:
            return super().decode(text, *more)
        except RecursionError:
            return super().decode(_cut(text), *more)


def install() -> None:
    """For `json.loads` everywhere, since kopf takes no decoder."""
    json._default_decoder = _Decoder()  # type: ignore[attr-defined]


def _cut(text: str) -> str:
    """With null for each value that lies too deep."""
    kept, depth, start = [], 0, 0
    for token in _TOKEN.finditer(text):
        if token[0] in ("[", "{"):
            depth += 1
            if depth == _KEPT_DEPTH + 1:
                kept += [text[start : token.start()], "null"]
                start = len(text)
        elif token[0] in ("]", "}"):
            if depth == _KEPT_DEPTH + 1:
                start = token.end()
            depth -= 1
    return "".join([*kept, text[start:]])
