"""Gathers an attempt's measurements every few seconds."""

from collections.abc import Sequence
from dataclasses import replace

from trainwarden.collector.attempt import AttemptCounters
from trainwarden.collector.links import LinkMeter
from trainwarden.collector.model import ModelTracker
from trainwarden.collector.sample import Sample
from trainwarden.collector.storage import StorageProbe
from trainwarden.collector.traffic import Traffic, TrafficMeter
from trainwarden.collector.workload import MARK_SECONDS, WorkloadMeter
from trainwarden.protocol.measurements import MeasurementReport, Measurements, Reported, finite

_EARLY_SECONDS = 0.05  # or else a sample that is just too soon would put the mark off by a whole second
_MAX_PEERS = 32  # in an attempt, as the busiest links of a large job keep changing


class MeasurementTracker:
    def __init__(self, meter: TrafficMeter, links: LinkMeter, probes: Sequence[StorageProbe]) -> None:
        self.workload, self.model = WorkloadMeter(), ModelTracker()
        self.traffic = Traffic()
        self.recent = Measurements()
        self.peers: set[str] = set()  # those that have series
        self._meter, self._links, self._probes = meter, links, probes
        self._due_at = 0.0

    def observe(self, sample: Sample, counters: AttemptCounters) -> None:
        # A script may write one line for many steps.
        self.workload.note_steps(counters.hook_steps or counters.step or counters.lines, sample.now)
        self.model.observe(sample, counters.steps if counters.step is None else counters.step)
        if sample.now < self._due_at:
            return
        self._due_at = sample.now + MARK_SECONDS - _EARLY_SECONDS
        self.traffic = self._meter.read()
        measured = self.model.add_to(
            self.workload.measure(sample, self.traffic, self._links.read(sample.now))
        )
        volumes = tuple(volume for probe in self._probes if (volume := probe.volume(sample.now)))
        self.recent = replace(measured, volumes=volumes, addresses=self._links.addresses)
        for link in measured.links:
            if len(self.peers) < _MAX_PEERS:
                self.peers.add(link.peer)

    def report(self) -> MeasurementReport:
        reported = tuple(Reported(name, finite(value)) for name, value in self.model.reported.items())
        return MeasurementReport(self.model.add_to(self.recent), self.model.losses, reported)
