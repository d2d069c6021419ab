"""The HTTP session that kopf is given at login, which supplies what its handlers cannot.

A handler is not told when a list is complete, what was deleted while a watch was down, or whether the
watch still works. All that can be read from the replies to kopf's own requests. kopf also ends the process
on a 404, an error in a watch, or JSON that is too deep, so those reach it in a form that it recovers from.
And it would hold a whole page of a list in memory, so the items go to the store as they arrive.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable
from typing import Any, cast

import aiohttp
import kopf

from trainwarden.api.base import Json
from trainwarden.api.names import Kind
from trainwarden.clients import deep_json
from trainwarden.clients.kube import Kube, api_error
from trainwarden.clients.list_reply import ListReply
from trainwarden.runtime.informer import LIST_TIMEOUT, WATCH_SECONDS, Watch
from trainwarden.runtime.pacing import Pacer
from trainwarden.runtime.store import Store, is_no_older

_LIST_AGAIN = b'{"type": "ERROR", "object": {"code": 410}}\n'
_SAFE_DEPTH = 500  # for every version of Python


class KopfWatch(Watch):
    """A watch that kopf runs."""

    def __init__(self, store: Store[Any], namespace: str) -> None:
        super().__init__(store, namespace)
        self._listed: set[str] = set()  # UIDs, in the pages so far
        self._list_version = ""

    def handle(self, event_type: str | None, body: Json) -> None:
        meta = body["metadata"]
        # An event may wait in kopf until after a newer list. If that list lacks its object, it is gone.
        if meta["uid"] in self._listed or not is_no_older(self._list_version, meta["resourceVersion"]):
            super().handle(event_type, body)

    async def read_page(self, page: ListReply, *, is_first: bool) -> None:
        if is_first:
            self._listed = set()
        async for body in page.items():
            self._listed.add(body["metadata"]["uid"])
            self.handle("ADDED", body)
        self._list_version = page.fields["metadata"]["resourceVersion"]
        self.succeeded()
        if not page.fields["metadata"].get("continue"):
            self.store.keep_only(self._listed, self.namespace, self._list_version)
            self.synced.set()


class KopfWatches:
    def __init__(self, kube: Kube, stores: Iterable[Store[Any]]) -> None:
        self._kube = kube
        self.watches = [KopfWatch(store, each) for store in stores for each in store.namespaces or [""]]

    def handle(self, kind: Kind, event: kopf.RawEvent) -> None:
        body = cast(Json, event["object"])
        namespace = body["metadata"].get("namespace", "")
        for watch in self.watches:
            if watch.store.kind == kind and watch.namespace in ("", namespace):
                watch.handle(event["type"], body)

    def session(self) -> aiohttp.ClientSession:
        return self._kube.session(middlewares=[self._send], response_class=_Response)

    async def _send(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        watch = next((each for each in self.watches if request.url.path.endswith(each.path)), None)
        is_watch = "watch" in request.url.query
        try:
            async with asyncio.timeout(WATCH_SECONDS if is_watch else LIST_TIMEOUT):
                response = await send(request)
                if watch and is_watch and response.status in (200, 410):
                    events = _Events(watch, response.content, must_list=response.status == 410)
                    response.status, response.content = 200, cast(aiohttp.StreamReader, events)
                elif response.status >= 300:
                    raise api_error(response.status, await response.read())
                elif watch:
                    page = ListReply(response.content.iter_any())
                    await watch.read_page(page, is_first="continue" not in request.url.query)
                    cast(_Response, response).empty_page = {"metadata": page.fields["metadata"]}
                return response
        except Exception as error:
            message = f"GET {request.url.path}: {str(error) or 'timed out'}"
            if not watch:  # API discovery, which kopf retries for a minute after a connection error
                raise aiohttp.ClientOSError(message) from error
            await watch.failed(error)
            # On this error kopf resumes a watch, and starts a list over: its `continue` may have expired.
            raise aiohttp.ClientPayloadError(message) from error


class _Response(aiohttp.ClientResponse):
    empty_page: Json | None = None  # in place of one whose items have gone to the store

    async def json(self, **_: Any) -> Any:
        return self.empty_page or deep_json.loads(await self.read())


class _Events:
    """The body of a watch, with only events that kopf can read."""

    def __init__(self, watch: Watch, content: aiohttp.StreamReader, *, must_list: bool) -> None:
        self._watch, self._content, self._must_list = watch, content, must_list

    def __getattr__(self, name: str) -> Any:
        return getattr(self._content, name)

    async def iter_chunked(self, size: int) -> AsyncIterator[bytes]:
        must_list, pacer = self._must_list, Pacer()
        try:
            async for line in self._watch.lines(self._content.iter_chunked(size)):
                async with pacer.step():
                    may_be_deep = line.count(b"{") + line.count(b"[") > _SAFE_DEPTH
                    event = deep_json.truncate(line) if may_be_deep else line
                    must_list = must_list or json.loads(event).get("type") in ("ERROR", None)
                if not must_list:
                    self._watch.succeeded()
                    yield event + b"\n"
        except Exception as error:
            await self._watch.failed(error)
        if must_list:
            yield _LIST_AGAIN
