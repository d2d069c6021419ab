"""How long each GPU, node and pod has been seen idle, carried from one round to the next."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from trainwarden.api.base import format_duration
from trainwarden.api.monitor_spec import GPUMonitorSpec
from trainwarden.decisions.monitor.attribution import Device
from trainwarden.decisions.monitor.devices import expected_devices, gpu_count, is_slice, sharers
from trainwarden.decisions.monitor.exporters import Signal
from trainwarden.decisions.monitor.readings import Reading
from trainwarden.model.cluster import Node, Pod

_MIN_SAMPLES = 3
# A GPU that waits in a collective reads 100%, but draws far less than one that computes.
_WORKING_SHARE_OF_POWER = 0.5
_SLOWEST_COLLECTION = 90  # dcgm-exporter reads a GPU every 30 s, however often it is scraped
_MAX_DRIVER_MEMORY = 640 * 2**20  # AMD's shows about 280 MiB, and an old DCGM shows NVIDIA's
_MAX_RESERVED_MEMORY = 1280 * 2**20  # an idle A100 has shown 870 MiB
_MEMORY_ALLOWANCE = 128 * 2**20  # for a display server or an MPS daemon
_UUID_LENGTH = 36


@dataclass(slots=True)
class GpuUse:
    """Times are those of samples, so time that the exporter did not report never adds up to idleness."""

    reading: Reading
    last_sample: float = 0  # the newest valid sample
    used: float = 0  # the newest sign of activity
    not_quiet: float = 0  # the newest sample that was not a quiet one
    quiet_since: float = math.inf
    quiet_samples: int = 0
    peak_power: float = 0
    readable: bool = False
    busy: bool = False  # used within the idle window
    memory_in_use: bool = False  # beyond the driver's own
    energy: float = 0  # 0 if it has no such counter
    energy_since: float = 0  # when the counter was first seen at this value
    energy_has_risen: bool = False
    stuck: bool = False  # its exporter serves the same old reading

    def quiet_seconds(self, not_before: float = 0) -> float:
        if not self.readable or self.quiet_samples < _MIN_SAMPLES:
            return 0
        if self.energy and not self.energy_has_risen:
            return 0
        return max(0, self.last_sample - max(self.quiet_since, not_before))

    @property
    def at_working_power(self) -> bool:
        gauges = self.reading.gauges
        full = gauges.get(Signal.POWER_LIMIT) or self.peak_power
        in_use = self.used >= self.last_sample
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
    sampled = (gpu for gpu in gpus if gpu.last_sample or gpu.reading.last_invalid)
    return min((gpu.quiet_seconds(max(not_before, stray)) for gpu in sampled), default=0)


def node_use(
    node: Node,
    readings: Mapping[Device, Reading],
    before: NodeUse | None,
    known_cards: frozenset[str],
    least_memory: Mapping[Device, float],
    spec: GPUMonitorSpec,
    now: float,
) -> NodeUse:
    """`before` must be from a round that these readings reach back to."""
    earlier = before.gpus if before else {}
    stale, window = spec.stale_seconds, spec.idle.for_.seconds
    limit = spec.idle.memory_below.bytes if spec.idle.memory_below else None
    gpus = {}
    for device, reading in readings.items():
        old, used = earlier.get(device) or GpuUse(reading), reading.gauges.get(Signal.MEMORY_USED)
        in_use = old.memory_in_use
        if used is not None:
            in_use = used >= (limit or _drivers_memory(reading, least_memory[device]) + _MEMORY_ALLOWANCE)
        gpus[device] = _advance(old, reading, in_use, stale, window, now)
    whole, slices = expected_devices(node)
    problem = _problem(NodeUse(gpus, 0).counted, whole, slices, stale)
    return NodeUse(gpus, whole + slices, problem or _missing_gpu_problem(known_cards, gpus))


def cards_of(readings: Iterable[Reading], known: frozenset[str]) -> frozenset[str]:
    """Those named by a UUID. An index can come to mean another GPU, as when AMD's are partitioned."""
    cards = {each.device.card for each in readings if each.times and len(each.device.card) == _UUID_LENGTH}
    return known if cards <= known else known | cards


def _missing_gpu_problem(known_cards: frozenset[str], gpus: Mapping[Device, GpuUse]) -> str:
    """The count may still be right, with an unlabelled cluster's series under the same node name."""
    if missing := known_cards - {device.card for device, gpu in gpus.items() if gpu.readable}:
        return (
            f"GPU {min(missing)} has had no readings for a while. Check the node's exporter, and set "
            "prometheus.matchers if the server holds several clusters. A restart of the node forgets the GPU."
        )
    return ""


