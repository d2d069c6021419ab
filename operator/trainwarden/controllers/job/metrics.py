"""The operator's metrics about TrainingJobs. They are read from the cache, so they go when a job goes."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from trainwarden.api.job_reasons import EndReason, JobCondition, JobReason
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.job_status import TrainingJobStatus
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.decisions.job.goodput import accounted, lost_gpu_seconds, newly_ended, seconds_by_activity
from trainwarden.model.children import label_value
from trainwarden.runtime.store import Store

# From zero, or increase() would miss the first of each.
_NO_ENDINGS: Mapping[str, int] = dict.fromkeys(EndReason, 0)


@dataclass(frozen=True, slots=True)
class _Job:
    labels: tuple[str, str]
    spec: TrainingJobSpec
    status: TrainingJobStatus
    seconds: dict[str, int]  # by activity
    endings: Mapping[str, int]  # by reason


@dataclass(frozen=True)
class _Family:
    name: str
    meaning: str
    read: Callable[[_Job], Mapping[str, float] | float | None]  # by the value of `label`, if there is one
    label: str = ""
    kind: type[GaugeMetricFamily | CounterMetricFamily] = GaugeMetricFamily

    def of(self, jobs: list[_Job]) -> Metric:
        labels = ["namespace", "trainingjob", *([self.label] if self.label else [])]
        family = self.kind(f"trainwarden_job_{self.name}", self.meaning, labels=labels)
        for job in jobs:
            if isinstance(reading := self.read(job), Mapping):
                for part, value in reading.items():
                    family.add_metric([*job.labels, part], value)
            elif reading is not None:
                family.add_metric(job.labels, reading)
        return family


def _is_stalled(job: _Job) -> bool:
    return job.status.reason_of(JobCondition.PROGRESSING) == JobReason.STALLED


def _goodput_ratio(job: _Job) -> float | None:
    out_of_queue = sum(job.seconds.values()) - job.seconds["queued"]
    return job.seconds["training"] / out_of_queue if out_of_queue else None


_FAMILIES = (
    _Family("phase", "1 for the job's present phase.", lambda job: {str(job.status.phase): 1}, "phase"),
    _Family("stalled", "1 while the job is stalled.", _is_stalled),
    _Family("attempt", "The number of the present attempt.", lambda job: job.status.attempt),
    _Family(
        "diagnosis",
        "1 for the job's present diagnosis.",
        lambda job: {job.status.diagnosis.cause: 1} if job.status.diagnosis else None,
        "cause",
    ),
    _Family(
        "goodput_ratio", "The share of its time out of the queue that was useful training.", _goodput_ratio
    ),
    _Family(
        "time_seconds",
        "Its time by activity. Time can move from one to another.",
        lambda job: job.seconds,
        "activity",
    ),
    _Family(
        "lost_gpu_seconds",
        "GPU time spent starting, stalled, restarting or on lost work.",
        lambda job: lost_gpu_seconds(job.seconds, job.status, job.spec),
    ),
    _Family(
        "attempts_ended",
        "Attempts that ended without success.",
        lambda job: {**_NO_ENDINGS, **job.endings},
        "reason",
        CounterMetricFamily,
    ),
)


class JobMetrics(Collector):
    def __init__(self, jobs: Store[TrainingJob]) -> None:
        self._jobs = jobs
        self._ended: dict[str, Counter[str]] = {}
        jobs.subscribe(self._count_endings)

    def _count_endings(self, old: TrainingJob | None, new: TrainingJob | None) -> None:
        if old and (not new or new.meta.uid != old.meta.uid):
            self._ended.pop(old.meta.uid, None)
        elif old and new and (ended := newly_ended(old.status, new.status)):
            self._ended.setdefault(new.meta.uid, Counter())[ended.reason] += 1

    def collect(self) -> Iterator[Metric]:
        """Each family is made only when it is asked for, from the jobs as they were at first."""
        now = time.time()
        jobs = [
            _Job(
                # As on its pods, so that a long name joins with their series.
                (job.meta.namespace, label_value(job.meta.name)),
                job.spec,
                job.status,
                seconds_by_activity(accounted(job.status, job.status, job.spec, now)),
                self._ended.get(job.meta.uid, {}),
            )
            for job in self._jobs
            if job.status.phase and job.spec
        ]
        return (family.of(jobs) for family in _FAMILIES)
