"""What all of a collector's JSON replies have in common."""

import dataclasses
import json
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from types import UnionType
from typing import Any, NoReturn

MAX_NUMBER = 1e300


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


@dataclass(frozen=True)
class Schema:
    """Reads JSON into dataclasses, within limits that go by a field's name."""

    max_items: Mapping[str, int]
    max_text: int
    signed: Collection[str] = ()
    shares: Collection[str] = ()
    # Types are looked into only once, as the operator reads many replies.
    _readers: dict[tuple[Any, str], Callable[[Any], object]] = field(default_factory=dict)

    def read(self, kind: Any, value: object, name: str) -> object:
        """Raises ValueError unless all is well typed, in range and bounded."""
        if (kind, name) not in self._readers:
            self._readers[kind, name] = self._reader(kind, name)
        return self._readers[kind, name](value)

    def _reader(self, kind: Any, name: str) -> Callable[[Any], object]:
        def refuse() -> NoReturn:
            raise ValueError(f"{name} is of the wrong type or out of range")

        if isinstance(kind, UnionType):
            read = self._reader(typing.get_args(kind)[0], name)
            return lambda value: None if value is None else read(value)
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            fields = {key: self._reader(hint, key) for key, hint in typing.get_type_hints(kind).items()}
            return lambda value: (
                kind(**{key: fields[key](item) for key, item in value.items() if key in fields})
                if isinstance(value, dict)
                else refuse()
            )
        if typing.get_origin(kind) is tuple:
            read, most = self._reader(typing.get_args(kind)[0], name), self.max_items[name]
            return lambda value: (
                tuple(map(read, value)) if type(value) is list and len(value) <= most else refuse()
            )
        if kind is str:
            return lambda value: (
                value
                if type(value) is str and len(value) <= self.max_text and value.isprintable()
                else refuse()
            )
        if kind is bool:
            return lambda value: value if type(value) is bool else refuse()
        highest = 1 if name in self.shares else 2**53 if kind is int else MAX_NUMBER
        lowest = -highest if name in self.signed else 0
        return lambda value: value if type(value) in (int, kind) and lowest <= value <= highest else refuse()
