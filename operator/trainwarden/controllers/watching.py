"""Feeds the stores from kopf's watches, and makes up for what a watch can miss."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

import kopf

from trainwarden.clients.kube import ApiError, Kube
from trainwarden.controllers.store import Store

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 120
_RELIST_SECONDS = 5


class _NoDiffBase(kopf.DiffBaseStorage):
    """Spares kopf a copy and a diff of every object, which only its change handlers would need."""

    def build(self, **_: Any) -> Any:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


class Watches:
    def __init__(self, kube: Kube, stores: Sequence[Store[Any]]) -> None:
        self._kube, self._stores = kube, stores
        # UIDs delivered so far, also those that no store keeps; None once all is in.
        self._delivered: set[str] | None = set()

    async def run(self, on_stop: Callable[[], object]) -> None:
        """Until a signal, or until kopf gives up. From `on_stop` on, the stores go stale."""

        async def clean_up(**_: Any) -> None:
            on_stop()

        registry, settings = kopf.OperatorRegistry(), _settings()
        kopf.on.login(registry=registry)(self._log_in)
        kopf.on.cleanup(registry=registry)(clean_up)
        for store in self._stores:
            self._register(store, registry, settings)
        # Without an identity, kopf looks up the user's name, and a container's user may have none.
        identity: Any = "trainwarden"
        await kopf.operator(registry=registry, settings=settings, clusterwide=True, identity=identity)

    async def _log_in(self, **_: Any) -> kopf.ConnectionInfo:
        return kopf.ConnectionInfo(**await self._kube.credentials())

    def _register(
        self, store: Store[Any], registry: kopf.OperatorRegistry, settings: kopf.OperatorSettings
    ) -> None:
        resource = store.kind.group, store.kind.version, store.kind.plural

        async def deliver(event: kopf.RawEvent, **_: Any) -> None:
            body: Any = event["object"]
            meta = body["metadata"]
            if self._delivered is not None:
                self._delivered.add(meta["uid"])
            if event["type"] == "DELETED":
                store.remove((meta.get("namespace", ""), meta["name"]), meta["uid"])
            else:
                store.put(body)

        kopf.on.event(*resource, id=f"cache-{store.kind.plural}", registry=registry)(deliver)
        if store.labels:
            settings.watching.label_selectors[resource] = store.labels
        if store.fields:
            settings.watching.field_selectors[resource] = store.fields

    async def synced(self) -> None:
        """Returns once every object that exists has been delivered. kopf has no signal for that."""
        assert self._delivered is not None
        for store in self._stores:
            missing, listed = await self._uids(store), time.monotonic()
            while missing := missing - self._delivered:
                await asyncio.sleep(0.05)
                if time.monotonic() - listed > _RELIST_SECONDS:
                    missing, listed = missing & await self._uids(store), time.monotonic()
        self._delivered = None

    async def sweep(self) -> None:
        """When a watch has to list again, kopf does not say what was deleted in between."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for store in self._stores:
                if cached := [record.meta for record in store]:
                    existing = await self._uids(store)
                    for meta in cached:
                        if meta.uid not in existing:
                            store.remove(meta.key, meta.uid)

    async def _uids(self, store: Store[Any]) -> set[str]:
        while True:
            try:
                items = self._kube.list(
                    store.kind, labels=store.labels, fields=store.fields, metadata_only=True
                )
                return {item["metadata"]["uid"] async for item in items}
            except ApiError as error:
                log.warning("cannot list %s: %s", store.kind.plural, error)
                await asyncio.sleep(_RELIST_SECONDS)


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.peering.standalone = True
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffBase()
    settings.queueing.idle_timeout = 0.1
    settings.networking.request_timeout = 30
    settings.watching.chunk_size = 250
    # A connection that dies silently is noticed only when the watch is due to end.
    settings.watching.server_timeout = 20
    settings.watching.client_timeout = 25
    settings.watching.connect_timeout = 5
    return settings
