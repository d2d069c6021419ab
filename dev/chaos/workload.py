"""The jobs that run through the faults, and the judgement of how they fared."""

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
# By script: the reason of the job's last condition, and that of an attempt in which it misbehaves.
_SCRIPTS = {
    "crash": ("Succeeded", "Crashed"),
    "hang": ("Succeeded", "Stalled"),
    "clean": ("Succeeded", ""),
    "fatal": ("FatalExitCode", "Crashed"),
    "hopeless": ("RestartLimitReached", "Crashed"),
}
_BLAMELESS = ("Disrupted", "NodeLost")


class Workload:
    def __init__(self, cluster: Cluster, api: Api, chance: Random) -> None:
        self.scripts: dict[str, str] = {}
        self.deleted: set[str] = set()
        self._cluster, self._api, self._chance = cluster, api, chance
        self._claims: dict[str, str] = {}
        self._proof = cluster.claim(api, "proof")
        shutil.copy(trainer.__file__, self._proof)

    def unfinished(self) -> list[str]:
        jobs = self._api.list("TrainingJob")
        for claim in self._api.list("PersistentVolumeClaim"):
            self._claims.setdefault(claim["metadata"]["name"], claim["metadata"]["uid"])
        return [job["metadata"]["name"] for job in jobs if "completionTime" not in job.get("status", {})]

    def top_up(self) -> None:
        if len(self.unfinished()) >= _AT_ONCE:
            return
        number = len(self.scripts)
        script = list(_SCRIPTS)[number % len(_SCRIPTS)]
        spec = {
            "image": images.BASE,
            "command": ["sh", "-c", f"python /proof/trainer.py {script} {_STEPS} | cat"],
            "framework": "None",
            "workers": 2,
            # Seldom enough for the pool to turn its node off in between.
            "accelerators": [{"vendor": "ROCm" if number % 7 == 1 else "CUDA"}],
            "data": [{"claimName": "proof", "mountPath": "/proof", "readOnly": False}],
            "checkpoints": {"size": "1Gi"},
            "stall": {"timeout": "10s"},
            "restarts": {
                "limit": _RESTART_LIMIT,
                "strategy": self._chance.choice(["InPlace", "InPlace", "Recreate"]),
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

    def wrongs(self) -> Iterator[str]:
        """Once all is calm again."""
        jobs = {job["metadata"]["name"]: job for job in self._api.list("TrainingJob")}
        for name, script in self.scripts.items():
            found = list(overlaps(self._lives(name)))
            for journal in self._proof.glob(f"{name}.journal-*"):
                found += losses(journal.read_text())
            if name in jobs:
                found += self._wrongs_of(jobs[name], script)
            elif name not in self.deleted:
                found.append("is gone")
            yield from (f"{name} {wrong}" for wrong in found)
        claims = {
            each["metadata"]["name"]: each["metadata"] for each in self._api.list("PersistentVolumeClaim")
        }
        for name, uid in self._claims.items():
            if claims.get(name, {}).get("uid") != uid or "deletionTimestamp" in claims[name]:
                yield f"claim {name} was lost"
        yield from (f"{child} was left behind" for child in self.children())

    def _wrongs_of(self, job: Object, script: str) -> Iterator[str]:
        name, status = job["metadata"]["name"], job["status"]
        ending, misdeed = _SCRIPTS[script]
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
        misdeeds = self._proof / f"{name}.misdeeds"
        guilty = set(map(int, misdeeds.read_text().split())) if misdeeds.exists() else set()
        yield from miscounts(status, guilty, misdeed)

    def _lives(self, job: str) -> list[tuple[int, int, float, float]]:
        return [
            (*_attempt_and_worker(path), float(beats[0]), float(beats[-1]))
            for path in self._proof.glob(f"{job}.[0-9]*")
            if (beats := path.read_text().split())
        ]


def _attempt_and_worker(proof: Path) -> tuple[int, int]:
    _, attempt, worker, *_ = proof.name.split(".")
    return int(attempt), int(worker)


def overlaps(lives: list[tuple[int, int, float, float]]) -> Iterator[str]:
    """Each life is one process: its attempt, its worker, and its first and last sign of life."""
    for one, other in itertools.combinations(sorted(lives), 2):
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


def miscounts(status: Object, guilty: set[int], misdeed: str) -> Iterator[str]:
    """`guilty` are the attempts in which the trainer really crashed or hung."""
    history: Objects = status.get("history", [])
    last = status["attempt"] - (status["phase"] != "Failed")
    if (numbers := [entry["attempt"] for entry in history]) != list(range(1, last + 1))[-20:]:
        yield f"is at attempt {status['attempt']} with a history of {numbers}"
    if status.get("restarts", 0) != (charged := sum(bool(entry.get("charged")) for entry in history)):
        yield f"counts {status.get('restarts', 0)} restarts for {charged} charged attempts"
    for entry in history:
        deserved = entry["attempt"] in guilty and entry["reason"] == misdeed
        if not deserved and (entry.get("charged") or entry["reason"] not in _BLAMELESS):
            yield f"was wrongly restarted: {entry}"
