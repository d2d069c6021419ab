"""What a stop costs an unmodified Trainer or Lightning script, compared with a plain Job."""

import argparse
import itertools
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from random import Random

from bench.figures import verdict
from dev import REPO, SetupError
from dev.cluster import base as clusters
from dev.cluster.api import Object, condition
from dev.cluster.operators import HelmOperator
from dev.host.waiting import wait_for
from dev.local.job import LocalJob
from dev.local.pod import build_payload
from dev.scenarios.runner import Trials
from dev.toolchain import images, tools

_PROGRAMS = REPO / "tests/e2e/programs"
_FRAMEWORKS = ("hugging_face", "lightning")
_SAVE_STEPS = 50
_STEPS_A_TRIAL = 100  # more than are taken, at a fifth of a second each
_PLAIN_TRIALS = 3
_STEP_SECONDS = 0.010

# Kills the trainer just before file operation number KILL_AT of its save.
_KILLED = """
import os, sys
sys.path.append(os.environ["PROGRAMS"])
import stock_trainers
left, volume = [int(os.environ["KILL_AT"])], os.environ["TRAINWARDEN_CHECKPOINT_DIR"]
def count(event, arguments):
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and volume in str(arguments[0])
    if is_write or event in ("os.rename", "os.remove", "os.rmdir") and "/shared/" not in str(arguments[0]):
        left[0] -= 1
        if left[0] == 0:
            os.kill(os.getpid(), 9)
def took(step, is_armed=[]):
    print("took step", step)
    if not is_armed:
        is_armed.append(sys.addaudithook(count))
    if sys.argv[4] != "1":
        stock_trainers.time.sleep(1.1)
stock_trainers.took = took
getattr(stock_trainers, sys.argv[1])(sys.argv[2], *map(int, sys.argv[3:]))
"""
# Whole steps differ by a third between runs. So this times the method in which the hook looks for a save that
# is due, and then all threads while a step sleeps.
_TIMED = """
import os, statistics, sys, time, transformers
sys.path.append(os.environ["PROGRAMS"])
import stock_trainers
after_step, calls, idle = transformers.Trainer._maybe_log_save_evaluate, [], []
def timed(*args, **kwargs):
    before = time.thread_time()
    after_step(*args, **kwargs)
    calls.append(time.thread_time() - before)
def took(step):
    if step == 400:
        before = time.process_time()
        time.sleep(5)
        idle.append((time.process_time() - before) / 5)
transformers.Trainer._maybe_log_save_evaluate, stock_trainers.took = timed, took
stock_trainers.hugging_face(sys.argv[1], 500, 5000, logging_steps=5000)
stock_trainers.finish()
print("cost", statistics.fmean(calls[10:400]), *idle)
"""


def _steps(log: str) -> list[int]:
    return [int(step) for step in re.findall(r"took step (\d+)", log)]


