"""The operator's metrics about TrainingJobs. They are read from the cache, so they go when a job goes."""

import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from trainwarden.api.children import label_value
from trainwarden.api.job_status import Reason
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.controllers.store import Store
from trainwarden.decisions.job.goodput import accounted, lost_gpu_seconds, newly_ended, seconds_by_activity

_JOB = ["namespace", "trainingjob"]


class JobMetrics(Collector):
    def __init__(self, jobs: Store[TrainingJob]) -> None:
        self._jobs = jobs
        self._ended: dict[str, Counter[Reason]] = {}
        jobs.subscribe(self._count_endings)

    def _count_endings(self, old: TrainingJob | None, new: TrainingJob | None) -> None:
        if old and (not new or new.meta.uid != old.meta.uid):
            self._ended.pop(old.meta.uid, None)
        elif old and new and (ended := newly_ended(old.status, new.status)):
            self._ended.setdefault(new.meta.uid, Counter())[ended.reason] += 1

    def collect(self) -> Iterator[Metric]:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"trainwarden_job_{name}", meaning, labels=[*_JOB, *labels])

        phase = gauge("phase", "1 for the job's present phase.", "phase")
        stalled = gauge("stalled", "1 while the job is stalled.")
        attempt = gauge("attempt", "The number of the present attempt.")
        diagnosis = gauge("diagnosis", "1 for the job's present diagnosis.", "cause")
        ratio = gauge("goodput_ratio", "The share of its time out of the queue that was useful training.")
        spent = gauge("time_seconds", "Its time by activity. Time can move from one to another.", "activity")
        lost = gauge("lost_gpu_seconds", "GPU time spent starting, stalled, restarting or on lost work.")
        ended = CounterMetricFamily(
            "trainwarden_job_attempts_ended", "Attempts that ended without success.", labels=[*_JOB, "reason"]
        )
        for job in self._jobs:
            # As on its pods, so that a long name joins with their series.
            key, status = [job.meta.namespace, label_value(job.meta.name)], job.status
            if not (status.phase and job.spec):
                continue
            progressing = status.condition("Progressing")
            phase.add_metric([*key, status.phase], 1)
            stalled.add_metric(key, progressing is not None and progressing.reason == "Stalled")
            attempt.add_metric(key, status.attempt)
            if status.diagnosis:
                diagnosis.add_metric([*key, status.diagnosis.cause], 1)
            # From zero, or increase() would miss the first of each.
            for reason in Reason:
                ended.add_metric([*key, reason], self._ended.get(job.meta.uid, Counter())[reason])
            seconds = seconds_by_activity(accounted(status, status, job.spec, time.time()))
            for activity, amount in seconds.items():
                spent.add_metric([*key, activity], amount)
            lost.add_metric(key, lost_gpu_seconds(seconds, status, job.spec))
            if out_of_queue := sum(seconds.values()) - seconds["queued"]:
                ratio.add_metric(key, seconds["training"] / out_of_queue)
        yield from (phase, stalled, attempt, diagnosis, ratio, spent, lost, ended)
