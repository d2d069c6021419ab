"""Runs scenarios side by side on a cluster that has the operator, and keeps what each one showed."""

import contextlib
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from dev import REPO
from dev.cluster.api import Api, Object, Objects, condition, resource
from dev.cluster.base import Cluster
from dev.scenarios.catalog import Scenario
from trainwarden.api.names import JOB_LABEL
from trainwarden.protocol import layout

_PROGRAMS = REPO / "tests/e2e/programs"


@dataclass
class Outcome:
    job: Object = field(default_factory=dict)
    progressing: dict[str, Object] = field(default_factory=dict)  # each such condition seen, by reason
    logs: list[str] = field(default_factory=list)  # by worker, each line with its time
    events: Objects = field(default_factory=list)

    @property
    def history(self) -> Objects:
        return list(self.job.get("status", {}).get("history", []))

    @property
    def phase(self) -> str:
        return str(self.job.get("status", {}).get("phase"))


class Trials:
    def __init__(self, cluster: Cluster, api: Api) -> None:
        self.cluster, self.api = cluster, api
        self.programs = cluster.claim(api, "programs")
        shutil.copytree(_PROGRAMS, self.programs, dirs_exist_ok=True)
        self._environment = cluster.environment(api, "pytorch")

    def submit(self, name: str, command: Sequence[str], **spec: object) -> None:
        settings = {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
        base = {
            "image": self._environment["image"],
            "env": [*self._environment["env"], *({"name": k, "value": v} for k, v in settings.items())],
            "data": [*self._environment["data"], {"claimName": "programs", "mountPath": "/programs"}],
            "command": list(command),
            "accelerators": [{"vendor": "CPU"}],
        }
        self.api.apply(resource("TrainingJob", name, base | spec))

    def pods(self, name: str) -> Objects:
        pods = self.api.list("Pod", labels=f"{JOB_LABEL}={name}")
        return sorted((pod for pod in pods if "deletionTimestamp" not in pod["metadata"]), key=_name)

    def logs(self, name: str) -> list[str]:
        options = ["--timestamps", f"--container={layout.TRAINER}"]
        return [self.api.kubectl("logs", _name(pod), *options) for pod in self.pods(name)]

    def run(self, scenarios: Sequence[Scenario], timeout: float = 400) -> dict[str, Outcome]:
        """Until all have ended or time is up. A scenario's verdict is left to whoever asked for it."""
        outcomes = {scenario.name: Outcome() for scenario in scenarios}
        for each in scenarios:
            for earlier in self.programs.glob(f"{each.name}.[A-Z]*"):
                earlier.unlink()
            self.submit(each.name, each.command, workers=each.workers, stall=dict(each.stall), **each.spec)
        to_partition = {scenario.name for scenario in scenarios if scenario.is_partitioned}
        deadline = time.monotonic() + timeout
        with contextlib.ExitStack() as partitions:
            while time.monotonic() < deadline and not self._have_ended(outcomes):
                for name in [name for name in to_partition if self._have_stepped(name, outcomes[name])]:
                    partitions.enter_context(self.cluster.partition(*self.pods(name)))
                    to_partition.remove(name)
                time.sleep(1)
        for name, outcome in outcomes.items():
            outcome.logs, outcome.events = self.logs(name), self.api.events(name)
        return outcomes

    def _have_ended(self, outcomes: dict[str, Outcome]) -> bool:
        for job in self.api.list("TrainingJob"):
            if outcome := outcomes.get(_name(job)):
                outcome.job = job
                if progressing := condition(job, "Progressing"):
                    outcome.progressing[progressing["reason"]] = progressing
                    # For its program to wait on.
                    (self.programs / f"{_name(job)}.{progressing['reason']}").touch()
        return all(outcome.phase in ("Succeeded", "Failed") for outcome in outcomes.values())

    def _have_stepped(self, name: str, outcome: Outcome) -> bool:
        return outcome.phase == "Running" and all(
            "stepped" in self.api.logs(_name(pod), layout.TRAINER) for pod in self.pods(name)
        )


def _name(obj: Object) -> str:
    return str(obj["metadata"]["name"])