class _Stops:
    def __init__(self, cluster: clusters.Cluster, framework: str, count: int) -> None:
        self.api = cluster.api.within(framework.replace("_", "-"))
        self.api.ensure_namespace()
        self.api.wait("ServiceAccount", "default")
        self._trials, self._random = Trials(cluster, self.api), Random(1)
        self._environment = cluster.environment(self.api, "transformers")
        self._folder, self._count = cluster.claim(self.api, "out"), count
        steps = count * _STEPS_A_TRIAL
        self._command = f"python /programs/stock_trainers.py {framework} /out/$NAME {steps} {_SAVE_STEPS}"

    def ours(self) -> tuple[list[int], str]:
        """The steps redone at each stop, and the final weights."""
        stops = itertools.cycle((self._evict, self._drain, self._suspend, self._request))
        self._submit("ours")
        redone = [self._redone("ours", next(stops)) for _ in range(self._count)]
        return redone, self._finish("ours")

    def uninterrupted(self) -> str:
        self._submit("uninterrupted")
        return self._finish("uninterrupted")

    def plain(self) -> list[int]:
        """The same pods without anything of ours. The Job makes new ones when one is evicted."""
        self._submit("template", collector={"enabled": False})
        job = self.api.wait("Job", "template-1")
        self.api.delete("TrainingJob", "template")
        pod = job["spec"]["template"]["spec"] | {"subdomain": "plain"}
        for variable in pod["containers"][0]["env"]:
            renamed = variable.get("value", "").replace("template-1-0.template-workers", "plain-0.plain")
            variable.update({"value": renamed.replace("template", "plain")} if renamed else {})
        service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"job-name": "plain"}}
        self.api.apply(
            {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "plain"}, "spec": service}
        )
        spec = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "template": {"spec": pod}}
        body = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "plain"}, "spec": spec}
        self.api.apply(body)

        def stop(_: str) -> None:
            self.api.kubectl("delete", "job", "plain", "--cascade=foreground")
            self.api.apply(body)

        redone = [self._redone("plain", stop) for _ in range(_PLAIN_TRIALS)]
        self.api.delete("Job", "plain")
        return redone

    def _submit(self, name: str, **more: object) -> None:
        (self._folder / "slow").touch()
        settings = {"NAME": name, "OMP_NUM_THREADS": "1"}
        self._trials.submit(
            name,
            ["sh", "-c", f"{self._command} 2>&1 | tee -a /out/$NAME.$RANK.log"],
            workers=2,
            env=[
                *self._environment["env"],
                *({"name": key, "value": value} for key, value in settings.items()),
            ],
            data=[*self._environment["data"], {"claimName": "programs", "mountPath": "/programs"}],
            checkpoints={"claimName": "out", "mountPath": "/out"},
            **more,
        )

    def _log(self, name: str) -> str:
        path = self._folder / f"{name}.0.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def _redone(self, name: str, stop: Callable[[str], None]) -> int:
        def steps_by_start() -> list[list[int]]:
            """The steps of each start."""
            return [_steps(part) for part in self._log(name).split("began\n")[1:]]

        starts = len(wait_for(steps_by_start, lambda found: len(found[-1]) > 1, timeout=300))
        time.sleep(self._random.uniform(0, 6))
        stop(name)
        *_, before, after = wait_for(
            steps_by_start, lambda found: len(found) > starts and found[-1], timeout=400
        )
        return before[-1] + 1 - after[0]

    def _finish(self, name: str) -> str:
        (self._folder / "slow").unlink()
        self.api.wait("TrainingJob", name, lambda job: condition(job, "Complete")["status"] == "True", 600)
        return str(re.findall(r"weights (\w+)", self._log(name))[-1])

    def _random_pod(self, name: str) -> Object:
        return self._random.choice(self._trials.pods(name))

    def _evict(self, name: str) -> None:
        self.api.evict(self._random_pod(name)["metadata"]["name"])

    def _drain(self, name: str) -> None:
        node = self._random_pod(name)["spec"]["nodeName"]
        self.api.kubectl(
            "drain", node, f"--pod-selector=trainwarden.dev/job={name}", "--delete-emptydir-data"
        )
        self.api.kubectl("uncordon", node)

    def _suspend(self, name: str) -> None:
        self.api.patch("TrainingJob", name, {"spec": {"suspend": True}})
        self.api.wait("TrainingJob", name, lambda job: job["status"]["phase"] == "Suspended")
        self.api.patch("TrainingJob", name, {"spec": {"suspend": False}})

    def _request(self, name: str) -> None:
        self.api.plugin("restart", name)


def measure_stops(count: int) -> None:
    images.archive(images.OPERATOR)
    with clusters.cluster() as cluster:
        cluster.load(images.OPERATOR)
        HelmOperator(cluster.api).install(images.OPERATOR, cluster.cuda.name)
        for framework in _FRAMEWORKS:
            stops = _Stops(cluster, framework, count)
            redone, weights = stops.ours()
            is_met = all(0 <= steps <= 1 for steps in redone)
            print(
                f"{framework}: steps redone at {count} stops: {redone} (target: at most 1) {verdict(is_met)}"
            )
            if framework == "hugging_face":
                is_same = weights == stops.uninterrupted()
                print(f"  final weights (target: as if never stopped) {verdict(is_same)}")
            print(f"  in a plain Job: {stops.plain()}", flush=True)


