"""An HTTP server on one thread, for requests that have no body.

`http.server` gives every client a thread and as long as it likes. Here any pod in the cluster can
connect, so the number of clients, what they send and how long they stay are all bounded.
"""

import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple

_MAX_CLIENTS = 64
_MAX_REQUEST = 8192
_CLIENT_SECONDS = 5.0


class HttpRequest(NamedTuple):
    host: str
    method: str
    path: str
    headers: dict[str, str]  # names in lower case


class Response(NamedTuple):
    status: HTTPStatus
    body: bytes = b""
    content_type: str = "text/plain"


@dataclass(slots=True)
class _Client:
    host: str
    deadline: float
    received: bytes = b""


def open_socket(kind: socket.SocketKind) -> socket.socket:
    """For both IPv4 and IPv6, where the node has IPv6."""
    try:
        opened = socket.socket(socket.AF_INET6, kind)
        opened.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    except OSError:
        opened = socket.socket(socket.AF_INET, kind)
    opened.setblocking(False)
    return opened


class HttpServer:
    """Registers its sockets with the selector, each with the function to call when it is ready."""

    def __init__(self, selector: selectors.BaseSelector, answer: Callable[[HttpRequest], Response]) -> None:
        self.ports: set[int] = set()
        self._selector, self._answer = selector, answer
        self._clients: dict[socket.socket, _Client] = {}

    def listen(self, port: int) -> None:
        listener = open_socket(socket.SOCK_STREAM)
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(("", port))
            listener.listen(128)
        except OSError:
            listener.close()
            raise
        self._selector.register(listener, selectors.EVENT_READ, lambda: self._accept(listener))
        self.ports.add(port)

    def drop_slow_clients(self) -> None:
        for connection, client in list(self._clients.items()):
            if client.deadline < time.monotonic():
                self._close(connection)

    def _accept(self, listener: socket.socket) -> None:
        try:
            connection, address = listener.accept()
        except OSError:
            return
        if len(self._clients) >= _MAX_CLIENTS:
            self._close(next(iter(self._clients)))  # the oldest, so that idlers cannot lock the operator out
        connection.setblocking(False)
        self._clients[connection] = _Client(address[0], time.monotonic() + _CLIENT_SECONDS)
        self._selector.register(connection, selectors.EVENT_READ, lambda: self._read(connection))
        self._read(connection)

    def _read(self, connection: socket.socket) -> None:
        if not (client := self._clients.get(connection)):
            return
        try:
            chunk = connection.recv(_MAX_REQUEST)
        except BlockingIOError:
            return
        except OSError:
            chunk = b""
        client.received += chunk
        head, end, _ = client.received.partition(b"\r\n\r\n")
        if end:
            with suppress(OSError):  # every answer fits the socket's buffer
                connection.send(_encode(self._respond(client.host, head)))
        if end or not chunk or len(client.received) >= _MAX_REQUEST:
            self._close(connection)

    def _respond(self, host: str, head: bytes) -> Response:
        first, *lines = head.decode("latin-1").split("\r\n")
        words = first.split()
        if len(words) != 3:
            return Response(HTTPStatus.BAD_REQUEST)
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        return self._answer(HttpRequest(host, words[0], words[1].partition("?")[0], headers))

    def _close(self, connection: socket.socket) -> None:
        del self._clients[connection]
        self._selector.unregister(connection)
        connection.close()


def _encode(response: Response) -> bytes:
    return (
        f"HTTP/1.1 {response.status.value} {response.status.phrase}\r\n"
        f"Content-Type: {response.content_type}\r\nContent-Length: {len(response.body)}\r\n"
        "Connection: close\r\n\r\n"
    ).encode() + response.body
