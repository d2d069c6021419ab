"""All that a monitor knows after a round, worked out from that round and the one before."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from trainwarden.api.base import Json
from trainwarden.api.meta import Key
from trainwarden.api.monitor_reasons import MetricsReason, MonitorCondition
from trainwarden.api.monitor_spec import GPUMonitorSpec
from trainwarden.api.monitor_status import MAX_FAULTS, Fault
from trainwarden.decisions.monitor.attribution import Device
from trainwarden.decisions.monitor.clusters import foreign_message
from trainwarden.decisions.monitor.devices import gpu_count, sharers
from trainwarden.decisions.monitor.exporters import Exporter, Signal
from trainwarden.decisions.monitor.faults import (
    Baseline,
    NewFaults,
    is_cleared,
    may_pass,
    new_faults,
    next_baselines,
    persists,
)
from trainwarden.decisions.monitor.progress import ProgressKey, ProgressSeries, progress_of, track_progress
from trainwarden.decisions.monitor.readings import Readings
from trainwarden.decisions.monitor.usage import NodeUse, cards_of, gpus_of, node_use, quiet_seconds
from trainwarden.decisions.reporting import ConditionUpdate
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.evidence import Evidence, PodGpus

_RECENT_SECONDS = 25

Boot = tuple[str, float]  # a node, and when it became Ready


@dataclass(frozen=True, slots=True)
class PodUse:
    """How a running pod uses its GPUs."""

    uid: str
    since: float  # when we first saw it run
    gpus: PodGpus | None = None  # None unless all of them were read, or one has a fault
    faults: tuple[Fault, ...] = ()  # oldest first
    utilization: tuple[tuple[float, tuple[float, ...]], ...] = ()  # recent rounds: the time, and each GPU's


@dataclass(frozen=True, slots=True)
class Observation:
    condition: ConditionUpdate
    attempted: float = 0  # when the latest round began
    # The rest is from the latest round that got its answers.
    time: float = 0
    exporters: tuple[str, ...] = ()
    missing_metrics: tuple[str, ...] = ()
    nodes: Mapping[str, NodeUse] = field(default_factory=dict)
    pods: Mapping[Key, PodUse] = field(default_factory=dict)
    new_faults: tuple[Fault, ...] = ()
    baselines: Mapping[Boot, Mapping[Device, Baseline]] = field(default_factory=dict)
    cards: Mapping[Boot, frozenset[str]] = field(default_factory=dict)
    progress: Mapping[ProgressKey, ProgressSeries] = field(default_factory=dict)
    idle_gpus: int = 0
    idle_gpu_seconds: float = 0  # since the operator started

    @property
    def answered(self) -> bool:
        return self.time == self.attempted

    def expires(self, spec: GPUMonitorSpec) -> float:
        return self.attempted + max_age(spec)

    def is_fresh(self, spec: GPUMonitorSpec, now: float) -> bool:
        return self.answered and now < self.expires(spec)


def _metrics_available(holds: bool | None, reason: MetricsReason, message: str) -> ConditionUpdate:
    return ConditionUpdate(MonitorCondition.METRICS_AVAILABLE, holds, reason, message)


NOT_YET = Observation(_metrics_available(None, MetricsReason.FIRST_ROUND, "Prometheus has not answered yet."))


def max_age(spec: GPUMonitorSpec) -> int:
    """Seconds from the start of a round for which it may be acted on."""
    return 2 * spec.interval.seconds + spec.prometheus.timeout.seconds


def _max_gap(spec: GPUMonitorSpec) -> float:
    """The longest time between rounds that is made up for by asking further back."""
    return max(60, 4 * spec.interval.seconds)


def lookback(spec: GPUMonitorSpec, before: Observation, now: float) -> int:
    """Seconds of samples to ask for: since the last answer, and as long again as a sample may be late."""
    missed = now - before.time
    return spec.stale_seconds + math.ceil(missed if 0 <= missed <= _max_gap(spec) else spec.interval.seconds)


def failed(before: Observation, reason: MetricsReason, message: str, now: float) -> Observation:
    return replace(before, condition=_metrics_available(False, reason, message), attempted=now, new_faults=())


def observe(
    spec: GPUMonitorSpec,
    before: Observation,
    readings: Readings,
    progress: Iterable[Json],
    nodes: Sequence[Node],
    pods: Iterable[Pod],
    now: float,
) -> Observation:
    no_gap = 0 <= now - before.time <= _max_gap(spec)
    uses, baselines, cards, faults = {}, {}, {}, {}
    for node in nodes:
        devices = readings.by_node.get(node.name, {})
        boot = node.name, node.ready_changed  # a restart clears the counters
        # Just after one, the range still has samples of a GPU that may have been taken out.
        is_settled = now - node.ready_changed > lookback(spec, before, now)
        cards[boot] = cards_of(devices.values() if is_settled else (), before.cards.get(boot, frozenset()))
        last_use = before.nodes.get(node.name) if no_gap else None
        known = before.baselines.get(boot, {})
        baselines[boot] = next_baselines(devices, known, now)
        least_memory = {device: baseline.least_memory for device, baseline in baselines[boot].items()}
        uses[node.name] = node_use(node, devices, last_use, cards[boot], least_memory, spec, now)
        faults[node.name] = new_faults(node.name, devices, known, now)
    by_name = {node.name: node for node in nodes}
    pod_uses = {
        pod.meta.key: _pod_use(pod, by_name[pod.node], uses[pod.node], before, faults[pod.node], now)
        for pod in pods
        if pod.node in uses and pod.wants_gpus and pod.phase == "Running"
    }
    exporters = {each: ours for each, names in readings.exporters.items() if (ours := names & uses.keys())}
    # Samples outlast a node that has gone, and its other series do not.
    in_service = {node.name for node in nodes if node.ready and not node.is_scaled_down}
    window = spec.idle.for_.seconds
    idle = sum(gpu.quiet_seconds() >= window for use in uses.values() for gpu in use.counted)
    idle_seconds = min(idle, before.idle_gpus) * (now - before.time) if no_gap else 0
    return Observation(
        _condition(spec, readings, nodes),
        attempted=now,
        time=now,
        exporters=tuple(sorted({exporter.name for exporter in exporters})),
        missing_metrics=tuple(sorted(_missing_metrics(exporters, readings, in_service))),
        cards=cards,
        nodes=uses,
        pods=pod_uses,
        new_faults=tuple(fault for of_node in faults.values() for fault, _ in of_node.values()),
        baselines=baselines,
        progress=track_progress(progress, before.progress, now, unbroken=no_gap and before.answered),
        idle_gpus=idle,
        idle_gpu_seconds=before.idle_gpu_seconds + idle_seconds,
    )


def _missing_metrics(
    exporters: Mapping[Exporter, set[str]], readings: Readings, in_service: set[str]
) -> Iterator[str]:
    for exporter, nodes in exporters.items():
        gpus = [reading for node in nodes & in_service for reading in readings.by_node[node].values()]
        for metric in exporter.metrics if gpus else ():
            if metric.needed and not any(metric.signal in g.gauges or metric.name in g.faults for g in gpus):
                yield metric.name


def _pod_use(
    pod: Pod, node: Node, use: NodeUse, before: Observation, faults: NewFaults, now: float
) -> PodUse:
    old = before.pods.get(pod.meta.key)
    if not old or old.uid != pod.meta.uid:
        old = PodUse(pod.meta.uid, now)
    active = (fault for fault in old.faults if not is_cleared(fault, use))
    # A GPU that has just failed may have lost its utilisation series, and with it the pod's name.
    new = _faults_of(pod, node, [use, before.nodes.get(node.name, use)], faults, old.since) if faults else ()
    blamed, gpus = (*active, *new)[:MAX_FAULTS], gpus_of(pod, node, use)
    worst = min(blamed, key=may_pass, default=None)
    evidence = PodGpus(
        idle_seconds=quiet_seconds(use, gpus, old.since),
        working_power=any(gpu.at_working_power for gpu in gpus),
        fault=worst.message if worst else "",
        fault_persists=any(persists(fault, use, now) for fault in blamed),
        fault_may_be_transient=worst is not None and may_pass(worst),
    )
    if not gpus or len(gpus) > gpu_count(pod.gpus):  # some of them may be another pod's
        return PodUse(old.uid, old.since, evidence if gpus or blamed else None, blamed)
    readings = sorted((gpu.reading for gpu in gpus), key=lambda reading: reading.device.name)
    rounds = (*old.utilization, (now, tuple(reading.utilization or 0 for reading in readings)))
    while len(rounds) > 1 and now - rounds[1][0] >= _RECENT_SECONDS:
        rounds = rounds[1:]
    highest = tuple(map(max, zip(*(values for _, values in rounds), strict=False)))
    evidence = replace(
        evidence,
        # One low reading may be a checkpoint, so there is none until the rounds span a while.
        utilization=highest if now - rounds[0][0] >= _RECENT_SECONDS else (),
        throttled=sum(bool(reading.gauges.get(Signal.THROTTLED)) for reading in readings),
        temperature=max(reading.gauges.get(Signal.TEMPERATURE, 0) for reading in readings) or None,
    )
    return PodUse(old.uid, old.since, evidence, blamed, rounds)


def _faults_of(pod: Pod, node: Node, uses: list[NodeUse], faults: NewFaults, since: float) -> Iterator[Fault]:
    """Each fault on a GPU that was surely the pod's, and was last seen healthy while the pod held it."""
    # Not by what the node offers now: the device plugin withdraws a GPU that has failed.
    total = max(max(use.expected, len(use.counted)) for use in uses)
    holds_all = total == 1 or (sharers(node) == 1 and gpu_count(pod.gpus) >= total)
    for device, (fault, last_healthy) in faults.items():
        named = any(pod.meta.key in use.gpus[device].reading.holders for use in uses if device in use.gpus)
        if since <= last_healthy and (named or holds_all):
            yield fault


