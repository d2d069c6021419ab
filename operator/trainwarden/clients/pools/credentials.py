"""Secrets and cloud tokens for providers, with their errors turned into answers."""

import ssl
from collections.abc import Awaitable, Callable, Mapping

from trainwarden.api.pools import SecretKey
from trainwarden.clients.identity import Cloud, Identity, IdentityError
from trainwarden.clients.pools.interface import ProviderError
from trainwarden.clients.pools.transport import Endpoint, Reply, ServerError
from trainwarden.clients.secrets import SecretError, Secrets
from trainwarden.model.pool_replies import PoolCause, Refused, RetryAfter

_SCOPES: dict[Cloud, str] = {
    "Google": "https://www.googleapis.com/auth/cloud-platform",
    "Azure": "https://management.azure.com/.default",
}


async def obtain(credential: Awaitable[str]) -> str:
    try:
        return await credential
    except (SecretError, IdentityError) as error:
        if error.passing:
            raise ProviderError(RetryAfter(PoolCause.UNREACHABLE, str(error))) from None
        raise ProviderError(Refused(PoolCause.MISCONFIGURED, str(error))) from None


async def trust(secrets: Secrets, ca: SecretKey | None) -> ssl.SSLContext | bool:
    if ca is None:
        return True
    try:
        return ssl.create_default_context(cadata=await obtain(secrets.read(ca)))
    except (ssl.SSLError, TypeError, ValueError):
        message = f"Key {ca.key} of Secret {ca.name} holds no certificate. Store the CA's certificate as PEM."
        raise ProviderError(Refused(PoolCause.MISCONFIGURED, message)) from None


async def cloud_server(
    identity: Identity,
    cloud: Cloud,
    name: str,
    url: str,
    fixes: Mapping[PoolCause, str],
    complaint: Callable[[Reply], ServerError],
) -> Endpoint:
    token = await obtain(identity.token(cloud, _SCOPES[cloud]))
    return Endpoint(
        name,
        url,
        fixes,
        headers={"Authorization": f"Bearer {token}"},
        secrets=[token],
        complaint=complaint,
        on_unauthorized=lambda: identity.forget(cloud, _SCOPES[cloud]),
        use_proxy=True,
    )
