"""All that a monitor knows after a round, worked out from that round and the one before."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from trainwarden.api.base import Json
from trainwarden.api.meta import Key
from trainwarden.api.monitor_spec import GPUMonitorSpec
from trainwarden.api.monitor_status import MAX_FAULTS, Fault
from trainwarden.decisions.monitor.attribution import Device
from trainwarden.decisions.monitor.clusters import doubt
from trainwarden.decisions.monitor.devices import gpu_count, sharers
from trainwarden.decisions.monitor.exporters import Exporter, Signal
from trainwarden.decisions.monitor.faults import (
    Baseline,
    is_cleared,
    may_pass,
    new_fault,
    next_baselines,
    persists,
)
from trainwarden.decisions.monitor.progress import Course, Subject, follow, progress_of
from trainwarden.decisions.monitor.readings import Readings
from trainwarden.decisions.monitor.usage import NodeUse, cards_of, gpus_of, node_use, quiet_seconds
from trainwarden.decisions.reporting import ConditionUpdate
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.evidence import Evidence, PodGpus

METRICS_AVAILABLE = "MetricsAvailable"

_LATELY_SECONDS = 25

Boot = tuple[str, float]  # a node, and when it became Ready


@dataclass(frozen=True, slots=True)
class Holding:
    """A running pod that holds GPUs."""

    uid: str
    since: float  # when we first saw it run
    idle_seconds: float | None = None  # None unless all its GPUs were read
    working_power: bool = False
    faults: tuple[Fault, ...] = ()  # oldest first
    fault_persists: bool = False
    utilization: tuple[tuple[float, tuple[float, ...]], ...] = ()  # recent rounds: the time, and each GPU's
    throttled: int = 0
    temperature: float | None = None

    @property
    def highest_utilization(self) -> tuple[float, ...]:
        """One low reading may be a checkpoint, so there is none until the rounds span a while."""
        if not self.utilization or self.utilization[-1][0] - self.utilization[0][0] < _LATELY_SECONDS:
            return ()
        return tuple(map(max, zip(*(values for _, values in self.utilization), strict=False)))


@dataclass(frozen=True, slots=True)
class Observation:
    finding: ConditionUpdate
    attempted: float = 0  # when the latest round began
    # The rest is from the latest round that got its answers.
    time: float = 0
    exporters: tuple[str, ...] = ()
    missing_metrics: tuple[str, ...] = ()
    nodes: Mapping[str, NodeUse] = field(default_factory=dict)
    holdings: Mapping[Key, Holding] = field(default_factory=dict)
    new_faults: tuple[Fault, ...] = ()
    baselines: Mapping[Boot, Mapping[Device, Baseline]] = field(default_factory=dict)
    cards: Mapping[Boot, frozenset[str]] = field(default_factory=dict)
    courses: Mapping[Subject, Course] = field(default_factory=dict)
    idle_gpus: int = 0
    idle_gpu_seconds: float = 0  # since the operator started

    def expires(self, spec: GPUMonitorSpec) -> float:
        return self.attempted + shelf_life(spec)

    def current(self, spec: GPUMonitorSpec, now: float) -> bool:
        return self.time == self.attempted and now < self.expires(spec)


NOT_YET = Observation(
    ConditionUpdate(METRICS_AVAILABLE, None, "FirstRound", "Prometheus has not answered yet.")
)


def shelf_life(spec: GPUMonitorSpec) -> int:
    """Seconds from the start of a round for which it may be acted on."""
    return 2 * spec.interval.seconds + spec.prometheus.timeout.seconds


def _reach(spec: GPUMonitorSpec) -> float:
    """The longest time between rounds that is made up for by asking further back."""
    return max(60, 4 * spec.interval.seconds)


def lookback(spec: GPUMonitorSpec, before: Observation, now: float) -> int:
    """Seconds of samples to ask for: since the last answer, and as long again as a sample may be late."""
    missed = now - before.time
    return spec.stale_seconds + math.ceil(missed if 0 <= missed <= _reach(spec) else spec.interval.seconds)


def failed(before: Observation, reason: str, message: str, now: float) -> Observation:
    finding = ConditionUpdate(METRICS_AVAILABLE, False, reason, message)
    return replace(before, finding=finding, attempted=now, new_faults=())


def observe(
    spec: GPUMonitorSpec,
    before: Observation,
    readings: Readings,
    progress: Iterable[Json],
    nodes: Sequence[Node],
    pods: Iterable[Pod],
    now: float,
) -> Observation:
    bridged = 0 <= now - before.time <= _reach(spec)
    uses, baselines, cards, faults = {}, {}, {}, {}
    for node in nodes:
        devices = readings.by_node.get(node.name, {})
        boot = node.name, node.ready_changed  # a restart clears the counters
        # Just after one, the range still has samples of a GPU that may have been taken out.
        is_settled = now - node.ready_changed > lookback(spec, before, now)
        cards[boot] = cards_of(devices.values() if is_settled else (), before.cards.get(boot, frozenset()))
        last_use = before.nodes.get(node.name) if bridged else None
        known = before.baselines.get(boot, {})
        baselines[boot] = next_baselines(devices, known, now)
        least_memory = {device: baseline.least_memory for device, baseline in baselines[boot].items()}
        uses[node.name] = node_use(node, devices, last_use, cards[boot], least_memory, spec, now)
        for device, reading in devices.items():
            if found := new_fault(reading, known.get(device)):
                fault = Fault(node=node.name, gpu=device.name, metric=found[0], message=found[1], time=now)
                faults[node.name, device] = fault, known[device].time
    by_name = {node.name: node for node in nodes}
    holdings = {
        pod.meta.key: _holding(pod, by_name[pod.node], uses[pod.node], before, faults, now)
        for pod in pods
        if pod.node in uses and pod.wants_gpus and pod.phase == "Running"
    }
    exporters = {each: ours for each, names in readings.exporters.items() if (ours := names & uses.keys())}
    # Samples outlast a node that has gone, and its other series do not.
    at_work = {node.name for node in nodes if node.ready and not node.parked}
    window = spec.idle.for_.seconds
    idle = sum(gpu.quiet_seconds() >= window for use in uses.values() for gpu in use.counted)
    return Observation(
        _finding(spec, readings, nodes),
        attempted=now,
        time=now,
        exporters=tuple(sorted({exporter.name for exporter in exporters})),
        missing_metrics=tuple(sorted(_missing_metrics(exporters, readings, at_work))),
        cards=cards,
        nodes=uses,
        holdings=holdings,
        new_faults=tuple(fault for fault, _ in faults.values()),
        baselines=baselines,
        courses=follow(progress, before.courses, now, unbroken=bridged and before.time == before.attempted),
        idle_gpus=idle,
        idle_gpu_seconds=before.idle_gpu_seconds
        + min(idle, before.idle_gpus) * (now - before.time) * bridged,
    )


def _missing_metrics(
    exporters: Mapping[Exporter, set[str]], readings: Readings, at_work: set[str]
) -> Iterator[str]:
    for exporter, nodes in exporters.items():
        gpus = [reading for node in nodes & at_work for reading in readings.by_node[node].values()]
        for metric in exporter.metrics if gpus else ():
            if metric.needed and not any(metric.signal in g.gauges or metric.name in g.faults for g in gpus):
                yield metric.name


def _holding(
    pod: Pod,
    node: Node,
    use: NodeUse,
    before: Observation,
    faults: Mapping[tuple[str, Device], tuple[Fault, float]],
    now: float,
) -> Holding:
    old = before.holdings.get(pod.meta.key)
    if not old or old.uid != pod.meta.uid:
        old = Holding(pod.meta.uid, now)
    gpus = gpus_of(pod, node, use)
    standing = (fault for fault in old.faults if not is_cleared(fault, use))
    new = _faults_of(pod, node, use, before, faults, old.since) if faults else ()
    blamed = (*standing, *new)[:MAX_FAULTS]
    lasting = any(persists(fault, use, now) for fault in blamed)
    idle = quiet_seconds(use, gpus, old.since) if gpus else None
    working = any(gpu.at_working_power for gpu in gpus)
    if not gpus or len(gpus) > gpu_count(pod.demand.gpus):  # some of them may be another pod's
        return Holding(old.uid, old.since, idle, working, blamed, lasting)
    readings = sorted((gpu.reading for gpu in gpus), key=lambda reading: reading.device.name)
    rounds = (*old.utilization, (now, tuple(reading.utilization or 0 for reading in readings)))
    while len(rounds) > 1 and now - rounds[1][0] >= _LATELY_SECONDS:
        rounds = rounds[1:]
    throttled = sum(bool(reading.gauges.get(Signal.THROTTLED)) for reading in readings)
    heat = max(reading.gauges.get(Signal.TEMPERATURE, 0) for reading in readings)
    return Holding(old.uid, old.since, idle, working, blamed, lasting, rounds, throttled, heat or None)


def _faults_of(
    pod: Pod,
    node: Node,
    use: NodeUse,
    before: Observation,
    faults: Mapping[tuple[str, Device], tuple[Fault, float]],
    held_since: float,
) -> Iterator[Fault]:
    """Each fault on a GPU that was surely the pod's, and was last seen sound while the pod held it."""
    # A GPU that has just failed may have lost its utilisation series, and with it the pod's name.
    views = [view for view in (use, before.nodes.get(node.name)) if view]
    # Not by what the node offers now: the device plugin withdraws a GPU that has failed.
    total = max(max(view.expected, len(view.counted)) for view in views)
    holds_all = total == 1 or (sharers(node) == 1 and gpu_count(pod.demand.gpus) >= total)
    for (name, device), (fault, last_sound) in faults.items():
        named = any(
            pod.meta.key in view.gpus[device].reading.holders for view in views if device in view.gpus
        )
        if name == node.name and held_since <= last_sound and (named or holds_all):
            yield fault


