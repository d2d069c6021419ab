"""`top`: gathers GPU use and waste, by node and by workload."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import Field

from trainwarden.api.base import Model, Time
from trainwarden.api.gpumonitor import GPUMonitor
from trainwarden.api.monitor_spec import Idle
from trainwarden.api.names import PODS, UID_LABEL
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.api.vendors import vendor_of
from trainwarden.cli.plugin import dra, gpu_readings
from trainwarden.cli.plugin.dra import DraObjects
from trainwarden.cli.plugin.gpu_readings import Gpu, OperatorReadings, mean_of, total_of, values_of
from trainwarden.cli.plugin.session import Session
from trainwarden.cli.plugin.status import from_status
from trainwarden.clients.kube import ApiError
from trainwarden.decisions.dra import claims_by_node
from trainwarden.decisions.monitor.devices import gpu_count, held_gpus
from trainwarden.decisions.placement.hardware import models_of
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.dra import ResourceClaim
from trainwarden.model.power import power_state_of

UNUSED_BELOW = Idle().below_percent / 100
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class GpuUsage(Model):
    """The latest readings of several GPUs, combined."""

    utilization_ratio: float | None = None
    memory_used_bytes: float | None = None
    power_watts: float | None = None
    unused_gpus: int | None = None


class GpuNode(GpuUsage):
    name: str
    vendor: str | None
    model: str | None
    gpus: int
    held_gpus: int | None  # None if the pods of some namespaces could not be listed
    held_in_namespace: int | None  # None if the report is about all namespaces
    state: str | None
    since: Time | None
    reason: str | None
    fault: str | None


class Holder(GpuUsage):
    """A workload that holds GPUs."""

    namespace: str
    kind: str
    name: str
    gpus: int
    nodes: list[str]
    created: Time  # of the TrainingJob, as in `kubectl get`; for another workload, of its oldest pod
    diagnosis: str | None = None
    goodput_percent: float | None = None
    lost_gpu_hours: Annotated[float | None, Field(alias="lostGPUHours")] = None


class FleetReport(Model):
    nodes: list[GpuNode]
    holders: list[Holder]
    holders_namespace: str | None  # None for all
    idle_gpu_hours: Annotated[float | None, Field(alias="idleGPUHours")]
    unread: list[str]


async def gather(session: Session, namespace: str | None) -> FleetReport:
    """`namespace` is "" for all, and None for all if the user may, or else their own."""
    everyones: list[Pod] | None = None  # a node's GPUs are held from any namespace, so -n needs these too
    try:
        pods = everyones = await _gpu_pods(session, "")
    except ApiError as error:
        if namespace == "" or error.status != 403:
            raise
        namespace = namespace or session.namespace
        pods = await _gpu_pods(session, namespace)
        session.unread.append(f"other namespaces: you may list pods in {namespace}, but not in all")
    nodes, monitors, jobs, readings = [], [], [], OperatorReadings()
    with session.best_effort("nodes"):
        nodes = await session.nodes()
    objects = DraObjects(None, None, None)
    with session.best_effort("GPUs offered through DRA"):
        objects = await dra.read(session, namespace or "" if everyones is None else "")
    nodes = objects.nodes(nodes)
    pods = [pod for pod in objects.pods(pods, nodes) if pod.gpus]
    if objects.claims is None and any(node.devices for node in nodes):
        session.unread.append("who holds the GPUs offered through DRA: you may not list ResourceClaims")
    held = None if everyones is None else held_on_nodes(pods, objects.claims_on)
    pods = [pod for pod in pods if not namespace or pod.meta.namespace == namespace]
    its_claims = claims_by_node(each for each in objects.claims or () if each.meta.namespace == namespace)
    held_in_namespace = held_on_nodes(pods, its_claims) if namespace else None
    with session.best_effort("GPUMonitors"):
        monitors = await session.monitors()
        if not monitors:
            session.unread.append("GPU readings: there is no GPUMonitor")
    with session.best_effort("TrainingJobs"):
        jobs = await session.jobs(namespace or "")
    with session.best_effort("GPU readings"):
        readings = await gpu_readings.read(session)
    return FleetReport(
        nodes=describe_nodes(nodes, held, held_in_namespace, monitors, readings),
        holders=describe_holders(pods, jobs, readings),
        holders_namespace=namespace or None,
        idle_gpu_hours=sum(each.status.idle_gpu_hours for each in monitors) if monitors else None,
        unread=list(session.unread),
    )


async def _gpu_pods(session: Session, namespace: str) -> list[Pod]:
    pods = (Pod.from_body(body) async for body in session.kube.list(PODS, namespace, fields=_UNFINISHED))
    return [pod async for pod in pods if pod.node and pod.wants_gpus]


def _usage(gpus: Sequence[Gpu]) -> Mapping[str, float | None]:
    ratios = values_of(gpus, "utilization_ratio")
    return {
        "utilization_ratio": mean_of(gpus, "utilization_ratio"),
        "memory_used_bytes": total_of(gpus, "memory_used_bytes"),
        "power_watts": total_of(gpus, "power_watts"),
        "unused_gpus": sum(ratio < UNUSED_BELOW for ratio in ratios) if ratios else None,
    }


def held_on_nodes(pods: Sequence[Pod], claims: Mapping[str, Sequence[ResourceClaim]]) -> Counter[str]:
    held = Counter({node: held_gpus((), its) for node, its in claims.items()})
    for pod in pods:
        held[pod.node] += held_gpus([pod], ())
    return held


def describe_nodes(
    nodes: Sequence[Node],
    held: Counter[str] | None,
    held_in_namespace: Counter[str] | None,
    monitors: Sequence[GPUMonitor],
    readings: OperatorReadings,
) -> list[GpuNode]:
    """The GPUs held on each node are those of all namespaces and of the one asked about, if known."""
    reports = {report.name: report for each in monitors for report in each.status.nodes}
    faults = {fault.node: fault.message for each in monitors for fault in each.status.faults}
    read: dict[str, list[Gpu]] = {}
    for gpu in readings.gpus:
        read.setdefault(gpu.node, []).append(gpu)
    described = []
    for node in nodes:
        power, report = power_state_of(node), reports.get(node.name)
        if not (gpus := node.installed_gpus or (power.gpus if power else {})):
            continue
        vendor = vendor_of(next(iter(gpus)))
        fields = {
            "name": node.name,
            "vendor": vendor,
            "model": " and ".join(models_of(node, gpus)) or None,
            "gpus": gpu_count(gpus),
            "held_gpus": None if held is None else held[node.name],
            "held_in_namespace": None if held_in_namespace is None else held_in_namespace[node.name],
            "state": report.state if report else readings.node_states.get(node.name),
            "since": report and report.since,
            "reason": report and report.reason,
            "fault": faults.get(node.name),
        }
        described.append(GpuNode.model_validate({**fields, **_usage(read.get(node.name, ()))}))
    return described


def describe_holders(
    pods: Sequence[Pod], jobs: Sequence[TrainingJob], readings: OperatorReadings
) -> list[Holder]:
    """Those that waste the most come first."""
    jobs_by_uid = {(job.meta.namespace, job.meta.uid): job for job in jobs}
    groups: dict[tuple[str, str, str], list[Pod]] = {}
    for pod in pods:
        job, owner = jobs_by_uid.get((pod.meta.namespace, pod.meta.labels.get(UID_LABEL, ""))), pod.meta.owner
        kind, name = (owner.kind, owner.name) if owner else ("Pod", pod.meta.name)
        key = (pod.meta.namespace, "TrainingJob", job.meta.name) if job else (pod.meta.namespace, kind, name)
        groups.setdefault(key, []).append(pod)
    reports = {(job.meta.namespace, "TrainingJob", job.meta.name): from_status(job) for job in jobs}
    read, holders = readings.by_pod(), []
    for key, members in groups.items():
        report = reports.get(key)
        diagnosis, goodput = (report.status.diagnosis, report.status.goodput) if report else (None, None)
        fields = {
            **dict(zip(("namespace", "kind", "name"), key, strict=True)),
            "diagnosis": diagnosis and diagnosis.cause,
            "goodput_percent": goodput and goodput.percent,
            "lost_gpu_hours": goodput and goodput.lost_gpu_hours,
            "gpus": sum(gpu_count(pod.gpus) for pod in members),
            "nodes": sorted({pod.node for pod in members}),
            "created": report.created if report else min(pod.meta.created for pod in members),
            **_usage([gpu for pod in members for gpu in read.get(pod.meta.key, ())]),
        }
        holders.append(Holder.model_validate(fields))
    return sorted(holders, key=lambda each: (-(each.unused_gpus or 0), -each.gpus, each.namespace, each.name))
