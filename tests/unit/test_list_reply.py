"""A list is read one item at a time, however its bytes arrive."""

import json

import pytest

from trainwarden.clients.list_reply import ListReply

ITEMS = [{"name": 'a"]},:', "text": "é\u2028😀\\"}, {"items": [1.5, None, {"metadata": {}}]}, {}]
FIELDS = {"kind": "PodList", "metadata": {"continue": "x"}}


async def pieces(text, size, taken=None):
    for start in range(0, len(text), size):
        if taken is not None:
            taken.append(size)
        yield text[start : start + size]


async def read(text, size):
    reply = ListReply(pieces(text, size))
    return [item async for item in reply.items()], reply.fields


@pytest.mark.parametrize("size", [1, 2, 3, 7, 64, 10_000])
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("page", [{"items": ITEMS} | FIELDS, FIELDS | {"items": ITEMS}])
async def test_it_reads_what_json_does(page, indent, size):
    assert await read(json.dumps(page, indent=indent, ensure_ascii=False).encode(), size) == (ITEMS, FIELDS)


@pytest.mark.parametrize("items", [None, []])
async def test_an_empty_list(items):
    found, fields = await read(json.dumps(FIELDS | {"items": items}).encode(), 5)
    assert (found, fields["metadata"]) == ([], FIELDS["metadata"])


async def test_a_reply_that_is_cut_short_anywhere_is_never_taken_for_a_whole_list():
    text = json.dumps(FIELDS | {"items": ITEMS}).encode()
    for length in range(len(text)):
        with pytest.raises(ValueError, match="cut short"):
            await read(text[:length], 16)


async def test_it_reads_at_most_two_items_ahead():
    item, taken = {"spec": "x" * 100_000}, []
    reply = ListReply(pieces(json.dumps({"items": [item] * 50}).encode(), 4096, taken))
    bytes_read = [sum(taken) async for _ in reply.items()]
    assert len(bytes_read) == 50
    assert all(size < (number + 3) * 100_100 for number, size in enumerate(bytes_read))
