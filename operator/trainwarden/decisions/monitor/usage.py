"""How long each GPU, node and pod has been seen idle, carried from one round to the next."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from trainwarden.api.base import format_duration
from trainwarden.api.cluster import Node, Pod
from trainwarden.api.monitor_spec import GPUMonitorSpec
from trainwarden.decisions.monitor.attribution import Device
from trainwarden.decisions.monitor.devices import expected_devices, gpu_count, is_slice, sharers
from trainwarden.decisions.monitor.exporters import Signal
from trainwarden.decisions.monitor.readings import Reading

_ENOUGH_SAMPLES = 3
# A GPU that waits in a collective reads 100%, but draws far less than one that computes.
_WORKING_SHARE_OF_POWER = 0.5


@dataclass(slots=True)
class GpuUse:
    """Times are those of samples, so time that the exporter did not report never adds up to idleness."""

    reading: Reading
    seen: float = 0  # the newest valid sample
    used: float = 0  # the newest sign of activity
    disturbed: float = 0  # the newest sample that was not a quiet one
    quiet_since: float = math.inf
    quiet_samples: int = 0
    peak_power: float = 0
    readable: bool = False
    busy: bool = False  # used within the idle window

    def quiet_seconds(self, not_before: float = 0) -> float:
        if not self.readable or self.quiet_samples < _ENOUGH_SAMPLES:
            return 0
        return max(0, self.seen - max(self.quiet_since, not_before))

    @property
    def at_working_power(self) -> bool:
        gauges = self.reading.gauges
        full = gauges.get(Signal.POWER_LIMIT) or self.peak_power
        in_use = self.used >= self.seen
        return in_use and full > 0 and gauges.get(Signal.POWER, 0) >= _WORKING_SHARE_OF_POWER * full


@dataclass(frozen=True, slots=True)
class NodeUse:
    gpus: Mapping[Device, GpuUse]
    expected: int  # GPUs and slices that there must be readings of
    problem: str = ""  # why they are not all readable

    @property
    def busy(self) -> bool:
        return any(gpu.busy for gpu in self.gpus.values())

    @property
    def counted(self) -> list[GpuUse]:
        """Without the cards whose slices are reported too."""
        sliced = {device.card for device in self.gpus if device.part}
        return [gpu for device, gpu in self.gpus.items() if device.part or device.card not in sliced]

    def quiet_seconds(self, not_before: float = 0) -> float:
        return 0 if self.problem else quiet_seconds(self, self.counted, not_before)


def quiet_seconds(node: NodeUse, gpus: Iterable[GpuUse], not_before: float) -> float:
    """For how long all of these were quiet. Activity that belongs to no readable GPU may be any one's."""
    stray = max((gpu.used for gpu in node.gpus.values() if not gpu.readable), default=0)
    spans = (gpu.quiet_seconds(max(not_before, stray)) for gpu in gpus if gpu.seen or gpu.reading.garbled)
    return min(spans, default=0)


def node_use(
    node: Node, readings: Mapping[Device, Reading], before: NodeUse | None, spec: GPUMonitorSpec, now: float
) -> NodeUse:
    """`before` must be from a round that these readings reach back to."""
    earlier = before.gpus if before else {}
    stale, window = spec.stale_seconds, spec.idle.for_.seconds
    gpus = {
        device: _advance(earlier.get(device), reading, stale, window, now)
        for device, reading in readings.items()
    }
    whole, slices = expected_devices(node)
    return NodeUse(gpus, whole + slices, _problem(NodeUse(gpus, 0).counted, whole, slices, stale))


def _advance(before: GpuUse | None, reading: Reading, stale: float, window: float, now: float) -> GpuUse:
    before = before or GpuUse(reading)
    times = sorted(reading.times)
    used = max(before.used, reading.used, (times[-1] if times else now) if reading.used_lately else 0)
    disturbed = max(before.disturbed, used, reading.garbled)
    since, samples, last = before.quiet_since, before.quiet_samples, before.seen
    if disturbed >= since or not samples:
        since, samples, last = math.inf, 0, disturbed
    for moment in times:
        if moment > last:
            if not samples or moment - last > stale:
                since, samples = moment, 0
            samples, last = samples + 1, moment
    seen = max(before.seen, times[-1]) if times else before.seen
    return GpuUse(
        reading,
        seen=seen,
        used=used,
        disturbed=disturbed,
        quiet_since=since,
        quiet_samples=samples,
        peak_power=max(before.peak_power, reading.gauges.get(Signal.POWER, 0)),
        readable=bool(times) and now - seen <= stale and seen > reading.garbled,
        busy=bool(used) and now - max(used, seen) <= stale and used + window > seen,
    )


def _problem(gpus: list[GpuUse], whole: int, slices: int, stale: float) -> str:
    readable = [gpu.reading.device for gpu in gpus if gpu.readable]
    if not whole + slices:
        return (
            "The node advertises no GPUs, so there is no telling how many to read. Check its device plugin."
        )
    if not gpus:
        return "Prometheus has no GPU series of this node. Check its exporter, and that it is scraped."
    if any(gpu.reading.garbled >= gpu.seen and gpu.reading.garbled for gpu in gpus):
        return "A GPU's utilisation is NaN or out of range. Check its exporter and driver."
    if any(gpu.reading.times and not gpu.readable for gpu in gpus):
        return (
            f"A GPU's newest sample is over {format_duration(stale)} old. Check its exporter, or raise "
            "prometheus.staleAfter above the scrape interval."
        )
    sliced = slices or any(gpu.reading.device.part for gpu in gpus)
    if sum(bool(device.part) for device in readable) < slices or (sliced and len(readable) < whole + slices):
        return (
            "Not every MIG slice or partition has readings of its own. Export DCGM_FI_PROF_GR_ENGINE_ACTIVE "
            "or gpu_gfx_busy_instantaneous."
        )
    if len(readable) < whole + slices:
        return f"Only {len(readable)} of {whole + slices} GPUs have readings. Check the node's exporter."
    return ""


def gpus_of(pod: Pod, node: Node, use: NodeUse) -> list[GpuUse]:
    """Every GPU that may be the pod's, or none if one of them cannot be read."""
    named = [gpu for gpu in use.gpus.values() if pod.meta.key in gpu.reading.holders]
    asked = gpu_count(pod.demand.gpus)
    if any(map(is_slice, pod.demand.gpus)) or not expected_devices(node)[0]:
        named = [gpu for gpu in named if gpu.reading.device.part]  # a sliced card's own series reads 0
    if asked and len(named) >= asked:
        return named if all(gpu.readable for gpu in named) else []
    if use.problem:
        return []
    # Under time-slicing, that a GPU is labelled with one pod does not keep others off it.
    shared = sharers(node) > 1 or pod.claims_devices
    possible = [
        gpu for gpu in use.counted if gpu.readable and (shared or not gpu.reading.holders - {pod.meta.key})
    ]
    return possible if len(possible) >= min(asked, use.expected) else []
