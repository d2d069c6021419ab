"""No field is dropped silently. These judge only by what the command prints, not by its own bookkeeping."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.converting import SAMPLES, convert, documents

MARKER = "marker-7f3a"
# Keys that the converters look at, so that they also turn up where they do not belong.
KEYS = ["unknown", "name", "spec", "env", "replicas", "template", "volumes", "readOnly", "labels", "a.b/c"]


def places(value, keys=()):
    yield keys, value
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield from places(child, (*keys, key))


def put(value, keys, new):
    for key in keys[:-1]:
        value = value[key]
    value[keys[-1]] = new


def is_reported(result, keys):
    """The objects are sent as an array, so a path starts with an index, or with a runtime's name."""
    index, *rest = keys
    start = "ClusterTrainingRuntime/torch" if index else "[0]"
    path = start + "".join(
        f".{key}" if re.fullmatch(r"[a-zA-Z][\w-]*", str(key)) else f"[{key!r}]" for key in rest
    )
    dropped = re.sub(r"  Works differently:\n(    .*\n)*", "", result.stderr)
    listed = re.findall(r"^    (\S+?):?(?: |$)", dropped, re.MULTILINE)
    return any(path == each or path.startswith((f"{each}.", f"{each}[")) for each in listed)


@pytest.mark.parametrize("sample", SAMPLES)
def test_changing_any_one_value_changes_the_job_or_is_reported(sample):
    before, lost = convert(documents(sample)), []
    for keys, value in places(documents(sample)):
        if isinstance(value, dict | list):
            continue
        objects = documents(sample)
        put(
            objects,
            keys,
            not value if isinstance(value, bool) else MARKER if isinstance(value, str) else value + 1,
        )
        after = convert(objects)
        if (after.stdout, after.stderr) == (before.stdout, before.stderr) and not is_reported(after, keys):
            lost.append(keys)
    assert lost == []


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(SAMPLES)), st.data())
def test_a_value_put_anywhere_is_printed_or_reported_or_the_job_is_refused(sample, data):
    objects = documents(sample)
    keys, parent = data.draw(st.sampled_from([each for each in places(objects) if isinstance(each[1], dict)]))
    keys = (*keys, data.draw(st.sampled_from([*KEYS, *parent])))
    value = data.draw(st.sampled_from([MARKER, [MARKER], {"deep": MARKER}, [{"deep": MARKER}]]))
    put(objects, keys, value)
    result = convert(objects)
    leaf = (*keys, *list(places(value))[-1][0])
    if result.code:
        assert "Error: " in result.stderr
    else:
        assert MARKER in result.stdout or is_reported(result, leaf), leaf
