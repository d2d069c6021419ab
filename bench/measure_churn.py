"""Whether the operator's memory stays flat while jobs and nodes come and go under a GPUMonitor."""

import argparse
import itertools
import statistics
import time

from bench.figures import megabytes, verdict
from bench.scale_rig import Operator, Rig, job_name
from dev.cluster.api import Api, Object, resource
from dev.cluster.control_plane import ControlPlane, control_plane
from dev.cluster.monitoring import Prometheus
from dev.fakes.hardware import GpuExporter
from dev.host.processes import in_parallel
from trainwarden.api.names import RESTART_ANNOTATION

_NODES = 4
_JOBS = 10
_ROUND_SECONDS = 10
_PARTS = 6
_FLAT_MEGABYTES = 2


def _one_round(plane: ControlPlane, rig: Rig, operator: Operator, api: Api, number: int) -> None:
    """New names each time, so that anything kept by name piles up."""

    def wait_for_attempt(attempt: int) -> None:
        def advances(job: Object) -> bool:
            return (job["status"]["attempt"], job["status"]["reason"]) == (attempt, "Advancing")

        for name in names:
            api.wait("TrainingJob", name, advances)

    numbers = range(number * _JOBS, (number + 1) * _JOBS)
    names = [job_name(each) for each in numbers]
    plane.add_node(f"guest-{number}")
    rig.submit(api, operator, numbers, workers=2)
    rig.workers.start(api, api.list("Job"), rig.nodes)
    wait_for_attempt(1)
    for name in names:
        api.patch("TrainingJob", name, {"metadata": {"annotations": {RESTART_ANNOTATION: "again"}}})
    wait_for_attempt(2)
    api.delete("Node", f"guest-{number}")
    in_parallel(lambda name: api.delete("TrainingJob", name), names)
    for kind in ("Job", "Service", "Pod"):  # as the garbage collector would
        for child in api.list(kind):
            api.delete(kind, child["metadata"]["name"], grace=0)
    rig.workers.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    seconds = parser.parse_args().minutes * 60
    readings: list[float] = []
    with control_plane(controllers=False) as plane, GpuExporter(plane.api) as gpus:
        rig = Rig(plane)
        rig.grow(_NODES)
        api = rig.namespace("churn")
        folder = plane.kubeconfig.with_name("prometheus")
        with Prometheus(folder, [gpus.scrape_config]) as prometheus, rig.operator(api) as operator:
            spec = {"prometheus": {"url": prometheus.url}, "interval": "2s"}
            api.apply(resource("GPUMonitor", "churn", spec))
            began = time.monotonic()
            for number in itertools.takewhile(
                lambda _: time.monotonic() < began + seconds, itertools.count()
            ):
                _one_round(plane, rig, operator, api, number)
                time.sleep(max(0, began + (number + 1) * _ROUND_SECONDS - time.monotonic()))
                readings.append(megabytes(operator.pid, "VmRSS"))
    size = len(readings) // _PARTS
    parts = [statistics.median(readings[part * size : (part + 1) * size]) for part in range(_PARTS)]
    print(f"{len(readings) * _JOBS} jobs placed, restarted and deleted in {seconds / 60:g} minutes")
    print("Resident MB, the median of each sixth:", ", ".join(f"{each:.1f}" for each in parts))
    growth = parts[-1] - parts[_PARTS // 2 - 1]
    print(
        f"  {growth:+.1f} MB in the second half (flat: {_FLAT_MEGABYTES} MB)",
        verdict(growth <= _FLAT_MEGABYTES),
    )


if __name__ == "__main__":
    main()
