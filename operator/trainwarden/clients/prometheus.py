"""Queries through prometheus-api-client, which blocks, and so runs in threads of each server's own."""

import asyncio
import base64
import mmap
import re
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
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
_MAX_SERIES = 4 * 2**20
_LARGE_REPLY = 16 * 2**20
_ONE_LARGE_REPLY = threading.Lock()  # in memory at a time, over all servers
_SCOPES = {
    "Google": "https://www.googleapis.com/auth/monitoring.read",
    "Azure": "https://prometheus.monitor.azure.com/.default",
}
_CHECK_URL = "Check prometheus.url: it is what comes before /api/v1/query."

T = TypeVar("T")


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
        self._adapter: tuple[str, HTTPAdapter] | None = None  # and the CA that it trusts
        self._parameters: dict[str, str] = {}

    async def query(
        self, promql: str, take: Callable[[Iterable[Json]], T], *, samples: bool = False, max_age: int = 0
    ) -> T:
        """`take` gets series with a `value` each, or for a range (`samples`) with `values`.

        It runs in another thread. With `max_age`, no sample stands for longer than that many seconds.
        """
        access, adapter = await self._connect()
        parameters = self._parameters | ({"lookback_delta": f"{max_age}s"} if max_age else {})

        def ask() -> T:
            with ExitStack() as held:
                session = _CheckingSession(access.secrets, held)
                result = _connection(self._settings, access, session, adapter).custom_query(
                    promql, parameters
                )
                if session.is_victoria_metrics:
                    # It otherwise hides the newest 30 s. Other servers may refuse a strange parameter.
                    self._parameters = {"nocache": "1"}
                return take(_series(result, "values" if samples else "value"))

        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, ask)
        except QueryError as error:
            if error.reason == "Unauthorized" and (cloud := self._settings.identity):
                self._identity.forget(cloud, _SCOPES[cloud])
            raise

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._adapter:
            self._adapter[1].close()

    async def _connect(self) -> tuple[_Access, HTTPAdapter]:
        """Credentials are looked up each time, so that rotated ones take effect."""
        try:
            access = await self._access()
        except (SecretError, IdentityError) as error:
            raise QueryError("NoCredentials", str(error)) from None
        if not self._adapter or self._adapter[0] != access.ca:
            self._adapter = access.ca, _PrivateTrust(access.ca) if access.ca else HTTPAdapter()
        return access, self._adapter[1]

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


def _connection(
    settings: Prometheus, access: _Access, session: requests.Session, adapter: HTTPAdapter
) -> PrometheusConnect:
    url = settings.url.rstrip("/")
    headers = {
        **settings.headers,
        **({"Authorization": access.authorization} if access.authorization else {}),
    }
    connection = PrometheusConnect(url, headers, session=session, timeout=settings.timeout.seconds)
    session.mount(url, adapter)  # it keeps the connections, and does not retry: the next round does
    return connection


def _series(result: Iterable[msgspec.Raw], key: str) -> Iterator[Json]:
    """One at a time: decoded all at once, a reply takes eight times its size."""
    for text in result:
        if len(text) > _MAX_SERIES:
            raise QueryError("ReplyTooLarge", "One series of a reply is over 4 MiB. Scrape less often.")
        series = msgspec.json.decode(text)
        if not (isinstance(series, dict) and "metric" in series and key in series):
            raise QueryError("BadQuery", "The result is not a set of series. It must be an instant vector.")
        yield series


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


class _Data(msgspec.Struct):
    result: list[msgspec.Raw] | None = None


class _Document(msgspec.Struct, rename="camel"):
    status: object = None
    data: _Data | None = None
    error: object = ""
    warnings: list[object] | None = None
    is_partial: object = False


class _Answer(requests.Response):
    def __init__(self, result: list[msgspec.Raw]) -> None:
        super().__init__()
        self.status_code, self._result = 200, result

    def json(self, **_: Any) -> Json:
        return {"data": {"result": self._result}}


class _CheckingSession(requests.Session):
    """Sees each reply before the library does, which drops the flags of a partial one and bounds nothing."""

    def __init__(self, secrets: Sequence[str], held: ExitStack) -> None:
        """`held` is closed when the reply is no longer needed."""
        super().__init__()
        self.is_victoria_metrics = False
        self._secrets = secrets
        self._held = held

    def request(self, *args: Any, **options: Any) -> requests.Response:
        deadline = time.monotonic() + options["timeout"]
        options.update(stream=True, allow_redirects=False)
        try:
            with super().request(*args, **options) as response:
                content = _read(response, deadline, self._held)
        except (OSError, urllib3.exceptions.HTTPError, ValueError) as error:
            raise _no_reply(error, options["timeout"]) from None
        self.is_victoria_metrics = "X-Server-Hostname" in response.headers
        try:
            document = msgspec.json.decode(content, type=_Document)
        except msgspec.DecodeError:
            document = _Document()
        return _Answer(self._result(response.status_code, document))

    def _result(self, status: int, document: _Document) -> list[msgspec.Raw]:
        if status in (401, 403):
            fix = "Check prometheus.token, basicAuth or identity, and any tenant header."
            raise QueryError("Unauthorized", f"Prometheus refused the login (HTTP {status}). {fix}")
        said = self._quote(document.error)
        if status in (400, 422) and said:
            raise QueryError("BadQuery", f"Prometheus rejected the query: {said}. Correct the PromQL.")
        if status == 429 or status >= 500:
            problem = f"Prometheus failed (HTTP {status}{said and ': '}{said})."
            raise QueryError("ServerError", f"{problem} Check its health and its limits.")
        if status != 200 or not document.data or document.data.result is None:
            raise QueryError(
                "NotPrometheus", f"The reply (HTTP {status}) is not the query API's. {_CHECK_URL}"
            )
        # Remarks on the PromQL come by the same way as word of a store that did not answer.
        warnings = [text for text in document.warnings or () if not str(text).startswith("PromQL ")]
        if warnings or document.is_partial or document.status != "success":
            detail = f" ({self._quote(warnings[0])})" if warnings else ""
            raise QueryError(
                "PartialData", f"The reply is flagged as partial{detail}. Check the server's stores."
            )
        return document.data.result

    def _quote(self, text: object) -> str:
        quoted = redacted(str(text), self._secrets)
        # A server's own times and ranges would make every round's message a new one.
        quoted = re.sub(r"\b\d{10,13}\b|(?<=\[)\d+s(?=[]:])", "...", quoted)
        return printable(" ".join(quoted.split()), 300).removesuffix(".")


def _read(response: requests.Response, deadline: float, held: ExitStack) -> memoryview:
    """The library's timeout is for each read, which a server that trickles never runs into."""
    # The kernel takes these pages back at once. malloc would keep each thread's largest reply for good.
    content = mmap.mmap(-1, _MAX_REPLY, mmap.MAP_PRIVATE)
    while chunk := response.raw.read1(2**18, decode_content=True):
        if (size := content.tell() + len(chunk)) > _MAX_REPLY:
            raise QueryError("ReplyTooLarge", "A reply is over 128 MiB. Narrow it with prometheus.matchers.")
        if content.tell() <= _LARGE_REPLY < size:
            if not _ONE_LARGE_REPLY.acquire(timeout=max(0, deadline - time.monotonic())):
                raise TimeoutError
            held.callback(_ONE_LARGE_REPLY.release)
        content.write(chunk)
        if time.monotonic() > deadline:
            raise TimeoutError
    return memoryview(content)[: content.tell()]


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
