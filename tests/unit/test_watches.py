"""The same guarantees hold whether a kind arrives through our informer or through kopf's handlers."""

import asyncio
import contextlib
import json
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import aiohttp
import kopf
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from prometheus_client import REGISTRY

from dev.host.processes import free_port
from trainwarden.api.meta import Meta
from trainwarden.api.names import GROUP, TRAINING_JOBS, VERSION
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.clients.list_reply import ListReply
from trainwarden.controllers import handlers
from trainwarden.runtime import informer
from trainwarden.runtime.health import liveness, serving
from trainwarden.runtime.kopf_session import KopfWatch, KopfWatches
from trainwarden.runtime.store import Store

API_VERSION = {"groupVersion": f"{GROUP}/{VERSION}", "version": VERSION}


def resources(plural, kind, namespaced):
    names = {"name": plural, "singularName": "", "kind": kind}
    return {"resources": [names | {"namespaced": namespaced, "verbs": ["list", "watch"]}]}


DISCOVERY = {
    "/api": {"versions": ["v1"]},
    "/api/v1": resources("namespaces", "Namespace", False),
    "/apis": {"groups": [{"name": GROUP, "versions": [API_VERSION], "preferredVersion": API_VERSION}]},
    f"/apis/{GROUP}/{VERSION}": resources("trainingjobs", "TrainingJob", True),
}


def job(name, version=1, namespace="a", **meta):
    meta |= {"name": name, "namespace": namespace, "uid": name, "resourceVersion": str(version)}
    return {"metadata": meta, "spec": "SPEC"}


class ApiServer:
    """Serves TrainingJobs, one to a page. A test writes each watch's reply itself."""

    def __init__(self):
        self.jobs, self.spec, self.token = [], "{}", "first"
        self.failures = {}  # by namespace: the status of every reply
        self.expired = set()  # `continue` tokens
        self.last_page, self.discovery = asyncio.Event(), asyncio.Event()
        self.last_page.set()
        self.discovery.set()
        self.requests, self.watches = [], asyncio.Queue()

    def encode(self, value):
        return json.dumps(value).replace('"SPEC"', self.spec).encode()

    async def send(self, watch, event_type, body):
        await watch.reply.write(self.encode({"type": event_type, "object": body}) + b"\n")

    async def next_watch(self):
        return await asyncio.wait_for(self.watches.get(), 30)

    async def answer(self, request):
        self.requests.append(request)
        namespace = request.path.partition("/namespaces/")[2].partition("/")[0]
        if request.headers["Authorization"] != f"Bearer {self.token}":
            return web.json_response({"message": "Unauthorized"}, status=401)
        if request.path in DISCOVERY:
            await self.discovery.wait()
            return web.json_response(DISCOVERY[request.path])
        if request.query.get("continue") in self.expired:
            return web.json_response({"kind": "Status", "message": "expired"}, status=410)
        if status := self.failures.get(namespace):
            return web.json_response({"kind": "Status", "message": "no"}, status=status)
        return await (self._watch(request) if "watch" in request.query else self._list(request, namespace))

    async def _list(self, request, namespace):
        jobs = [each for each in self.jobs if namespace in ("", each["metadata"]["namespace"])]
        start = int(request.query.get("continue", 0))
        token = str(start + 1) if start + 1 < len(jobs) else ""
        if not token:
            await self.last_page.wait()
        page = {"items": jobs[start : start + 1], "metadata": {"resourceVersion": "10", "continue": token}}
        return web.Response(body=self.encode(page), content_type="application/json")

    async def _watch(self, request):
        reply, ended = web.StreamResponse(), asyncio.Event()
        await reply.prepare(request)
        watch = SimpleNamespace(path=request.path, query=request.query, reply=reply)
        watch.end, watch.cut = ended.set, request.transport.abort
        self.watches.put_nowait(watch)
        await ended.wait()
        return reply


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def errors():
    return REGISTRY.get_sample_value("trainwarden_watch_errors_total", {"resource": "trainingjobs"}) or 0


