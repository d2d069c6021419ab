"""`python -m dev.chaos`: the long run, on a cluster of its own."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from dev.chaos.run import Report, run
from dev.cluster import base as clusters
from dev.cluster.monitoring import Prometheus
from dev.cluster.operators import HelmOperator
from dev.fakes.hardware import GpuExporter
from dev.toolchain import images

_TAKEOVER_SECONDS = 20


def _show(report: Report) -> None:
    print(f"\n{report.faults.total()} faults: {dict(report.faults.most_common())}")
    print(f"{report.jobs} jobs, of which {report.queued_jobs} had to queue. Power: {dict(report.power)}")
    print(f"Attempts ended as {dict(report.endings)}")
    print("Seconds until the standby led:", ", ".join(f"{seconds:.1f}" for seconds in report.takeovers))
    print(*report.violations or ["Nothing went wrong."], sep="\n")


def _coverage_gaps(report: Report, faults: int) -> Iterator[str]:
    """A run proves nothing about what did not happen in it."""
    if report.faults.total() < faults:
        yield f"Only {report.faults.total()} of {faults} faults were injected"
    if not report.power["off"]:
        yield "No node was ever turned off"
    if not report.queued_jobs:
        yield "No job ever had to queue"
    if not report.endings["Preempted"]:
        yield "No job was ever preempted"
    if not report.takeovers:
        yield "No takeover was timed"
    elif (slowest := max(report.takeovers)) > _TAKEOVER_SECONDS:
        yield f"A takeover took {slowest:.0f} s; the limit is {_TAKEOVER_SECONDS} s"


def main() -> None:
    parser = argparse.ArgumentParser("python -m dev.chaos")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    images.archive(images.OPERATOR)
    with clusters.cluster() as cluster, GpuExporter(cluster.api) as gpus:
        cluster.load(images.OPERATOR)
        HelmOperator(cluster.api).install(images.OPERATOR, cluster.cuda.name)
        with Prometheus(cluster.state / "prometheus", [gpus.scrape_config]) as prometheus:
            report = run(cluster, cluster.api, prometheus, seed=options.seed, faults=options.faults)
        report.violations += _coverage_gaps(report, options.faults)
        _show(report)
        if report.violations:
            folder = Path(tempfile.mkdtemp(prefix="trainwarden-chaos-"))
            for name, log in report.logs.items():
                (folder / f"{name}.log").write_text(log)
            everything = "trainingjobs,jobs,pods,nodes,events"
            (folder / "objects.yaml").write_text(cluster.api.kubectl("get", everything, "--output=yaml"))
            sys.exit(f"The operator's logs and the cluster's objects are in {folder}")


if __name__ == "__main__":
    main()
