"""The CPU time of one round of the queue, by the number of nodes and by how much the waiting jobs differ.

Nodes, pods and jobs are records as the operator caches them, with no API server behind them. Each round
starts cold, as after a node has changed. The baseline only scans the nodes for room, once for each job.
"""

import asyncio
import gc
import random
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, cast

from bench.figures import verdict
from trainwarden.api.base import Json
from trainwarden.api.trainingjob import parse_training_job
from trainwarden.controllers.job.validation import validate
from trainwarden.decisions.placement.fleet import Fleet
from trainwarden.decisions.placement.groups import NodeFinder
from trainwarden.decisions.placement.queue import allocate
from trainwarden.decisions.placement.requests import GpuRequest, PendingJob, Priority
from trainwarden.decisions.scheduling import copies_that_fit, free_on, selects
from trainwarden.manifests.pod import PodSettings
from trainwarden.model.cluster import Node, Pod

_ROUNDS = 5
_LABELS = {
    "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3",
    "nvidia.com/gpu.memory": "81559",
    **{f"feature.node.kubernetes.io/cpu-cpuid.F{number}": "true" for number in range(60)},
}

_Spec = Callable[[int, random.Random], Json]


def _sized(_: int, draw: random.Random) -> Json:
    sizes = {"workers": draw.choice([1, 2, 4, 8]), "gpusPerWorker": draw.choice([1, 2, 4, 8])}
    return {"image": "train:1", "command": ["train"], "accelerators": [{"vendor": "CUDA"}], **sizes}


def _own_image(number: int, draw: random.Random) -> Json:
    images = [{"vendor": vendor, "image": f"{vendor.lower()}:{number}"} for vendor in ("ROCm", "CUDA")]
    return _sized(number, draw) | {"accelerators": images}


def _mixed(number: int, draw: random.Random) -> Json:
    cpu, memory = draw.choice([2, 4, 8, 12, 16, 24, 32]), draw.choice([16, 32, 48, 64, 96, 128, 192, 256])
    return _sized(number, draw) | {"resources": {"requests": {"cpu": cpu, "memory": f"{memory}Gi"}}}


def _at_the_limits(number: int, draw: random.Random) -> Json:
    absent = [{"key": f"job-{number}-{key}", "operator": "DoesNotExist"} for key in range(23)]
    terms = [{"matchExpressions": [*absent, {"key": f"z{each}", "operator": "Exists"}]} for each in range(64)]
    affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return _sized(number, draw) | {
        "accelerators": [{"vendor": "CUDA", "models": [f"H{each}00"]} for each in range(1, 9)],
        "template": {"spec": {"affinity": {"nodeAffinity": affinity}}},
    }


class _AcceptsAll:
    async def create(self, *_: object, **__: object) -> Json:
        return {}


async def _jobs(spec: _Spec, count: int, priority: int) -> list[PendingJob]:
    draw, jobs = random.Random(1), []
    for number in range(count):
        metadata = {"name": f"job-{number}", "namespace": "team", "uid": str(number)}
        job = parse_training_job({"metadata": metadata, "spec": spec(number, draw)})
        assert job.spec, job.problem
        valid = await validate(cast(Any, _AcceptsAll()), job, job.spec, PodSettings("operator"))
        assert not valid.error, valid.error
        request = GpuRequest(valid.digest, valid.options, job.spec.workers, priority=Priority("", priority))
        jobs.append(PendingJob(job.meta.key, job.meta.uid, number, request))
    return jobs


def _nodes_and_pods(count: int, gpus_taken: int) -> tuple[list[Node], list[Pod]]:
    allocatable = {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": "8"}
    status = {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]}
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "other", "uid": "other", "controller": True}
    nodes: list[Node] = []
    pods: list[Pod] = []
    for name in (f"node-{number:05}" for number in range(count)):
        nodes.append(Node.from_body({"metadata": {"name": name, "labels": _LABELS}, "status": status}))
        limits = {"nvidia.com/gpu": gpus_taken, "cpu": f"{8000 + len(pods) % 200 * 50}m", "memory": "64Gi"}
        spec = {"nodeName": name, "containers": [{"resources": {"limits": limits}}]}
        pods.append(Pod.from_body({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec}))
    return nodes, pods


def _round(nodes: Sequence[Node], pods: Sequence[Pod], jobs: Sequence[PendingJob]) -> tuple[float, float]:
    """Its CPU time, and the longest stretch in which it could not pause."""
    began = time.process_time()
    last, longest = time.perf_counter(), 0.0
    steps = allocate(Fleet(NodeFinder(nodes), pods), jobs, {})
    try:
        while True:
            next(steps)
            longest, last = max(longest, time.perf_counter() - last), time.perf_counter()
    except StopIteration as end:
        assert len(end.value.allocations) == len(jobs), end.value.errors
    return time.process_time() - began, longest


def _scan(nodes: Sequence[Node], pods: Sequence[Pod], jobs: Sequence[PendingJob]) -> float:
    """Timed for a sample of the jobs."""
    free, sample = [free_on(node, [pod]) for node, pod in zip(nodes, pods, strict=True)], jobs[:20]
    began = time.process_time()
    for job in sample:
        for demand in (option.demand for option in job.request.options):
            suitable = (left for node, left in zip(nodes, free, strict=True) if selects(demand, node))
            sum(copies_that_fit(demand.requests, left, job.request.workers) for left in suitable)
    return (time.process_time() - began) * len(jobs) / len(sample)


def _measure(
    name: str, spec: _Spec, jobs: int, nodes: int, *, gpus_taken: int = 8, priority: int = 0
) -> float:
    case = *_nodes_and_pods(nodes, gpus_taken), asyncio.run(_jobs(spec, jobs, priority))
    gc.collect()
    rounds = [_round(*case) for _ in range(_ROUNDS)]
    seconds, longest = (statistics.median(each[part] for each in rounds) for part in (0, 1))
    shapes = len({job.request for job in case[2]})
    print(
        f"{name}: {jobs:,} jobs of {shapes:,} kinds on {nodes:,} nodes: {seconds:.3f} CPU-s, "
        f"at most {longest * 1000:.0f} ms without a pause. Baseline: {_scan(*case):.2f} CPU-s"
    )
    return seconds


def main() -> None:
    own_images = _measure("Own image tags", _own_image, 1000, 1000)
    mixed = _measure("Mixed sizes, CPU and memory", _mixed, 3000, 1000)
    tenfold = _measure("Ten times that", _mixed, 30_000, 10_000)
    _measure("Mixed, on idle nodes", _mixed, 3000, 1000, gpus_taken=0)
    _measure("Mixed, and all of higher priority", _mixed, 3000, 1000, priority=1)
    _measure("At the limits", _at_the_limits, 5, 1000)
    print(f"Own image tags: {own_images:.2f} CPU-s, target 0.5: {verdict(own_images <= 0.5)}")
    print(f"Mixed: {mixed:.2f} CPU-s, target 1: {verdict(mixed <= 1)}")
    print(f"Ten times the size: {tenfold / mixed:.1f} x the CPU, target 12: {verdict(tenfold <= 12 * mixed)}")


if __name__ == "__main__":
    main()
