"""The jobs that run through the faults, and the checks of how they ended."""

import contextlib
import itertools
import pickle
import shutil
from collections.abc import Iterator
from pathlib import Path
from random import Random

from dev.chaos import trainer
from dev.chaos.queue_checks import Shape, wrong_preemptions
from dev.cluster.api import Api, Object, Objects, condition, resource
from dev.cluster.base import GPUS_PER_NODE, Cluster
from dev.cluster.priorities import priority_class
from dev.toolchain import images
from trainwarden.api.names import JOB_LABEL
from trainwarden.model import children

PRIORITY_CLASSES = [
    priority_class("chaos-low", -10),
    priority_class("chaos-high", 100),
    priority_class("chaos-polite", 100, preemptionPolicy="Never"),
    priority_class("chaos-top", 1000),
]

_AT_ONCE = 4
# Workers, and GPUs for each. Few of these fit on one node together.
_SIZES = [(1, 4), (1, 16), (1, 24), (2, 2), (2, 8), (2, 12), (2, 16), (3, 4), (3, 8)]
_WHOLE_NODE = (2, GPUS_PER_NODE // 2)
_TOP = PRIORITY_CLASSES[-1]
_STUCK = "stuck"
_STEPS = 40
_RESTART_LIMIT = 2
# By script: the reason of the job's last condition, and that of an attempt in which it fails.
_SCRIPTS = {
    "crash": ("Succeeded", "Crashed"),
    "hang": ("Succeeded", "Stalled"),
    "clean": ("Succeeded", ""),
    "fatal": ("FatalExitCode", "Crashed"),
    "hopeless": ("RestartLimitReached", "Crashed"),
}
_UNCHARGED_REASONS = ("Disrupted", "NodeLost", "Preempted")


class Workload:
    def __init__(self, cluster: Cluster, api: Api, rng: Random) -> None:
        self.scripts: dict[str, str] = {}
        self.shapes: dict[str, Shape] = {}
        self.deleted: set[str] = set()
        self._cluster, self._api, self._rng = cluster, api, rng
        self._claims: dict[str, str] = {}
        self._evidence = cluster.claim(api, "evidence")
        shutil.copy(trainer.__file__, self._evidence)

    def unfinished(self) -> list[str]:
        jobs = self._api.list("TrainingJob", fields=f"metadata.name!={_STUCK}")
        for claim in self._api.list("PersistentVolumeClaim"):
            self._claims.setdefault(claim["metadata"]["name"], claim["metadata"]["uid"])
        return [job["metadata"]["name"] for job in jobs if "completionTime" not in job.get("status", {})]

    def submit_stuck_job(self) -> None:
        """The oldest job, of the highest priority, asks for every CUDA GPU. It can never be scheduled."""
        beside = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "none"}}}
        affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [beside]}}
        spec = {"command": ["true"], "template": {"spec": {"affinity": affinity}}}
        self._submit(_STUCK, spec, "CUDA", _WHOLE_NODE, _TOP)

    def remove_stuck_job(self) -> Iterator[str]:
        """Call it once the others have ended."""

        def names_the_cause(job: Object) -> bool:
            scheduled = condition(job, "Scheduled")
            return scheduled["reason"] == "Unschedulable" and "pod affinity" in scheduled["message"]

        with contextlib.suppress(TimeoutError):
            self._api.wait("TrainingJob", _STUCK, names_the_cause)
        job = self._api.wait("TrainingJob", _STUCK)
        if not names_the_cause(job):
            yield f"{_STUCK} does not name its cause: {job['status']}"
        if "preemption" in job["status"]:
            yield f"{_STUCK} preempted, though it could never run: {job['status']['preemption']}"
        self._api.delete("TrainingJob", _STUCK)

    def submit_if_room(self) -> None:
        if len(self.unfinished()) < _AT_ONCE:
            # Seldom enough for the pool to turn its node off in between.
            vendor = "ROCm" if len(self.scripts) % 7 == 1 else "CUDA"
            self._submit_next(vendor, self._rng.choice(_SIZES), self._rng.choice([{}, {}, *PRIORITY_CLASSES]))

    def submit_preemptor(self) -> bool:
        """Only beside a running job that it could preempt. It may be one job more than usual."""
        shapes = {name: self.shapes[name] for name in self.unfinished()}
        lower = [name for name, it in shapes.items() if it.vendor == "CUDA" and it.priority < _TOP["value"]]
        phases = [self._api.wait("TrainingJob", name).get("status", {}).get("phase") for name in lower]
        if "Running" not in phases or len(shapes) > _AT_ONCE:
            return False
        self._submit_next("CUDA", _WHOLE_NODE, _TOP)
        return True

    def _submit_next(self, vendor: str, size: tuple[int, int], priority: Object) -> None:
        number = len(self.scripts)
        script = list(_SCRIPTS)[number % len(_SCRIPTS)]
        spec = {
            "command": ["sh", "-c", f"python /evidence/trainer.py {script} {_STEPS} | cat"],
            "framework": "None",
            "resources": {
                "requests": {
                    "cpu": f"{self._rng.randint(1, 20)}m",
                    "memory": f"{self._rng.randint(16, 64)}Mi",
                }
            },
            "data": [{"claimName": "evidence", "mountPath": "/evidence", "readOnly": False}],
            "checkpoints": {"size": "1Gi"},
            "stall": {"timeout": "10s"},
            "restarts": {
                "limit": _RESTART_LIMIT,
                "strategy": self._rng.choice(["InPlace", "InPlace", "Recreate"]),
                "fatalExitCodes": [trainer.FATAL_CODE],
            },
            "deletePodsAfter": "1s",
        }
        self._submit(f"{script}-{number}", spec, vendor, size, priority)
        self.scripts[f"{script}-{number}"] = script

    def _submit(self, name: str, spec: Object, vendor: str, size: tuple[int, int], priority: Object) -> None:
        workers, gpus = size
        needs = {"workers": workers, "gpusPerWorker": gpus, "accelerators": [{"vendor": vendor}]}
        named = {"priorityClassName": priority["metadata"]["name"]} if priority else {}
        self._api.apply(resource("TrainingJob", name, {"image": images.BASE, **needs, **named, **spec}))
        may_preempt = priority.get("preemptionPolicy") != "Never"
        self.shapes[name] = Shape(vendor, workers, gpus, priority.get("value", 0), may_preempt)

    def children(self) -> list[str]:
        return [
            f"{kind} {child['metadata']['name']}"
            for kind in ("Job", "Service", "Pod")
            for child in self._api.list(kind, labels=JOB_LABEL)
        ]

    def violations(self) -> Iterator[str]:
        """Call it once the faults have ended."""
        jobs = {job["metadata"]["name"]: job for job in self._api.list("TrainingJob")}
        for name, script in self.scripts.items():
            found = list(overlaps(self._lifetimes(name)))
            for journal in self._evidence.glob(f"{name}.journal-*"):
                found += losses(journal.read_text())
            if name in jobs:
                found += self._violations_of(jobs[name], script)
            elif name not in self.deleted:
                found.append("is gone")
            yield from (f"{name} {violation}" for violation in found)
        yield from wrong_preemptions({name: job["status"] for name, job in jobs.items()}, self.shapes)
        claims = {
            each["metadata"]["name"]: each["metadata"] for each in self._api.list("PersistentVolumeClaim")
        }
        for name, uid in self._claims.items():
            if claims.get(name, {}).get("uid") != uid or "deletionTimestamp" in claims[name]:
                yield f"claim {name} was lost"
        yield from (f"{child} was left behind" for child in self.children())

    def _violations_of(self, job: Object, script: str) -> Iterator[str]:
        name, status = job["metadata"]["name"], job["status"]
        ending, failure_reason = _SCRIPTS[script]
        if (reason := condition(job, "Complete").get("reason")) != ending:
            yield f"ended as {reason}, not {ending}: {status.get('conditions')}"
        elif ending == "Succeeded":
            folder = self._cluster.folder(self._api, children.claim_name(name))
            saved = [pickle.loads(path.read_bytes()) for path in folder.glob("steps-*.pkl")]
            if saved != [_STEPS] * self.shapes[name].workers:
                yield f"succeeded with {saved} of {_STEPS} steps saved"
        if condition(job, "Resumed").get("reason") == "StartedOver":
            yield f"is said to have lost its checkpoint: {condition(job, 'Resumed')}"
        if "queuePosition" in status:
            yield f"has ended, and is still at position {status['queuePosition']} in the queue"
        for attempt in (each["attempt"] for each in status["history"] if each["reason"] == "Preempted"):
            processes = self._evidence.glob(f"{name}.{attempt}.*")
            if not all(path.with_name(f"exited-{path.name}").exists() for path in processes):
                yield f"was preempted in attempt {attempt}, and killed before it had saved"
        failures = self._evidence / f"{name}.failures"
        failed_attempts = set(map(int, failures.read_text().split())) if failures.exists() else set()
        yield from miscounts(status, failed_attempts, failure_reason)

    def _lifetimes(self, job: str) -> list[tuple[int, int, float, float]]:
        return [
            (*_attempt_and_worker(path), float(beats[0]), float(beats[-1]))
            for path in self._evidence.glob(f"{job}.[0-9]*")
            if (beats := path.read_text().split())
        ]


