"""HTTP for all providers: bounded in time and size, held to one origin, and silent about secrets."""

import json
import os
import ssl
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import TypeVar

import aiohttp
from pydantic import ValidationError
from yarl import URL

from trainwarden.api.base import Json, Model, printable
from trainwarden.clients.pools.interface import ProviderError
from trainwarden.clients.redaction import redacted
from trainwarden.model.pool_replies import PoolCause, Refused, RetryAfter

TIMEOUT = 15.0
MAX_PAGES = 50
MAX_REPLY = 4 * 1024 * 1024
_MAX_QUOTE = 500
_LONGEST_WAIT = 3600.0

_Shape = TypeVar("_Shape", bound=Model)


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    content: bytes = field(repr=False)

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def wait(self, default: float) -> float:
        """What Retry-After asks for, as seconds or as a date."""
        text = self.headers.get("Retry-After", "").strip()
        try:
            seconds = (
                float(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
            )
        except (ValueError, OverflowError):
            return default
        return min(max(seconds, 1), _LONGEST_WAIT)

    def parsed(self, shape: type[_Shape]) -> _Shape | None:
        try:
            return shape.model_validate_json(self.content)
        except ValidationError:
            return None


@dataclass(frozen=True, slots=True)
class ServerError:
    """An error in a server's own words, with its cause if the status alone would mislead."""

    text: str
    cause: PoolCause | None = None


def plain_complaint(reply: Reply) -> ServerError:
    return ServerError(reply.content.decode(errors="replace"))


@dataclass(frozen=True, slots=True)
class Endpoint:
    """One server, and the credentials that go to it alone."""

    name: str  # as a sentence's subject. Messages never hold the URL, whose path may be a secret.
    url: str = field(repr=False)
    fixes: Mapping[PoolCause, str]
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: Sequence[str] = field(default=(), repr=False)  # in every form that a server might echo
    tls: ssl.SSLContext | bool = True
    complaint: Callable[[Reply], ServerError] = plain_complaint
    on_unauthorized: Callable[[], None] | None = None
    use_proxy: bool = False  # the one that HTTPS_PROXY names

    async def read(self, shape: type[_Shape], link: str, method: str = "GET") -> _Shape:
        return self.understand(shape, await self.ask(link, method))

    def understand(self, shape: type[_Shape], reply: Reply) -> _Shape:
        if not reply.ok:
            raise ProviderError(self.explain(reply))
        if (parsed := reply.parsed(shape)) is None:
            flaw = "is too large" if len(reply.content) > MAX_REPLY else "is not what its API defines"
            raise ProviderError(self.answer(PoolCause.MISCONFIGURED, f"{self.name} sent a reply that {flaw}"))
        return parsed

    async def ask(self, link: str, method: str = "GET") -> Reply:
        """A request that changes nothing."""
        return await self._exchange(method, link, None, {})

    async def write(
        self, method: str, link: str, body: Json | bytes, headers: Mapping[str, str] | None = None
    ) -> Reply:
        """Raises if the outcome is open: only the caller knows whether a repeat is safe."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        reply = await self._exchange(
            method, link, content, {"Content-Type": "application/json", **(headers or {})}
        )
        if reply.status >= 500:
            raise ProviderError(self.explain(reply), maybe_written=True)
        return reply

    def explain(self, reply: Reply) -> RetryAfter | Refused:
        status = reply.status
        if 300 <= status < 400:
            return Refused(
                PoolCause.MISCONFIGURED,
                f"{self.name} answered with a redirect ({status}), which is never followed, "
                "since credentials would go with it. Give the final URL.",
            )
        complaint = self.complaint(reply)
        words = self.quote(complaint.text)
        text = f"{self.name} answered {status}" + (f": {words}" if words else "")
        # Throttling speaks of a quota too, and a server error leaves the outcome open whatever it says.
        stated = None if status == 429 or status >= 500 else complaint.cause
        return self.answer(stated or _cause_of(status), text, reply.wait(15))

    def answer(self, cause: PoolCause, text: str, seconds: float = 15) -> RetryAfter | Refused:
        if cause in (PoolCause.BUSY, PoolCause.THROTTLED, PoolCause.UNREACHABLE):
            return RetryAfter(cause, self._with_fix(cause, text), seconds)
        return Refused(cause, self._with_fix(cause, text))

    def failure(self, what: str, complaint: ServerError) -> Refused:
        """For an operation that has ended badly."""
        cause = complaint.cause or PoolCause.FAILED
        return Refused(
            cause, self._with_fix(cause, f"{what}: {self.quote(complaint.text) or 'no cause given'}")
        )

    def quote(self, text: str) -> str:
        """The server's words, fit for a status or an Event."""
        return printable(" ".join(redacted(text, self.secrets)[: _MAX_QUOTE * 8].split()), _MAX_QUOTE)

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

    async def _exchange(
        self, method: str, link: str, body: bytes | None, headers: Mapping[str, str]
    ) -> Reply:
        if (url := self.resolve(link)) is None:
            flaw = "gave a link to another host, which is not followed" if link else "has a malformed URL"
            raise ProviderError(self.answer(PoolCause.MISCONFIGURED, f"{self.name} {flaw}"))
        try:
            async with (
                aiohttp.ClientSession(
                    timeout=aiohttp.ClientTimeout(total=TIMEOUT), trust_env=self.use_proxy
                ) as session,
                session.request(
                    method,
                    url,
                    data=body,
                    headers={"Accept": "application/json", **self.headers, **headers},
                    ssl=self.tls,
                    allow_redirects=False,
                ) as response,
            ):
                content = bytearray()
                while len(content) <= MAX_REPLY and (chunk := await response.content.read(65536)):
                    content += chunk
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise self._no_reply(error, writing=body is not None) from None
        if response.status == 401 and self.on_unauthorized:
            self.on_unauthorized()
        return Reply(response.status, response.headers, bytes(content))

    def _no_reply(self, error: Exception, *, writing: bool) -> ProviderError:
        # The errors' own texts can hold the URL or a header, so they are not quoted.
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            flaw = getattr(error.certificate_error, "verify_message", "invalid")
            fix = (
                "If a proxy signs it, add its CA to the image."
                if self.use_proxy
                else "Put its issuer in `ca`."
            )
            message = f"{self.name} has a certificate that is not trusted ({flaw}). {fix}"
            return ProviderError(Refused(PoolCause.MISCONFIGURED, message))
        if isinstance(error, aiohttp.InvalidURL):
            return ProviderError(self.answer(PoolCause.MISCONFIGURED, f"{self.name} has a malformed URL"))
        if isinstance(error, aiohttp.ClientConnectorError):
            text = f"{self.name} cannot be reached: {_connection_flaw(error)}"
            return ProviderError(self.answer(PoolCause.UNREACHABLE, text))
        flaw = (
            f"did not answer in {TIMEOUT:g} s" if isinstance(error, TimeoutError) else "broke off its reply"
        )
        return ProviderError(self.answer(PoolCause.UNREACHABLE, f"{self.name} {flaw}"), maybe_written=writing)


def _connection_flaw(error: aiohttp.ClientConnectorError) -> str:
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
