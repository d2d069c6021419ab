"""Nodes, pods and pending jobs for one round of the queue."""

from trainwarden.api.job_spec import Accelerator
from trainwarden.api.meta import Meta, Owner
from trainwarden.decisions.placement.fleet import Fleet
from trainwarden.decisions.placement.groups import NodeFinder
from trainwarden.decisions.placement.queue import allocate
from trainwarden.decisions.placement.requests import GpuRequest, Option, PendingJob, Priority
from trainwarden.decisions.scheduling import selects
from trainwarden.model.cluster import Demand, Node, Pod

GPU = "nvidia.com/gpu"


def gpu_node(name, gpus=8, resource=GPU, labels=None, **more):
    return Node(Meta(name, labels=labels or {}), {resource: gpus, "cpu": 64}, **more)


def holding(node, gpus, kind="Job", **more):
    return Pod(Meta("other", owner=Owner("v1", kind, "x", "x")), Demand({GPU: gpus}), node, "Running", **more)


def fleet_of(nodes, pods=(), possible_nodes=(), faulty=(), **more):
    return Fleet(NodeFinder(list(nodes), possible_nodes, faulty), pods, **more)


def accelerator(**fields):
    return Accelerator.model_validate({"vendor": "CUDA", **fields})


def job(name, workers=1, gpus=8, choices=None, *, cpu=0, priority=0, preempts=True, pod=None, **more):
    def option(index, wanted):
        limits = {wanted.resource: gpus} | ({"cpu": cpu} if cpu else {})
        spec = {"containers": [{"resources": {"limits": limits}}], **(pod or {})}
        return Option.from_pod(index, wanted, {"metadata": {"labels": {"app": "x"}}, "spec": spec}, {})

    options = tuple(option(index, accelerator(**each)) for index, each in enumerate(choices or [{}]))
    priority = Priority(f"class-{priority}" if priority else "", priority, preempts)
    request = GpuRequest(repr(options), options, workers, priority=priority, volumes=more.pop("volumes", ()))
    return PendingJob((more.pop("namespace", "team"), name), name, more.pop("since", 0), request, **more)


def run_round(fleet, jobs, refusals=None):
    steps = allocate(fleet, jobs, refusals or {})
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result = end.value
    for error in result.errors.values():
        raise error
    return result


def allocated(fleet, *jobs):
    return {name: allocation for (_, name), allocation in run_round(fleet, jobs).allocations.items()}


def allowed_nodes(allocation, nodes):
    demand = Demand(node_terms=tuple(allocation.target.node_terms))
    return [
        node.name
        for node in nodes
        if selects(demand, node) and node.name not in allocation.target.avoid_nodes
    ]
