"""A manifest as a tree in which every leaf records whether it was carried over.

A leaf that no converter has looked at is reported, so a converter cannot lose one by forgetting it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NoReturn

from trainwarden.api.base import Json

# Kubernetes takes only strings in and directly below these, so an unquoted 0.10 or `no` is meant as typed.
_TEXT_KEYS = frozenset(
    {"command", "args", "name", "value", "values", "labels", "annotations", "nodeSelector", "matchLabels"}
)
_LIST_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
}


class ConversionError(Exception):
    """The input cannot be read, or no TrainingJob would do what it does."""


class Outcome(Enum):
    CARRIED = "Carried over"
    DROPPED = "Not carried over"
    CHANGED = "Works differently"
    GENERATED = "Left out, because the cluster sets them"


@dataclass(frozen=True)
class Note:
    outcome: Outcome
    reason: str = ""
    path: str = ""


_CARRIED = Note(Outcome.CARRIED)
_UNKNOWN = Note(Outcome.DROPPED, "a TrainingJob has no such setting")


@dataclass(eq=False)
class Field:
    """A mapping, a list or a scalar. One that is missing or null is false, and behaves as an empty one."""

    content: "dict[str, Field] | list[Field] | str | None" = None  # a scalar as it was typed
    key: str | int = ""
    parent: "Field | None" = field(default=None, repr=False)
    parsed: bool | float | None = None  # of a scalar that YAML does not read as a string
    result: Note | None = None  # of a leaf; the first one stays
    remarks: list[Note] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.content is not None

    def __getitem__(self, key: str) -> "Field":
        return self.mapping().get(key) or Field(None, key, self)

    @property
    def path(self) -> str:
        above = self.parent.path if self.parent is not None else ""
        if isinstance(self.key, int):
            return f"{above}[{self.key}]"
        if self.parent is not None and not re.fullmatch(r"[\w-]+", self.key):
            return f"{above}[{self.key!r}]"
        return f"{above}.{self.key}" if above else self.key

    @property
    def children(self) -> "list[Field]":
        if isinstance(self.content, dict):
            return list(self.content.values())
        return self.content if isinstance(self.content, list) else []

    def leaves(self) -> "Iterator[Field]":
        if self and not self.children:
            yield self
        for child in self.children:
            yield from child.leaves()

    def copy(self, key: str | int, parent: "Field | None") -> "Field":
        """With no results yet."""
        twin = Field(self.content, key, parent, self.parsed, remarks=list(self.remarks))
        if isinstance(self.content, dict):
            twin.content = {name: child.copy(name, twin) for name, child in self.content.items()}
        elif isinstance(self.content, list):
            twin.content = [child.copy(index, twin) for index, child in enumerate(self.content)]
        return twin

    def refuse(self, problem: str) -> NoReturn:
        raise ConversionError(f"{self.path}: {problem}" if self.path else problem)

    # These only look. An empty mapping or list that is looked into has nothing left to report.

    def mapping(self) -> "dict[str, Field]":
        if not isinstance(self.content, dict | None):
            self.refuse("must be a mapping")
        if not self.content:
            self.accept()
        return {key: child for key, child in (self.content or {}).items() if child}

    def entries(self) -> "list[Field]":
        if not isinstance(self.content, list | None):
            self.refuse("must be a list")
        if not self.content:
            self.accept()
        return [child for child in self.content or [] if child]

    def named(self, name: str) -> "Field":
        return next((entry for entry in self.entries() if entry["name"].text == name), Field())

    @property
    def text(self) -> str:
        if not isinstance(self.content, str | None):
            self.refuse("must be a single value")
        return self.content or ""

    def number(self, default: int = 0) -> int:
        if self and not re.fullmatch(r"[0-9]{1,10}", self.text):
            self.refuse(f"must be a whole number, not {self.text[:40]!r}")
        return int(self.text) if self else default

    # These record a result for each leaf that has none.

    def accept(self) -> None:
        """The TrainingJob does what this field asks for."""
        self.settle(_CARRIED)

    def drop(self, reason: str) -> None:
        self.settle(Note(Outcome.DROPPED, reason))

    def drop_generated(self) -> None:
        self.settle(Note(Outcome.GENERATED))

    def changed(self, reason: str) -> None:
        if self:
            self.remark(reason)
            self.accept()

    def settle(self, result: Note) -> None:
        for leaf in self.leaves():
            leaf.result = leaf.result or result

    def take(self) -> Any:
        """The value without the parts that already have a result, or None if nothing is left."""
        if isinstance(self.content, dict) and self.content:
            return {
                key: value for key, child in self.content.items() if _is_set(value := child.take())
            } or None
        if isinstance(self.content, list) and self.content:
            values = [
                child.take() if child else "" if self.key in _TEXT_KEYS else None for child in self.content
            ]
            return [value for value in values if _is_set(value)] or None
        if self.result or not self:
            return None
        self.accept()
        is_text = self.key in _TEXT_KEYS or (self.parent is not None and self.parent.key in _TEXT_KEYS)
        return self.content if self.parsed is None or is_text else self.parsed

    def take_number(self, default: int = 0) -> int:
        self.accept()
        return self.number(default)

    def take_all(self, *keys: str) -> Json:
        return without_empty({key: self[key].take() for key in keys})

    def remark(self, reason: str) -> None:
        """Tells the user about a difference, and leaves the field to be taken."""
        self.remarks.append(Note(Outcome.CHANGED, reason))


def _is_set(value: object) -> bool:
    return value is not None


def without_empty(values: Json) -> Json:
    return {key: value for key, value in values.items() if value not in (None, {}, [])}


def group(**children: Field) -> Field:
    """A mapping that is not in the input, of fields that are."""
    return Field(dict(children))


def by_key(parent: Field) -> dict[str | int, Field]:
    """The children, under what identifies each: its key, its name or mount path, or else its index."""
    if isinstance(parent.content, dict):
        return dict(parent.mapping().items())
    key = _LIST_KEYS.get(str(parent.key))
    keyed: dict[str | int, Field] = {}
    for index, entry in enumerate(parent.entries()):
        name = entry[key].text if key else ""
        keyed[name if name and name not in keyed else index] = entry
    return keyed


def overlaid(base: Field, top: Field) -> Field:
    """As a strategic merge patch. The leaves are shared with both, so their results show in the input."""
    if not (base and top):
        return base or top
    if isinstance(base.content, dict) and isinstance(top.content, dict):
        keys = {**base.mapping(), **top.mapping()}
        return replace(base, content={key: overlaid(base[key], top[key]) for key in keys})
    if top.key not in _LIST_KEYS:
        return _replaced(base, top)
    merge = overlaid if top.key in ("containers", "initContainers") else _replaced
    entries = dict(by_key(base))
    for key, entry in by_key(top).items():
        entries[key] = merge(entries[key], entry) if key in entries else entry
    return replace(base, content=list(entries.values()))


def _replaced(base: Field, top: Field) -> Field:
    if isinstance(base.content, str) and base.content == top.content:
        base.accept()
    base.drop(f"{top.path} overrides it")
    return top


def report(root: Field) -> list[Note]:
    """Whatever was not carried over as it was, each under the shortest path that says so."""
    results = {leaf.result or _UNKNOWN for leaf in root.leaves()}
    notes = _remarks(root)
    if len(results) > 1:
        return notes + [note for child in root.children for note in report(child)]
    below = [note for child in root.children for note in _all_remarks(child)]
    return notes + [replace(result, path=root.path) for result in results - {_CARRIED}] + below


def _remarks(of: Field) -> list[Note]:
    return [replace(remark, path=of.path) for remark in dict.fromkeys(of.remarks)]


def _all_remarks(of: Field) -> list[Note]:
    return _remarks(of) + [note for child in of.children for note in _all_remarks(child)]
