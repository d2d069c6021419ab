"""A model of a cluster around the queue: jobs arrive, are bound by a scheduler of its own, and end."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace

from tests.unit.job.fleets import GPU, allowed_nodes, fleet_of, gpu_node, job, run_round
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.job_status import Attempt, Placement, Target, TrainingJobStatus
from trainwarden.api.meta import Meta, Owner
from trainwarden.api.names import JOB_LABEL, UID_LABEL
from trainwarden.api.resource import Resource
from trainwarden.model.cluster import Demand, Pod
from trainwarden.model.policies import Quota

QUOTA = f"requests.{GPU}"
PRODUCT = "nvidia.com/gpu.product"


def worker_pods(name, nodes, gpus, priority=0, namespace="team"):
    labels, owner = {JOB_LABEL: name, UID_LABEL: name}, Owner("batch/v1", "Job", f"{name}-1", name)
    meta = Meta(name, namespace, labels=labels, owner=owner)
    return [Pod(meta, Demand({GPU: gpus}), node, "Running", priority=priority) for node in nodes]


def training_job(name, workers, gpus, namespace="team", conditions=(), **current):
    spec = {"image": "x", "workers": workers, "gpusPerWorker": gpus, "accelerators": [{"vendor": "CUDA"}]}
    placement = Placement(job_name=f"{name}-1", target=Target(choice=0), shape="", workers=workers)
    status = TrainingJobStatus(placement=placement, current=Attempt(**current), conditions=list(conditions))
    return Resource(Meta(name, namespace, name), TrainingJobSpec.model_validate(spec), status)


def pack(pods, free):
    """Nodes for (GPUs, allowed nodes) pairs, or None. By exhaustive search, unlike the product."""
    if not pods:
        return []
    (gpus, nodes), rest = pods[0], pods[1:]
    for node in (node for node in nodes if free[node] >= gpus):
        if (others := pack(rest, {**free, node: free[node] - gpus})) is not None:
            return [node, *others]
    return None


@dataclass
class Run:
    asked: object
    gpus: int
    ticks: int
    nodes: list
    ends: int = 0
    is_stopping: bool = False


class Cluster:
    def __init__(self, models, quota=None):
        self.nodes = [gpu_node(f"n{i}", labels={PRODUCT: model}) for i, model in enumerate(models)]
        self.quota, self.now, self._numbers = quota, 0, itertools.count()
        self.waiting, self.running, self.started, self.preempted = {}, {}, {}, []

    def submit(self, workers, gpus, ticks, **more):
        name = f"job-{next(self._numbers):04}"
        self.waiting[name] = Run(job(name, workers, gpus, since=self.now, **more), gpus, ticks, [])
        return name

    def free(self):
        used = Counter()
        for run in self.running.values():
            used.update({node: run.gpus * run.nodes.count(node) for node in run.nodes})
        return {node.name: 8 - used[node.name] for node in self.nodes}

    def fleet(self):
        pods, jobs = [], {}
        for name, run in self.running.items():
            own = worker_pods(name, run.nodes, run.gpus, run.asked.request.priority.value)
            deleted = self.now + 30 if run.is_stopping else None
            pods += [replace(pod, meta=replace(pod.meta, deleted=deleted)) for pod in own]
            jobs["team", name] = training_job(name, len(run.nodes), run.gpus, start_time=1)
        used = {QUOTA: 8 * len(self.nodes) - sum(self.free().values())}
        quotas = [Quota(Meta("gpus", "team"), {QUOTA: self.quota}, used)] if self.quota else []
        return fleet_of(self.nodes, pods, jobs=jobs, quotas=quotas, now=self.now)

    def tick(self):
        result = run_round(self.fleet(), [run.asked for run in self.waiting.values()])
        fitting = {name: each for (_, name), each in result.allocations.items() if each.fits}
        pods = [
            (self.waiting[name].gpus, allowed_nodes(each, self.nodes))
            for name, each in fitting.items()
            for _ in range(self.waiting[name].asked.request.workers)
        ]
        nodes = pack(pods, self.free())
        assert nodes is not None, "a GPU was promised twice"
        for name in fitting:
            run = self.running[name] = self.waiting.pop(name)
            run.nodes, nodes = nodes[: run.asked.request.workers], nodes[run.asked.request.workers :]
            run.ends, run.asked = self.now + run.ticks, replace(run.asked, victims=frozenset())
            self.started.setdefault(name, self.now)
        assert not self.quota or 8 * len(self.nodes) - sum(self.free().values()) <= self.quota
        for name, run in self.waiting.items():
            named = {each.uid for each in result.allocations["team", name].victims}
            run.asked = replace(run.asked, victims=run.asked.victims | named)
        for (_, name), eviction in result.evictions.items():
            assert eviction.priority > self.running[name].asked.request.priority.value
            self.running[name].is_stopping, self.running[name].ends = True, self.now + 2
            self.preempted.append((name, eviction.preemptor[1]))
        self.now += 1
        for name in [name for name, run in self.running.items() if run.ends <= self.now]:
            if (run := self.running.pop(name)).is_stopping:
                self.waiting[name] = replace(run, is_stopping=False)
        return result
