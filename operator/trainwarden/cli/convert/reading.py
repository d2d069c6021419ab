"""Parses YAML or JSON into trees of fields.

It works from the parser's events, because a loader forgets repeated keys and how a scalar was typed,
reads `1:4` as 64 where kubectl does not, and puts no bound on what aliases expand to.
"""

import re
from collections.abc import Iterator
from typing import NoReturn

import yaml

from trainwarden.cli.convert.fields import ConversionError, Field, Note, Outcome

MAX_BYTES = 4 * 2**20
MAX_VALUES = 200_000
MAX_DEPTH = 64

_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_STANDARD_TAG = "tag:yaml.org,2002:"


def read_objects(data: bytes) -> list[Field]:
    """Each document, or each item of one that is a List or an array."""
    if len(data) > MAX_BYTES:
        raise ConversionError(f"it is larger than {MAX_BYTES // 2**20} MiB")
    try:
        documents = list(_Reader(yaml.parse(data, Loader=yaml.CSafeLoader)).documents())
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        advice = " If it is a template, render it first." if b"{{" in data else ""
        raise ConversionError(f"{line}not valid YAML or JSON: {error.problem}.{advice}") from None
    except yaml.reader.ReaderError as error:
        raise ConversionError(f"byte {error.position}: not UTF-8 text: {error.reason}") from None
    return [found for document in documents for found in _objects(document)]


def _objects(document: Field) -> list[Field]:
    if isinstance(document.content, list):
        return [found for item in document.entries() for found in _objects(item)]
    if not isinstance(document.content, dict):
        return [document] if document else []
    is_list = document["kind"].text.endswith("List") and isinstance(document["items"].content, list)
    return _objects(document["items"]) if is_list else [document]


class _Reader:
    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._anchors: dict[str, Field] = {}
        self._values = self._characters = 0

    def documents(self) -> Iterator[Field]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._read(event, "", None, 0)

    def _read(self, event: yaml.Event, key: str | int, parent: Field | None, depth: int) -> Field:
        assert isinstance(event, yaml.NodeEvent)
        if isinstance(event, yaml.AliasEvent):
            if (anchored := self._anchors.get(event.anchor or "")) is None:
                _refuse(event, f"the alias *{event.anchor} has no complete anchor before it")
            self._count(event, anchored, depth)
            return anchored.copy(key, parent)
        tag = getattr(event, "tag", None) or ""
        if tag and tag.removeprefix(_STANDARD_TAG) not in ("str", "int", "float", "bool", "map", "seq"):
            _refuse(event, f"the tag {tag} has no meaning in a manifest")
        node = Field(None, key, parent)
        if isinstance(event, yaml.ScalarEvent):
            is_string = tag.endswith("str") if tag else bool(event.style)
            node.content = event.value if is_string or event.value not in _NULLS else None
            node.parsed = None if is_string else _parse(event.value)
        self._count(event, node, depth)
        if isinstance(event, yaml.SequenceStartEvent):
            node.content = [self._read(each, at, node, depth + 1) for at, each in enumerate(self._inside())]
        elif isinstance(event, yaml.MappingStartEvent):
            node.content = self._read_mapping(node, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _read_mapping(self, node: Field, depth: int) -> dict[str, Field]:
        own: dict[str, Field] = {}
        merged: dict[str, Field] = {}
        for event in self._inside():
            if not isinstance(event, yaml.ScalarEvent):
                _refuse(event, "a key must be text. If this is a template, render it first")
            key = event.value
            self._characters += len(key)
            child = self._read(next(self._events), key, node, depth)
            if key == "<<":
                for source in child.entries() if isinstance(child.content, list) else [child]:
                    for name, value in source.mapping().items():
                        merged.setdefault(name, value).parent = node
                continue
            if key in own:
                child.remarks.append(
                    Note(Outcome.DROPPED, "it is given more than once, and the last one counts")
                )
            own[key] = child
        return merged | own

    def _inside(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _count(self, event: yaml.Event, node: Field, depth: int) -> None:
        self._values += 1
        self._characters += len(node.content) if isinstance(node.content, str) else 0
        if depth > MAX_DEPTH:
            _refuse(event, f"it is nested more than {MAX_DEPTH} deep")
        if self._values > MAX_VALUES:
            _refuse(event, f"it has more than {MAX_VALUES:,} values, counting what aliases expand to")
        if self._characters > MAX_BYTES:
            _refuse(event, f"its aliases expand to more than {MAX_BYTES // 2**20} MiB")
        for child in node.children:
            self._characters += len(child.key) if isinstance(child.key, str) else 0
            self._count(event, child, depth + 1)


def _parse(text: str) -> bool | float | None:
    if re.fullmatch(r"0o?[0-7]{1,20}", text):  # as in `defaultMode: 0755`
        return int(text.replace("o", ""), 8)
    if re.fullmatch(r"[-+]?[0-9]{1,20}", text):
        return int(text)
    if re.fullmatch(r"[-+]?[0-9]{0,20}\.[0-9]{1,20}", text):
        return float(text)
    return _BOOLEANS.get(text.lower())


def _refuse(event: yaml.Event, problem: str) -> NoReturn:
    raise ConversionError(f"line {event.start_mark.line + 1}: {problem}" if event.start_mark else problem)
