"""Reads the state of training pods' collectors, sends them commands, and receives their notifications."""

import asyncio
import hmac
import secrets
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from http import HTTPStatus
from typing import Any

import aiohttp
from yarl import URL

from trainwarden.clients.fan_out import for_each
from trainwarden.clients.http import HttpResponse, open_session, send
from trainwarden.model.cluster import Pod
from trainwarden.protocol import delivery, news, state
from trainwarden.protocol.commands import Command
from trainwarden.protocol.layout import COLLECTOR_PORT, STATE_PATH, spare_port
from trainwarden.protocol.state import WorkerState

_TIMEOUT = 3
_SURE_SECONDS = 3  # for how long an address is taken to belong to the pod that answered there
_MAX_HEADER_BYTES = 4096


class Collectors(asyncio.DatagramProtocol):
    def __init__(self, notification_port: int, on_notification: Callable[[str], None]) -> None:
        """`on_notification` gets the UID of a pod whose state has changed."""
        self._notification_port = notification_port
        self._on_notification = on_notification
        self._key = secrets.token_bytes(32)  # never stored: the next operator gives the pods new digests
        self._sure_until: dict[str, float] = {}  # by pod UID: it has just answered, and needed the token

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """Each request has a connection of its own, since `_LimitedSocket` counts what it receives."""
        connector = aiohttp.TCPConnector(
            limit=0, force_close=True, socket_factory=lambda address: _LimitedSocket(*address[:3])
        )
        return open_session(connector, timeout=_TIMEOUT)

    async def aclose(self) -> None:
        await self._session.close()

    async def listen(self, address: str) -> None:
        """Until cancelled."""
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_datagram_endpoint(
            lambda: self, local_addr=(address, self._notification_port)
        )
        try:
            await loop.create_future()
        finally:
            transport.close()

    def datagram_received(self, data: bytes, addr: Any) -> None:
        if uid := news.decode(data):
            self._on_notification(uid)

    async def get_states(self, pods: Sequence[Pod], job_uid: str) -> list[WorkerState | str]:
        """Each pod's state, or else why there is none."""

        async def get_one(pod: Pod) -> tuple[WorkerState | str, float]:
            return await self._get_full_state(pod, token), time.monotonic()

        token = {delivery.TOKEN_HEADER: self._token(job_uid)}
        replies = await for_each(pods, get_one)
        now = time.monotonic()
        self._sure_until = {uid: until for uid, until in self._sure_until.items() if until > now}
        # Which worker failed first can be a matter of milliseconds, so count all ages to one moment.
        return [
            replace(reply, exit_age=reply.exit_age + now - received)
            if isinstance(reply, WorkerState) and reply.exit_age is not None
            else reply
            for reply, received in replies
        ]

    def token_digest(self, job_uid: str) -> str:
        return delivery.digest(self._token(job_uid))

    async def send_command(self, pod: Pod, job_uid: str, command: Command) -> bool:
        """Whether it was accepted. If not, the pod's annotation can bring the same command."""
        headers = {delivery.COMMAND_HEADER: command.encode(), delivery.TOKEN_HEADER: self._token(job_uid)}
        # On the host's network, the usual port may be another job's, which must not get the token.
        answer, port = await self._discover(pod) if pod.host_network else (None, COLLECTOR_PORT)
        if isinstance(answer, str):
            return False
        try:
            response = await self._request("POST", pod, port, delivery.PATH, headers)
        except (aiohttp.ClientError, OSError, ValueError):
            return False
        return response.status == HTTPStatus.ACCEPTED

    def _token(self, job_uid: str) -> str:
        return hmac.digest(self._key, job_uid.encode(), "sha256").hex()

    async def _get_full_state(self, pod: Pod, token: dict[str, str]) -> WorkerState | str:
        """The token unlocks the texts. It goes only to an address that has just answered as this pod."""
        if self._sure_until.pop(pod.meta.uid, 0) > time.monotonic():
            answer = await self._get_state(pod, COLLECTOR_PORT, token)
        else:
            answer, port = await self._discover(pod)
            if isinstance(answer, WorkerState) and answer.needs_token:
                full = await self._get_state(pod, port, token)
                answer = full if isinstance(full, WorkerState) else answer
        if isinstance(answer, WorkerState) and answer.needs_token and not pod.host_network:
            self._sure_until[pod.meta.uid] = time.monotonic() + _SURE_SECONDS
        return answer

    async def _discover(self, pod: Pod) -> tuple[WorkerState | str, int]:
        """The state, and the port that gave it."""
        answer = await self._get_state(pod, COLLECTOR_PORT, {})
        if isinstance(answer, str) and pod.host_network:
            second = await self._get_state(pod, port := spare_port(pod.meta.uid), {})
            if isinstance(second, WorkerState):
                return second, port
        return answer, COLLECTOR_PORT

    async def _get_state(self, pod: Pod, port: int, headers: dict[str, str]) -> WorkerState | str:
        try:
            response = await self._request("GET", pod, port, STATE_PATH, headers)
            if response.status != HTTPStatus.OK:
                return f"HTTP {response.status}"
            answer = WorkerState.decode(response.content)
        except TimeoutError:
            return "timed out"
        except aiohttp.ClientResponseError:
            return "its reply is not valid: it is not HTTP"
        except (aiohttp.ClientError, OSError):
            return "the connection failed"
        except ValueError as error:
            return f"its reply is not valid: {str(error)[:100]}"
        return answer if answer.pod_uid == pod.meta.uid else "another pod answered at its address"

    async def _request(
        self, method: str, pod: Pod, port: int, path: str, headers: dict[str, str]
    ) -> HttpResponse:
        url = URL.build(scheme="http", host=pod.ip, port=port, path=path)
        headers = headers | {news.NEWS_HEADER: str(self._notification_port)}
        return await send(self._session, method, url, headers, limit=state.MAX_BYTES)


class _LimitedSocket(socket.socket):
    """Ends after the size of one reply. aiohttp would parse a pod's endless 1xx replies until the timeout."""

    _bytes_left = _MAX_HEADER_BYTES + state.MAX_BYTES + 1

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        data = super().recv(min(size, self._bytes_left), flags)
        self._bytes_left -= len(data)
        return data