def _finding(spec: GPUMonitorSpec, readings: Readings, nodes: Sequence[Node]) -> ConditionUpdate:
    gpus = (reading for node in nodes for reading in readings.by_node.get(node.name, {}).values())
    if any(reading.times or reading.garbled for reading in gpus):
        others = f" {doubt(readings.foreign)}" if readings.foreign else ""
        return ConditionUpdate(
            METRICS_AVAILABLE, True, "Reading", f"Prometheus has GPU series of these nodes.{others}"
        )
    if not any(node.ready and node.gpus and not node.parked for node in nodes):
        return ConditionUpdate(
            METRICS_AVAILABLE, True, "NoNodesOn", "Prometheus answers; no GPU node is on to be read."
        )
    if readings.foreign:
        return ConditionUpdate(METRICS_AVAILABLE, False, "OtherCluster", doubt(readings.foreign))
    if readings.elsewhere:
        message = (
            "Prometheus has GPU series, but no label of theirs leads to a node of this cluster. "
            "Add the node's name as a label when scraping, and name that label in queries.nodeLabel."
        )
        return ConditionUpdate(METRICS_AVAILABLE, False, "NoNodeLabel", message)
    if spec.queries.utilization:
        message = "queries.utilization gives no series of these nodes. Try it in Prometheus, and correct it."
        return ConditionUpdate(METRICS_AVAILABLE, False, "NoSeries", message)
    message = (
        "Prometheus has no recent utilisation of these nodes' GPUs from a known exporter. Have it scrape "
        "dcgm-exporter or AMD's device-metrics-exporter, check prometheus.matchers, "
        "or set queries.utilization."
    )
    return ConditionUpdate(METRICS_AVAILABLE, False, "NoExporter", message)


def _pod_gpus(holding: Holding) -> PodGpus:
    fault = min(holding.faults, key=may_pass, default=None)
    return PodGpus(
        holding.idle_seconds or 0,
        holding.working_power,
        fault.message if fault else "",
        holding.highest_utilization,
        holding.throttled,
        holding.temperature,
        fault_persists=holding.fault_persists,
        fault_may_pass=fault is not None and may_pass(fault),
    )


def evidence_of(
    spec: GPUMonitorSpec, seen: Observation, faults: Iterable[Fault], possible_nodes: tuple[Node, ...]
) -> Evidence:
    answered = seen.time == seen.attempted > 0
    courses = seen.courses if answered else {}
    return Evidence(
        observed=seen.attempted,
        expires=seen.expires(spec),
        progress_unknown=spec.queries.progress is not None and not answered,
        pod_gpus={
            key: _pod_gpus(holding)
            for key, holding in seen.holdings.items()
            if answered and (holding.idle_seconds is not None or holding.faults)
        },
        job_progress=progress_of("trainingjob", courses, seen.time),
        pod_progress=progress_of("pod", courses, seen.time),
        faulty_nodes={fault.node: fault.message for fault in faults},
        possible_nodes=possible_nodes,
    )
