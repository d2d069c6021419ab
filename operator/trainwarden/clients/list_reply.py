"""Reads the reply to a list one item at a time. A tenant can make a page of 100 pods take 150 MB."""

import codecs
import json
import re
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

from trainwarden.api.base import Json
from trainwarden.clients import deep_json

_DECODER = json.JSONDecoder()
_TOKEN_START = re.compile(r"[^\s,:]")


class ListReply:
    def __init__(self, chunks: AsyncIterable[bytes]) -> None:
        self.fields: Json = {}  # all but the items; whole only once those have been read
        self._chunks = aiter(chunks)
        self._utf8 = codecs.getincrementaldecoder("utf-8")()
        self._text, self._at = "", 0

    async def items(self) -> AsyncIterator[Json]:
        """Raises ValueError if the reply is cut short, or is not a list."""
        if not await self._take("{"):
            raise ValueError("the reply is not a list")
        while not await self._take("}"):
            name = await self._value()
            if name == "items" and await self._take("["):
                while not await self._take("]"):
                    yield await self._value()
            else:
                self.fields[name] = await self._value()
        async for _ in self._chunks:  # or the connection could not be used again
            pass

    async def _take(self, bracket: str) -> bool:
        is_next = await self._next_character() == bracket
        self._at += is_next
        return is_next

    async def _next_character(self) -> str:
        while not (found := _TOKEN_START.search(self._text, self._at)):
            await self._read_more()
        self._at = found.start()
        return found[0]

    async def _value(self) -> Any:
        await self._next_character()
        while True:
            try:
                value, self._at = _DECODER.raw_decode(self._text, self._at)
                return value
            except json.JSONDecodeError:
                pass
            except RecursionError:
                rest = self._text[self._at :].encode()
                if end := deep_json.end_of_first(rest):
                    self._text, self._at = rest[end:].decode(), 0
                    return deep_json.loads(rest[:end])
            await self._read_more()

    async def _read_more(self) -> None:
        """At least as much as is unread, so that a large item is tried only a few times."""
        parts = [self._text[self._at :]]
        wanted = len(parts[0])
        while wanted >= 0 and (chunk := await anext(self._chunks, None)) is not None:
            parts.append(self._utf8.decode(chunk))
            wanted -= len(chunk)
        if len(parts) == 1:
            raise ValueError("the reply to a list is cut short, or is not JSON")
        self._text, self._at = "".join(parts), 0
