"""How reliably and how fast a job is restarted, compared with a plain Job on the same cluster."""

import argparse
import dataclasses
import itertools
import re
import statistics
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

from bench.figures import verdict
from dev.cluster import base as clusters
from dev.cluster.api import Api, Object
from dev.cluster.operators import HelmOperator
from dev.host.waiting import wait_for
from dev.scenarios.catalog import FAULTS, FROZEN_SECONDS, PAUSES, TIMEOUT_SECONDS
from dev.scenarios.runner import Trials
from dev.toolchain import images

_WORKERS = 2
_SETTLE_SECONDS = 3  # so that one measurement's clean-up is not in the next one's time


def _trials(cluster: clusters.Cluster, namespace: str) -> Trials:
    api = cluster.api.within(namespace)
    api.ensure_namespace()
    api.wait("ServiceAccount", "default")
    return Trials(cluster, api)


def _clear(api: Api) -> None:
    api.kubectl("delete", "trainingjobs,jobs", "--all")
    wait_for(lambda: api.list("Pod"), lambda pods: not pods, timeout=120, what="the pods to go")
    time.sleep(_SETTLE_SECONDS)


def measure_accuracy(cluster: clusters.Cluster, rounds: int) -> None:
    trials = _trials(cluster, "accuracy")
    missed, restarted = [], []
    for _ in range(rounds):
        outcomes = trials.run([*FAULTS, *PAUSES])
        endings = {
            name: (each.phase, [entry["reason"] for entry in each.history]) for name, each in outcomes.items()
        }
        missed += [each.name for each in FAULTS if endings[each.name] != ("Succeeded", ["Stalled"])]
        restarted += [each.name for each in PAUSES if endings[each.name] != ("Succeeded", [])]
        _clear(trials.api)
    faults, pauses = rounds * len(FAULTS), rounds * len(PAUSES)
    print(f"Faults caught in {rounds} rounds: {faults - len(missed)} of {faults}; a plain Job catches none")
    print(f"  (target: all) {verdict(not missed)}", *missed)
    print(f"Harmless pauses restarted: {len(restarted)} of {pauses}")
    print(f"  (target: none) {verdict(not restarted)}", *restarted)


def measure_reaction(cluster: clusters.Cluster, rounds: int) -> None:
    """From the last step plus the limit, to the launcher's SIGTERM. The stack dump is in between."""
    trials = _trials(cluster, "reaction")
    limits = {"held-gil": ("frozenTimeout", FROZEN_SECONDS), "busy-loop": ("timeout", TIMEOUT_SECONDS)}
    for fault in (each for each in FAULTS if each.name in limits):
        rule, limit = limits[fault.name]
        delays = []
        for number in range(rounds):
            [outcome] = trials.run([dataclasses.replace(fault, name=f"{fault.name}-{number}")]).values()
            deadline = max(_logged_at("stepped at", log) for log in outcome.logs) + limit
            delays.append(max(_logged_at("stopping attempt 1", log) for log in outcome.logs) - deadline)
        print(f"From stall.{rule} expiring to the restart: {_spread(delays)}; a plain Job never restarts")
        print(f"  (target: 2 s or less) {verdict(max(delays) <= 2)}")
    _clear(trials.api)


def measure_defaults(cluster: clusters.Cluster, rounds: int) -> None:
    """With default settings, from the last step of two workers."""
    trials = _trials(cluster, "defaults")
    proven, named = [], []
    for number in range(rounds):
        fault = next(each for each in FAULTS if each.name == "skipped-collective")
        [outcome] = trials.run([dataclasses.replace(fault, name=f"proven-{number}", stall={})]).values()
        began = max(_logged_at("stepped at", log) for log in outcome.logs)
        proven.append(max(_logged_at("stopping attempt 1", log) for log in outcome.logs) - began)
    names = [f"named-{number}" for number in range(rounds)]
    for name, kind in zip(names, itertools.cycle(("sleeping_rank", "stopped_process", "held_gil"))):
        trials.submit(name, ["python", "/programs/faults.py", kind], workers=_WORKERS)
    for name in names:
        trials.api.wait("TrainingJob", name, lambda job: job["status"]["reason"] == "Waiting", 240)
        [event] = wait_for(partial(_waiting_events, trials.api, name))
        assert re.search(r"suspect is worker 1.*rank 1 is .*\.py:\d+", event["message"]), event["message"]
        posted = (
            datetime.fromisoformat(event["metadata"]["creationTimestamp"]).timestamp() + 1
        )  # rounded down
        named.append(posted - max(_logged_at("stepped at", log) for log in trials.logs(name)))
    print(f"From a provable deadlock to the restart: {_spread(proven)}; a plain Job never restarts")
    print(f"  (target: 20 s or less) {verdict(max(proven) <= 20)}")
    print(f"From any other hang to a status that names rank and line: {_spread(named)}")
    print(f"  (target: 75 s or less) {verdict(max(named) <= 75)}")
    _clear(trials.api)


