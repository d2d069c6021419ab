"""Queries Prometheus through prometheus-api-client. It blocks, so each server has its own threads."""

import asyncio
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
import requests
import urllib3
from prometheus_api_client import PrometheusConnect
from prometheus_api_client.exceptions import PrometheusApiClientException

from trainwarden.api.base import Json, printable
from trainwarden.api.monitor_reasons import MetricsReason
from trainwarden.api.monitor_spec import Prometheus
from trainwarden.clients.http import basic_credentials
from trainwarden.clients.identity import Identity
from trainwarden.clients.prometheus_response import PrometheusResponse, ResponseTooLarge
from trainwarden.clients.secrets import CredentialError, Secrets, redacted
from trainwarden.clients.tls import TlsAdapter

CONCURRENT_QUERIES = 4
_MAX_SERIES_BYTES = 4 * 2**20
_SCOPES = {
    "Google": "https://www.googleapis.com/auth/monitoring.read",
    "Azure": "https://prometheus.monitor.azure.com/.default",
}
_CHECK_URL = "Check prometheus.url: it is what comes before /api/v1/query."

T = TypeVar("T")


class QueryError(Exception):
    """The message has the cause and the fix, holds no secret, and is the same for as long as the cause is."""

    def __init__(self, reason: MetricsReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class _Credentials:
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: Sequence[str] = field(default=(), repr=False)


class PrometheusClient:
    def __init__(self, settings: Prometheus, secrets: Secrets, identity: Identity) -> None:
        self._settings = settings
        self._secrets = secrets
        self._identity = identity
        self._threads = ThreadPoolExecutor(CONCURRENT_QUERIES, "prometheus")
        self._adapter = TlsAdapter()  # it keeps the connections, and does not retry: the next round does
        self._parameters: dict[str, str] = {}

    async def query(
        self, promql: str, take: Callable[[Iterable[Json]], T], *, samples: bool = False, max_age: int = 0
    ) -> T:
        """`take` gets series with a `value` each, or for a range (`samples`) with `values`.

        It runs in another thread. With `max_age`, no sample counts for longer than that many seconds.
        """
        try:  # for each query, so that rotated Secrets take effect
            await self._load_ca()
            credentials = await self._credentials()
        except CredentialError as error:
            raise QueryError(MetricsReason.NO_CREDENTIALS, str(error)) from None
        parameters = self._parameters | ({"lookback_delta": f"{max_age}s"} if max_age else {})

        def run() -> T:
            with ExitStack() as cleanup:
                result = self._send(promql, parameters, credentials, cleanup)
                return take(_series(result, "values" if samples else "value"))

        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, run)
        except QueryError as error:
            if error.reason == MetricsReason.UNAUTHORIZED and (cloud := self._settings.identity):
                self._identity.forget(cloud, _SCOPES[cloud])
            raise

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._adapter.close()

    def _send(
        self, promql: str, parameters: Mapping[str, str], credentials: _Credentials, cleanup: ExitStack
    ) -> list[msgspec.Raw]:
        url, timeout = self._settings.url.rstrip("/"), self._settings.timeout.seconds
        response = PrometheusResponse(timeout, cleanup)
        session = requests.Session()
        session.stream = True
        session.hooks["response"].append(response.take_over)
        headers = {**self._settings.headers, **credentials.headers}
        try:
            prometheus = PrometheusConnect(url, headers, session=session, timeout=timeout)
            session.mount(url, self._adapter)  # in place of the one that the library has just mounted
            try:
                result: list[msgspec.Raw] = prometheus.custom_query(promql, parameters)
            except (PrometheusApiClientException, KeyError, TypeError):  # the last two: it has no result
                raise _response_error(response, credentials) from None
        except ResponseTooLarge:
            message = "A reply is over 128 MiB. Narrow it with prometheus.matchers."
            raise QueryError(MetricsReason.REPLY_TOO_LARGE, message) from None
        except (OSError, urllib3.exceptions.HTTPError, ValueError) as error:
            raise _connection_error(error, timeout) from None
        _require_complete(response, credentials)
        if "X-Server-Hostname" in response.headers:
            # VictoriaMetrics otherwise hides the newest 30 s. Other servers may refuse the parameter.
            self._parameters = {"nocache": "1"}
        return result

    async def _load_ca(self) -> None:
        ca = await self._secrets.read(self._settings.ca) if self._settings.ca else None
        if ca != self._adapter.ca:
            try:
                self._adapter = TlsAdapter(ca)
            except ValueError:
                raise CredentialError("prometheus.ca holds no certificate. Store it as PEM.") from None

    async def _credentials(self) -> _Credentials:
        settings = self._settings
        if login := settings.basic_auth:
            username = await self._secrets.read(login.username)
            password = await self._secrets.read(login.password)
            encoded = basic_credentials(username, password)
            return _Credentials({"Authorization": f"Basic {encoded}"}, (encoded, password))
        if settings.token:
            token = await self._secrets.read_token(settings.token)
        elif settings.identity:
            token = await self._identity.token(settings.identity, _SCOPES[settings.identity])
        else:
            return _Credentials()
        return _Credentials({"Authorization": f"Bearer {token}"}, (token,))