def _attempt_and_worker(evidence: Path) -> tuple[int, int]:
    _, attempt, worker, *_ = evidence.name.split(".")
    return int(attempt), int(worker)


def overlaps(lifetimes: list[tuple[int, int, float, float]]) -> Iterator[str]:
    """Each entry is one process: its attempt, its worker, and its first and last heartbeat."""
    for one, other in itertools.combinations(sorted(lifetimes), 2):
        are_peers = one[0] == other[0] and one[1] != other[1]
        if not are_peers and (both := min(one[3], other[3]) - max(one[2], other[2])) > 0:
            yield f"ran attempts {one[0]} and {other[0]} at once for {both:.1f} s"


def losses(journal: str) -> Iterator[str]:
    """Of one worker's lines `saved STEP` and `resumed STEP`."""
    furthest = 0
    for event, step in map(str.split, journal.splitlines()):
        if int(step) < furthest:
            yield f"{event} at step {step}, though step {furthest} had been saved"
        furthest = max(furthest, int(step))


def miscounts(status: Object, failed_attempts: set[int], failure_reason: str) -> Iterator[str]:
    """`failed_attempts` are those in which the trainer really crashed or hung."""
    history: Objects = status.get("history", [])
    last = status["attempt"] - (status["phase"] != "Failed")
    if (numbers := [entry["attempt"] for entry in history]) != list(range(1, last + 1))[-20:]:
        yield f"is at attempt {status['attempt']} with a history of {numbers}"
    if status.get("restarts", 0) != (charged := sum(bool(entry.get("charged")) for entry in history)):
        yield f"counts {status.get('restarts', 0)} restarts for {charged} charged attempts"
    for entry in history:
        justified = entry["attempt"] in failed_attempts and entry["reason"] == failure_reason
        if not justified and (entry.get("charged") or entry["reason"] not in _UNCHARGED_REASONS):
            yield f"was wrongly restarted: {entry}"
