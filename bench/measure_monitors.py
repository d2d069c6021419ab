"""The operator's memory and CPU with monitors over a large fleet, while its own metrics are scraped.

The API server is real. The nodes have no kubelets, and Prometheus is a stand-in.
"""

import time
from collections.abc import Sequence

from bench.figures import cpu_seconds, peak_megabytes, verdict
from bench.scale_rig import Rig
from bench.stand_in_prometheus import GPUS_PER_NODE, SCRAPE_SECONDS, StandInPrometheus, is_busy
from dev.cluster import control_plane
from dev.cluster.api import Api, Object, resource
from dev.host.processes import in_parallel

_SCRAPES = 8  # four rounds
_POOLS = 20
_MIB = 2**20


def _add_node(api: Api, number: int) -> None:
    """With as many labels as feature discovery adds, and a pod on nine in ten."""
    name, gpus = f"node-{number}", {"nvidia.com/gpu": GPUS_PER_NODE}
    labels = {f"feature.node.kubernetes.io/cpu-cpuid.F{flag}": "true" for flag in range(90)}
    status = {"capacity": gpus, "conditions": [{"type": "Ready", "status": "True"}]}
    metadata = {"name": name, "labels": {"pool": f"pool-{number % _POOLS}", **labels}}
    api.send("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})
    if is_busy(number):
        spec = {
            "nodeName": name,
            "containers": [{"name": "main", "image": "x", "resources": {"limits": gpus}}],
        }
        api.send(
            "POST", "/api/v1/namespaces/team/pods", {"metadata": {"name": f"worker-{number}"}, "spec": spec}
        )
        api.patch("Pod", f"worker-{number}", {"status": {"phase": "Running"}}, "status")


def _cost(rig: Rig, api: Api, served: int, specs: Sequence[Object]) -> tuple[float, float, float]:
    """The share of a core, the peak in MiB, and the largest reply in MiB."""
    names = [f"monitor-{number}" for number in range(len(specs))]
    with StandInPrometheus(served) as prometheus, rig.operator(api) as operator:
        for name, spec in zip(names, specs, strict=True):
            api.apply(resource("GPUMonitor", name, {"prometheus": {"url": prometheus.url}, **spec}))
        operator.wait_until(lambda: operator.count("trainwarden_monitor_gpus", state="Busy"))
        began, used = time.monotonic(), cpu_seconds(operator.pid)
        for scrape in range(1, _SCRAPES + 1):
            operator.metrics()
            time.sleep(max(0, began + scrape * SCRAPE_SECONDS - time.monotonic()))
        share = (cpu_seconds(operator.pid) - used) / (time.monotonic() - began)
        busy = sum(each["status"]["gpus"]["busy"] for each in api.list("GPUMonitor"))
        if busy != GPUS_PER_NODE * sum(map(is_busy, range(rig.nodes))):
            raise SystemExit(f"not every GPU was read: {busy} are Busy")
        for name in names:
            api.delete("GPUMonitor", name)
        return share, peak_megabytes(operator.pid) * 1e6 / _MIB, prometheus.largest_reply / _MIB


def main() -> None:
    with control_plane.control_plane(controllers=False) as plane:
        rig = Rig(plane)
        api = rig.namespace("team")

        def grow(nodes: int) -> None:
            in_parallel(lambda number: _add_node(api, number), range(rig.nodes, nodes))
            rig.nodes = nodes

        grow(1000)
        one, peak, _ = _cost(rig, api, 1000, [{}])
        print(f"One monitor over 1,000 nodes: {one:.1%} of a core, {peak:.0f} MiB")
        many, peak, _ = _cost(
            rig, api, 1000, [{"nodeSelector": {"pool": f"pool-{n}"}} for n in range(_POOLS)]
        )
        print(f"{_POOLS} monitors that share them: {many / one:.1f} times the CPU, {peak:.0f} MiB;", end=" ")
        print("target: 2 times, 250 MiB", verdict(many <= 2 * one and peak <= 250))
        _, peak, reply = _cost(rig, api, 19_000, [{}])
        print(f"A reply of {reply:.0f} MiB: read in {peak:.0f} MiB; target: 512 MiB", verdict(peak <= 512))
        grow(5000)
        share, peak, _ = _cost(rig, api, 5000, [{}])
        print(f"One monitor over 5,000 nodes: {share:.1%} of a core, {peak:.0f} MiB;", end=" ")
        print("target: 25%, 350 MiB", verdict(share <= 0.25 and peak <= 350))


if __name__ == "__main__":
    main()
