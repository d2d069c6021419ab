"""An API server that is slow, or fails for a moment, costs neither an Event nor the Lease."""

import asyncio

import pytest
import yaml
from kubernetes.aio.client import Configuration

from dev.chaos.proxy import LOST, FaultyProxy
from dev.cluster.operators import NAME
from dev.host.waiting import wait_for
from trainwarden.api.meta import Meta
from trainwarden.api.names import PODS
from trainwarden.clients.kube import Kube
from trainwarden.decisions.reporting import Event
from trainwarden.runtime.events import EventRecorder
from trainwarden.runtime.leader_election import LEASE_NAME, LeaderElector


@pytest.fixture
def proxy(api):
    with FaultyProxy(api.server, api.authority) as started:
        yield started


@pytest.fixture
async def kube(proxy, operator_kubeconfig):
    token = yaml.safe_load(operator_kubeconfig.read_text())["users"][0]["user"]["token"]
    client = Kube(Configuration(host=proxy.url, api_key={"BearerToken": f"Bearer {token}"}))
    yield client
    await client.close()


@pytest.mark.parametrize("fault", [429, 500, LOST, "the Lease is renewed late"])
async def test_an_event_that_fails_is_posted_later_and_once(api, proxy, kube, fault, caplog):
    recorder, pod = EventRecorder(kube), Meta("worker", api.namespace)
    for reason in ("First", "Second"):
        if isinstance(fault, int):
            proxy.spoil_next_write(fault, of_lease=False)
        else:
            kube.may_write = lambda: False
        await recorder.post(PODS, pod, Event(reason, "Something happened."))
    assert len(api.events("worker")) == (2 if fault == LOST else 0)

    replies = []
    kube.may_write, kube.on_reply = lambda: True, lambda method, status: replies.append(status)
    retrying = asyncio.create_task(recorder.run())
    await asyncio.to_thread(wait_for, lambda: len(replies) == 2)
    retrying.cancel()
    assert sorted(event["reason"] for event in api.events("worker")) == ["First", "Second"]
    assert "was lost" not in caplog.text


async def test_an_event_that_is_refused_for_good_is_given_up(kube, caplog):
    await EventRecorder(kube).post(PODS, Meta("worker", "no-such-namespace"), Event("First", "Something."))
    assert 'an Event was lost: namespaces "no-such-namespace" not found' in caplog.text


async def test_the_leader_keeps_its_lease_when_every_write_takes_over_three_seconds(api, proxy, kube):
    leadership, led = LeaderElector(kube, NAME), []
    await leadership.acquire()
    proxy.write_delay = 3.1
    kube.on_reply = lambda method, status: led.append((status, leadership.leads))
    keeping = asyncio.create_task(leadership.keep())
    try:
        await asyncio.to_thread(wait_for, lambda: len(led) >= 4 or keeping.done())
        assert led[:4] == [(200, True)] * 4
    finally:
        keeping.cancel()
        api.within(NAME).delete("Lease", LEASE_NAME)


async def test_a_replica_stopped_while_it_takes_the_lease_gives_it_up(api, proxy, kube):
    def holder():
        return (api.within(NAME).get("Lease", LEASE_NAME) or {}).get("spec", {}).get("holderIdentity")

    leadership, proxy.write_delay = LeaderElector(kube, NAME), 60
    acquiring = asyncio.create_task(leadership.acquire())
    await asyncio.to_thread(wait_for, holder)
    acquiring.cancel()
    proxy.write_delay = 0
    await leadership.release()
    assert not holder()