def _series(result: Iterable[msgspec.Raw], key: str) -> Iterator[Json]:
    """Decodes one at a time, to keep memory low."""
    for text in result:
        if len(text) > _MAX_SERIES_BYTES:
            raise QueryError(
                MetricsReason.REPLY_TOO_LARGE, "One series of a reply is over 4 MiB. Scrape less often."
            )
        series = msgspec.json.decode(text)
        if not (isinstance(series, dict) and "metric" in series and key in series):
            raise QueryError(
                MetricsReason.BAD_QUERY, "The result is not a set of series. It must be an instant vector."
            )
        yield series


def _require_complete(response: PrometheusResponse, credentials: _Credentials) -> None:
    """prometheus-api-client ignores the flags of a partial response."""
    document = response.json()
    # The warnings hold both remarks on the PromQL and stores that did not answer.
    warnings = [text for text in document.get("warnings") or () if not str(text).startswith("PromQL ")]
    if warnings or document.get("isPartial") or document.get("status") != "success":
        detail = f" ({_sanitize(warnings[0], credentials)})" if warnings else ""
        message = f"The reply is flagged as partial{detail}. Check the server's stores."
        raise QueryError(MetricsReason.PARTIAL_DATA, message)


def _response_error(response: PrometheusResponse, credentials: _Credentials) -> QueryError:
    status, detail = response.status_code, _sanitize(response.json().get("error", ""), credentials)
    if status in (401, 403):
        fix = "Check prometheus.token, basicAuth or identity, and any tenant header."
        return QueryError(MetricsReason.UNAUTHORIZED, f"Prometheus refused the login (HTTP {status}). {fix}")
    if status in (400, 422) and detail:
        return QueryError(
            MetricsReason.BAD_QUERY, f"Prometheus rejected the query: {detail}. Correct the PromQL."
        )
    if status == 429 or status >= 500:
        problem = f"Prometheus failed (HTTP {status}{detail and ': '}{detail})."
        return QueryError(MetricsReason.SERVER_ERROR, f"{problem} Check its health and its limits.")
    return QueryError(
        MetricsReason.NOT_PROMETHEUS, f"The reply (HTTP {status}) is not the query API's. {_CHECK_URL}"
    )


def _sanitize(text: object, credentials: _Credentials) -> str:
    safe = redacted(str(text), credentials.secrets)
    # A server's own times and ranges would make every round's message a new one.
    safe = re.sub(r"\b\d{10,13}\b|(?<=\[)\d+s(?=[]:])", "...", safe)
    return printable(" ".join(safe.split()), 300).removesuffix(".")


def _connection_error(error: Exception, timeout: float) -> QueryError:
    """The errors' own texts hold object addresses, and can hold headers, so they are not quoted."""
    if isinstance(error, requests.exceptions.SSLError):
        fix = (
            "Set prometheus.ca if its certificate is from a private CA, and check the URL's scheme and host."
        )
        return QueryError(
            MetricsReason.TLS_FAILED, f"No trusted TLS connection to Prometheus could be made. {fix}"
        )
    if isinstance(error, requests.Timeout | TimeoutError | urllib3.exceptions.TimeoutError):
        fix = "Check its load and the network policy, or raise prometheus.timeout."
        return QueryError(MetricsReason.TIMED_OUT, f"Prometheus did not answer within {timeout:g}s. {fix}")
    cause = "its host name is not known" if "NameResolutionError" in repr(error) else "the connection failed"
    return QueryError(
        MetricsReason.UNREACHABLE, f"Prometheus cannot be reached: {cause}. Check that it runs. {_CHECK_URL}"
    )