def measure_kills(_: int) -> None:
    python, env = tools.environment("transformers") / "bin/python", {"PROGRAMS": str(_PROGRAMS)}
    kinds = {
        "the script's own save": ("1", {}),
        "a periodic save": ("5000", {"TRAINWARDEN_SAVE_EVERY": "1"}),
    }
    with tempfile.TemporaryDirectory() as scratch:
        payload = build_payload(Path(scratch, "payload"))
        for framework, (kind, (save_steps, more)) in itertools.product(_FRAMEWORKS, kinds.items()):
            with LocalJob(payload, Path(scratch, f"{framework}-{save_steps}")) as job:
                command = (python, "-c", _KILLED, framework, job.checkpoints / "out", "100", save_steps)
                kills, errors, saved = 0, [], 0
                # The first two attempts make older checkpoints; the rest go on until a whole save is passed.
                for stage in itertools.chain((60, 60), itertools.count(1)):
                    [pod] = job.start(*command, env=env | more | {"KILL_AT": str(stage)})
                    if pod.exit_code() != 137:
                        errors.append(
                            f"attempt {job.attempt} ended with {pod.exit_code()}: {pod.stderr()[-500:]}"
                        )
                        break
                    steps, saving = _steps(pod.stdout()), pod.final_state().saving
                    if steps[0] <= saved:
                        errors.append(f"began at step {steps[0]}, though step {saved} had been saved")
                    saved = max(saved, (saving and saving.saved and saving.saved.step) or 0, steps[0] - 1)
                    kills += job.attempt > 2
                    if job.attempt > 2 and len(steps) > 1 + (save_steps != "1"):
                        break
                print(f"{framework}, a kill at each of {kills} stages of {kind}: {errors or 'nothing lost'}")
                print(
                    f"  (target: no half-written checkpoint loaded, no good one lost) {verdict(not errors)}"
                )


def measure_cost(rounds: int) -> None:
    """With two workers, so that the thread which listens for a save runs too."""
    python = tools.environment("transformers") / "bin/python"
    with tempfile.TemporaryDirectory() as scratch:
        payload, numbers = build_payload(Path(scratch, "payload")), itertools.count()

        def run(*options: str) -> tuple[float, ...]:
            with LocalJob(payload, Path(scratch, str(next(numbers))), workers=2) as job:
                job.start(
                    python,
                    "-c",
                    _TIMED,
                    job.checkpoints / "out",
                    env={"PROGRAMS": str(_PROGRAMS)},
                    options=options,
                )
                if any(job.exit_codes()):
                    raise SetupError(job.logs())
                return tuple(map(float, job.pods[0].stdout().rpartition("cost")[2].split()))

        pairs = [(run("--no-hook"), run()) for _ in range(min(rounds, 5))]
    per_step, threads = (
        statistics.median(on[column] - off[column] for off, on in pairs) for column in (0, 1)
    )
    shares = [(on[0] - off[0]) / _STEP_SECONDS + on[1] - off[1] for off, on in pairs]
    print(f"Looking for a save adds {per_step * 1e6:.1f} us to a step; threads use {threads:.2%} of a core")
    print("By round, of a 10 ms step:", ", ".join(f"{share:.2%}" for share in shares))
    share = statistics.median(shares)
    print(f"  {share:.2%} (target: under 1%) {verdict(share < 0.01)}")


def main() -> None:
    parts = {"stops": measure_stops, "kills": measure_kills, "cost": measure_cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--only", choices=parts, action="append")
    options = parser.parse_args()
    for name in options.only or parts:
        parts[name](options.trials)


if __name__ == "__main__":
    main()
