"""GPU readings and node states, from the operator's /metrics."""

import asyncio
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from trainwarden.api.base import Model
from trainwarden.api.meta import Key
from trainwarden.cli.plugin.installation import PORT, operator_namespace, operator_pods
from trainwarden.cli.plugin.session import Session
from trainwarden.clients.kube import TIMEOUT, ApiError

_GPU_PREFIX = "trainwarden_gpu_"
_NODE_STATE = "trainwarden_node_state"
_MAX_METRICS_BYTES = 64 * 2**20


class Gpu(Model):
    """Each measurement has the name of its metric, without the prefix."""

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
class OperatorReadings:
    gpus: list[Gpu] = field(default_factory=list)
    node_states: dict[str, str] = field(default_factory=dict)

    def by_pod(self) -> dict[Key, list[Gpu]]:
        held: dict[Key, list[Gpu]] = {}
        for gpu in self.gpus:
            held.setdefault((gpu.namespace or "", gpu.pod or ""), []).append(gpu)
        return held


def values_of(gpus: Sequence[Gpu], measure: str) -> list[float]:
    return [value for gpu in gpus if (value := getattr(gpu, measure)) is not None]


def total_of(gpus: Sequence[Gpu], measure: str) -> float | None:
    return sum(values) if (values := values_of(gpus, measure)) else None


def mean_of(gpus: Sequence[Gpu], measure: str) -> float | None:
    return fmean(values) if (values := values_of(gpus, measure)) else None


async def read(session: Session) -> OperatorReadings:
    """Asks every replica, since only the leader has readings."""
    namespace = await operator_namespace(session)
    try:
        pods = [pod for pod in await operator_pods(session, namespace) if pod.ip]
    except ApiError as error:
        if error.status != 403:
            raise
        advice = "you may not read the operator's metrics; ask to be added to the chart's fleetViewers"
        raise ApiError(403, advice) from error
    replies = await asyncio.gather(
        *(session.proxy_get(pod.meta, PORT, "/metrics", _MAX_METRICS_BYTES, TIMEOUT) for pod in pods),
        return_exceptions=True,
    )
    failures = [reply for reply in replies if isinstance(reply, BaseException)]
    readings = parse(
        b"".join(reply for reply in replies if isinstance(reply, bytes)).decode(errors="replace")
    )
    if not readings.node_states and (failures or not pods):
        raise failures[0] if failures else ApiError(0, f"no operator pod runs in namespace {namespace}")
    return readings


def parse(metrics: str) -> OperatorReadings:
    gpus: dict[Key, dict[str, object]] = {}
    states = {}
    for name, labels, value, *_ in _samples(metrics):
        if name == _NODE_STATE:
            states[labels["node"]] = labels["state"]
        elif math.isfinite(value):
            node, index = labels["node"], labels["gpu"]
            gpu = gpus.setdefault((node, index), {"node": node, "gpu": index})
            gpu["namespace"] = labels.get("namespace") or None
            gpu["pod"] = labels.get("workload_pod") or None
            measure = name.removeprefix(_GPU_PREFIX)
            gpu[measure] = value > 0 if measure in ("throttled", "healthy") else value
    in_order = sorted(gpus, key=lambda key: (key[0], len(key[1]), key[1]))
    return OperatorReadings([Gpu.model_validate(gpus[key]) for key in in_order], states)


def _samples(metrics: str) -> Iterator[Sample]:
    wanted = "\n".join(line for line in metrics.split("\n") if line.startswith((_GPU_PREFIX, _NODE_STATE)))
    for family in text_string_to_metric_families(wanted):
        yield from family.samples
