"""The operator as a process, with a proxy that breaks its watches."""

import json
import time

import pytest

from dev.chaos.proxy import FaultyProxy
from dev.cluster.operators import NAME, LocalOperator
from dev.host.processes import free_port
from dev.host.waiting import wait_for
from tests.integration.test_rights import called
from tests.support.jobs import in_phase
from tests.support.monitor.objects import monitor
from tests.support.workers import plain_job, succeed


@pytest.fixture
def proxy(api):
    with FaultyProxy(api.server, api.authority) as started:
        yield started


@pytest.fixture
def proxied(api, proxy, operator_kubeconfig, tmp_path):
    config = json.loads(operator_kubeconfig.read_text())
    config["clusters"][0]["cluster"] = {"server": proxy.url}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    with LocalOperator(tmp_path / "kubeconfig", tmp_path / "operator.log") as operator:
        yield operator
    api.within(NAME).delete("Lease", NAME)
    assert "Traceback" not in operator.log()


def test_deletions_are_noticed_though_no_watch_reported_them(api, proxy, proxied):
    api.apply(plain_job("doomed-job"))
    api.apply(monitor(f"http://127.0.0.1:{free_port()}", "doomed-monitor"))
    wait_for(proxied.metrics, lambda text: "doomed-job" in text and "doomed-monitor" in text)
    with proxy.gap():
        api.delete("TrainingJob", "doomed-job")
        api.delete("GPUMonitor", "doomed-monitor")
        wait_for(lambda: "cannot watch trainingjobs" in proxied.log())
        assert "doomed-job" in proxied.metrics()
    wait_for(lambda: "doomed" not in proxied.metrics())
    assert "Request attempt" not in proxied.log()


@pytest.mark.long
def test_silent_watches_are_replaced(api, control_plane, proxy, proxied):
    api.apply(plain_job("first"))
    in_phase(api, "Pending", "first")
    for resource in ("trainingjobs", "nodes"):
        proxy.stall_watches(resource)
    began = time.monotonic()
    control_plane.add_node("n1")
    api.apply(plain_job("second"))
    api.wait("Job", "second-1")
    assert time.monotonic() - began < 30


def test_an_idle_operator_writes_only_its_lease_and_leaves_no_mark_of_kopf(api, control_plane, operator):
    def renew_time():
        return api.within(NAME).get("Lease", NAME)["spec"]["renewTime"]

    def wait_for_renewal():
        before = renew_time()
        wait_for(lambda: renew_time() != before)

    control_plane.add_node("n1")
    api.apply(plain_job())
    succeed(api)
    api.apply(monitor(f"http://127.0.0.1:{free_port()}", interval="1h"))
    api.wait("GPUMonitor", "gpus", lambda each: each["status"])
    wait_for_renewal()
    wait_for_renewal()
    start = control_plane.audit_log.stat().st_size
    wait_for_renewal()
    wait_for_renewal()
    requests = {(each.verb, each.resource) for each in called(control_plane.audit_log, start)}
    assert {each for each in requests if each[0] != "watch"} == {("update", "leases")}
    for obj in (api.get("TrainingJob", "job"), api.get("GPUMonitor", "gpus")):
        assert "finalizers" not in obj["metadata"] and "kopf" not in json.dumps(obj)
