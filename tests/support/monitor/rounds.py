"""Rounds of readings on a fake clock."""

from tests.support.monitor.records import NVIDIA, node_of, pod_of, snapshot_of, spec_of
from trainwarden.decisions.monitor.attribution import Locator
from trainwarden.decisions.monitor.exporters import EXPORTERS
from trainwarden.decisions.monitor.observation import NOT_YET, evidence_of, failed, lookback, observe
from trainwarden.decisions.monitor.queries import Query
from trainwarden.decisions.monitor.readings import Readings

ROWS = {metric.name: (exporter, metric) for exporter in EXPORTERS for metric in exporter.metrics}


class Rounds:
    """One node of two GPUs, scraped and read every 30 s."""

    def __init__(self, *pods, node=None, holders=("", "")):
        self.spec = spec_of(queries={"progress": "steps"})
        self.node, self.pods, self.holders = node or node_of("a"), list(pods), holders
        self.now, self.observation, self.samples = 10_000, NOT_YET, ([], [])

    def run(self, seconds, percents=(0, 0), details=None, progress=(), read=True):
        for _ in range(seconds // 30):
            self.now += 30
            for samples, percent in zip(self.samples, percents, strict=True):
                samples += [] if percent is None else [(self.now, str(percent))]
            self.observation = (
                self._read(details or {}, progress)
                if read
                else failed(self.observation, "Down", "", self.now)
            )
        return self

    def _read(self, details, progress):
        def labels(index):
            return {
                "Hostname": "a",
                "gpu": str(index),
                "gpu_id": str(index),
                "uuid": str(index),
                "namespace": "team",
            }

        start = self.now - lookback(self.spec, self.observation, self.now)
        readings = Readings(self.spec, Locator([self.node], self.pods, {}, None), {"a"}, self.now)
        reply = [
            {
                "metric": labels(index) | {"pod": holder},
                "values": [each for each in samples if each[0] > start],
            }
            for index, (holder, samples) in enumerate(zip(self.holders, self.samples, strict=True))
        ]
        readings.add_samples(Query("", *ROWS["DCGM_FI_DEV_GPU_UTIL"]), reply)
        for name, value in {"DCGM_FI_DEV_GPU_TEMP": 50, **details}.items():
            if value is None:
                continue
            value = value(self.now) if callable(value) else value
            readings.add_details(
                Query("", *ROWS[name]), [{"metric": labels(0), "value": [self.now, str(value)]}]
            )
        series = [
            {"metric": {"namespace": "team", "trainingjob": "bert"}, "value": [0, str(v)]} for v in progress
        ]
        return observe(self.spec, self.observation, readings, series, [self.node], self.pods, self.now)

    @property
    def quiet(self):
        return snapshot_of(self.spec, [self.node], self.observation, self.now, self.pods).quiet_seconds(
            self.node
        )

    @property
    def evidence(self):
        return evidence_of(self.spec, self.observation, [], ())

    def gpus(self, pod):
        return self.evidence.pod_gpus.get(("team", pod))


def holder(name, gpus=1, **fields):
    return pod_of(name, "a", {NVIDIA: gpus}, **fields)
