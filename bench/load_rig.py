"""A fleet whose GPUs are taken, jobs of mixed shapes, and how long the operator keeps others waiting."""

import contextlib
import random
import threading
import time
from collections.abc import Iterator, Sequence

import requests

from bench.figures import cpu_seconds, peak_megabytes
from bench.scale_rig import Operator, Rig
from bench.stand_in_workers import Training
from dev.cluster.api import Api, Object, resource
from dev.cluster.control_plane import control_plane
from dev.cluster.operators import NAME
from dev.host.processes import in_background, in_parallel
from dev.host.waiting import wait_for

STALL_SECONDS = 6
FEATURE_LABELS = {f"feature.node.kubernetes.io/cpu-cpuid.F{number}": "true" for number in range(90)}
_JOB_OWNER = {"apiVersion": "batch/v1", "kind": "Job", "name": "other", "uid": "other", "controller": True}
_ACCOUNT = f"system:serviceaccount:{NAME}:{NAME}"
_QUIET_SECONDS = 2


@contextlib.contextmanager
def empty_rig(*, audited: bool = False) -> Iterator[Rig]:
    with control_plane(controllers=False, audited=_ACCOUNT if audited else "") as plane:
        rig = Rig(plane)
        with contextlib.closing(rig.workers):
            yield rig


def hold_gpus(api: Api, name: str, node: str, gpus: int) -> None:
    """By the pod of a plain Job."""
    container = {
        "name": "main",
        "image": "example.com/a:1",
        "resources": {"limits": {"nvidia.com/gpu": gpus}},
    }
    metadata = {"name": name, "ownerReferences": [_JOB_OWNER]}
    pod = {"metadata": metadata, "spec": {"nodeName": node, "containers": [container]}}
    api.send("POST", f"/api/v1/namespaces/{api.namespace}/pods", pod)


def fill(rig: Rig, nodes: int, split: int = 0) -> Api:
    """Takes every GPU. On the first `split` nodes, the pods `one-N` and `seven-N` share them."""

    def take(number: int) -> None:
        for name, gpus in ({"one": 1, "seven": 7} if number < split else {"eight": 8}).items():
            hold_gpus(api, f"{name}-{number}", f"node-{number}", gpus)

    rig.grow(nodes, FEATURE_LABELS)
    api = rig.namespace("holders")
    in_parallel(take, range(nodes))
    return api


def mixed_spec(number: int) -> Object:
    """One of 252 shapes, none of which fits in a single GPU, with an image of its own."""
    draw = random.Random(number).choice
    requests = {"cpu": draw([2, 4, 8, 12, 16, 24, 32]), "memory": f"{draw([16, 64, 128])}Gi"}
    return {
        "accelerators": [{"vendor": "CUDA", "image": f"example.com/cuda:{number}"}],
        "workers": draw([1, 2, 4, 8]),
        "gpusPerWorker": draw([2, 4, 8]),
        "resources": {"requests": requests},
    }


def submit(api: Api, name: str, **spec: object) -> None:
    spec = {"image": "example.com/a:1", "command": ["train"], "accelerators": [{"vendor": "CUDA"}], **spec}
    path = f"/apis/trainwarden.dev/v1alpha1/namespaces/{api.namespace}/trainingjobs"
    api.send("POST", path, resource("TrainingJob", name, spec))


def job_of(api: Api, name: str) -> Object:
    return api.wait("Job", f"{name}-1", timeout=120)


def wait_for_event(api: Api, name: str, reason: str) -> None:
    """Reading a very large job over and over would take the CPU from what is measured."""
    wait_for(lambda: any(event["reason"] == reason for event in api.events(name)), what=f"{reason} of {name}")


def run(rig: Rig, api: Api, name: str, nodes: Sequence[str], **spec: object) -> Training:
    """Submits a job, and returns once it advances on those nodes."""
    submit(api, name, **{"stall": {"timeout": f"{STALL_SECONDS}s"}, **spec})
    rig.workers.start_on(api, [job_of(api, name)], nodes)
    api.wait("TrainingJob", name, lambda job: job["status"]["reason"] == "Advancing", timeout=120)
    return rig.workers.trainings[name]


def restart_delay(training: Training) -> float:
    """From the deadline of its hang until its one worker is told to stop."""
    assert training.hung
    wait_for(lambda: training.stops, timeout=120, what="a restart")
    return max(training.stops.values()) - training.hung - STALL_SECONDS


def wait_until_quiet(operator: Operator, share: float = 0.05) -> None:
    """Until it takes less than that share of a core."""

    def is_quiet() -> bool:
        before = cpu_seconds(operator.pid)
        time.sleep(_QUIET_SECONDS)
        return cpu_seconds(operator.pid) - before < share * _QUIET_SECONDS

    operator.wait_until(is_quiet, timeout=180)


def peak_mebibytes(operator: Operator) -> float:
    return peak_megabytes(operator.pid) * 1e6 / 2**20


@contextlib.contextmanager
def probing(operator: Operator) -> Iterator[list[float]]:
    """How long each liveness probe took, at 20 a second."""

    def probe() -> None:
        with requests.Session() as session:
            session.trust_env = False
            while not done.wait(0.05):
                began = time.monotonic()
                session.get(f"{operator.url}/healthz", timeout=60).raise_for_status()
                seconds.append(time.monotonic() - began)

    done, seconds = threading.Event(), list[float]()
    prober = in_background(probe)
    try:
        yield seconds
    finally:
        done.set()
    prober.result()
