"""What the queue must keep to through any fault. The checks rely on each vendor having one node."""

import contextlib
import itertools
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import requests

from dev.cluster.api import Api, ApiError, Object, Objects, condition
from dev.host.processes import in_background
from trainwarden.api.base import parse_time
from trainwarden.api.names import JOB_LABEL

_SAMPLE_SECONDS = 0.5
_LONGEST_SPLIT_SECONDS = 30  # more than a takeover
_WAITING = ("InsufficientGPUs", "WaitingInLine")


@dataclass(frozen=True)
class Shape:
    vendor: str
    workers: int
    gpus_per_worker: int
    priority: int = 0
    may_preempt: bool = True

    @property
    def gpus(self) -> int:
        return self.workers * self.gpus_per_worker


@dataclass(frozen=True)
class JobState:
    created: float
    reason: str = ""  # of the condition Scheduled
    placements: int = 0
    bound: int = 0  # pods of its present Job that hold GPUs
    unbound: int = 0


@dataclass(frozen=True)
class Sample:
    time: float
    jobs: Mapping[str, JobState]


@contextlib.contextmanager
def sampling(api: Api) -> Iterator[list[Sample]]:
    samples: list[Sample] = []
    ended = threading.Event()

    def keep_sampling() -> None:
        while not ended.wait(_SAMPLE_SECONDS):
            with contextlib.suppress(ApiError, requests.RequestException):  # the API server is restarting
                jobs, pods = api.list("TrainingJob"), api.list("Pod", labels=JOB_LABEL)
                states = {job["metadata"]["name"]: _state_of(job, pods) for job in jobs}
                samples.append(Sample(time.monotonic(), states))

    outcome = in_background(keep_sampling)
    try:
        yield samples
    finally:
        ended.set()
        outcome.result(90)


def _state_of(job: Object, pods: Objects) -> JobState:
    status = job.get("status", {})
    has_node = [
        "nodeName" in pod["spec"]
        for pod in pods
        if pod["metadata"]["labels"]["job-name"] == status.get("placement", {}).get("jobName")
        and pod["status"]["phase"] in ("Pending", "Running")
        and "deletionTimestamp" not in pod["metadata"]
    ]
    return JobState(
        parse_time(job["metadata"]["creationTimestamp"]),
        condition(job, "Scheduled").get("reason", ""),
        status.get("placements", 0),
        has_node.count(True),
        has_node.count(False),
    )


def waiting_jobs(samples: Sequence[Sample]) -> set[str]:
    return {name for sample in samples for name, job in sample.jobs.items() if job.reason in _WAITING}


def splits(samples: Sequence[Sample], shapes: Mapping[str, Shape]) -> Iterator[str]:
    """Two jobs that each hold some GPUs and wait for the rest were promised the same ones."""
    since: dict[tuple[str, str], float] = {}
    found = set()
    for sample in samples:
        partial = sorted(name for name, job in sample.jobs.items() if job.bound and job.unbound)
        since = {
            (one, other): since.get((one, other), sample.time)
            for one, other in itertools.combinations(partial, 2)
            if shapes[one].vendor == shapes[other].vendor
        }
        found |= {pair for pair, began in since.items() if sample.time - began > _LONGEST_SPLIT_SECONDS}
    for one, other in sorted(found):
        yield f"{one} and {other} each held part of their GPUs for over {_LONGEST_SPLIT_SECONDS} s"


def queue_jumps(samples: Sequence[Sample], shapes: Mapping[str, Shape]) -> Iterator[str]:
    """No job may get GPUs that would have been enough for one that was waiting ahead of it."""
    for name, stretch in _starts(samples, shapes):
        shape, created = shapes[name], stretch[-1].jobs[name].created
        for other, theirs in shapes.items():
            states = [sample.jobs.get(other) for sample in stretch]
            waits = [job for job in states if job and job.reason in _WAITING and job.bound < theirs.workers]
            if (
                len(waits) == len(stretch)
                and theirs.vendor == shape.vendor
                and theirs.gpus <= shape.gpus
                and (-theirs.priority, waits[0].created) < (-shape.priority, created)
                and (theirs.may_preempt or not shape.may_preempt)
            ):
                yield f"{name} ({shape}) started ahead of {other} ({theirs})"


def _starts(samples: Sequence[Sample], shapes: Mapping[str, Shape]) -> Iterator[tuple[str, Sequence[Sample]]]:
    """For each Job that got all its nodes: the samples from just before it was made until then."""
    before: dict[tuple[str, int], int] = {}
    for at, (earlier, sample) in enumerate(itertools.pairwise(samples)):
        for name, job in sample.jobs.items():
            if job.placements > earlier.jobs.get(name, JobState(0)).placements:
                before[name, job.placements] = at
            if job.bound == shapes[name].workers and (name, job.placements) in before:
                yield name, samples[before.pop((name, job.placements)) : at + 2]


def wrong_preemptions(statuses: Mapping[str, Object], shapes: Mapping[str, Shape]) -> Iterator[str]:
    """`statuses` lacks the jobs that were deleted."""
    for victim, status in statuses.items():
        messages = [entry["message"] for entry in status.get("history", []) if entry["reason"] == "Preempted"]
        # The preemptor goes unnamed if it was deleted at once.
        named = Counter(name for text in messages for name in re.findall(r"TrainingJob ([\w-]+)", text)[:1])
        for name, times in named.items():
            shape, theirs = shapes[name], shapes[victim]
            if shape.priority <= theirs.priority or not shape.may_preempt or shape.vendor != theirs.vendor:
                yield f"{victim} ({theirs}) was preempted by {name} ({shape})"
            if name in statuses and times > (placements := statuses[name]["placements"]):
                yield f"{victim} was preempted {times} times for {placements} Jobs of {name}"
