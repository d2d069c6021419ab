"""Gathers an attempt's measurements every few seconds."""

from collections.abc import Sequence
from dataclasses import replace

from trainwarden.collector.attempt import AttemptCounters
from trainwarden.collector.model import ModelTracker
from trainwarden.collector.sample import Sample
from trainwarden.collector.storage import StorageProbe
from trainwarden.collector.traffic import Traffic, TrafficMeter
from trainwarden.collector.workload import MARK_SECONDS, WorkloadMeter
from trainwarden.protocol.measurements import MeasurementReport, Measurements, Reported, finite

_EARLY_SECONDS = 0.05  # or else a sample that is just too soon would put the mark off by a whole second


class MeasurementTracker:
    def __init__(self, meter: TrafficMeter, probes: Sequence[StorageProbe]) -> None:
        self.workload, self.model = WorkloadMeter(), ModelTracker()
        self.traffic = Traffic()
        self.recent = Measurements()
        self._meter, self._probes = meter, probes
        self._due_at = 0.0

    def observe(self, sample: Sample, counters: AttemptCounters) -> None:
        # A script may write one line for many steps.
        self.workload.note_steps(counters.hook_steps or counters.step or counters.lines, sample.now)
        self.model.observe(sample, counters.steps if counters.step is None else counters.step)
        if sample.now < self._due_at:
            return
        self._due_at = sample.now + MARK_SECONDS - _EARLY_SECONDS
        self.traffic = self._meter.read()
        measured = self.model.add_to(self.workload.measure(sample.stats, self.traffic, sample.now))
        volumes = (probe.volume(sample.now) for probe in self._probes)
        self.recent = replace(measured, volumes=tuple(volume for volume in volumes if volume))

    def report(self) -> MeasurementReport:
        reported = tuple(Reported(name, finite(value)) for name, value in self.model.reported.items())
        return MeasurementReport(self.model.add_to(self.recent), self.model.losses, reported)
