"""A proxy between the operator and the API server. It injects faults, and notes writes by a non-leader."""

import asyncio
import contextlib
import json
import ssl
import threading
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import aiohttp
from aiohttp import web

from dev.host.processes import free_port

LOST = 0  # the write is carried out, and its reply is not sent

_PASSED_ON = ("Authorization", "Accept", "Content-Type", "User-Agent")
_EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old"}}


@dataclass
class WriteFault:
    status: int
    has_happened: bool = False


@dataclass(eq=False)
class _Stream:
    resource: str
    request: web.BaseRequest
    is_stalled: bool = False


class FaultyProxy:
    def __init__(self, server: str, authority: str) -> None:
        self.leader = ""  # the replica that wrote the Lease last
        self.non_leader_writes: list[str] = []
        self.write_delay = 0.0  # in seconds
        self._server, self._trust = server, ssl.create_default_context(cadata=authority)
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        # For writes to the Lease (True), and for all others.
        self._write_faults: dict[bool, deque[WriteFault]] = {True: deque(), False: deque()}
        self._streams: set[_Stream] = set()
        self._gaps = 0
        self._expired: Counter[str] = Counter()  # by path: how many watches must list again
        self._loop = asyncio.new_event_loop()

    def __enter__(self) -> Self:
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result(30)
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result(30)
        self._loop.call_soon_threadsafe(self._loop.stop)

    def spoil_next_write(self, status: int, *, of_lease: bool) -> WriteFault:
        self._write_faults[of_lease].append(fault := WriteFault(status))
        return fault

    def cut_watches(self) -> None:
        for stream in list(self._streams):
            self._loop.call_soon_threadsafe(_hang_up, stream.request)

    def stall_watches(self, resource: str) -> None:
        """They stay open, and deliver no more events."""
        for stream in list(self._streams):
            stream.is_stalled |= stream.resource == resource

    @contextlib.contextmanager
    def gap(self) -> Iterator[None]:
        """No watch gets through. Afterwards none can resume, so no deletion in between is ever announced."""
        self._gaps += 1
        self._expired |= Counter(stream.request.path for stream in list(self._streams))
        self.cut_watches()
        try:
            yield
        finally:
            self._gaps -= 1

    async def _start(self) -> None:
        connector = aiohttp.TCPConnector(ssl=self._trust, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=60))
        self._runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()

    async def _stop(self) -> None:
        await self._runner.cleanup()
        await self._session.close()
        handlers = asyncio.all_tasks() - {asyncio.current_task()}
        for handler in handlers:
            handler.cancel()
        await asyncio.gather(*handlers, return_exceptions=True)

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        with contextlib.suppress(aiohttp.ClientError, TimeoutError, ConnectionError):
            if reply := await (self._watch if "watch" in request.query else self._relay)(request):
                return reply
        _hang_up(request)
        return web.Response()

    async def _relay(self, request: web.BaseRequest) -> web.StreamResponse | None:
        is_write, of_lease = request.method != "GET", "/leases" in request.path
        replica = request.headers["User-Agent"].partition("(")[2].rstrip(")")
        if is_write and not of_lease and replica != self.leader:
            self.non_leader_writes.append(
                f"{replica} sent {request.method} {request.path} while {self.leader} led"
            )
        fault = self._write_faults[of_lease].popleft() if is_write and self._write_faults[of_lease] else None
        if fault:
            fault.has_happened = True
            if fault.status != LOST:
                refusal = {"kind": "Status", "code": fault.status, "message": "an injected fault"}
                return web.json_response(refusal, status=fault.status)
        async with await self._forward(request) as reply:
            body = await reply.read()
        await asyncio.sleep(self.write_delay if is_write else 0)
        if is_write and of_lease and reply.ok:
            self.leader = replica if json.loads(body)["spec"].get("holderIdentity") else ""
        return (
            None if fault else web.Response(status=reply.status, body=body, content_type=reply.content_type)
        )

    async def _watch(self, request: web.BaseRequest) -> web.StreamResponse | None:
        if self._gaps:
            return None
        if self._expired[request.path]:
            self._expired[request.path] -= 1
            return web.json_response(_EXPIRED)
        self._streams.add(stream := _Stream(request.path.rpartition("/")[2], request))
        try:
            async with await self._forward(request) as source:
                reply = web.StreamResponse(status=source.status, headers={"Content-Type": "application/json"})
                await reply.prepare(request)
                async for chunk in source.content.iter_any():
                    if not stream.is_stalled:
                        await reply.write(chunk)
        finally:
            self._streams.discard(stream)
        if stream.is_stalled:
            await asyncio.sleep(60)
        return None if stream.is_stalled else reply

    async def _forward(self, request: web.BaseRequest) -> aiohttp.ClientResponse:
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        url = self._server + request.raw_path
        return await self._session.request(
            request.method, url, headers=headers, data=await request.read() or None
        )


def _hang_up(request: web.BaseRequest) -> None:
    if request.transport:
        request.transport.abort()
