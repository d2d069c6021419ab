import logging
import os

import pytest

from tests.support.pools.certificates import plain_openssl_certificate
from tests.support.pools.fake_azure import FakeAzure
from tests.support.pools.fake_bmc import FakeBmc
from tests.support.pools.fake_google import FakeGoogle
from tests.support.pools.fake_webhook import FakeWebhook
from tests.support.pools.guard import GUARD
from tests.support.pools.standin import SECRET


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("AZURE_", "GCE_", "GOOGLE_")):
            monkeypatch.delenv(name)
    GUARD.active, GUARD.allowed, GUARD.stopped = True, [], []
    yield GUARD
    GUARD.active = False
    assert not GUARD.stopped, "the test tried to leave loopback"


@pytest.fixture(autouse=True)
def no_secret_in_logs(caplog):
    caplog.set_level(logging.DEBUG)
    yield
    assert not [record for record in caplog.get_records("call") if SECRET in record.getMessage()]


@pytest.fixture
async def serve():
    servers = []

    async def start(server, tls=None):
        servers.append(await server.start(tls))
        return server

    yield start
    for server in servers:
        await server.stop()
    assert not (errors := [error for server in servers for error in server.errors]), errors[0]


@pytest.fixture
def certificate(tmp_path_factory):
    return plain_openssl_certificate(tmp_path_factory.mktemp("certificate"))


@pytest.fixture
def make_platform(tmp_path, monkeypatch):
    makers = {
        "webhook": FakeWebhook,
        "redfish": lambda **options: FakeBmc(tmp_path, monkeypatch, **options),
        "gke": FakeGoogle,
        "aks": FakeAzure,
    }
    return lambda name, **options: makers[name](**options)


@pytest.fixture
async def platform(provider, make_platform, serve):
    """The stand-in for `provider`, which a test sets by parameter or a module by fixture."""
    return await serve(make_platform(provider))
