"""The CAs and cloud tokens that providers connect with."""

import ssl
from collections.abc import Callable, Mapping
from functools import lru_cache

from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.api.pools import SecretKey
from trainwarden.clients.http import HttpResponse
from trainwarden.clients.identity import Cloud, Identity
from trainwarden.clients.pools.interface import misconfigured
from trainwarden.clients.pools.transport import Endpoint, ServerError
from trainwarden.clients.secrets import Secrets
from trainwarden.clients.tls import client_context

_SCOPES: dict[Cloud, str] = {
    "Google": "https://www.googleapis.com/auth/cloud-platform",
    "Azure": "https://management.azure.com/.default",
}
_GRANT = "Grant the operator's workload identity the permissions in docs/pool-providers.md."
_cached_context = lru_cache(maxsize=16)(client_context)  # loading the system's CAs blocks for milliseconds


async def tls_context(secrets: Secrets, ca: SecretKey | None) -> ssl.SSLContext:
    if ca is None:
        return _cached_context(None)
    try:
        return _cached_context(await secrets.read(ca))
    except ValueError:
        message = f"Key {ca.key} of Secret {ca.name} holds no certificate. Store the CA's certificate as PEM."
        raise misconfigured(message) from None


async def cloud_endpoint(
    identity: Identity,
    cloud: Cloud,
    name: str,
    url: str,
    fixes: Mapping[PoolCause, str],
    parse_error: Callable[[HttpResponse], ServerError],
) -> Endpoint:
    token = await identity.token(cloud, _SCOPES[cloud])
    return Endpoint(
        name,
        url,
        {PoolCause.PERMISSION: _GRANT, **fixes},
        _cached_context(None),
        headers={"Authorization": f"Bearer {token}"},
        secrets=[token],
        parse_error=parse_error,
        on_unauthorized=lambda: identity.forget(cloud, _SCOPES[cloud]),
        use_proxy=True,
    )