def _condition(spec: GPUMonitorSpec, readings: Readings, nodes: Sequence[Node]) -> ConditionUpdate:
    gpus = (reading for node in nodes for reading in readings.by_node.get(node.name, {}).values())
    foreign = foreign_message(readings.foreign) if readings.foreign else ""
    if any(reading.times or reading.last_invalid for reading in gpus):
        message = f"Prometheus has GPU series of these nodes. {foreign}".strip()
        return _metrics_available(True, MetricsReason.READING, message)
    if not any(node.ready and node.gpus and not node.is_scaled_down for node in nodes):
        message = "Prometheus answers; no GPU node is on to be read."
        return _metrics_available(True, MetricsReason.NO_NODES_ON, message)
    if foreign:
        return _metrics_available(False, MetricsReason.OTHER_CLUSTER, foreign)
    if readings.unmatched_series:
        message = (
            "Prometheus has GPU series, but no label of theirs leads to a node of this cluster. "
            "Add the node's name as a label when scraping, and name that label in queries.nodeLabel."
        )
        return _metrics_available(False, MetricsReason.NO_NODE_LABEL, message)
    if spec.queries.utilization:
        message = "queries.utilization gives no series of these nodes. Try it in Prometheus, and correct it."
        return _metrics_available(False, MetricsReason.NO_SERIES, message)
    message = (
        "Prometheus has no recent utilisation of these nodes' GPUs from a known exporter. Have it scrape "
        "dcgm-exporter or AMD's device-metrics-exporter, check prometheus.matchers, "
        "or set queries.utilization."
    )
    return _metrics_available(False, MetricsReason.NO_EXPORTER, message)


def evidence_of(
    spec: GPUMonitorSpec, observation: Observation, faults: Iterable[Fault], possible_nodes: tuple[Node, ...]
) -> Evidence:
    answered = observation.answered and observation.time > 0
    pods, progress = (observation.pods, observation.progress) if answered else ({}, {})
    return Evidence(
        observed=observation.attempted,
        expires=observation.expires(spec),
        progress_unknown=spec.queries.progress is not None and not answered,
        pod_gpus={key: use.gpus for key, use in pods.items() if use.gpus},
        job_progress=progress_of("trainingjob", progress, observation.time),
        pod_progress=progress_of("pod", progress, observation.time),
        faulty_nodes={fault.node: fault.message for fault in faults},
        possible_nodes=possible_nodes,
    )
