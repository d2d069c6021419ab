"""The controller on a real API server and Prometheus, with stand-ins for GKE and AKS.

It runs in this process, since only so can it be given fake credentials and local endpoints.
"""

import asyncio
import threading
from dataclasses import replace

import pytest
from kubernetes.aio.config import kube_config

from dev.fakes import dra_devices
from dev.host.waiting import holds, wait_for
from tests.support.monitor.objects import POOL, mark, monitor, pod, wait_action, wait_condition, wait_state
from tests.support.pools.fake_azure import FakeAzure
from tests.support.pools.fake_google import FakeGoogle
from trainwarden.clients.kube import Kube
from trainwarden.clients.pools.interface import PoolClient
from trainwarden.clients.pools.providers import Providers
from trainwarden.clients.secrets import Secrets
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.controller import MonitorController
from trainwarden.model.pool_replies import InProgress

pytestmark = pytest.mark.long


async def mirror(kube, store):
    listed = [body async for body in kube.list(store.kind)]
    for body in listed:
        store.put(body)
    uids = {body["metadata"]["uid"] for body in listed}
    for record in [record for record in store if record.meta.uid not in uids]:
        store.remove(record.meta.key, record.meta.uid)


@pytest.fixture(params=[FakeGoogle, FakeAzure])
def cloud(request, api, control_plane, operator_kubeconfig, monkeypatch):
    """Its machines join the cluster without GPUs, as they do until their drivers are installed."""
    platform, stop, failures = request.param(), threading.Event(), []
    # The library reads $KUBECONFIG once, when it is imported.
    monkeypatch.setattr(kube_config, "KUBE_CONFIG_DEFAULT_LOCATION", str(operator_kubeconfig))
    monkeypatch.setenv("KUBECONFIG", str(operator_kubeconfig))
    answer = PoolClient.remove, PoolClient.grow

    def impatient(call):
        async def poll_sooner(*arguments):
            outcome = await call(*arguments)
            return replace(outcome, seconds=0.5) if isinstance(outcome, InProgress) else outcome

        return poll_sooner

    monkeypatch.setattr(PoolClient, "remove", impatient(answer[0]))
    monkeypatch.setattr(PoolClient, "grow", impatient(answer[1]))

    def join(name, vendor):
        control_plane.add_node(name, vendor, labels=POOL, spec={"providerID": platform.provider_id(name)})

    def follow_machines():
        nodes = {node["metadata"]["name"] for node in api.list("Node")}
        for name in set(platform.running()) - nodes:
            join(name, None)
        for name in nodes - set(platform.running()):
            api.delete("Node", name)

    async def operate():
        await platform.start()
        kube = await Kube.connect()
        context = platform.context = Context(kube, "trainwarden")
        providers = Providers(Secrets(kube, "trainwarden"), platform.identity, *[platform.url] * 3)
        controller = MonitorController(context, providers)
        running = asyncio.create_task(controller.run())
        try:
            while not stop.is_set():
                platform.advance()
                await asyncio.to_thread(follow_machines)
                for store in (context.nodes, context.pods, *controller.stores):
                    await mirror(kube, store)
                for store in context.dra.needed if dra_devices.SERVED else ():
                    await mirror(kube, store)
                    store.set_readable(True)
                await asyncio.sleep(0.3)
        except Exception as error:
            failures.append(error)
        running.cancel()
        await platform.stop()
        await kube.close()

    for name in platform.running():
        join(name, "CUDA")
    thread = threading.Thread(target=asyncio.run, args=[operate()])
    thread.start()
    wait_for(lambda: hasattr(platform, "context") or not thread.is_alive())
    assert thread.is_alive()
    yield platform
    stop.set()
    thread.join()
    assert not failures + platform.errors


def test_a_pool_shrinks_to_zero_and_grows_for_waiting_pods(api, cloud, prometheus):
    names = cloud.running()
    api.apply(monitor(prometheus.url, nodeSelector=POOL, pool={**cloud.settings, "maxNodes": 2}))
    api.wait("GPUMonitor", "gpus", lambda obj: obj["status"].get("nodeShape"))
    wait_for(lambda: not cloud.running(), timeout=120)
    wait_condition(api, "MetricsAvailable", "NoNodesOn")

    def removals(obj):
        return [each["message"] for each in obj["status"]["actions"] if each["action"] == "NodeRemoved"]

    said = removals(api.wait("GPUMonitor", "gpus", lambda obj: len(removals(obj)) >= len(names)))
    assert sorted(said) == sorted(f"Deleted the machine of {name}, idle for 3s." for name in names)
    wait_for(lambda: len(cloud.context.evidence.rounds()[0].possible_nodes) == 2)

    api.apply(pod("other-vendor", 1, resource="amd.com/gpu"))
    for name in ("first", "second"):
        api.apply(pod(name, 4))
    assert "from 0 to 1 nodes" in wait_action(api, "Growing")
    [new] = wait_for(cloud.running)
    wait_state(api, new, "Starting")
    holds(lambda: cloud.created, [new].__eq__, seconds=3)

    gpus = {"nvidia.com/gpu": "8"}
    api.patch("Node", new, {"status": {"capacity": gpus, "allocatable": gpus}}, "status")
    for name in ("first", "second"):
        api.wait("Pod", name, lambda obj: obj["spec"].get("nodeName") == new)
    for name in ("third", "fourth"):
        api.apply(pod(name, 8))
    api.wait("GPUMonitor", "gpus", lambda obj: "at maxNodes" in str(obj["status"]["conditions"]))
    wait_for(lambda: len(cloud.running()) == 2)
    assert len(cloud.created) == 2


def test_a_pool_with_its_own_autoscaler_is_left_to_it(api, cloud, prometheus):
    cloud.autoscaled = True
    api.apply(monitor(prometheus.url, nodeSelector=POOL, pool=cloud.settings))
    wait_state(api, cloud.running()[0], "Idle", "owns the pool")
    assert not cloud.writes
    assert not any(map(mark, api.list("Node")))
