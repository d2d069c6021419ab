"""Feeds the stores from kopf's lists and watch streams.

kopf's handlers are left out. They cost a millisecond for each object, and do not tell when a list is
complete, what was deleted while a watch was down, or whether a watch still works.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import aiohttp
import kopf
from kopf._cogs.clients import api, errors, fetching

from trainwarden.api.base import Json
from trainwarden.clients.kube import Kube
from trainwarden.runtime.metrics import WATCH_ERRORS
from trainwarden.runtime.store import Store

log = logging.getLogger(__name__)

# The server ends each watch after this long, which is how a quiet watch is told from a dead one.
_WATCH_SECONDS = 20
_WATCH_TIMEOUT = aiohttp.ClientTimeout(total=_WATCH_SECONDS + 5, sock_connect=5)
_RETRY_SECONDS = 1
_GONE = 410


class Watch:
    """One kind, in one namespace or in all."""

    def __init__(self, store: Store[Any], namespace: str, settings: kopf.OperatorSettings) -> None:
        kind = store.kind
        self.name = kind.plural + (f" in {namespace}" if namespace else "")
        self.listed = asyncio.Event()
        self.heard = time.monotonic()
        self._store, self._settings = store, settings
        self._namespace: Any = namespace or None
        self._resource = kopf.Resource(kind.group, kind.version, kind.plural, namespaced=kind.namespaced)
        self._version = ""  # where to resume; empty if it takes a new list

    async def run(self) -> None:
        complaint = ""
        while True:
            try:
                await (self._follow() if self._version else self._list())
                complaint = ""
            except (errors.APIError, aiohttp.ClientError, TimeoutError, ValueError) as error:
                WATCH_ERRORS.labels(self._store.kind.plural).inc()
                if isinstance(error, errors.APIError) and error.status == _GONE:
                    self._version = ""
                if complaint != (complaint := _describe(error)):
                    log.warning("cannot watch %s: %s", self.name, complaint)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _list(self) -> None:
        listed, version = set(), ""
        pages: Any = fetching.fetch_objs(
            settings=self._settings, resource=self._resource, namespace=self._namespace, logger=_QUIET
        )
        async for bodies, version in pages:  # noqa: B007
            bodies.reverse()
            while bodies:  # emptied, so that it is gone before the next page comes
                body = bodies.pop()
                listed.add(body["metadata"]["uid"])
                self._deliver("ADDED", body)
            self.heard = time.monotonic()
        self._store.keep_only(listed, self._namespace, version)
        self._version = version
        self.listed.set()

    async def _follow(self) -> None:
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(_WATCH_SECONDS),
            "labelSelector": self._store.labels,
            "fieldSelector": self._store.fields,
        }
        url = self._resource.get_url(namespace=self._namespace, params=query)
        began = time.monotonic()
        async for event in api.stream(url, settings=self._settings, timeout=_WATCH_TIMEOUT, logger=_QUIET):
            if event["type"] == "ERROR":  # mostly, that the version is too old
                self._version = ""
            elif self._version:
                self._deliver(event["type"], event["object"])
                self._version, self.heard = event["object"]["metadata"]["resourceVersion"], time.monotonic()
        if time.monotonic() - began > _WATCH_SECONDS / 2:
            self.heard = time.monotonic()
        else:
            await asyncio.sleep(_RETRY_SECONDS)  # something on the way cuts it short

    def _deliver(self, change: str, body: Json) -> None:
        meta = body["metadata"]
        try:
            if change == "DELETED":
                self._store.remove((meta.get("namespace", ""), meta["name"]), meta["uid"])
            elif change != "BOOKMARK":
                self._store.put(body)
        except Exception:
            log.exception("%s %s could not be read", self._store.kind.name, meta["name"])


class Watches:
    def __init__(self, kube: Kube, stores: Sequence[Store[Any]]) -> None:
        self._kube = kube
        self._logins = 0
        settings = _watch_settings(stores)
        self._watches = [
            Watch(store, namespace, settings) for store in stores for namespace in store.namespaces or [""]
        ]

    def __iter__(self) -> Iterator[Watch]:
        return iter(self._watches)

    async def run(self, on_stop: Callable[[], object]) -> None:
        """Until a signal. From `on_stop` on, the stores go stale."""

        async def watch_all() -> None:
            try:
                async with asyncio.TaskGroup() as group:
                    for watch in self._watches:
                        group.create_task(watch.run())
            finally:
                on_stop()

        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(self._log_in)
        # Without an identity, kopf looks up the user's name, and a container's user may have none.
        identity: Any = "trainwarden"
        await kopf.operator(
            registry=registry,
            settings=_process_settings(),
            clusterwide=True,
            identity=identity,
            _command=watch_all(),
        )

    async def synced(self) -> None:
        """Returns once every object that exists has been delivered."""
        for watch in self._watches:
            await watch.listed.wait()

    async def _log_in(self, **_: Any) -> kopf.ConnectionInfo:
        self._logins += 1
        if self._logins > 1:
            await asyncio.sleep(_RETRY_SECONDS)
        # kopf ends the process rather than reuse what was once refused, and a starting server refuses all.
        return kopf.ConnectionInfo(**await self._kube.credentials(), priority=self._logins)


# kopf would log each failed request as an error, once a second.
_QUIET = logging.Logger("requests", logging.CRITICAL)


def _describe(error: Exception) -> str:
    if isinstance(error, errors.APIError):
        return error.message or f"HTTP {error.status}"
    return str(error) or "timed out"


def _process_settings() -> kopf.OperatorSettings:
    """With kopf's own retries: it reads the list of APIs as it starts, and ends if that fails."""
    settings = kopf.OperatorSettings()
    settings.peering.standalone = True
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.networking.request_timeout = 30
    return settings


def _watch_settings(stores: Sequence[Store[Any]]) -> kopf.OperatorSettings:
    settings = _process_settings()
    settings.networking.error_backoffs = []  # a Watch retries by itself, for ever
    settings.watching.chunk_size = 100  # a page of pods takes 60 kB for each, once parsed
    for store in stores:
        resource = store.kind.group, store.kind.version, store.kind.plural
        if store.labels:
            settings.watching.label_selectors[resource] = store.labels
        if store.fields:
            settings.watching.field_selectors[resource] = store.fields
    return settings
