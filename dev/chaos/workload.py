"""The jobs that run through the faults, and the checks of how they ended."""

import itertools
import pickle
import shutil
from collections.abc import Iterator
from pathlib import Path
from random import Random

from dev.chaos import trainer
from dev.cluster.api import Api, Object, Objects, condition, resource
from dev.cluster.base import Cluster
from dev.toolchain import images
from trainwarden.api.names import JOB_LABEL
from trainwarden.model import children

_AT_ONCE = 3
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
_UNCHARGED_REASONS = ("Disrupted", "NodeLost")


class Workload:
    def __init__(self, cluster: Cluster, api: Api, rng: Random) -> None:
        self.scripts: dict[str, str] = {}
        self.deleted: set[str] = set()
        self._cluster, self._api, self._rng = cluster, api, rng
        self._claims: dict[str, str] = {}
        self._evidence = cluster.claim(api, "evidence")
        shutil.copy(trainer.__file__, self._evidence)

    def unfinished(self) -> list[str]:
        jobs = self._api.list("TrainingJob")
        for claim in self._api.list("PersistentVolumeClaim"):
            self._claims.setdefault(claim["metadata"]["name"], claim["metadata"]["uid"])
        return [job["metadata"]["name"] for job in jobs if "completionTime" not in job.get("status", {})]

    def submit_if_room(self) -> None:
        if len(self.unfinished()) >= _AT_ONCE:
            return
        number = len(self.scripts)
        script = list(_SCRIPTS)[number % len(_SCRIPTS)]
        spec = {
            "image": images.BASE,
            "command": ["sh", "-c", f"python /evidence/trainer.py {script} {_STEPS} | cat"],
            "framework": "None",
            "workers": 2,
            # Seldom enough for the pool to turn its node off in between.
            "accelerators": [{"vendor": "ROCm" if number % 7 == 1 else "CUDA"}],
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
        self._api.apply(resource("TrainingJob", f"{script}-{number}", spec))
        self.scripts[f"{script}-{number}"] = script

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
            if (saved := [pickle.loads(path.read_bytes()) for path in folder.glob("steps-*.pkl")]) != [
                _STEPS,
                _STEPS,
            ]:
                yield f"succeeded with {saved} of {_STEPS} steps saved"
        if condition(job, "Resumed").get("reason") == "StartedOver":
            yield f"is said to have lost its checkpoint: {condition(job, 'Resumed')}"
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