def _waiting_events(api: Api, name: str) -> list[Object]:
    return [event for event in api.events(name) if event["reason"] == "Waiting"]


def _logged_at(text: str, log: str) -> float:
    found = re.search(rf"^(\S+) .*{text}", log, re.MULTILINE)
    assert found, f"{text!r} is not in this log:\n{log}"
    return datetime.fromisoformat(found[1]).timestamp()


class _Stopwatch:
    """Times the same two-worker program as a TrainingJob and as a plain Indexed Job."""

    def __init__(self, trials: Trials) -> None:
        self._trials, self._api = trials, trials.api
        self._marks = trials.cluster.claim(trials.api, "marks")

    def ours(self, name: str) -> tuple[float, float]:
        data = [
            {"claimName": claim, "mountPath": f"/{claim}", "readOnly": False}
            for claim in ("programs", "marks")
        ]
        return self._time(
            name,
            submit=lambda: self._trials.submit(name, _command(name), workers=_WORKERS, data=data, env=[]),
            restart=lambda: None,
        )

    def plain(self, name: str) -> tuple[float, float]:
        def restart() -> None:
            """The fastest that a script could be: it does not even wait for the old pods to go."""
            deadline = time.monotonic() + 60
            while time.monotonic() < deadline and not self._api.list("Pod", fields="status.phase=Failed"):
                time.sleep(0.05)
            self._api.delete("Job", name)
            self._api.apply(_plain_job(f"{name}-again", name))

        return self._time(name, submit=lambda: self._api.apply(_plain_job(name, name)), restart=restart)

    def _time(
        self, name: str, submit: Callable[[], object], restart: Callable[[], object]
    ) -> tuple[float, float]:
        """Seconds until every worker runs: from submitting, and from a crash."""
        submitted = time.time()
        submit()
        started = max(self._read(f"{name}-started-{worker}") for worker in range(_WORKERS))
        time.sleep(_SETTLE_SECONDS)
        (self._marks / f"{name}-go").touch()
        restart()
        again = max(self._read(f"{name}-again-{worker}") for worker in range(_WORKERS))
        _clear(self._api)
        return started - submitted, again - self._read(f"{name}-crashed")

    def _read(self, mark: str) -> float:
        wait_for((self._marks / mark).exists, what=mark)
        return float((self._marks / mark).read_text())


def _command(name: str) -> list[str]:
    return ["python", "/programs/timing.py", name]


def _plain_job(job: str, name: str) -> Object:
    claims = ("programs", "marks")
    mounts = [{"name": claim, "mountPath": f"/{claim}"} for claim in claims]
    pod = {
        "restartPolicy": "Never",
        "containers": [
            {"name": "main", "image": images.BASE, "command": _command(name), "volumeMounts": mounts}
        ],
        "volumes": [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims],
    }
    size = {"completionMode": "Indexed", "completions": _WORKERS, "parallelism": _WORKERS, "backoffLimit": 0}
    spec = {**size, "template": {"spec": pod}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": job}, "spec": spec}


def measure_speed(cluster: clusters.Cluster, rounds: int) -> None:
    stopwatch = _Stopwatch(_trials(cluster, "speed"))
    pairs = [(stopwatch.ours(f"ours-{n}"), stopwatch.plain(f"plain-{n}")) for n in range(rounds)]
    our_start, our_restart = zip(*(ours for ours, _ in pairs), strict=True)
    plain_start, plain_restart = zip(*(plain for _, plain in pairs), strict=True)
    ratio = statistics.median(our_restart) / statistics.median(plain_restart)
    print(f"From a crash to all workers running again: {_spread(our_restart)}")
    print(f"  a script that deletes and re-creates the Job: {_spread(plain_restart)}")
    print(f"  {ratio:.2f} x (target: at most 0.5 x, aim: 0.25 x) {verdict(ratio <= 0.5)}")
    extra = statistics.median(our_start) - statistics.median(plain_start)
    print(f"From submitting to the first instruction of every worker: {_spread(our_start)}")
    print(f"  a plain Job: {_spread(plain_start)}")
    print(f"  {extra:+.2f} s (target: at most 2.5 s more) {verdict(extra <= 2.5)}")


def _spread(seconds: Sequence[float]) -> str:
    extremes = f"{min(seconds):.2f} to {max(seconds):.2f}, n={len(seconds)}"
    return f"median {statistics.median(seconds):.2f} s ({extremes})"


def main() -> None:
    parts = {
        "speed": measure_speed,
        "defaults": measure_defaults,
        "reaction": measure_reaction,
        "accuracy": measure_accuracy,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=parts, action="append")
    options = parser.parse_args()
    images.archive(images.OPERATOR)
    with clusters.cluster() as cluster:
        cluster.load(images.OPERATOR)
        HelmOperator(cluster.api).install(images.OPERATOR, cluster.cuda.name)
        for name in options.only or parts:
            parts[name](cluster, options.rounds)


if __name__ == "__main__":
    main()
