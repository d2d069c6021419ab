"""Queries through prometheus-api-client, which blocks, and so runs in threads of each server's own."""

import asyncio
import base64
import json
import re
import ssl
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import requests
import urllib3
from prometheus_api_client import PrometheusConnect
from requests.adapters import HTTPAdapter

from trainwarden.api.base import Json, printable
from trainwarden.api.monitor_spec import Prometheus
from trainwarden.clients.identity import Identity, IdentityError
from trainwarden.clients.redaction import redacted
from trainwarden.clients.secrets import SecretError, Secrets

CONCURRENT_QUERIES = 4
_MAX_REPLY = 128 * 2**20
_SCOPES = {
    "Google": "https://www.googleapis.com/auth/monitoring.read",
    "Azure": "https://prometheus.monitor.azure.com/.default",
}
_CHECK_URL = "Check prometheus.url: it is what comes before /api/v1/query."


class QueryError(Exception):
    """The message has the cause and the fix, holds no secret, and is the same for as long as the cause is."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class _Access:
    authorization: str = field(default="", repr=False)
    ca: str = ""
    secrets: Sequence[str] = field(default=(), repr=False)


class PrometheusClient:
    def __init__(self, settings: Prometheus, secrets: Secrets, identity: Identity) -> None:
        self._settings = settings
        self._secrets = secrets
        self._identity = identity
        self._threads = ThreadPoolExecutor(CONCURRENT_QUERIES, "prometheus")
        self._connection: tuple[_Access, PrometheusConnect] | None = None

    async def query(self, promql: str, *, samples: bool = False) -> list[Json]:
        """Series with a `value` each, or for a range (`samples`) with `values`."""
        connection = await self._connect()
        loop = asyncio.get_running_loop()
        try:
            result = await loop.run_in_executor(self._threads, connection.custom_query, promql)
        except QueryError as error:
            if error.reason == "Unauthorized" and (cloud := self._settings.identity):
                self._identity.forget(cloud, _SCOPES[cloud])
            raise
        key = "values" if samples else "value"
        if not all(isinstance(series, dict) and "metric" in series and key in series for series in result):
            raise QueryError("BadQuery", "The result is not a set of series. It must be an instant vector.")
        return list(result)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._connection:
            self._connection[1].close()

    async def _connect(self) -> PrometheusConnect:
        """Credentials are looked up each time, so that rotated ones take effect."""
        try:
            access = await self._access()
        except (SecretError, IdentityError) as error:
            raise QueryError("NoCredentials", str(error)) from None
        if not self._connection or self._connection[0] != access:
            self._connection = access, _connection(self._settings, access)
        return self._connection[1]

    async def _access(self) -> _Access:
        settings = self._settings
        ca = await self._secrets.read(settings.ca) if settings.ca else ""
        if login := settings.basic_auth:
            user, password = (
                await self._secrets.read(login.username),
                await self._secrets.read(login.password),
            )
            encoded = base64.b64encode(f"{user}:{password}".encode()).decode()
            return _Access(f"Basic {encoded}", ca, (encoded, password))
        if settings.token:
            token = await self._secrets.read_token(settings.token)
        elif settings.identity:
            token = await self._identity.token(settings.identity, _SCOPES[settings.identity])
        else:
            return _Access(ca=ca)
        return _Access(f"Bearer {token}", ca, (token,))


def _connection(settings: Prometheus, access: _Access) -> PrometheusConnect:
    url, session = settings.url.rstrip("/"), _CheckingSession(access.secrets)
    headers = {
        **settings.headers,
        **({"Authorization": access.authorization} if access.authorization else {}),
    }
    # No retries: the next round is one.
    connection = PrometheusConnect(
        url, headers, retry=urllib3.Retry(0, read=False), session=session, timeout=settings.timeout.seconds
    )
    if access.ca:
        session.mount(url, _PrivateTrust(access.ca))
    return connection


class _PrivateTrust(HTTPAdapter):
    """requests takes a CA only as a file, and the operator's file system is read-only."""

    def __init__(self, pem: str) -> None:
        try:
            self._context = ssl.create_default_context(cadata=pem)
        except (ssl.SSLError, TypeError, ValueError):
            raise QueryError(
                "NoCredentials", "prometheus.ca holds no certificate. Store it as PEM."
            ) from None
        super().__init__()

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, _ = super().build_connection_pool_key_attributes(request, verify, cert)
        return host, {"ssl_context": self._context, "cert_reqs": "CERT_REQUIRED"}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The original would add the public CAs to ours."""


class _Answer(requests.Response):
    def __init__(self, document: Json) -> None:
        super().__init__()
        self.status_code, self._document = 200, document

    def json(self, **_: Any) -> Json:
        return self._document


class _CheckingSession(requests.Session):
    """Sees each reply before the library does, which drops the flags of a partial one and bounds nothing."""

    def __init__(self, secrets: Sequence[str]) -> None:
        super().__init__()
        self._secrets = secrets
        self._extra_parameters: dict[str, str] = {}

    def request(self, *args: Any, **options: Any) -> requests.Response:
        deadline = time.monotonic() + options["timeout"]
        options.update(stream=True, allow_redirects=False, params=options["params"] | self._extra_parameters)
        try:
            with super().request(*args, **options) as response:
                content = _read(response, deadline)
        except (OSError, urllib3.exceptions.HTTPError, ValueError) as error:
            raise _no_reply(error, options["timeout"]) from None
        if "X-Server-Hostname" in response.headers:
            # VictoriaMetrics otherwise hides the newest 30 s. Other servers may refuse a strange parameter.
            self._extra_parameters = {"nocache": "1"}
        try:
            document = json.loads(content)
        except ValueError:
            document = None
        return _Answer(self._checked(response.status_code, document if isinstance(document, dict) else {}))

    def _checked(self, status: int, document: Json) -> Json:
        if status in (401, 403):
            fix = "Check prometheus.token, basicAuth or identity, and any tenant header."
            raise QueryError("Unauthorized", f"Prometheus refused the login (HTTP {status}). {fix}")
        said = self._quote(document.get("error", ""))
        if status in (400, 422) and said:
            raise QueryError("BadQuery", f"Prometheus rejected the query: {said}. Correct the PromQL.")
        if status == 429 or status >= 500:
            problem = f"Prometheus failed (HTTP {status}{said and ': '}{said})."
            raise QueryError("ServerError", f"{problem} Check its health and its limits.")
        data = document.get("data")
        if status != 200 or not isinstance(data, dict) or not isinstance(data.get("result"), list):
            raise QueryError(
                "NotPrometheus", f"The reply (HTTP {status}) is not the query API's. {_CHECK_URL}"
            )
        # Remarks on the PromQL come by the same way as word of a store that did not answer.
        warnings = [text for text in document.get("warnings") or () if not str(text).startswith("PromQL ")]
        if warnings or document.get("isPartial") or document.get("status") != "success":
            detail = f" ({self._quote(warnings[0])})" if warnings else ""
            raise QueryError(
                "PartialData", f"The reply is flagged as partial{detail}. Check the server's stores."
            )
        return document

    def _quote(self, text: object) -> str:
        quoted = redacted(str(text), self._secrets)
        # A server's own times and ranges would make every round's message a new one.
        quoted = re.sub(r"\b\d{10,13}\b|(?<=\[)\d+s(?=[]:])", "...", quoted)
        return printable(" ".join(quoted.split()), 300).removesuffix(".")


def _read(response: requests.Response, deadline: float) -> bytes:
    """The library's timeout is for each read, which a server that trickles never runs into."""
    content = bytearray()
    while chunk := response.raw.read1(2**18, decode_content=True):
        content += chunk
        if time.monotonic() > deadline:
            raise TimeoutError
        if len(content) > _MAX_REPLY:
            raise QueryError("ReplyTooLarge", "A reply is over 128 MiB. Narrow it with prometheus.matchers.")
    return bytes(content)


def _no_reply(error: Exception, timeout: float) -> QueryError:
    """The errors' own texts hold object addresses, and can hold headers, so they are not quoted."""
    if isinstance(error, requests.exceptions.SSLError):
        fix = (
            "Set prometheus.ca if its certificate is from a private CA, and check the URL's scheme and host."
        )
        return QueryError("TLSFailed", f"No trusted TLS connection to Prometheus could be made. {fix}")
    if isinstance(error, requests.Timeout | TimeoutError | urllib3.exceptions.TimeoutError):
        fix = "Check its load and the network policy, or raise prometheus.timeout."
        return QueryError("TimedOut", f"Prometheus did not answer within {timeout:g}s. {fix}")
    cause = "its host name is not known" if "NameResolutionError" in repr(error) else "the connection failed"
    return QueryError(
        "Unreachable", f"Prometheus cannot be reached: {cause}. Check that it runs. {_CHECK_URL}"
    )
