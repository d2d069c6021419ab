"""A real Prometheus that holds several clusters whose nodes have the same names, read without matchers."""

import time

import pytest

from dev.cluster.monitoring import Prometheus
from dev.host.processes import run
from dev.toolchain import tools
from tests.support.monitor.records import NVIDIA, node_of, snapshot_of, spec_of
from trainwarden.clients.prometheus import PrometheusClient
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.reader import PrometheusReader, Subscription
from trainwarden.decisions.monitor.status import node_states
from trainwarden.decisions.pool.plan import PoolPlan

GKE_NODE = "gke-ml-v100-0a1b2c3d-x7k2"
NODES = [
    node_of(name, {NVIDIA: 1}, addresses=(f"10.0.0.{n}",)) for n, name in enumerate(["a", "b", GKE_NODE])
]
OURS_ON_A = {"Hostname": "a", "pod": "dcgm-x7k2p"}
THEIRS = [{"cluster": "lab", "Hostname": name, "pod": f"dcgm-{name}9z9z"} for name in "ab"]
# Each server is the series that have its name as their `job`. Node b's own exporter is down in all.
SERVERS = {
    "both": [{"cluster": "prod", **OURS_ON_A}, *THEIRS],
    "federated": [OURS_ON_A, *THEIRS],
    "only-theirs": THEIRS,
    "same-notebook": [{"cluster": "lab", "Hostname": "b", "pod": "jupyter-alice"}],
    "gke": [{"cluster": "prod", "Hostname": GKE_NODE}, {"cluster": "lab", "Hostname": "gke-lab"}],
    "two-sites": [{"site": "east", **OURS_ON_A}, {"site": "west", "Hostname": "b", "pod": "dcgm-b"}],
    "only-ours": [{"cluster": "prod", **OURS_ON_A}],
    "only-ours-without-pods": [{"cluster": "prod", "Hostname": "a"}],
    "both-without-pods": [{"Cluster": name, "Hostname": "a", "instance": "10.0.0.0:9400"} for name in "xy"],
}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder, now, lines = tmp_path_factory.mktemp("prometheus"), int(time.time()), []
    for metric in ("DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED"):
        for job, gpus in SERVERS.items():
            for index, labels in enumerate(gpus):
                pairs = ",".join(f'{key}="{value}"' for key, value in labels.items())
                value = 70_000 if labels in THEIRS and "USED" in metric else 0
                times = range(now - 600, now + 600, 10)
                lines += [
                    f'{metric}{{job="{job}",UUID="GPU-{index:036}",{pairs}}} {value} {t}\n' for t in times
                ]
    (folder / "samples").write_text("".join(lines) + "# EOF\n")
    blocks = ["tsdb", "create-blocks-from", "openmetrics", folder / "samples", folder / "tsdb"]
    run([tools.program("promtool"), *blocks])
    with Prometheus(folder) as prometheus:
        yield prometheus.url


class OurPods:
    async def list(self, kind, fields):
        for name, node in {OURS_ON_A["pod"]: "a", "jupyter-alice": "a", "dcgm-b": "b"}.items():
            yield {"metadata": {"name": name}, "spec": {"nodeName": node}, "status": {}}


async def read(url, job, matchers=None, shown="ab", **fields):
    settings = {"url": url, "matchers": {"job": job, **(matchers or {})}}
    spec = spec_of(prometheus=settings, idle={"for": "1m"}, **fields)
    client = PrometheusClient(spec.prometheus, None, None)
    reader = PrometheusReader(Context(OurPods(), "trainwarden", NODES, []), spec, client)
    reader.subscriptions.append(monitor := Subscription(spec))
    await reader.read()
    client.close()
    snapshot = snapshot_of(spec, NODES, monitor.latest, time.time())
    assert not snapshot.gpu_with_memory_in_use(NODES[0])
    return monitor.latest.condition, [node_states(snapshot, PoolPlan([]))[name][0] for name in shown]


@pytest.mark.parametrize("job", ["both", "federated", "only-ours", "only-ours-without-pods"])
async def test_only_our_own_series_are_read(url, job):
    condition, states = await read(url, job)
    assert (condition.holds, states) == (True, ["Idle", "Unknown"])


@pytest.mark.parametrize(
    ("job", "label"),
    [("only-theirs", "{cluster: lab}"), ("same-notebook", "lab"), ("both-without-pods", "x}")],
)
async def test_series_that_may_be_another_clusters_show_nothing(url, job, label):
    condition, states = await read(url, job)
    assert (condition.reason, states) == ("OtherCluster", ["Unknown", "Unknown"])
    assert label in condition.message and "prometheus.matchers" in condition.message


async def test_a_generated_node_name_counts_as_this_clusters(url):
    assert (await read(url, "gke", shown=[GKE_NODE]))[1] == ["Idle"]


async def test_one_cluster_may_have_several_values(url):
    assert (await read(url, "two-sites"))[1] == ["Idle", "Idle"]


async def test_a_custom_query_need_not_keep_the_uuid(url):
    query = 'max by (Hostname) (DCGM_FI_DEV_GPU_UTIL{job="only-ours"})'
    assert (await read(url, "only-ours", queries={"utilization": query}))[1] == ["Idle", "Unknown"]


async def test_matchers_select_one_cluster(url):
    assert (await read(url, "both-without-pods", {"Cluster": "x"}))[1] == ["Idle", "Unknown"]


@pytest.mark.parametrize(
    ("query", "matchers", "states"),
    [
        ('DCGM_FI_DEV_GPU_UTIL{job="both"}', {"cluster": "prod"}, ["Idle", "Unknown"]),
        ('max by (Hostname, UUID) (DCGM_FI_DEV_GPU_UTIL{job="both"})', {}, ["Unknown", "Unknown"]),
    ],
)
async def test_a_custom_query_brings_in_no_other_cluster(url, query, matchers, states):
    assert (await read(url, "both", matchers, queries={"utilization": query}))[1] == states
