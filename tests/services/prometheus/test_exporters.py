"""The matrix of exporters and traps, read through a real Prometheus and a real VictoriaMetrics."""

import time

import pytest
import requests

from dev.cluster.monitoring import Prometheus, answers
from dev.host.processes import Process, free_port, run
from dev.host.waiting import wait_for
from dev.toolchain import tools
from tests.support.monitor.records import NVIDIA, node_of, pod_of, snapshot_of, spec_of
from tests.support.monitor.traps import CASES, HISTORY, STALE_AFTER
from trainwarden.clients.prometheus import PrometheusClient
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.metrics import PER_GPU
from trainwarden.controllers.monitor.reader import PrometheusReader, Subscription
from trainwarden.decisions.monitor.status import node_states
from trainwarden.decisions.pool.plan import PoolPlan

PLACES = {
    name: {"node": name, "ip": f"10.0.0.{number}", "pod_ip": f"10.1.0.{number}"}
    for number, name in enumerate(CASES, start=1)
}
NODES = [
    node_of(name, case.gpus, case.labels, addresses=(PLACES[name]["ip"],)) for name, case in CASES.items()
]
PODS = [pod_of("holder", "dcgm-units", {NVIDIA: 1})]


def samples():
    """They run on into the future, so that it does not matter how long the server takes to start."""
    now = int(time.time())
    for name, case in CASES.items():
        for metric, labels, value in case.series:
            pairs = ",".join(f'{key}="{str(text).format(**PLACES[name])}"' for key, text in labels.items())
            for age in range(HISTORY, -HISTORY, -10):
                if (number := value(age) if callable(value) else value) is not None:
                    yield f'{metric}{{{pairs},cluster="a\\"b"}} {number}', now - age


@pytest.fixture(scope="module", params=["prometheus", "victoria-metrics"])
def server(request, tmp_path_factory):
    folder, program = tmp_path_factory.mktemp(request.param), tools.program(request.param)
    if request.param == "prometheus":
        text = "".join(f"{sample} {moment}\n" for sample, moment in samples())
        (folder / "samples").write_text(f"{text}# EOF\n")
        blocks = ["tsdb", "create-blocks-from", "openmetrics", folder / "samples", folder / "tsdb"]
        run([tools.program("promtool"), *blocks])
        with Prometheus(folder) as prometheus:
            yield prometheus.url
        return
    url = f"http://127.0.0.1:{free_port()}"
    flags = [f"-httpListenAddr={url.removeprefix('http://')}", f"-storageDataPath={folder / 'data'}"]
    with Process([program, *flags], folder / "log") as process:
        process.wait_until(lambda: answers(f"{url}/health"))
        text = "".join(f"{sample} {moment}000\n" for sample, moment in samples())
        requests.post(f"{url}/api/v1/import/prometheus", data=text, timeout=60).raise_for_status()

        def stored():
            requests.get(f"{url}/internal/force_flush", timeout=60)
            return requests.get(f"{url}/api/v1/series/count", timeout=60).json()["data"][0]

        wait_for(
            stored, lambda count: count >= len({line.rpartition("}")[0] for line in text.splitlines()}) - 20
        )
        stored()
        yield url


class ExporterPods:
    def __init__(self):
        self.listings = 0

    async def list(self, kind, fields):
        self.listings += 1
        for pod in PODS:
            yield {"metadata": {"name": pod.meta.name}, "spec": {"nodeName": pod.node}, "status": {}}
        for name, place in PLACES.items():
            status = {"podIP": place["pod_ip"]}
            yield {"metadata": {"name": f"exporter-on-{name}"}, "spec": {"nodeName": name}, "status": status}


async def read(url, nodes=NODES, prometheus=None, rounds=1, **fields):
    settings = {"url": url, "staleAfter": f"{STALE_AFTER}s", **(prometheus or {})}
    spec = spec_of(prometheus=settings, interval="4m", idle={"for": "4m"}, **fields)
    client = PrometheusClient(spec.prometheus, None, None)
    reader = PrometheusReader(context := Context(ExporterPods(), "trainwarden", nodes, PODS), spec, client)
    reader.subscriptions.append(monitor := Subscription(spec))
    for _ in range(rounds):
        await reader.read()
    client.close()
    assert context.kube.listings <= 2
    return monitor.latest, node_states(
        snapshot_of(spec, nodes, monitor.latest, time.time(), PODS), PoolPlan([])
    )


