"""Posts Kubernetes Events, and retries those that fail. Losing one never fails a reconciliation."""

import asyncio
import logging
import time

from trainwarden.api.base import Json, format_time, printable
from trainwarden.api.meta import Meta
from trainwarden.api.names import EVENTS, Kind
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.decisions.reporting import Event

log = logging.getLogger(__name__)

_MAX_EVENT_MESSAGE = 1024
_MAX_RETRY_QUEUE = 1000
_RETRY_EVERY_SECONDS = 1
_RETRY_FOR_SECONDS = 300


class EventRecorder:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._retries: asyncio.Queue[tuple[Json, float]] = asyncio.Queue(_MAX_RETRY_QUEUE)

    async def post(self, kind: Kind, about: Meta, event: Event) -> None:
        """Tries once, and leaves any retry to `run`."""
        body = _body(kind, about, event, time.time_ns())
        log.info("%s %s: %s: %r", kind.name, "/".join(filter(None, about.key)), event.reason, body["message"])
        deadline = time.monotonic() + _RETRY_FOR_SECONDS
        if await self._create(body, deadline):
            return
        try:
            self._retries.put_nowait((body, deadline))
        except asyncio.QueueFull:
            log.warning("an Event was lost: %d others are waiting for a retry", _MAX_RETRY_QUEUE)

    async def run(self) -> None:
        """One at a time, so that retries add little to the load of a server that is struggling."""
        while True:
            body, deadline = await self._retries.get()
            while not await self._create(body, deadline):  # noqa: ASYNC110 (a retry, not a poll)
                await asyncio.sleep(_RETRY_EVERY_SECONDS)

    async def _create(self, body: Json, deadline: float) -> bool:
        """False if it should be tried again."""
        try:
            await self._kube.create(EVENTS, body)
        except ApiError as error:
            if error.status == 409:  # an earlier try went through, and only its reply was lost
                return True
            if error.retryable and time.monotonic() < deadline:
                return False
            log.warning("an Event was lost: %s", error)
        return True


def _body(kind: Kind, about: Meta, event: Event, now_ns: int) -> Json:
    now = format_time(now_ns / 1e9)
    return {
        "metadata": {
            "name": f"{about.name[:200].rstrip('.-')}.{now_ns:x}",
            "namespace": about.namespace or "default",
        },
        "involvedObject": {
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "namespace": about.namespace,
            "name": about.name,
            "uid": about.uid,
        },
        "type": "Warning" if event.warning else "Normal",
        "reason": event.reason,
        "message": printable(event.message, _MAX_EVENT_MESSAGE),
        "source": {"component": "trainwarden"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
