"""How soon, and in what order, jobs take turns under a ResourceQuota of one GPU."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from bench.figures import verdict
from dev.cluster.api import Api, Object, resource
from dev.cluster.control_plane import control_plane
from dev.cluster.operators import LocalOperator, apply_crds, chart_account
from dev.host.waiting import wait_for
from trainwarden.api.base import parse_time
from trainwarden.protocol.layout import TRAINER

_JOBS = 10
_RUN_SECONDS = 6
_TARGET_SECONDS = 3
_POLL_SECONDS = 0.02
_TIME_LIMIT_SECONDS = 240
_GPU = "nvidia.com/gpu"
_LABEL = "app"
# Against the alphabet, so that only their age can put them in order.
_NAMES = [f"job-{number}" for number in reversed(range(_JOBS))]


@dataclass(frozen=True)
class Turn:
    name: str
    waited: float  # from the end of the pod before, or from the last submission


def _training_job(name: str) -> Object:
    spec = {
        "image": "example.com/a:1",
        "command": ["train"],
        "accelerators": [{"vendor": "CUDA"}],
        "collector": {"enabled": False},
        "template": {"metadata": {"labels": {_LABEL: name}}},
    }
    return resource("TrainingJob", name, spec)


def _plain_job(name: str) -> Object:
    trainer = {"name": TRAINER, "image": "example.com/a:1", "resources": {"limits": {_GPU: 1}}}
    pod = {
        "metadata": {"labels": {_LABEL: name}},
        "spec": {"restartPolicy": "Never", "containers": [trainer]},
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": pod}}


def _limited(api: Api) -> Api:
    api.ensure_namespace()
    api.wait("ServiceAccount", "default")
    spec = {"hard": {f"requests.{_GPU}": "1"}}
    api.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpus"}, "spec": spec})
    api.wait("ResourceQuota", "gpus", lambda quota: quota["status"]["used"])
    return api


def _report(api: Api, pod: Object, phase: str, state: Object) -> None:
    """As its kubelet would."""
    trainer = {
        "name": TRAINER,
        "state": state,
        "ready": False,
        "restartCount": 0,
        "image": "x",
        "imageID": "x",
    }
    status = {"phase": phase, "containerStatuses": [trainer]}
    api.patch("Pod", pod["metadata"]["name"], {"status": status}, "status")


def _next_bound(api: Api, deadline: float) -> Object | None:
    while time.monotonic() < deadline:
        if pods := api.list("Pod", fields="status.phase=Pending,spec.nodeName!="):
            return pods[0]
        time.sleep(_POLL_SECONDS)
    return None


def _submit(api: Api, job: Object) -> None:
    """Returns in the next second, since ages are in whole seconds."""
    created = parse_time(api.create(job)["metadata"]["creationTimestamp"])
    wait_for(lambda: time.time() >= created + 1)


def _take_turns(api: Api, jobs: list[Object]) -> list[Turn]:
    for job in jobs:
        _submit(api, job)
    turns: list[Turn] = []
    freed = time.monotonic()
    deadline = freed + _TIME_LIMIT_SECONDS
    while len(turns) < len(jobs) and (pod := _next_bound(api, deadline)):
        turns.append(Turn(pod["metadata"]["labels"][_LABEL], time.monotonic() - freed))
        _report(api, pod, "Running", {"running": {}})
        time.sleep(_RUN_SECONDS)
        freed = time.monotonic()
        _report(api, pod, "Succeeded", {"terminated": {"exitCode": 0}})
    return turns


def _show(title: str, turns: list[Turn]) -> bool:
    waits, order = [turn.waited for turn in turns[1:]], [_NAMES.index(turn.name) + 1 for turn in turns]
    print(
        f"{title}: {len(turns)} started within {_TIME_LIMIT_SECONDS} s, in the order {order}. "
        f"From a pod's end to the next one's binding: median {statistics.median(waits):.2f} s, "
        f"longest {max(waits):.2f} s, {sum(waits):.1f} s in all",
        flush=True,
    )
    return order == list(range(1, _JOBS + 1)) and max(waits) <= _TARGET_SECONDS


def main() -> None:
    print(f"{_JOBS} jobs of {_RUN_SECONDS} s under a quota of one GPU, on a node with no kubelet", flush=True)
    with control_plane() as plane, ThreadPoolExecutor() as pool:
        apply_crds(plane.api)
        plane.add_node("node")
        with LocalOperator(chart_account(plane.api), plane.kubeconfig.with_name("operator.log")):
            ours, plain = (_limited(plane.api.within(name)) for name in ("ours", "plain"))
            baseline = pool.submit(_take_turns, plain, list(map(_plain_job, _NAMES)))
            turns = _take_turns(ours, list(map(_training_job, _NAMES)))
        is_met = _show("TrainingJobs", turns)
        print(f"Target, oldest first and each within {_TARGET_SECONDS} s: {verdict(is_met)}", flush=True)
        _show("Plain Jobs", baseline.result())


if __name__ == "__main__":
    main()
