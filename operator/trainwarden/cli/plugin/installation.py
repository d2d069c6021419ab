"""Finds the operator's pods, and reads what it has measured of GPUs and nodes from its metrics."""

import asyncio
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from trainwarden.api.base import Model
from trainwarden.api.cluster import Key, Pod
from trainwarden.api.names import PODS, Kind
from trainwarden.api.workloads import DEPLOYMENTS
from trainwarden.cli.plugin.session import Session
from trainwarden.clients.kube import TIMEOUT, ApiError

NAME = "trainwarden"
PORT = 8080
CLUSTER_ROLE_BINDINGS = Kind(
    "rbac.authorization.k8s.io", "v1", "clusterrolebindings", "ClusterRoleBinding", namespaced=False
)

_SELECTOR = f"app.kubernetes.io/name={NAME},app.kubernetes.io/component=operator"
_GPU_PREFIX = "trainwarden_gpu_"
_NODE_STATE = "trainwarden_node_state"
_MAX_METRICS_BYTES = 64 * 2**20


class Gpu(Model):
    """Its measured fields are named as the metrics are."""

    node: str
    gpu: str
    namespace: str | None = None
    pod: str | None = None
    utilization_ratio: float | None = None
    tensor_activity_ratio: float | None = None
    memory_used_bytes: float | None = None
    memory_total_bytes: float | None = None
    power_watts: float | None = None
    temperature_celsius: float | None = None
    throttled: bool | None = None
    healthy: bool | None = None
    link_transmit_bytes_per_second: float | None = None
    link_receive_bytes_per_second: float | None = None


@dataclass(frozen=True)
class Readings:
    gpus: list[Gpu] = field(default_factory=list)
    node_states: dict[str, str] = field(default_factory=dict)

    def by_holder(self) -> dict[Key, list[Gpu]]:
        held: dict[Key, list[Gpu]] = {}
        for gpu in self.gpus:
            held.setdefault((gpu.namespace or "", gpu.pod or ""), []).append(gpu)
        return held


async def namespace_of(session: Session) -> str:
    """By the chart's binding, which only an administrator can write. Any tenant can label a pod like ours."""
    try:
        binding = await session.kube.get(CLUSTER_ROLE_BINDINGS, ("", f"{NAME}-jobs")) or {}
    except ApiError as error:
        if error.status != 403:
            raise
        return NAME
    subjects = binding.get("subjects") or []
    return next((str(each["namespace"]) for each in subjects if each["kind"] == "ServiceAccount"), NAME)


async def watched_namespaces(session: Session) -> list[str] | None:
    """Where it serves TrainingJobs. Empty means everywhere, and None that there is no Deployment to tell."""
    deployment = await session.kube.get(DEPLOYMENTS, (await namespace_of(session), NAME))
    if deployment is None:
        return None
    containers = deployment["spec"]["template"]["spec"]["containers"]
    arguments = " ".join(argument for each in containers for argument in each.get("args", []))
    return re.findall(r"--watch-namespace[= ](\S+)", arguments)


async def pods_in(session: Session, namespace: str) -> list[Pod]:
    pods = [Pod.from_body(body) async for body in session.kube.list(PODS, namespace, labels=_SELECTOR)]
    return [pod for pod in pods if not pod.finished and pod.meta.deleted is None]


async def read(session: Session) -> Readings:
    """From whichever replica leads; the others have none."""
    namespace = await namespace_of(session)
    try:
        pods = [pod for pod in await pods_in(session, namespace) if pod.ip]
    except ApiError as error:
        if error.status != 403:
            raise
        advice = "you may not ask the operator; an administrator can add you to the chart's fleetViewers"
        raise ApiError(403, advice) from error
    replies = await asyncio.gather(
        *(session.ask_pod(pod.meta, PORT, "/metrics", _MAX_METRICS_BYTES, TIMEOUT) for pod in pods),
        return_exceptions=True,
    )
    failures = [reply for reply in replies if isinstance(reply, BaseException)]
    readings = parse(
        b"".join(reply for reply in replies if isinstance(reply, bytes)).decode(errors="replace")
    )
    if not readings.node_states and (failures or not pods):
        raise failures[0] if failures else ApiError(0, f"no operator pod runs in namespace {namespace}")
    return readings


def parse(metrics: str) -> Readings:
    gpus: dict[Key, dict[str, object]] = {}
    states = {}
    for name, labels, value, *_ in _samples(metrics):
        if name == _NODE_STATE:
            states[labels["node"]] = labels["state"]
        elif math.isfinite(value):
            place = {"node": labels["node"], "gpu": labels["gpu"]}
            gpu = gpus.setdefault((labels["node"], labels["gpu"]), dict(place))
            gpu["namespace"] = labels.get("namespace") or None
            gpu["pod"] = labels.get("workload_pod") or None
            measure = name.removeprefix(_GPU_PREFIX)
            gpu[measure] = value > 0 if measure in ("throttled", "healthy") else value
    in_order = sorted(gpus, key=lambda key: (key[0], len(key[1]), key[1]))
    return Readings([Gpu.model_validate(gpus[key]) for key in in_order], states)


def _samples(metrics: str) -> Iterator[Sample]:
    wanted = "\n".join(line for line in metrics.split("\n") if line.startswith((_GPU_PREFIX, _NODE_STATE)))
    for family in text_string_to_metric_families(wanted):
        yield from family.samples
