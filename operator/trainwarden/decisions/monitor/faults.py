"""Tells a new hardware fault from an application's error and from one left over from earlier."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from trainwarden.api.monitor_reasons import ActionReason
from trainwarden.api.monitor_status import MAX_FAULTS, Fault
from trainwarden.decisions.monitor.attribution import Device
from trainwarden.decisions.monitor.exporters import EXPORTERS, HARDWARE_XIDS, RECOVERY_XID, Metric, Signal
from trainwarden.decisions.monitor.readings import Reading
from trainwarden.decisions.monitor.usage import NodeUse
from trainwarden.decisions.reporting import Event
from trainwarden.model.cluster import Node

# Longer than a bad poll shows: 30 s until the next one, 15 s in the exporter's cache, 30 s until a scrape.
_PERSISTS_AFTER = 90
_AVOID_FOR = 24 * 3600
_HEALTH_METRICS = {row.name for each in EXPORTERS for row in each.metrics if row.signal is Signal.HEALTHY}

NewFaults = Mapping[Device, tuple[Fault, float]]  # each with when its GPU was last seen healthy


@dataclass(frozen=True, slots=True)
class Baseline:
    """A GPU's fault metrics as they were last seen, and the least memory that it has had in use."""

    values: Mapping[str, float]
    time: float
    least_memory: float = math.inf


def new_faults(
    node: str, readings: Mapping[Device, Reading], known: Mapping[Device, Baseline], now: float
) -> NewFaults:
    """At most one for each GPU. Whatever a GPU shows at first sight is from earlier."""
    found = {}
    for device, reading in readings.items():
        for name, (metric, value) in reading.faults.items() if device in known else ():
            if meaning := _change(metric, known[device].values.get(name), value):
                message = f"GPU {device.name}: {meaning}"
                fault = Fault(node=node, gpu=device.name, metric=name, message=message, time=now)
                found[device] = fault, known[device].time
                break
    return found


def _change(metric: Metric, before: float | None, value: float) -> str:
    if before is None:
        return ""
    if metric.signal is Signal.LAST_XID:
        code, is_follow_up = int(value), value == RECOVERY_XID and before in HARDWARE_XIDS
        is_new = code in HARDWARE_XIDS and value != before and not is_follow_up
        return f"XID {code}, {HARDWARE_XIDS[code]}" if is_new else ""
    if metric.signal is Signal.XID_COUNT:
        return "an XID that calls for a reset" if value > before else ""
    return metric.meaning if (value < before if metric.signal is Signal.HEALTHY else value > before) else ""


def next_baselines(
    readings: Mapping[Device, Reading], before: Mapping[Device, Baseline], now: float
) -> dict[Device, Baseline]:
    """A value outlasts its series, so that one which drops out and returns is not taken for a new fault."""
    baselines = {device: old for device, old in before.items() if now - old.time < _AVOID_FOR}
    alike: dict[object, dict[str, float]] = {}  # one copy for a node's GPUs
    for device, reading in readings.items():
        # Samples linger in a range after an exporter has gone, and say nothing about its other series.
        if reading.faults or reading.gauges:
            # XID series appear with the first error. Any other that appears has merely been switched on.
            values = dict.fromkeys(reading.xid_metrics, 0.0)
            values.update(before[device].values if device in before else {})
            values.update((name, value) for name, (_, value) in reading.faults.items())
            least = reading.gauges.get(Signal.MEMORY_USED, math.inf)
            least = min(least, before[device].least_memory) if device in before else least
            baselines[device] = Baseline(alike.setdefault(tuple(values.items()), values), now, least)
    return baselines


def healthy(reading: Reading) -> bool | None:
    shown = [_shows_fault(metric, value) for metric, value in reading.faults.values() if not metric.only_rise]
    return not any(shown) if shown else None


def _shows_fault(metric: Metric, value: float) -> bool:
    if metric.signal is Signal.LAST_XID:
        return int(value) in HARDWARE_XIDS
    return (value == 0) == (metric.signal is Signal.HEALTHY)


def active_faults(
    faults: Iterable[Fault], nodes: Mapping[str, Node], uses: Mapping[str, NodeUse], now: float
) -> list[Fault]:
    """One for each node, until it restarts, its metric is back to normal, or a day has passed."""
    active: dict[str, Fault] = {}
    for fault in faults:
        node = nodes.get(fault.node)
        if not node or now - fault.time > _AVOID_FOR or (node.ready and node.ready_changed > fault.time):
            continue
        if not is_cleared(fault, uses.get(fault.node)):
            active.setdefault(fault.node, fault)
    return list(active.values())[-MAX_FAULTS:]


def _shown_now(fault: Fault, use: NodeUse | None) -> tuple[Metric, float] | None:
    gpus = (gpu for device, gpu in use.gpus.items() if device.name == fault.gpu) if use else ()
    return next((gpu.reading.faults.get(fault.metric) for gpu in gpus), None)


def is_cleared(fault: Fault, use: NodeUse | None) -> bool:
    if not (shown := _shown_now(fault, use)):
        return False
    metric, value = shown
    return not metric.only_rise and value == (1 if metric.signal is Signal.HEALTHY else 0)


def persists(fault: Fault, use: NodeUse, now: float) -> bool:
    """Of a fault that has not cleared. An exporter that fails a poll and then goes silent proves nothing."""
    return now - fault.time >= _PERSISTS_AFTER and not (may_pass(fault) and not _shown_now(fault, use))


def may_pass(fault: Fault) -> bool:
    """AMD's exporter calls every GPU unhealthy when one poll of its agent fails."""
    return fault.metric in _HEALTH_METRICS


def fault_event(fault: Fault) -> Event:
    message = (
        f"{fault.node}, {fault.message}. TrainingJobs avoid the node until it restarts, {fault.metric} "
        "is back to normal, or a day has passed."
    )
    return Event(ActionReason.GPU_FAULT, message, warning=True)