def names(store):
    return sorted(each.meta.name for each in store)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """As plain openssl makes them, without the extensions that Python 3.13 demands by default."""
    folder = tmp_path_factory.mktemp("certificates")
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    (folder / "names").write_text("subjectAltName=DNS:kubernetes")
    for command in (
        f"req -x509 {key} -keyout ca.key -out ca.crt -subj /CN=ca",
        f"req -x509 {key} -keyout other.key -out other.crt -subj /CN=other",
        f"req {key} -keyout server.key -out server.csr -subj /CN=server",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -extfile names -out server.crt",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True, timeout=60)
    return folder


@pytest.fixture
async def server(certificates, tmp_path, monkeypatch):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates / "server.crt", certificates / "server.key")
    server = ApiServer()
    listener = RawTestServer(server.answer)
    await listener.start_server(ssl=tls)

    def write_kubeconfig(authority="ca.crt", name="kubernetes"):
        cluster = {"server": f"https://127.0.0.1:{listener.port}", "tls-server-name": name}
        cluster["certificate-authority"] = str(certificates / authority)
        config = {
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": {"token": server.token}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        }
        (tmp_path / "config").write_text(json.dumps(config))

    server.write_kubeconfig = write_kubeconfig
    write_kubeconfig()
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    yield server
    await listener.close()


@pytest.fixture(params=["informer", "kopf"])
def start(request, server, caplog):
    """Starts to watch TrainingJobs, and returns their store and its watches."""
    tasks, clients = [], []
    caplog.set_level("WARNING", "kopf")  # and restores it: the clean-up handler changes it

    async def start(*namespaces):
        clients.append(kube := await Kube.connect())
        store = Store(
            TRAINING_JOBS, lambda body: SimpleNamespace(meta=Meta.from_body(body)), namespaces=namespaces
        )
        if request.param == "informer":
            watches = [informer.Informer(kube, store, each) for each in namespaces or [""]]
            tasks.extend(asyncio.create_task(each.run()) for each in watches)
            return store, watches
        kopf_watches = KopfWatches(kube, [store])
        clients.append(session := kopf_watches.session())
        kopf_watches.session = lambda: session
        operator = Mock(
            server=kube.server, kopf_watches=kopf_watches, namespaces=namespaces, stop=AsyncMock()
        )
        operator.stopped = asyncio.Event()
        tasks.append(asyncio.create_task(handlers.run(operator)))
        return store, kopf_watches.watches

    yield start
    assert not any(task.done() for task in tasks)
    loop = tasks[0].get_loop()
    for task in tasks:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            loop.run_until_complete(task)  # not from a new task, which kopf would cancel as it ends
    for client in clients:
        loop.run_until_complete(client.close())


async def test_it_is_synced_only_once_the_whole_list_is_in_the_store(server, start):
    server.jobs = [job("one"), job("two"), job("three")]
    server.last_page.clear()
    store, (watch,) = await start()
    synced_at_each_change = []
    store.subscribe(lambda *_: synced_at_each_change.append(watch.synced.is_set()))
    await until(lambda: len(store) == 2)
    assert not watch.synced.is_set()
    server.last_page.set()
    await until(watch.synced.is_set)
    assert synced_at_each_change == [False] * 3


async def test_a_broken_watch_resumes_where_it_was_and_nothing_is_written(server, start):
    store, _ = await start()
    watch = await server.next_watch()
    await server.send(
        watch, "ADDED", job("one", 11, finalizers=[kopf.OperatorSettings().persistence.finalizer])
    )
    await server.send(watch, "BOOKMARK", {"metadata": {"resourceVersion": "12"}})
    await watch.reply.write(b'{"type": "ADDED", "obj')
    watch.end()
    watch = await server.next_watch()
    assert (watch.query["resourceVersion"], watch.query["timeoutSeconds"], names(store)) == (
        "12",
        "20",
        ["one"],
    )
    await server.send(watch, "DELETED", job("one", 13))
    await until(lambda: not store)
    watch.cut()
    assert (await server.next_watch()).query["resourceVersion"] == "13"
    assert {request.method for request in server.requests} == {"GET"}


@pytest.mark.parametrize("failure", ["an event with 410", "an event with 500", "HTTP 410"])
async def test_a_deletion_is_noticed_though_the_watch_could_not_resume(server, start, failure):
    server.jobs = [job("kept"), job("deleted")]
    store, _ = await start()
    watch = await server.next_watch()
    await until(lambda: len(store) == 2)
    server.jobs, seen = [job("kept"), job("new")], len(server.requests)
    if failure == "HTTP 410":
        server.failures[""] = 410
        watch.end()
        await until(lambda: len(server.requests) > seen)
        server.failures.clear()
    else:
        await server.send(watch, "ERROR", {"kind": "Status", "code": int(failure[-3:])})
        watch.end()
    await until(lambda: names(store) == ["kept", "new"])


async def test_a_list_starts_over_at_once_when_its_continue_token_has_expired(server, start):
    server.jobs, server.expired = [job("deleted"), job("kept")], {"1"}
    store, (watch,) = await start()
    await until(lambda: names(store) == ["deleted"])
    server.jobs = [job("kept")]
    await until(watch.synced.is_set)
    assert names(store) == ["kept"]
    assert sum("continue" in request.query for request in server.requests) == 1


async def test_an_event_that_kopf_hands_over_after_a_newer_list_brings_no_deleted_object_back():
    async def page():
        yield json.dumps({"items": [job("listed", 4)], "metadata": {"resourceVersion": "10"}}).encode()

    store = Store(TRAINING_JOBS, lambda body: SimpleNamespace(meta=Meta.from_body(body)))
    watch = KopfWatch(store, "")
    await watch.read_page(ListReply(page()), is_first=True)
    watch.handle("ADDED", job("deleted", 5))
    watch.handle("ADDED", job("new", 11))
    assert names(store) == ["listed", "new"]


async def test_a_silent_watch_is_replaced(server, start, monkeypatch):
    assert informer.WATCH_SECONDS < informer.WATCH_TIMEOUT < 25 - informer.RETRY_SECONDS
    monkeypatch.setattr(informer, "WATCH_TIMEOUT", 0.5)
    before = errors()
    await start()
    await server.next_watch()
    assert (await server.next_watch()).query["resourceVersion"] == "10"
    await until(lambda: errors() > before)


@pytest.mark.parametrize("status", [400, 401, 403, 404, 429, 503])
async def test_a_refused_request_is_retried_for_ever_and_logged_once(
    server, start, status, monkeypatch, caplog
):
    async def outlast_failures():
        before = errors()
        await until(lambda: errors() > before + 70)  # more than kopf's own retries
        server.failures.clear()
        return await server.next_watch()

    monkeypatch.setattr(informer, "RETRY_SECONDS", 0)
    server.failures[""] = status
    store, _ = await start()
    watch = await outlast_failures()
    server.failures[""] = status
    watch.end()
    await server.send(await outlast_failures(), "ADDED", job("one", 11))
    await until(lambda: names(store) == ["one"])
    assert caplog.messages.count("cannot watch trainingjobs: no") == 2
    assert "Request attempt" not in caplog.text


async def test_a_rotated_token_is_used(server, start):
    await start()
    watch = await server.next_watch()
    server.token = "second"
    server.write_kubeconfig()
    watch.end()
    await server.next_watch()


async def test_a_forbidden_namespace_stops_no_other_and_fails_the_liveness_probe(server, start):
    server.jobs, server.failures, before, port = [job("one")], {"b": 403}, errors(), free_port()
    store, watches = await start("a", "b")
    two_minutes_on = time.monotonic() + 120
    await server.send(await server.next_watch(), "ADDED", job("two", 11))
    await until(lambda: names(store) == ["one", "two"] and errors() > before + 1)
    async with (
        serving(("127.0.0.1", port), live=lambda: liveness([], watches, two_minutes_on), ready=str),
        aiohttp.request("GET", f"http://127.0.0.1:{port}/healthz") as reply,
    ):
        assert (reply.status, await reply.text()) == (503, "the watch of trainingjobs in b is dead")


@pytest.mark.parametrize(("depth", "opening", "closing"), [(900, "[", "]"), (10_000, '{"a":', "}")])
async def test_a_deeply_nested_object_breaks_neither_list_nor_watch(server, start, depth, opening, closing):
    server.jobs, server.spec = [job("listed")], opening * depth + "0" + closing * depth
    store, _ = await start()
    await server.send(await server.next_watch(), "ADDED", job("watched", 11))
    await until(lambda: names(store) == ["listed", "watched"])


@pytest.mark.parametrize("mistake", [{"authority": "other.crt"}, {"name": "another"}])
async def test_the_servers_certificate_is_still_verified(server, mistake):
    server.write_kubeconfig(**mistake)
    async with await Kube.connect() as kube, KopfWatches(kube, []).session() as session:
        with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
            await kube.request("GET", "/api")
        with pytest.raises(aiohttp.ClientError, match="CERTIFICATE_VERIFY_FAILED"):
            await session.get(f"{kube.server}/api")
    assert not server.requests


@contextlib.asynccontextmanager
async def operator_process(port):
    program = Path(sys.executable).with_name("trainwarden")
    options = ["--address=127.0.0.1", f"--port={port}"]
    process = await asyncio.create_subprocess_exec(program, "run", *options, stderr=subprocess.PIPE)
    try:
        async with asyncio.timeout(90):
            yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def test_a_port_that_is_taken_ends_the_operator_with_one_line(server):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        async with operator_process(taken.getsockname()[1]) as process:
            log = (await process.communicate())[1].decode()
    assert (process.returncode, "address already in use" in log, log.count("\n")) == (1, True, 1), log


@pytest.mark.parametrize("moment", ["/apis", "/api/v1/nodes"])
async def test_sigterm_ends_the_operator_cleanly_before_it_is_ready(server, moment):
    if moment in DISCOVERY:
        server.discovery.clear()
    async with operator_process(free_port()) as process:
        while not any(request.path == moment for request in server.requests):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        process.terminate()
        log = (await process.communicate())[1].decode()
    assert (process.returncode, "Traceback" in log, "ERROR" in log) == (0, False, False), log


async def test_sigterm_ends_the_operator_cleanly_while_events_arrive(server):
    async with operator_process(free_port()) as process:
        while not (watch := await server.next_watch()).path.endswith("/trainingjobs"):
            pass
        deletions = ({"type": "DELETED", "object": job(f"job-{number}", 11)} for number in range(20_000))
        await watch.reply.write(b"\n".join(map(server.encode, deletions)))
        process.terminate()
        log = (await process.communicate())[1].decode()
    assert (process.returncode, "Traceback" in log, "ERROR" in log) == (0, False, False), log
