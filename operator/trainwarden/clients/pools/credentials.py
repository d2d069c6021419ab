"""Secrets and cloud tokens for providers, with their errors turned into answers."""

import ssl
from collections.abc import Awaitable, Callable, Mapping

from trainwarden.api.pool_replies import Cause, Refused, RetryAfter
from trainwarden.api.pools import SecretKey
from trainwarden.clients.identity import Cloud, Identity, IdentityError
from trainwarden.clients.pools.interface import Setback
from trainwarden.clients.pools.transport import Complaint, Reply, Server
from trainwarden.clients.secrets import SecretError, Secrets

_SCOPES: dict[Cloud, str] = {
    "Google": "https://www.googleapis.com/auth/cloud-platform",
    "Azure": "https://management.azure.com/.default",
}


async def obtain(credential: Awaitable[str]) -> str:
    try:
        return await credential
    except (SecretError, IdentityError) as error:
        if error.passing:
            raise Setback(RetryAfter(Cause.UNREACHABLE, str(error))) from None
        raise Setback(Refused(Cause.MISCONFIGURED, str(error))) from None


async def trust(secrets: Secrets, ca: SecretKey | None) -> ssl.SSLContext | bool:
    if ca is None:
        return True
    try:
        return ssl.create_default_context(cadata=await obtain(secrets.read(ca)))
    except (ssl.SSLError, TypeError, ValueError):
        message = f"Key {ca.key} of Secret {ca.name} holds no certificate. Store the CA's certificate as PEM."
        raise Setback(Refused(Cause.MISCONFIGURED, message)) from None


async def cloud_server(
    identity: Identity,
    cloud: Cloud,
    name: str,
    url: str,
    fixes: Mapping[Cause, str],
    complaint: Callable[[Reply], Complaint],
) -> Server:
    token = await obtain(identity.token(cloud, _SCOPES[cloud]))
    return Server(
        name,
        url,
        fixes,
        headers={"Authorization": f"Bearer {token}"},
        secrets=[token],
        complaint=complaint,
        on_unauthorized=lambda: identity.forget(cloud, _SCOPES[cloud]),
        use_proxy=True,
    )
