"""Logins, TLS and misbehaving servers, with a gateway on loopback in front of a real Prometheus."""

import asyncio
import base64
import json
import logging
import ssl
import time
import tracemalloc

import aiohttp
import pytest
import trustme
from aiohttp import web

from dev.cluster.monitoring import Prometheus
from dev.host.processes import free_port
from tests.support.monitor.records import spec_of
from tests.support.pools.standin import SECRET, FakeKube, Server
from trainwarden.clients.identity import Identity, Token
from trainwarden.clients.prometheus import PrometheusClient, QueryError
from trainwarden.clients.secrets import Secrets

EMPTY = {"status": "success", "data": {"resultType": "vector", "result": []}}
TOKEN = {"name": "login", "key": "token"}
BASIC = {"username": {"name": "login", "key": "user"}, "password": TOKEN}
AUTHORITY = trustme.CA()


class Gateway(Server):
    def __init__(self, upstream):
        super().__init__()
        self.upstream = upstream

    async def serve(self, seen):
        async with aiohttp.request("GET", self.upstream + seen.path, params=seen.query) as reply:
            response = web.json_response(await reply.json(), status=reply.status)
            response.enable_compression()
            return response


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    with Prometheus(tmp_path_factory.mktemp("prometheus")) as server:
        yield server.url


@pytest.fixture
async def gateway(upstream, caplog):
    caplog.set_level(logging.DEBUG)
    AUTHORITY.issue_cert("127.0.0.1").configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    server = await Gateway(upstream).start(tls)
    yield server
    await server.stop()
    assert SECRET not in caplog.text


async def ask(url, ca=AUTHORITY, **settings):
    kube = FakeKube(
        login={"user": "me", "token": f"{SECRET}\n", "ca": ca.cert_pem.bytes() if ca else "no PEM"}
    )
    identity = Identity(
        {cloud: lambda scope: Token(scope, time.time() + 3600) for cloud in ("Google", "Azure")}
    )
    spec = spec_of(prometheus={"url": url, "ca": {"name": "login", "key": "ca"}, **settings})
    client = PrometheusClient(spec.prometheus, Secrets(kube, "trainwarden"), identity)
    try:
        return await client.query("vector(7)", list)
    finally:
        client.close()


async def failure(url, **settings):
    with pytest.raises(QueryError) as caught:
        await ask(url, **settings)
    assert SECRET not in str(caught.value)
    return caught.value


@pytest.mark.parametrize(
    ("login", "header"),
    [
        ({}, None),
        ({"token": TOKEN}, f"Bearer {SECRET}"),
        ({"basicAuth": BASIC}, "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()),
        ({"identity": "Google"}, "Bearer https://www.googleapis.com/auth/monitoring.read"),
        ({"identity": "Azure"}, "Bearer https://prometheus.monitor.azure.com/.default"),
    ],
)
async def test_logins_and_tenant_headers_reach_a_server_with_a_private_ca(gateway, login, header):
    [series] = await ask(f"{gateway.url}/", headers={"X-Scope-OrgID": "research"}, **login)
    assert series["value"][1] == "7"
    [seen] = gateway.seen
    assert (seen.headers.get("Authorization"), seen.headers["X-Scope-OrgID"]) == (header, "research")


async def test_another_ca_is_not_trusted(gateway):
    assert (await failure(gateway.url, ca=trustme.CA(), token=TOKEN)).reason == "TLSFailed"
    assert not gateway.seen


async def test_missing_credentials_are_named(gateway):
    assert "trainwarden/absent does not exist" in str(
        await failure(gateway.url, token={**TOKEN, "name": "absent"})
    )
    assert "PEM" in str(await failure(gateway.url, ca=None))


@pytest.mark.parametrize(
    ("status", "body", "reason"),
    [
        (401, {"error": f"bad token {SECRET}"}, "Unauthorized"),
        (400, {"error": f"cannot parse Bearer {SECRET}\x1b[2J"}, "BadQuery"),
        (503, {"error": f"no store for {SECRET}"}, "ServerError"),
        (429, {}, "ServerError"),
        (302, {}, "NotPrometheus"),
        (200, ["a login page"], "NotPrometheus"),
        (200, {"status": "success", "data": None}, "NotPrometheus"),
        (200, {"status": "success", "data": {"result": None}}, "NotPrometheus"),
        (200, {**EMPTY, "isPartial": True}, "PartialData"),
        (200, {**EMPTY, "warnings": ["store 2 is down"]}, "PartialData"),
        (200, {**EMPTY, "data": {"resultType": "scalar", "result": [1, "1"]}}, "BadQuery"),
    ],
)
async def test_a_bad_reply_is_an_error_after_one_request(gateway, status, body, reason):
    gateway.fault = lambda _: web.json_response(body, status=status, headers={"Location": "/login"})
    error = await failure(gateway.url, token=TOKEN)
    assert error.reason == reason
    assert str(error).isprintable()
    assert len(gateway.seen) == 1


async def test_a_promql_warning_is_not_partial_data(gateway):
    gateway.fault = lambda _: web.json_response(
        {**EMPTY, "warnings": ["PromQL info: might not be a counter"]}
    )
    assert await ask(gateway.url) == []


async def test_a_large_reply_is_decoded_a_series_at_a_time():
    series = json.dumps({"metric": {"gpu": "0"}, "values": [[1000.5, "0"]] * 100})
    body = json.dumps(EMPTY).replace("[]", f"[{','.join([series] * 12_000)}]").encode()

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        for start in range(0, len(body), 2**16):
            writer.write(body[start : start + 2**16])
            await writer.drain()
        writer.close()

    def count(reply):
        first, peak = next(reply), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return 1 + sum(each == first for each in reply), peak

    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        spec = spec_of(prometheus={"url": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"})
        client = PrometheusClient(spec.prometheus, None, None)
        for _ in range(2):  # the first must have released the lock on large replies
            tracemalloc.start()
            read, peak = await client.query("x[1m]", count, samples=True)
            assert read == 12_000
            assert peak < 4 * 2**20 < 16 * 2**20 < len(body)
        client.close()


async def test_a_reply_past_the_limit_is_refused(gateway):
    def oversized(_):
        response = web.Response(body=b" " * (128 * 2**20 + 1))
        response.enable_compression()
        return response

    gateway.fault = oversized
    assert (await failure(gateway.url)).reason == "ReplyTooLarge"


async def test_a_closed_port_gives_the_same_message_each_time():
    url = f"http://127.0.0.1:{free_port()}"
    first, second = await failure(url), await failure(url)
    assert (first.reason, str(first)) == ("Unreachable", str(second))


@pytest.mark.parametrize("opening", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n"])
async def test_a_silent_or_trickling_server_times_out_and_blocks_nothing(opening):
    async def trickle(reader, writer):  # on the very loop that a blocking client would stop
        writer.write(opening)
        while not (reader.at_eof() or writer.is_closing()):
            writer.write(b" " if opening else b"")
            await asyncio.sleep(0.1)

    server = await asyncio.start_server(trickle, "127.0.0.1", 0)
    error = await failure(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", timeout="1s")
    server.close()
    assert error.reason == "TimedOut"
