"""One HTTP/1.0 exchange with a collector: no redirects, no compression, and a bound on size and time.

A large cluster needs over a hundred of these a second, and aiohttp takes two thirds more CPU for each.
"""

import asyncio
import re
import socket
from collections.abc import Mapping

_MAX_HEAD = 4096
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] (\d{3})")


async def exchange(
    method: str,
    address: tuple[str, int],
    path: str,
    headers: Mapping[str, str],
    *,
    limit: int,
    timeout: float,
) -> tuple[int, bytes]:
    """The status and the body, cut off somewhere past `limit`. Raises OSError, TimeoutError or ValueError."""
    loop, is_v6 = asyncio.get_running_loop(), ":" in address[0]
    fields = {"Host": f"[{address[0]}]" if is_v6 else address[0], **headers}
    lines = [f"{method} {path} HTTP/1.0", *(f"{name}: {value}" for name, value in fields.items()), "", ""]
    reply = b""
    with socket.socket(socket.AF_INET6 if is_v6 else socket.AF_INET) as connection:
        connection.setblocking(False)
        async with asyncio.timeout(timeout):
            await loop.sock_connect(connection, address)
            await loop.sock_sendall(connection, "\r\n".join(lines).encode())
            while (room := _MAX_HEAD + limit + 1 - len(reply)) and (
                chunk := await loop.sock_recv(connection, room)
            ):
                reply += chunk
    if not reply:
        raise ConnectionResetError
    head, end, body = reply.partition(b"\r\n\r\n")
    if not (status := _STATUS_LINE.match(head)) or not end or len(head + end) > _MAX_HEAD:
        raise ValueError("it is not HTTP")
    return int(status[1]), body
