"""Folds the replies of one round into a vendor-neutral Reading for each GPU."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from trainwarden.api.base import Json
from trainwarden.api.meta import Key
from trainwarden.api.monitor_spec import GPUMonitorSpec
from trainwarden.decisions.monitor.attribution import (
    DIRECT_LABELS,
    LOCATING_LABELS,
    Device,
    Labels,
    Locator,
    device_of,
)
from trainwarden.decisions.monitor.clusters import UNLABELLED, Cluster, SeenClusters, cluster_of
from trainwarden.decisions.monitor.exporters import (
    CUSTOM,
    HARDWARE_XIDS,
    RECOVERY_XID,
    Exporter,
    Metric,
    Signal,
)
from trainwarden.decisions.monitor.queries import Query

_XID_SIGNALS = (Signal.LAST_XID, Signal.XID_COUNT)
_FAULT_SIGNALS = (*_XID_SIGNALS, Signal.ERROR_COUNT, Signal.FAILED, Signal.HEALTHY)

# Exporters write "no reading" as a huge or all-ones number. Such a value is dropped, never clamped.
_LIMITS = {
    Signal.TENSOR: 1.0,
    Signal.MEMORY_USED: 2.0**42,
    Signal.MEMORY_FREE: 2.0**42,
    Signal.MEMORY_TOTAL: 2.0**42,
    Signal.MEMORY_RESERVED: 2.0**42,
    Signal.ENERGY: 9e18,
    Signal.POWER: 10_000.0,
    Signal.POWER_LIMIT: 10_000.0,
    Signal.TEMPERATURE: 200.0,
    Signal.LINK_SENT: 1e14,
    Signal.LINK_RECEIVED: 1e14,
    Signal.HEALTHY: 1.0,
    Signal.FAILED: 100.0,
    Signal.ERROR_COUNT: 65_534.0,
}
_LOWEST_SENTINEL = 2_147_483_632.0

T = TypeVar("T", bound=Hashable)


@dataclass(slots=True)
class Reading:
    device: Device
    times: tuple[float, ...] = ()  # in order, of valid samples of a kind that can show idleness
    used: float = 0  # the latest sample at or above the threshold
    used_lately: bool = False  # by another signal, at some time in the range that was asked for
    last_invalid: float = 0  # the latest sample that should have shown idleness, but was no percentage
    utilization: float | None = None
    utilization_time: float = 0
    gauges: dict[Signal, float] = field(default_factory=dict)
    faults: dict[str, tuple[Metric, float]] = field(default_factory=dict)
    xid_metrics: frozenset[str] = frozenset()  # of the exporters that report on it right now
    holders: frozenset[Key] = frozenset()
    used_includes_reserved: bool = False  # of memory


class Readings:
    def __init__(
        self,
        spec: GPUMonitorSpec,
        locator: Locator,
        nodes: Collection[str],
        now: float,
        foreign: frozenset[Cluster] = frozenset(),
    ) -> None:
        self.by_node: dict[str, dict[Device, Reading]] = {}
        self.exporters: dict[Exporter, set[str]] = {}  # and the nodes that each has series of
        self.clusters = SeenClusters()
        self.unknown_hosts: set[str] = set()  # names and addresses that a list of pods might explain
        self._locating_labels: tuple[str, ...] = DIRECT_LABELS
        self.foreign = foreign
        self.unmatched_series = 0  # series of no node in this cluster
        self._locator = locator
        self._nodes = nodes
        self._threshold = spec.idle.below_percent / 100 - 1e-9
        self._fresh_from = now - spec.stale_seconds
        self._has_custom_query = spec.queries.utilization is not None
        self._found: dict[str, Reading | None] = {}
        self._interned: dict[Any, Any] = {}

    @property
    def grouping_labels(self) -> tuple[str, ...]:
        """Those that it took to place the series so far. With fewer, a query is cheaper."""
        return *self._locating_labels, *sorted(self.clusters.label_names if self.foreign else ())

    def add_samples(self, query: Query, reply: Iterable[Json]) -> None:
        """Takes the reply to one of `sample_queries`."""
        scale, threshold = query.metric.scale, self._threshold
        nodes = set()
        for series in reply:
            labels = _lowered(series)
            node, reading = self._add_gpu(labels, query.exporter, series["metric"])
            if reading is None or not series.get("values"):
                continue
            nodes.add(node)
            decisive, times = self._can_show_idleness(query, reading.device), set(reading.times)
            for moment, text in series["values"]:
                value = float("nan" if text is None else text) * scale
                if not 0 <= value <= 1:
                    if decisive and moment > reading.last_invalid:
                        reading.last_invalid = moment
                    continue
                if value >= threshold and moment > reading.used:
                    reading.used = moment
                if decisive:
                    times.add(moment)
            reading.times = self._intern(tuple(sorted(times)))
            newest = (moment, value)
            if decisive and 0 <= value <= 1 and newest > (reading.utilization_time, reading.utilization or 0):
                reading.utilization_time, reading.utilization = newest
            if moment >= self._fresh_from:
                holders = self._locator.holders(labels, node, reading.device)
                reading.holders = self._intern(reading.holders.union(holders))
        if nodes:
            self.exporters.setdefault(query.exporter, set()).update(nodes)

    def add_details(self, query: Query, reply: Iterable[Json]) -> None:
        """Takes the reply to one of `detail_queries`."""
        metric, signal, found = query.metric, query.metric.signal, self._found
        limit = 1 if query.peak else _LIMITS.get(signal, _LOWEST_SENTINEL - 1)
        alike: dict[float, tuple[Metric, float]] = {}
        is_fault, exporter = signal in _FAULT_SIGNALS, query.exporter.name
        xids = frozenset(row.name for row in query.exporter.metrics if row.signal in _XID_SIGNALS)
        for series in reply:
            # All replies about one GPU have the same labels, so this is worked out once a round.
            labels = series["metric"]
            labels.pop("err_code", None)
            identity = "\0".join((exporter, *labels, *labels.values()))
            if (reading := found.get(identity)) is None:
                if identity not in found:
                    reading = found[identity] = self._add_gpu(_lowered(series), query.exporter)[1]
                if reading is None:
                    continue
            value = float(series["value"][1]) * metric.scale
            if not 0 <= value <= limit:
                continue
            if query.peak:
                reading.used_lately = True
                continue
            if not xids <= reading.xid_metrics:
                reading.xid_metrics = self._intern(reading.xid_metrics | xids)
            if is_fault:
                if other := reading.faults.get(metric.name):
                    value = max(value, other[1], key=_severity if signal is Signal.LAST_XID else float)
                reading.faults[metric.name] = alike.setdefault(value, (metric, value))
            else:
                if signal is Signal.THROTTLED:
                    value = float(bool(int(value) & metric.mask if metric.mask else value))
                if value >= reading.gauges.get(signal, 0):
                    reading.gauges[signal] = value
                    if signal is Signal.MEMORY_USED:
                        reading.used_includes_reserved = query.exporter.used_includes_reserved

    def _intern(self, value: T) -> T:
        """A node's GPUs mostly agree, and a fleet has tens of thousands."""
        shared: T = self._interned.setdefault(value, value)
        return shared

    def _can_show_idleness(self, query: Query, device: Device) -> bool:
        if self._has_custom_query:
            return query.exporter is CUSTOM
        return (query.metric.signal is Signal.SLICE_UTILIZATION) == bool(device.part)

    def _add_gpu(
        self, labels: Labels, exporter: Exporter, raw: Labels | None = None
    ) -> tuple[str, Reading | None]:
        """Adds the series' GPU if it is new. Given its `raw` labels, also adds it to `clusters`."""
        if (device := device_of(labels, exporter)) is None:
            return "", None
        node, is_direct, unknown = self._locator.locate(labels)
        self.unknown_hosts.update(filter(None, unknown))
        if not is_direct:
            self._locating_labels = LOCATING_LABELS
        cluster = cluster_of(labels) or (UNLABELLED if exporter is CUSTOM else ())
        if raw is not None:
            self.clusters.add(cluster, node, labels, raw)
        if node not in self._nodes or cluster in self.foreign:
            self.unmatched_series += not node and (exporter is CUSTOM) == self._has_custom_query
            return node, None
        devices = self.by_node.setdefault(node, {})
        if (reading := devices.get(device)) is None:
            reading = devices[device] = Reading(device)
        return node, reading


def _severity(xid: float) -> tuple[bool, bool, float]:
    return xid in HARDWARE_XIDS, xid != RECOVERY_XID, xid


def _lowered(series: Json) -> Labels:
    return {name.lower(): value for name, value in series["metric"].items() if value}
