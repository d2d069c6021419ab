"""One bounded HTTP request through aiohttp, for collectors and pool providers."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field

import aiohttp
from yarl import URL


@dataclass(frozen=True, slots=True)
class HttpResponse:
    status: int
    headers: Mapping[str, str]
    content: bytes = field(repr=False)

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300


def open_session(
    connector: aiohttp.TCPConnector, *, timeout: float, decompress: bool = False, use_proxy: bool = False
) -> aiohttp.ClientSession:
    """It keeps no cookie, and closes `connector` when it is closed. The timeout is for each request."""
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(total=timeout),
        auto_decompress=decompress,
        trust_env=use_proxy,
        cookie_jar=aiohttp.DummyCookieJar(),
    )


async def send(
    session: aiohttp.ClientSession,
    method: str,
    url: URL,
    headers: Mapping[str, str],
    body: bytes | None = None,
    *,
    limit: int,
) -> HttpResponse:
    """Follows no redirect, and stops reading the body one byte past `limit`.

    Raises aiohttp.ClientError, OSError (which includes TimeoutError) or ValueError.
    """
    async with session.request(method, url, data=body, headers=headers, allow_redirects=False) as response:
        content = bytearray()
        while len(content) <= limit and (chunk := await response.content.read(limit + 1 - len(content))):
            content += chunk
    return HttpResponse(response.status, response.headers, bytes(content))


def basic_credentials(username: str, password: str) -> str:
    """What follows `Basic` in an Authorization header."""
    return base64.b64encode(f"{username}:{password}".encode()).decode()
