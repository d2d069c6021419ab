"""A Prometheus response that is read within limits of time and memory."""

import mmap
import threading
import time
from contextlib import ExitStack
from typing import Any, Self, TypedDict

import msgspec
import requests

_MAX_BYTES = 128 * 2**20
_LARGE_BYTES = 16 * 2**20
_ONE_LARGE_BODY = threading.Lock()  # in memory at a time, over all servers


class ResponseTooLarge(Exception):
    pass


class _Data(TypedDict):
    result: list[msgspec.Raw]


class _Document(TypedDict, total=False):
    status: object
    data: _Data | None
    error: object
    warnings: list[object] | None
    isPartial: object


class PrometheusResponse(requests.Response):
    """The server's response, with a `json()` that leaves each series undecoded.

    A plain Response has no limit on its size, and decoded all at once it takes eight times that size.
    """

    is_redirect = False  # so that requests follows none

    def __init__(self, timeout: float, cleanup: ExitStack) -> None:
        """Close `cleanup` once the series are no longer needed."""
        super().__init__()
        self._deadline = time.monotonic() + timeout
        self._cleanup = cleanup
        self._document: _Document | None = None

    def take_over(self, response: requests.Response, **_: Any) -> Self:
        """A response hook, for a session that streams: the body is still unread."""
        self._cleanup.enter_context(response)
        self.status_code, self.headers, self.raw = response.status_code, response.headers, response.raw
        return self

    @property
    def content(self) -> bytes:
        """Withheld: prometheus-api-client would copy a body of any size into an error's message."""
        return b""

    def json(self, **_: Any) -> _Document:
        """Empty if the body is not in the query API's format."""
        if self._document is None:
            try:
                self._document = msgspec.json.decode(self._read_body(), type=_Document)
            except msgspec.DecodeError:
                self._document = {}
        return self._document

    def _read_body(self) -> memoryview:
        # The kernel takes these pages back at once. malloc would keep each thread's largest body for good.
        body = mmap.mmap(-1, _MAX_BYTES, mmap.MAP_PRIVATE)
        while chunk := self.raw.read1(2**18, decode_content=True):
            if (size := body.tell() + len(chunk)) > _MAX_BYTES:
                raise ResponseTooLarge
            if body.tell() <= _LARGE_BYTES < size:
                if not _ONE_LARGE_BODY.acquire(timeout=max(0, self._deadline - time.monotonic())):
                    raise TimeoutError
                self._cleanup.callback(_ONE_LARGE_BODY.release)
            body.write(chunk)
            # requests' timeout is for each read, which a server that trickles never runs into.
            if time.monotonic() > self._deadline:
                raise TimeoutError
        return memoryview(body)[: body.tell()]
