"""Leader election on a Lease. Neither kopf's peering nor the client's elector rules out two leaders."""

import asyncio
import contextlib
import logging
import socket
import time
import uuid
from datetime import UTC, datetime

from trainwarden.api.base import Json
from trainwarden.api.names import LEASES
from trainwarden.clients.kube import ApiError, Kube, path_of

log = logging.getLogger(__name__)

LEASE_NAME = "trainwarden"
_LEASE_SECONDS = 15
# The leader stops acting this long after its last renewal began: well before anyone may take over.
_RENEW_DEADLINE = 10
_RENEW_SECONDS = 3
_POLL_SECONDS = 1
# Renewals that each take this long still leave no gap, and one on a dead connection leaves time for another.
_REQUEST_TIMEOUT = _RENEW_DEADLINE / 2


class LeadershipLost(Exception):
    pass


class LeaderElector:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube, self._namespace = kube, namespace
        self._path = path_of(LEASES, namespace, LEASE_NAME)
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._lease: Json = {}
        self._leads_until = 0.0
        self._may_have_acquired = False  # a write to take the Lease was sent, and not confirmed

    @property
    def leads(self) -> bool:
        return time.monotonic() < self._leads_until

    async def acquire(self) -> None:
        """Another holder's Lease expires by our own clock, counted from when we last saw it change."""
        unchanged_since = time.monotonic()
        while True:
            try:
                lease = await self._kube.get(LEASES, (self._namespace, LEASE_NAME)) or {}
                if lease != self._lease:
                    self._lease, unchanged_since = lease, time.monotonic()
                holder = lease.get("spec", {}).get("holderIdentity")
                if (
                    holder in (None, "", self._identity)
                    or time.monotonic() - unchanged_since > _LEASE_SECONDS
                ):
                    self._may_have_acquired = True
                    await self._write_lease()
                    self._may_have_acquired = False
                    log.info("leading as %s", self._identity)
                    return
            except ApiError as error:
                level = logging.DEBUG if error.status == 409 else logging.WARNING
                log.log(level, "cannot take the Lease: %s", error)
            await asyncio.sleep(_POLL_SECONDS)

    async def keep(self) -> None:
        """Renews the Lease for ever, or raises LeadershipLost."""
        pause, began = _RENEW_SECONDS, self._leads_until - _RENEW_DEADLINE
        while True:
            await asyncio.sleep(began + pause - time.monotonic())  # a slow renewal must not delay the next
            began = time.monotonic()
            if not self.leads:
                raise LeadershipLost(f"the Lease could not be renewed for {_RENEW_DEADLINE} s")
            try:
                if pause == _POLL_SECONDS:  # the failed renewal may have gone through
                    self._lease = await self._kube.request("GET", self._path, timeout=_REQUEST_TIMEOUT)
                if self._lease["spec"].get("holderIdentity") != self._identity:
                    raise LeadershipLost("another replica holds the Lease")
                await self._write_lease()
                pause = _RENEW_SECONDS
            except ApiError as error:
                log.warning("cannot renew the Lease: %s", error)
                pause = _POLL_SECONDS

    async def release(self) -> None:
        """Lets another replica take over at once. Call it only when all work has stopped."""
        if self.leads or self._may_have_acquired:
            with contextlib.suppress(ApiError):
                lease = await self._kube.request("GET", self._path, timeout=_REQUEST_TIMEOUT)
                if lease["spec"].get("holderIdentity") == self._identity:
                    await self._kube.request(
                        "PUT", self._path, {**lease, "spec": {}}, timeout=_REQUEST_TIMEOUT
                    )
        self._leads_until = 0

    async def _write_lease(self) -> None:
        began = time.monotonic()
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": _LEASE_SECONDS,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        # The Lease carries its resourceVersion, so of two replicas that write at once only one succeeds.
        method, path = ("PUT", self._path) if self._lease else ("POST", path_of(LEASES, self._namespace))
        body = {"metadata": {"name": LEASE_NAME}, **self._lease, "spec": spec}
        self._lease = await self._kube.request(method, path, body, timeout=_REQUEST_TIMEOUT)
        self._leads_until = began + _RENEW_DEADLINE
