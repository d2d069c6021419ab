"""Keeps a store current: list, then watch, and list again when the watch cannot resume."""

import asyncio
import logging
import time
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import aclosing
from typing import Any

import aiohttp

from trainwarden.api.base import Json
from trainwarden.clients import deep_json
from trainwarden.clients.kube import ApiError, Kube, path_of
from trainwarden.runtime.metrics import WATCH_ERRORS
from trainwarden.runtime.store import OptionalStore, Store

log = logging.getLogger(__name__)

# The server ends each watch after this long, which is how a quiet watch is told from a dead one.
WATCH_SECONDS = 20
WATCH_TIMEOUT = WATCH_SECONDS + 3  # with the retry, a silent watch is replaced within 25 s
CONNECT_TIMEOUT = 5
LIST_TIMEOUT = 30
RETRY_SECONDS = 1
_ABSENT_RETRY_SECONDS = 30
PAGE_SIZE = 100  # even of the largest objects, a page must arrive within LIST_TIMEOUT


class Watch:
    """The state of one kind's watch, in one namespace or in all, whether we run it or kopf does."""

    def __init__(self, store: Store[Any], namespace: str) -> None:
        self.store, self.namespace = store, namespace
        self.name = store.kind.plural + (f" in {namespace}" if namespace else "")
        self.path = path_of(store.kind, namespace)
        self.synced = asyncio.Event()  # set once the whole first list is in the store
        self.last_success = time.monotonic()
        self._last_error = ""

    def handle(self, event_type: str | None, body: Json) -> None:
        meta = body["metadata"]
        try:
            if event_type == "DELETED":
                self.store.remove((meta.get("namespace", ""), meta["name"]), meta["uid"])
            elif event_type != "BOOKMARK":
                self.store.put(body)
        except Exception:
            log.exception("%s %s could not be read", self.store.kind.name, meta["name"])

    def succeeded(self) -> None:
        self.last_success, self._last_error = time.monotonic(), ""

    async def failed(self, error: Exception) -> None:
        """Counts every error, logs one that repeats only once, and waits until it is time to retry."""
        WATCH_ERRORS.labels(self.store.kind.plural).inc()
        if (message := str(error) or "timed out") != self._last_error:
            log.warning("cannot watch %s: %s", self.name, message)
            self._last_error = message
        await asyncio.sleep(RETRY_SECONDS)

    async def lines(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        """Splits the reply to one watch request into its events."""
        began, parts = time.monotonic(), list[bytes]()
        async for chunk in chunks:
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                line, parts = b"".join([*parts, end]), []
                if line:
                    yield line
            parts.append(rest)
        if line := b"".join(parts):
            yield line
        if time.monotonic() - began > WATCH_SECONDS / 2:
            self.succeeded()
        else:
            await asyncio.sleep(RETRY_SECONDS)  # something on the way cuts it short


class Informer(Watch):
    """A watch that we run, for the kinds with many objects: kopf spends a millisecond on each event."""

    def __init__(self, kube: Kube, store: Store[Any], namespace: str) -> None:
        super().__init__(store, namespace)
        self._kube = kube
        self._selectors = {"labelSelector": store.labels, "fieldSelector": store.fields}
        self._version = ""  # where to resume; empty if it takes a new list

    async def run(self) -> None:
        """Retries for ever. The liveness probe decides when that has gone on for too long."""
        while True:
            try:
                await (self._watch() if self._version else self._list())
            except Exception as error:
                status = error.status if isinstance(error, ApiError) else 0
                if status in (403, 404) and isinstance(self.store, OptionalStore):
                    await self._do_without(self.store)
                    continue
                if status == 410:
                    self._version = ""
                await self.failed(error)

    async def _do_without(self, store: OptionalStore[Any]) -> None:
        self._version = ""
        store.set_readable(False)
        self.synced.set()
        self.succeeded()
        await asyncio.sleep(_ABSENT_RETRY_SECONDS)

    async def _list(self) -> None:
        uids, version = set(), ""

        def page_ended(metadata: Json) -> None:
            nonlocal version
            version = metadata["resourceVersion"]
            self.succeeded()

        query = self._selectors | {"limit": str(PAGE_SIZE)}
        async for body in self._kube.items(self.path, query, timeout=LIST_TIMEOUT, on_page=page_ended):
            uids.add(body["metadata"]["uid"])
            self.handle("ADDED", body)
        self.store.keep_only(uids, self.namespace, version)
        self._version = version
        if isinstance(self.store, OptionalStore):
            self.store.set_readable(True)
        self.synced.set()

    async def _watch(self) -> None:
        query = self._selectors | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        timeout = aiohttp.ClientTimeout(total=WATCH_TIMEOUT, sock_connect=CONNECT_TIMEOUT)
        async with aclosing(self._kube.stream(self.path, query, timeout)) as chunks:
            async for line in self.lines(chunks):
                event = deep_json.loads(line)
                if event["type"] == "ERROR":  # mostly, that the version is too old
                    self._version = ""
                elif self._version:
                    self.handle(event["type"], event["object"])
                    self._version = event["object"]["metadata"]["resourceVersion"]
                    self.succeeded()
