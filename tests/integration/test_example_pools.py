"""The monitors of examples/pools, with their addresses changed to those of a stand-in on loopback.

Not those for GKE and AKS, for which the operator would log in to the real cloud: see tests/services/pools.
"""

import asyncio
import ssl
import threading

import pytest
import trustme

from dev.cluster.operators import NAME
from tests.support.examples import hurried_monitor
from tests.support.jobs import name_of
from tests.support.monitor.objects import untouched, wait_action, wait_state
from tests.support.pools.fake_bmc import FakeBmc
from tests.support.pools.fake_webhook import FakeWebhook
from tests.support.pools.standin import SECRET

pytestmark = pytest.mark.examples


@pytest.fixture
def serve():
    loop, servers = asyncio.new_event_loop(), []
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def start(server, tls=None):
        servers.append(asyncio.run_coroutine_threadsafe(server.start(tls), loop).result(30))
        return server

    yield start
    for server in servers:
        asyncio.run_coroutine_threadsafe(server.stop(), loop).result(30)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
    assert not [error for server in servers for error in server.errors]


def store_secret(api, name, values):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values}
    api.within(NAME).apply(secret)


def assert_a_dry_run_and_then_shrinks(api, monitor, platform):
    name, spec = monitor["metadata"]["name"], monitor["spec"]
    spec["pool"]["idleFor"] = "3s"
    for node in platform.running():
        api.patch("Node", node, {"metadata": {"labels": spec["nodeSelector"]}})
    api.apply(monitor)
    wait_action(api, "WouldTurnOff", name)
    assert not platform.writes and all(map(untouched, api.list("Node")))

    del spec["dryRun"]
    api.apply(monitor)

    def at_its_floor(obj):
        platform.advance()
        return "at its minimum" in str(obj["status"]["nodes"]) and len(platform.running()) == floor

    floor = spec["pool"]["minNodes"]
    api.wait("GPUMonitor", name, at_its_floor, timeout=120)
    assert [name_of(node) for node in api.list("Node") if untouched(node)] == platform.running()


def test_webhook(api, control_plane, operator, prometheus, serve):
    webhook = serve(FakeWebhook())
    for node in webhook.running():
        control_plane.add_node(node)
    store_secret(api, "power", {"token": SECRET})
    monitor = hurried_monitor(
        "pools/webhook.yaml", prometheus.url, {"https://power.example.com": webhook.url}
    )
    assert_a_dry_run_and_then_shrinks(api, monitor, webhook)


def test_redfish(api, control_plane, operator, prometheus, serve, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    bmc = serve(FakeBmc(tmp_path, monkeypatch), tls)
    for node in bmc.running():
        control_plane.add_node(node)
        api.patch("Node", node, {"status": {"nodeInfo": {"systemUUID": bmc.ids[node]}}}, "status")
    login = {"username": "admin", "password": SECRET, "ca.crt": authority.cert_pem.bytes().decode()}
    store_secret(api, "bmc", login)
    monitor = hurried_monitor("pools/redfish.yaml", prometheus.url)
    for machine in monitor["spec"]["pool"]["redfish"]["machines"]:
        machine["url"] = bmc.system_url(machine["node"])
    assert_a_dry_run_and_then_shrinks(api, monitor, bmc)


def test_autoscaler(api, control_plane, operator, prometheus):
    monitor = hurried_monitor("pools/autoscaler.yaml", prometheus.url)
    del monitor["spec"]["dryRun"]
    control_plane.add_node("gpu-0", labels=monitor["spec"]["nodeSelector"])
    api.apply(monitor)
    wait_state(api, "gpu-0", "Idle", "owns the pool", "autoscaler")
    assert untouched(api.get("Node", "gpu-0"))
