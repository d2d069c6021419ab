"""The operator's CPU time for one round over 1,000 nodes of 8 GPUs, and the size of the status.

The replies come over HTTP from a real Prometheus, loaded with the series of dcgm-exporter's default
settings. The nodes and pods are records in the operator's cache, with no API server behind them.
"""

import asyncio
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from bench.figures import verdict
from bench.stand_in_prometheus import GPUS_PER_NODE, SCRAPE_SECONDS, VALUES, gpu_labels, is_busy
from dev.cluster.monitoring import Prometheus
from dev.host.processes import run
from dev.toolchain import tools
from trainwarden.api.base import Json
from trainwarden.api.monitor_spec import GPUMonitorSpec
from trainwarden.api.monitor_status import GPUMonitorStatus
from trainwarden.clients.identity import Identity
from trainwarden.clients.prometheus import PrometheusClient
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.reader import PrometheusReader, Subscription
from trainwarden.decisions.monitor import status
from trainwarden.decisions.monitor.observation import evidence_of
from trainwarden.decisions.pool.plan import plan
from trainwarden.decisions.pool.snapshot import PoolSnapshot
from trainwarden.model.pool_replies import Inventory

_NODES = 1000
_ROUNDS = 3
_TARGET_SECONDS, _TARGET_KIB = 2, 64


def _samples(now: int) -> Iterator[str]:
    gpus = [(",".join(f'{k}="{v}"' for k, v in labels.items()), idle) for labels, idle in gpu_labels(_NODES)]
    for metric, values in VALUES.items():
        # Only utilisation is fetched sample by sample. Its samples outlast the time it takes to load them.
        times = range(now - 150, now + 240, SCRAPE_SECONDS if metric == "DEV_GPU_UTIL" else 120)
        for labels, idle in gpus:
            yield "".join(f"DCGM_FI_{metric}{{{labels}}} {values[idle]} {moment}\n" for moment in times)
    yield "# EOF\n"


def _cluster() -> Context:
    context = Context(cast(Any, None), "trainwarden")
    limits = {"nvidia.com/gpu": GPUS_PER_NODE}
    for number in range(_NODES):
        meta: Json = {"name": f"node-{number}", "uid": str(number), "labels": {"pool": "gpus"}}
        ready = [{"type": "Ready", "status": "True"}]
        context.nodes.put({"metadata": meta, "status": {"allocatable": limits, "conditions": ready}})
        if is_busy(number):
            spec = {"nodeName": meta["name"], "containers": [{"resources": {"limits": limits}}]}
            meta = {"name": f"worker-{number}", "namespace": "team", "uid": str(number)}
            context.pods.put({"metadata": meta, "spec": spec, "status": {"phase": "Running"}})
    return context


async def _measure(url: str) -> None:
    pool = {"nodeSelector": {"pool": "gpus"}, "pool": {"webhook": {"url": url}}}
    spec = GPUMonitorSpec.model_validate({"prometheus": {"url": url, "timeout": "2m"}, **pool})
    context, client = _cluster(), PrometheusClient(spec.prometheus, cast(Any, None), Identity({}))
    reader, stored, costs = PrometheusReader(context, spec, client), GPUMonitorStatus(), []
    reader.subscriptions.append(monitor := Subscription(spec))
    for _ in range(_ROUNDS):
        monitor.latest = replace(
            monitor.latest, time=time.time() - spec.interval.seconds
        )  # asks as far back as usual
        began = time.process_time()
        await reader.read()
        evidence_of(spec, monitor.latest, [], ())
        nodes, pods = list(context.nodes), list(context.pods)
        snapshot = PoolSnapshot(
            "all", spec, time.time(), nodes, pods, monitor.latest, 0, {}, str, Inventory(_NODES)
        )
        steps = plan(snapshot)
        stored = status.next_status(
            stored, snapshot, status.node_states(snapshot, steps), status.readiness(snapshot, steps), 1
        )
        size = len(json.dumps(stored.to_json()))
        costs.append(time.process_time() - began)
    client.close()
    if stored.gpus.busy != len(pods) * GPUS_PER_NODE:
        raise SystemExit(
            f"the round did not read every GPU: {stored.gpus}; {monitor.latest.condition.message}"
        )
    print(f"A round over {_NODES} nodes of {GPUS_PER_NODE} GPUs, 90% of them busy:")
    median, most = statistics.median(costs), max(costs)
    print(
        f"  CPU time {median:.2f} s (at most {most:.2f} s); target: under {_TARGET_SECONDS} s",
        verdict(median < _TARGET_SECONDS),
    )
    print(
        f"  status {size / 1024:.1f} KiB; target: under {_TARGET_KIB} KiB", verdict(size < _TARGET_KIB * 1024)
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "samples").open("w") as file:
            file.writelines(_samples(int(time.time())))
        blocks = ["tsdb", "create-blocks-from", "openmetrics", str(folder / "samples"), str(folder / "tsdb")]
        run([tools.program("promtool"), *blocks], timeout=180)
        with Prometheus(folder) as prometheus:
            asyncio.run(_measure(prometheus.url))


if __name__ == "__main__":
    main()
