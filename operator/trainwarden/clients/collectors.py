"""Asks the collectors in training pods for their state, and hears their news."""

import asyncio
import hmac
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from http import HTTPStatus
from typing import Any

from trainwarden.clients.short_http import exchange
from trainwarden.model.cluster import Pod
from trainwarden.protocol import delivery, news, state
from trainwarden.protocol.commands import Command
from trainwarden.protocol.layout import COLLECTOR_PORT, STATE_PATH, spare_port
from trainwarden.protocol.state import WorkerState

_TIMEOUT = 3
# For each job, so that one job's silent pods never use up connections that another needs.
_AT_ONCE = 256


class Collectors(asyncio.DatagramProtocol):
    def __init__(self, news_port: int, on_news: Callable[[str], None]) -> None:
        """`on_news` gets the UID of a pod that asks to be looked at."""
        self._news_port = news_port
        self._on_news = on_news
        self._key = secrets.token_bytes(32)  # never stored: the next operator gives the pods new digests

    async def listen(self, address: str) -> None:
        """Until cancelled."""
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_datagram_endpoint(
            lambda: self, local_addr=(address, self._news_port)
        )
        try:
            await loop.create_future()
        finally:
            transport.close()

    def datagram_received(self, data: bytes, addr: Any) -> None:
        if uid := news.decode(data):
            self._on_news(uid)

    async def ask(self, pods: Sequence[Pod], job_uid: str) -> list[WorkerState | str]:
        """Each pod's state, or else why there is none."""
        slots = asyncio.Semaphore(_AT_ONCE)

        async def ask_one(pod: Pod) -> tuple[WorkerState | str, float]:
            async with slots:
                answer, port = await self._find(pod)
                # It has just shown that it is this pod, so it may have the token, and give its texts.
                if isinstance(answer, WorkerState) and answer.lacks_text:
                    closer = await self._state_of(pod, port, {delivery.TOKEN_HEADER: self._token(job_uid)})
                    answer = closer if isinstance(closer, WorkerState) else answer
                return answer, time.monotonic()

        replies = await asyncio.gather(*map(ask_one, pods))
        now = time.monotonic()
        # Which worker failed first can be a matter of milliseconds, so count all ages to one moment.
        return [
            replace(reply, exit_age=reply.exit_age + now - received)
            if isinstance(reply, WorkerState) and reply.exit_age is not None
            else reply
            for reply, received in replies
        ]

    def token_digest(self, job_uid: str) -> str:
        return delivery.digest(self._token(job_uid))

    async def tell(self, pod: Pod, job_uid: str, command: Command) -> bool:
        """Whether it was accepted. If not, the pod's annotation can bring the same command."""
        headers = {delivery.COMMAND_HEADER: command.encode(), delivery.TOKEN_HEADER: self._token(job_uid)}
        # On the host's network, the usual port may be another job's, which must not get the token.
        answer, port = await self._find(pod) if pod.host_network else (None, COLLECTOR_PORT)
        if isinstance(answer, str):
            return False
        try:
            status, _ = await self._request(
                "POST", pod, port, delivery.PATH, headers | {"Content-Length": "0"}
            )
        except (OSError, ValueError):
            return False
        return status == HTTPStatus.ACCEPTED

    def _token(self, job_uid: str) -> str:
        return hmac.digest(self._key, job_uid.encode(), "sha256").hex()

    async def _find(self, pod: Pod) -> tuple[WorkerState | str, int]:
        """The state, and the port that gave it."""
        answer = await self._state_of(pod, COLLECTOR_PORT, {})
        if isinstance(answer, str) and pod.host_network:
            second = await self._state_of(pod, port := spare_port(pod.meta.uid), {})
            if isinstance(second, WorkerState):
                return second, port
        return answer, COLLECTOR_PORT

    async def _state_of(self, pod: Pod, port: int, headers: dict[str, str]) -> WorkerState | str:
        try:
            status, reply = await self._request("GET", pod, port, STATE_PATH, headers)
            if status != 200:
                return f"HTTP {status}"
            answer = WorkerState.decode(reply)
        except TimeoutError:
            return "timed out"
        except OSError:
            return "the connection failed"
        except ValueError as error:
            return f"its reply is not valid: {str(error)[:100]}"
        return answer if answer.pod_uid == pod.meta.uid else "another pod answered at its address"

    async def _request(
        self, method: str, pod: Pod, port: int, path: str, headers: dict[str, str]
    ) -> tuple[int, bytes]:
        headers = headers | {news.NEWS_HEADER: str(self._news_port)}
        return await exchange(method, (pod.ip, port), path, headers, limit=state.MAX_BYTES, timeout=_TIMEOUT)
