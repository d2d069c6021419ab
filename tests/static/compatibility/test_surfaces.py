"""No recorded name may break unnoticed. docs/compatibility.md says what to do if this fails."""

import copy

import pytest

from dev.compatibility.changes import breaks
from dev.compatibility.record import recorded
from dev.compatibility.surfaces import SURFACES, current, fields

SCHEMA = {
    "type": "object",
    "required": ["mode"],
    "properties": {
        "mode": {"type": "string", "enum": ["A", "B"], "default": "A", "description": "How."},
        "count": {"type": "integer", "minimum": 1, "maximum": 8},
        "names": {"type": "array", "items": {"type": "string", "pattern": "^a+$"}},
    },
}


@pytest.mark.parametrize("surface", SURFACES)
def test_what_is_recorded_still_holds(surface):
    assert recorded(surface)
    assert list(breaks(recorded(surface), current(surface))) == []
    assert current(surface).keys() <= recorded(surface).keys(), "run `make record`"


def breaks_of(path, value):
    schema = parent = copy.deepcopy(SCHEMA)
    *steps, last = path.split()
    for step in steps:
        parent = parent[step]
    if value is None:
        del parent[last]
    else:
        parent[last] = value
    return list(breaks(dict(fields("spec", SCHEMA)), dict(fields("spec", schema))))


@pytest.mark.parametrize(
    ("path", "breaking", "harmless"),
    [
        ("properties count", None, {"type": "integer"}),
        ("properties count type", "string", "integer"),
        ("properties count maximum", 7, 9),
        ("properties count minimum", 2, 0),
        ("properties mode enum", ["A"], ["A", "B", "C"]),
        ("properties mode default", "B", "A"),
        ("properties names maxItems", 100, ...),
        ("properties names items pattern", "^a$", None),
        ("required", ["mode", "count"], []),
        ("x-kubernetes-validations", [{"rule": "has(self.count)"}], [{"rule": "!has(self.added) || true"}]),
        ("properties mode description", ..., "In other words."),
        ("properties added", ..., {"type": "object", "required": ["a"], "maxProperties": 1}),
    ],
)
def test_a_break_is_told_from_an_addition(path, breaking, harmless):
    assert breaking is ... or len(breaks_of(path, breaking)) == 1
    assert harmless is ... or breaks_of(path, harmless) == []


def test_a_metric_may_gain_a_label_but_not_lose_one():
    one, two = ({"metric": {"labels": labels}} for labels in (["a"], ["a", "b"]))
    assert list(breaks(one, two)) == []
    assert list(breaks(two, one)) == ["metric: labels was ['a', 'b'], and is ['a']"]
