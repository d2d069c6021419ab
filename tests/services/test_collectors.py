"""What a pod sends in place of its collector's reply is tenant input."""

import asyncio
import contextlib
import gzip
from dataclasses import replace

import pytest

from trainwarden.api.meta import Meta
from trainwarden.clients.collectors import Collectors
from trainwarden.model.cluster import Pod
from trainwarden.protocol.delivery import TOKEN_HEADER
from trainwarden.protocol.layout import COLLECTOR_PORT
from trainwarden.protocol.state import WorkerState
from trainwarden.protocol.waits import RankWait, WaitKind

POD = Pod(Meta("pod", uid="uid"), ip="127.78.0.1")
STATE = WorkerState(pod_uid="uid", steps=7)
OK = b"HTTP/1.1 200 OK\r\n"


@pytest.fixture
async def collectors():
    async with contextlib.aclosing(Collectors(0, print)) as client:
        yield client


@contextlib.asynccontextmanager
async def pod_that_sends(reply):
    requests = []

    async def answer(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            requests.append(await reader.readuntil(b"\r\n\r\n"))
            writer.write(reply)
            await writer.drain()

    async with await asyncio.start_server(answer, POD.ip, COLLECTOR_PORT):
        yield requests


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"SSH-2.0\r\n\r\n",
        OK + b"Content-Length: 99\r\n\r\n{",
        OK + b"Transfer-Encoding: chunked\r\n\r\nnot a size\r\n",
        OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(STATE.encode()),
        OK + (b"Padding: " + b"x" * 4000 + b"\r\n") * 20 + b"\r\n" + STATE.encode(),
        b"HTTP/1.1 100 Continue\r\n\r\n" * 10_000 + OK + b"\r\n" + STATE.encode(),
    ],
    ids=["nothing", "not HTTP", "cut short", "bad chunk", "compressed", "large headers", "many 1xx"],
)
async def test_a_bad_reply_gives_a_short_reason(collectors, reply):
    async with pod_that_sends(reply):
        [answer] = await collectors.get_states([POD], "job")
    assert isinstance(answer, str)
    assert len(answer) < 130


async def test_no_proxy_is_used_and_no_cookie_kept(collectors, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "")
    async with pod_that_sends(OK + b"Set-Cookie: a=b\r\n\r\n" + STATE.encode()) as requests:
        assert [await collectors.get_states([POD], "job") for _ in range(2)] == [[STATE], [STATE]]
    assert b"cookie" not in requests[1].lower()


async def test_the_token_goes_only_to_an_address_that_has_just_answered_as_the_pod(collectors, monkeypatch):
    async def poll(state, pod=POD):
        """Whether each of its requests had the token."""
        async with pod_that_sends(OK + b"\r\n" + state.encode()) as requests:
            await collectors.get_states([pod], "job")
        return [TOKEN_HEADER.encode() in request for request in requests]

    waiting = replace(STATE, waits=(RankWait((0,), WaitKind.PEERS, seconds=9),))
    stranger = replace(waiting, pod_uid="another")
    monkeypatch.setattr("trainwarden.clients.collectors._SURE_SECONDS", 600)
    assert [await poll(STATE), await poll(stranger)] == [[False], [False]]
    assert [await poll(waiting), await poll(waiting)] == [[False, True], [True]]
    await poll(stranger)
    assert await poll(stranger) == [False]
    on_the_host = replace(POD, host_network=True)
    assert [await poll(waiting, on_the_host) for _ in range(2)] == [[False, True]] * 2
    monkeypatch.setattr("trainwarden.clients.collectors._SURE_SECONDS", 0)
    assert [await poll(waiting) for _ in range(2)] == [[False, True]] * 2
