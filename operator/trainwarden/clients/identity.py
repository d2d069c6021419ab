"""Bearer tokens by workload identity. Each cloud's library is optional, and imported on first use."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC
from typing import Literal

from trainwarden.api.base import printable
from trainwarden.clients.extras import missing_extra
from trainwarden.clients.secrets import CredentialError
from trainwarden.clients.tls import requests_session

Cloud = Literal["Google", "Azure"]

_TIMEOUT = 20.0
_RENEW_BEFORE = 180.0  # GKE's metadata server hands out the same token until shortly before it expires
_MIN_SECONDS_LEFT = 20.0
_EXTRAS: dict[Cloud, str] = {"Google": "gke", "Azure": "aks"}
_AZURE_VARIABLES = ("AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_FEDERATED_TOKEN_FILE")


@dataclass(frozen=True, slots=True)
class Token:
    value: str = field(repr=False)
    expires: float  # seconds since the epoch


Source = Callable[[str], Token]  # from a scope; it may block


class Identity:
    def __init__(
        self,
        sources: Mapping[Cloud, Source] | None = None,
        clock: Callable[[], float] = time.time,
        timeout: float = _TIMEOUT,
    ) -> None:
        self._sources: Mapping[Cloud, Source] = (
            {"Google": _google_token, "Azure": _azure_token} if sources is None else sources
        )
        self._clock = clock
        self._timeout = timeout
        self._tokens: dict[tuple[Cloud, str], Token] = {}
        self._locks: defaultdict[tuple[Cloud, str], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def token(self, cloud: Cloud, scope: str) -> str:
        key = cloud, scope
        async with self._locks[key]:
            if self._seconds_left(key) < _RENEW_BEFORE:
                try:
                    self._tokens[key] = await self._fetch(cloud, scope)
                except CredentialError:
                    if self._seconds_left(key) < _MIN_SECONDS_LEFT:
                        raise
            return self._tokens[key].value

    def forget(self, cloud: Cloud, scope: str) -> None:
        """For a token that a server has rejected."""
        self._tokens.pop((cloud, scope), None)

    def _seconds_left(self, key: tuple[Cloud, str]) -> float:
        return self._tokens[key].expires - self._clock() if key in self._tokens else 0

    async def _fetch(self, cloud: Cloud, scope: str) -> Token:
        try:
            async with asyncio.timeout(self._timeout):
                return await asyncio.to_thread(self._sources[cloud], scope)
        except ImportError:
            raise CredentialError(missing_extra(f"Workload identity for {cloud}", _EXTRAS[cloud])) from None
        except TimeoutError:
            raise CredentialError(
                f"{cloud} gave no token within {self._timeout:g} s. "
                "Check that network policy lets the operator reach its identity service.",
                retryable=True,
            ) from None


def _google_token(scope: str) -> Token:
    from google.auth import compute_engine, exceptions
    from google.auth.transport.requests import Request

    credentials = compute_engine.Credentials(scopes=[scope])
    try:
        credentials.refresh(Request())
    except (exceptions.GoogleAuthError, KeyError, TypeError) as error:
        raise CredentialError(
            f"Google's metadata server gave no token: {printable(str(error), 400)} "
            "The operator must run on GKE with Workload Identity Federation enabled.",
            retryable=True,
        ) from None
    expires = credentials.expiry.replace(tzinfo=UTC).timestamp() if credentials.expiry else 0
    return Token(str(credentials.token), expires)


def _azure_token(scope: str) -> Token:
    from azure.core.exceptions import AzureError
    from azure.core.pipeline.transport import RequestsTransport
    from azure.identity import WorkloadIdentityCredential

    if missing := [name for name in _AZURE_VARIABLES if not os.environ.get(name)]:
        raise CredentialError(
            f"Azure workload identity is not set up: the operator's pod lacks {', '.join(missing)}. "
            "Annotate its service account with azure.workload.identity/client-id, "
            'and label the pod azure.workload.identity/use: "true".'
        )

    transport = RequestsTransport(session=requests_session(), connection_timeout=5, read_timeout=10)
    try:
        with WorkloadIdentityCredential(transport=transport, retry_total=0) as credential:
            token = credential.get_token(scope)
    except (AzureError, OSError, ValueError) as error:
        raise CredentialError(
            f"Microsoft Entra gave no token: {printable(str(error), 400)} "
            "Check that the identity has a federated credential for the operator's service account.",
            retryable=True,
        ) from None
    return Token(token.token, token.expires_on)