def _drivers_memory(reading: Reading, least: float) -> float:
    """How much of the memory that is shown as used is the driver's own."""
    reserved = reading.gauges.get(Signal.MEMORY_RESERVED)
    if reading.used_includes_reserved:
        return reserved or min(least, _MAX_RESERVED_MEMORY)
    return 0 if reserved else min(least, _MAX_DRIVER_MEMORY)


def _advance(
    before: GpuUse, reading: Reading, memory_in_use: bool, stale: float, window: float, now: float
) -> GpuUse:
    times = reading.times
    energy = reading.gauges.get(Signal.ENERGY, 0)
    energy_since = before.energy_since if energy == before.energy else now
    stuck = energy > 0 and now - energy_since > max(stale, _SLOWEST_COLLECTION)
    used = max(before.used, reading.used, (times[-1] if times else now) if reading.used_lately else 0)
    not_quiet = max(before.not_quiet, used, reading.last_invalid, now if stuck else 0)
    since, samples, last = before.quiet_since, before.quiet_samples, before.last_sample
    if not_quiet >= since or not samples:
        since, samples, last = math.inf, 0, not_quiet
    for moment in times:
        if moment > last:
            if not samples or moment - last > stale:
                since, samples = moment, 0
            samples, last = samples + 1, moment
    last_sample = max(before.last_sample, times[-1]) if times else before.last_sample
    return GpuUse(
        reading,
        last_sample=last_sample,
        used=used,
        not_quiet=not_quiet,
        quiet_since=since,
        quiet_samples=samples,
        peak_power=max(before.peak_power, reading.gauges.get(Signal.POWER, 0)),
        readable=bool(times)
        and now - last_sample <= stale
        and last_sample > reading.last_invalid
        and not stuck,
        busy=bool(used)
        and now - max(used, last_sample) <= stale
        and used + window > last_sample
        and not stuck,
        memory_in_use=memory_in_use,
        energy=energy,
        energy_since=energy_since,
        energy_has_risen=before.energy_has_risen or 0 < before.energy < energy,
        stuck=stuck,
    )


def _problem(gpus: list[GpuUse], whole: int, slices: int, stale: float) -> str:
    readable = [gpu.reading.device for gpu in gpus if gpu.readable]
    if not whole + slices:
        return (
            "The node advertises no GPUs, so how many to read is unknown. Check its device plugin or DRA "
            "driver, and run `kubectl trainwarden doctor`."
        )
    if not gpus:
        return "Prometheus has no GPU series of this node. Check its exporter, and that it is scraped."
    if any(gpu.reading.last_invalid >= gpu.last_sample and gpu.reading.last_invalid for gpu in gpus):
        return "A GPU's utilisation is NaN or out of range. Check its exporter and driver."
    if any(gpu.stuck for gpu in gpus):
        return "A GPU's energy counter has stopped rising, so its exporter is stuck. Restart the exporter."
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
        count = f"Only {len(readable)} of {whole + slices} GPUs have readings."
        if readable and not slices and not whole % len(readable):
            return (
                f"{count} If the node advertises each GPU several times, label it "
                f"nvidia.com/gpu.count={len(readable)}. Otherwise check its exporter."
            )
        return f"{count} Check the node's exporter."
    return ""


def gpus_of(pod: Pod, node: Node, use: NodeUse) -> list[GpuUse]:
    """Every GPU that may be the pod's, or none if one of them cannot be read."""
    named = [gpu for gpu in use.gpus.values() if pod.meta.key in gpu.reading.holders]
    asked = gpu_count(pod.gpus)
    if any(map(is_slice, pod.gpus)) or not expected_devices(node)[0]:
        named = [gpu for gpu in named if gpu.reading.device.part]  # a sliced card's own series reads 0
    if asked and len(named) >= asked:
        return named if all(gpu.readable for gpu in named) else []
    if use.problem:
        return []
    # Under time-slicing, or with a shared claim, that a GPU is labelled with one pod keeps no other off it.
    shared = sharers(node) > 1 or bool(pod.device_claims)
    possible = [
        gpu for gpu in use.counted if gpu.readable and (shared or not gpu.reading.holders - {pod.meta.key})
    ]
    return possible if len(possible) >= min(asked, use.expected) else []
