"""Machines that an HTTP endpoint of the user's powers off and on."""

import base64
import hmac
import json
import time
from collections.abc import Sequence
from urllib.parse import urlsplit

from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.api.pools import SecretKey, Webhook
from trainwarden.clients.pools.credentials import tls_context
from trainwarden.clients.pools.interface import Machine, PoolClient, PoolRequest, ProviderError, misconfigured
from trainwarden.clients.pools.transport import Endpoint
from trainwarden.clients.secrets import Secrets
from trainwarden.model.cluster import Node
from trainwarden.model.pool_replies import Done, Inventory, Outcome

_FIXES = {
    PoolCause.PERMISSION: "Check that `pool.webhook.token` or `signingKey` holds what it expects.",
    PoolCause.MISCONFIGURED: "Check `pool.webhook.url`.",
    PoolCause.UNREACHABLE: "Check that it runs, and that `pool.webhook.url` is right.",
    PoolCause.FAILED: "See the webhook's own log.",
}


class WebhookPool(PoolClient):
    def __init__(self, settings: Webhook, monitor: str, secrets: Secrets) -> None:
        self._settings = settings
        self._monitor = monitor
        self._secrets = secrets

    async def _inspect(self, nodes: Sequence[Node]) -> Inventory:
        await self._connect()  # so that a missing Secret shows before a node is drained
        return Inventory(len(nodes))

    async def _remove(self, machine: Machine, request: PoolRequest) -> Outcome:
        return await self._post("PowerOff", machine, request)

    async def _power_on(self, machine: Machine, request: PoolRequest) -> Outcome:
        return await self._post("PowerOn", machine, request)

    async def _post(self, action: str, machine: Machine, request: PoolRequest) -> Outcome:
        server, key = await self._connect()
        payload = {
            "action": action,
            "node": machine.node,
            "providerID": machine.provider_id,
            "monitor": self._monitor,
            "requestID": request.id,
        }
        body = json.dumps(payload).encode()
        signature = sign(key, request.id, int(time.time()), body) if key else {}
        response = await server.write("POST", "", body, signature)
        if response.ok:
            return Done()
        problem = server.problem_from(response)
        if problem.cause != PoolCause.FAILED:
            raise ProviderError(problem)  # not processed, so an earlier try may still be running
        return problem

    async def _connect(self) -> tuple[Endpoint, bytes]:
        settings = self._settings
        token = await self._secrets.read_token(settings.token) if settings.token else ""
        key = await self._secrets.read(settings.signing_key) if settings.signing_key else ""
        try:
            url = urlsplit(settings.url)
        except ValueError:
            raise misconfigured("`pool.webhook.url` is not a valid URL.") from None
        server = Endpoint(
            f"The webhook at {url.netloc}",
            settings.url,
            _FIXES,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            # Some services make the URL itself the credential.
            secrets=[token, key, url.query, *(part for part in url.path.split("/") if len(part) >= 10)],
            tls=await tls_context(self._secrets, settings.ca),
        )
        return server, _key_bytes(key, settings.signing_key) if settings.signing_key else b""


def sign(key: bytes, message_id: str, timestamp: int, body: bytes) -> dict[str, str]:
    """The headers of Standard Webhooks, which has verifiers in most languages."""
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
    }


def _key_bytes(text: str, source: SecretKey) -> bytes:
    if not text.startswith("whsec_"):
        return text.encode()
    try:
        key = base64.b64decode(text.removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if not key:
        message = f"Key {source.key} of Secret {source.name} starts with whsec_, so the rest must be base64."
        raise misconfigured(message)
    return key
