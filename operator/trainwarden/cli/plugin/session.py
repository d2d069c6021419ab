"""A command's connection to the cluster, with the user's credentials."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from trainwarden.api import names
from trainwarden.api.base import printable
from trainwarden.api.gpumonitor import GPUMonitor, parse_monitor
from trainwarden.api.meta import Meta
from trainwarden.clients.kube import ApiError, path_of
from trainwarden.model.cluster import Node
from trainwarden.sdk.connection import Connection, connect, describe_error, resolve_context


@dataclass
class Session(Connection):
    unread: list[str] = field(default_factory=list)  # what could not be read, and why

    @contextmanager
    def best_effort(self, what: str) -> Iterator[None]:
        """Adds an ApiError to `unread`, instead of failing the command."""
        try:
            yield
        except ApiError as error:
            self.unread.append(printable(f"{what}: {describe_error(error)}", 400))

    async def nodes(self) -> list[Node]:
        return [Node.from_body(body) async for body in self.kube.list(names.NODES)]

    async def monitors(self) -> list[GPUMonitor]:
        return [parse_monitor(body) async for body in self.kube.list(names.GPU_MONITORS)]

    async def proxy_get(self, pod: Meta, port: int, path: str, limit: int, timeout: float = 5) -> bytes:
        """A GET through the API server's proxy, which works from outside the cluster and obeys RBAC."""
        url = f"{path_of(names.PODS, *pod.key)}:{port}/proxy{path}"
        reply = bytearray()
        try:
            async with asyncio.timeout(timeout):
                async for piece in self.kube.stream(url, {}):
                    reply += piece
                    if len(reply) > limit:
                        raise ApiError(0, f"it sent more than {limit} bytes")
        except TimeoutError:
            raise ApiError(0, f"it did not answer in {timeout:g}s") from None
        except ApiError as error:
            # The status and body may come from the pod, so a 404 must not be read as a missing CRD.
            raise ApiError(403 if error.status == 403 else 0, str(error)[:400]) from None
        return bytes(reply)


def run(command: Callable[[Session], Awaitable[None]], context: str | None, namespace: str | None) -> None:
    context, default_namespace = resolve_context(context)
    logging.basicConfig(format="%(message)s", level=logging.ERROR)

    async def connected() -> None:
        async with connect(context) as kube:
            await command(Session(kube, namespace or default_namespace))

    asyncio.run(connected())
