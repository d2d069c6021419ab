"""HTTP for all providers: credentials go to one origin, and no message holds a secret."""

import json
import os
import ssl
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import aiohttp
from pydantic import AliasPath, Field, ValidationError
from yarl import URL

from trainwarden.api.base import Json, Model, printable
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.clients.http import HttpResponse, open_session, send
from trainwarden.clients.pools.interface import ProviderError, misconfigured
from trainwarden.clients.secrets import redacted
from trainwarden.model.pool_replies import Refused, RetryAfter

TIMEOUT = 15.0
_MAX_PAGES = 50
MAX_REPLY = 4 * 1024 * 1024
_MAX_DETAIL = 500
_MAX_RETRY_AFTER = 3600.0

_Model = TypeVar("_Model", bound=Model)


def nested(*path: str) -> Any:
    """Annotates a model's field that a response holds inside other objects."""
    return Field(validation_alias=AliasPath(*path))


def retry_after(response: HttpResponse, default: float = 15) -> float:
    """The seconds that the Retry-After header asks for, as a number or as a date."""
    text = response.headers.get("Retry-After", "").strip()
    try:
        seconds = float(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        return default
    return min(max(seconds, 1), _MAX_RETRY_AFTER)


def try_parse(model: type[_Model], response: HttpResponse) -> _Model | None:
    try:
        return model.model_validate_json(response.content)
    except ValidationError:
        return None


@dataclass(frozen=True, slots=True)
class ServerError:
    """A server's error message, with its cause if the status alone would mislead."""

    text: str
    cause: PoolCause | None = None


def _error_as_text(response: HttpResponse) -> ServerError:
    return ServerError(response.content.decode(errors="replace"))


@dataclass(frozen=True, slots=True)
class Endpoint:
    """One server, and the credentials that go to it alone."""

    name: str  # starts each message. Messages never hold the URL, whose path may be a secret.
    url: str = field(repr=False)
    fixes: Mapping[PoolCause, str]  # what a message advises for each cause
    tls: ssl.SSLContext | None  # None skips verification
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: Sequence[str] = field(default=(), repr=False)  # in every form that a server might echo
    parse_error: Callable[[HttpResponse], ServerError] = _error_as_text
    on_unauthorized: Callable[[], None] | None = None
    use_proxy: bool = False  # the one that HTTPS_PROXY names

    async def read(self, model: type[_Model], link: str, method: str = "GET") -> _Model:
        return self.parse(model, await self.fetch(link, method))

    async def read_pages(
        self, model: type[_Model], link: str, next_link: Callable[[_Model], str | None], method: str = "GET"
    ) -> list[_Model]:
        pages = []
        for _ in range(_MAX_PAGES):
            pages.append(await self.read(model, link, method))
            if not (link := next_link(pages[-1]) or ""):
                return pages
        message = f"{self.name}'s list of the pool's machines does not end."
        raise ProviderError(RetryAfter(PoolCause.UNREACHABLE, message))

    def parse(self, model: type[_Model], response: HttpResponse) -> _Model:
        if not response.ok:
            raise ProviderError(self.problem_from(response))
        if (parsed := try_parse(model, response)) is None:
            detail = "is too large" if len(response.content) > MAX_REPLY else "is not what its API defines"
            raise ProviderError(
                self.problem(PoolCause.MISCONFIGURED, f"{self.name} sent a reply that {detail}")
            )
        return parsed

    async def fetch(self, link: str, method: str = "GET") -> HttpResponse:
        """A request that changes nothing."""
        return await self._request(method, link, None, {})

    async def write(
        self, method: str, link: str, body: Json | bytes, headers: Mapping[str, str] | None = None
    ) -> HttpResponse:
        """Raises if the outcome is unknown: only the caller knows whether a repeat is safe."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        response = await self._request(
            method, link, content, {"Content-Type": "application/json", **(headers or {})}
        )
        if response.status >= 500:
            raise ProviderError(self.problem_from(response), maybe_written=True)
        return response

    def problem_from(self, response: HttpResponse) -> RetryAfter | Refused:
        status = response.status
        if 300 <= status < 400:
            return Refused(
                PoolCause.MISCONFIGURED,
                f"{self.name} answered with a redirect ({status}), which is never followed, "
                "since credentials would go with it. Give the final URL.",
            )
        error = self.parse_error(response)
        detail = self.sanitize(error.text)
        text = f"{self.name} answered {status}" + (f": {detail}" if detail else "")
        # Throttling mentions a quota too, and after a server error the outcome is unknown whatever it says.
        stated = None if status == 429 or status >= 500 else error.cause
        return self.problem(stated or _cause_of(status), text, retry_after(response))

    def problem(self, cause: PoolCause, text: str, seconds: float = 15) -> RetryAfter | Refused:
        if cause in (PoolCause.BUSY, PoolCause.THROTTLED, PoolCause.UNREACHABLE):
            return RetryAfter(cause, self._with_fix(cause, text), seconds)
        return Refused(cause, self._with_fix(cause, text))

    def failure(self, what: str, error: ServerError) -> Refused:
        """For an operation that has failed."""
        cause = error.cause or PoolCause.FAILED
        return Refused(
            cause, self._with_fix(cause, f"{what}: {self.sanitize(error.text) or 'no cause given'}")
        )

    def sanitize(self, text: str) -> str:
        """The server's text, redacted and shortened for a status or an Event."""
        return printable(" ".join(redacted(text, self.secrets)[: _MAX_DETAIL * 8].split()), _MAX_DETAIL)

    def resolve(self, link: str) -> URL | None:
        """The link as a URL on this server; None if it leads elsewhere."""
        try:
            home = URL(self.url)
            url = home.join(URL(link)) if link else home
            same = (url.scheme, url.host, url.port, url.user) == (home.scheme, home.host, home.port, None)
        except ValueError:
            return None
        return url if same and url.host else None

    def _with_fix(self, cause: PoolCause, text: str) -> str:
        return f"{text.rstrip('.')}. {self.fixes.get(cause, '')}".strip()

    async def _request(
        self, method: str, link: str, body: bytes | None, headers: Mapping[str, str]
    ) -> HttpResponse:
        if (url := self.resolve(link)) is None:
            detail = "gave a link to another host, which is not followed" if link else "has a malformed URL"
            raise ProviderError(self.problem(PoolCause.MISCONFIGURED, f"{self.name} {detail}"))
        headers = {"Accept": "application/json", **self.headers, **headers}
        connector = aiohttp.TCPConnector(ssl=self.tls or False)
        try:
            async with open_session(
                connector, timeout=TIMEOUT, decompress=True, use_proxy=self.use_proxy
            ) as session:
                response = await send(session, method, url, headers, body, limit=MAX_REPLY)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise self._connection_error(error, writing=body is not None) from None
        if response.status == 401 and self.on_unauthorized:
            self.on_unauthorized()
        return response

    def _connection_error(self, error: Exception, *, writing: bool) -> ProviderError:
        # The errors' own texts can hold the URL or a header, so they are not quoted.
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            detail = getattr(error.certificate_error, "verify_message", "invalid")
            fix = (
                "If a proxy signs it, add its CA to the image."
                if self.use_proxy
                else "Put its issuer in `ca`."
            )
            return misconfigured(f"{self.name} has a certificate that is not trusted ({detail}). {fix}")
        if isinstance(error, aiohttp.InvalidURL):
            return ProviderError(self.problem(PoolCause.MISCONFIGURED, f"{self.name} has a malformed URL"))
        if isinstance(error, aiohttp.ClientConnectorError):
            text = f"{self.name} cannot be reached: {_connect_failure(error)}"
            return ProviderError(self.problem(PoolCause.UNREACHABLE, text))
        detail = (
            f"did not answer in {TIMEOUT:g} s" if isinstance(error, TimeoutError) else "broke off its reply"
        )
        return ProviderError(
            self.problem(PoolCause.UNREACHABLE, f"{self.name} {detail}"), maybe_written=writing
        )


def _connect_failure(error: aiohttp.ClientConnectorError) -> str:
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    number = error.os_error.errno or 0
    return os.strerror(number) if number > 0 else error.os_error.strerror or "no connection"


def _cause_of(status: int) -> PoolCause:
    if status >= 500 or status == 408:
        return PoolCause.UNREACHABLE
    return {
        401: PoolCause.PERMISSION,
        403: PoolCause.PERMISSION,
        404: PoolCause.MISCONFIGURED,
        405: PoolCause.MISCONFIGURED,
        409: PoolCause.BUSY,
        412: PoolCause.BUSY,
        423: PoolCause.BUSY,
        429: PoolCause.THROTTLED,
    }.get(status, PoolCause.FAILED)
