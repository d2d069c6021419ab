"""Every kind of connection accepts what kubectl accepts, and still verifies."""

import asyncio
import ssl

import pytest
import trustme
from aiohttp import web

from tests.support.monitor.records import spec_of
from tests.support.pools.standin import FakeKube, Server
from trainwarden.api.job_status import TrainingJobStatus
from trainwarden.api.meta import Meta
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.clients.pools import credentials
from trainwarden.clients.prometheus import PrometheusClient, QueryError
from trainwarden.clients.secrets import Secrets
from trainwarden.clients.tls import client_context
from trainwarden.controllers.job.tracing import Tracing
from trainwarden.model.pool_replies import Inventory


class EmptyResult(Server):
    async def serve(self, seen):
        return web.json_response({"status": "success", "data": {"result": []}})


@pytest.fixture
def trusted_by_default(certificate, tmp_path, monkeypatch):
    """The server's context, with its CA among the default ones, as when it is added to the image."""
    pem, tls = certificate
    (tmp_path / "ca").write_text(pem)
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(name, str(tmp_path / "ca"))
    monkeypatch.setattr(credentials, "_cached_context", client_context)
    return tls


async def query(url, ca=None):
    settings = {"url": url, **({"ca": {"name": "tls", "key": "ca"}} if ca else {})}
    secrets = Secrets(FakeKube(tls={"ca": ca}), "trainwarden")
    client = PrometheusClient(spec_of(prometheus=settings).prometheus, secrets, None)
    try:
        return await client.query("up", list)
    except QueryError as error:
        return error.reason
    finally:
        client.close()


async def test_prometheus_accepts_a_plain_openssl_ca_only_when_given(serve, certificate):
    pem, tls = certificate
    server = await serve(EmptyResult(), tls)
    assert await query(server.url) == "TLSFailed"
    assert await query(server.url, pem) == []


async def test_a_given_ca_replaces_the_default_ones(serve, trusted_by_default):
    server = await serve(EmptyResult(), trusted_by_default)
    assert await query(server.url) == []
    assert await query(server.url, trustme.CA().cert_pem.bytes()) == "TLSFailed"


async def test_an_intermediate_ca_may_be_the_root_of_trust_but_the_name_must_match(serve):
    intermediate = trustme.CA().create_child_ca()
    for name, expected in (("127.0.0.1", []), ("127.0.0.2", "TLSFailed")):
        intermediate.issue_cert(name).configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        server = await serve(EmptyResult(), tls)
        assert await query(server.url, intermediate.cert_pem.bytes()) == expected


@pytest.mark.parametrize("provider", ["gke", "aks"])
async def test_clouds_accept_a_plain_openssl_ca(provider, make_platform, serve, trusted_by_default):
    platform = await serve(make_platform(provider), trusted_by_default)
    assert await platform.pool.inspect(platform.nodes()) == Inventory(3)


async def test_traces_reach_an_endpoint_with_a_plain_openssl_ca(serve, certificate, tmp_path, monkeypatch):
    pem, tls = certificate
    server = await serve(EmptyResult(), tls)
    (tmp_path / "ca").write_text(pem)
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):  # requests would prefer these
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(tmp_path / "ca"))
    job = TrainingJob(Meta("job", uid="1"), None, TrainingJobStatus(submit_time=1000))
    tracing = Tracing()
    tracing.job_changed(job, None)
    await asyncio.to_thread(tracing.close)
    assert [seen.path for seen in server.seen] == ["/v1/traces"]