@pytest.mark.parametrize("rounds", [1, 2])
async def test_every_node_of_a_mixed_cluster_is_judged_correctly(request, server, rounds):
    seen, states = await read(server, rounds=rounds, prometheus={"matchers": {"cluster": 'a"b'}})
    assert seen.condition.holds, seen.condition
    assert len(seen.exporters) == 5
    expected = {name: (case.state, case.reason if rounds == 1 else "") for name, case in CASES.items()}
    if request.node.callspec.params["server"] == "victoria-metrics":
        # It stores no NaN: always NaN is no series, and one NaN is one scrape missed.
        expected |= {name: ("Unknown", "") for name in CASES if name.endswith("-nan")}
        expected |= {name: ("Idle", "") for name in CASES if name.endswith("-nan-once")}
    assert not {
        name: (state, why)
        for name, (state, why) in states.items()
        if state != expected[name][0] or expected[name][1] not in why
    }


async def test_units_are_the_same_for_every_exporter(server):
    seen, _ = await read(server)

    def values(node):
        [gpu] = seen.nodes[node].gpus.values()
        return {
            name: value for name, (_, read) in PER_GPU.items() if (value := read(gpu.reading)) is not None
        }

    basic = {"utilization_ratio": 0.8, "power_watts": 300}
    memory = {**basic, "memory_used_bytes": 2**30, "memory_total_bytes": 2**32}
    full = {**memory, "tensor_activity_ratio": 0.5, "link_transmit_bytes_per_second": 2e9}
    assert values("legacy-units") == pytest.approx(basic)
    assert values("smi-units") == pytest.approx({**memory, "throttled": 0, "healthy": 0})
    assert values("dcgm-units") == pytest.approx({**full, "throttled": 1, "healthy": 1})
    assert values("amd-units") == pytest.approx(
        {**full, "temperature_celsius": 70, "throttled": 0, "healthy": 0}
    )
    assert values("xid-overwritten")["healthy"] == 0
    assert "DCGM_EXP_XID_ERRORS_COUNT" not in seen.missing_metrics
    assert [gpu.reading.holders for gpu in seen.nodes["dcgm-units"].gpus.values()] == [{("team", "holder")}]


@pytest.mark.parametrize(
    "query", ['load{slot=~".+"}', "max by (slot, machine) (last_over_time(load[10s])) # percent"]
)
async def test_a_custom_query(server, query):
    _, states = await read(server, queries={"utilization": query, "nodeLabel": "machine"})
    assert [states[name][0] for name in ("own-idle", "own-burst", "own-stale")] == ["Idle", "Busy", "Unknown"]
    assert (states["dcgm-idle"][0], states["dcgm-busy"][0]) == ("Unknown", "Busy")


async def test_a_ratio_mistaken_for_a_percentage_gives_no_idle(server):
    _, states = await read(server, queries={"utilization": "nvidia_smi_utilization_gpu_ratio"})
    assert (states["smi-idle"][0], states["smi-busy"][0]) == ("Idle", "Busy")


@pytest.mark.parametrize(
    ("path", "settings", "reason", "fix"),
    [
        ("/graph/x", {}, "NotPrometheus", "prometheus.url"),
        ("", {"queries": {"utilization": "sum(("}}, "BadQuery", "queries.utilization: Prometheus rejected"),
        ("", {"queries": {"progress": "rate(x"}}, "BadQuery", "queries.progress: Prometheus rejected"),
        ("", {"queries": {"progress": "load[1m]"}}, "BadQuery", "instant vector"),
        ("", {"queries": {"utilization": "nothing"}}, "NoSeries", "queries.utilization"),
        ("", {"prometheus": {"matchers": {"cluster": '"} or up{a="'}}}, "NoExporter", "dcgm-exporter"),
        ("", {"nodes": [node_of("stranger")]}, "NoNodeLabel", "queries.nodeLabel"),
    ],
)
async def test_a_mistake_is_named_with_its_fix(server, path, settings, reason, fix):
    seen, states = await read(server + path, **settings)
    assert (seen.condition.holds, seen.condition.reason) == (False, reason)
    assert fix in seen.condition.message
    assert "Idle" not in {state for state, _ in states.values()}
