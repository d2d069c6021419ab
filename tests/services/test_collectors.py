"""What a pod sends in place of its collector's reply is tenant input."""

import asyncio
import contextlib
import gzip

import pytest

from trainwarden.api.meta import Meta
from trainwarden.clients.collectors import Collectors
from trainwarden.model.cluster import Pod
from trainwarden.protocol.layout import COLLECTOR_PORT
from trainwarden.protocol.state import WorkerState

POD = Pod(Meta("pod", uid="uid"), ip="127.78.0.1")
STATE = WorkerState(pod_uid="uid", steps=7)
OK = b"HTTP/1.1 200 OK\r\n"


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
async def test_a_bad_reply_gives_a_short_reason(reply):
    async with pod_that_sends(reply):
        [answer] = await Collectors(0, print).get_states([POD], "job")
    assert isinstance(answer, str)
    assert len(answer) < 130


async def test_no_proxy_is_used_and_no_cookie_kept(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "")
    collectors = Collectors(0, print)
    async with pod_that_sends(OK + b"Set-Cookie: a=b\r\n\r\n" + STATE.encode()) as requests:
        assert [await collectors.get_states([POD], "job") for _ in range(2)] == [[STATE], [STATE]]
    assert b"cookie" not in requests[1].lower()
