"""A real API server that fills up with nodes and jobs, and the two programs that are compared on it."""

import contextlib
import json
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from bench.figures import cpu_seconds, peak_megabytes
from bench.stand_in_workers import Workers
from dev.cluster.api import Api, Object, resource
from dev.cluster.control_plane import ControlPlane
from dev.cluster.operators import LocalOperator, apply_crds, chart_account
from dev.host.processes import Process, in_parallel
from dev.toolchain import images
from trainwarden.api.trainingjob import parse_training_job
from trainwarden.manifests import children
from trainwarden.manifests.pod import JobInputs, PodSettings


class Operator(LocalOperator):
    def __init__(self, kubeconfig: Path, *namespaces: str) -> None:
        super().__init__(kubeconfig, kubeconfig.with_name(f"{namespaces[0]}.log"))
        self._namespaces = namespaces

    def start(self, *arguments: str, env: object = None) -> None:
        super().start(*(f"--watch-namespace={each}" for each in self._namespaces), *arguments)
        self.wait_until(lambda: self.count("trainwarden_leader"))

    def count(self, metric: str, **labels: str) -> float:
        # Parsing the thousands of other lines would take CPU from what is measured.
        lines = self.metrics().splitlines()
        families = text_string_to_metric_families("\n".join(x for x in lines if x.startswith(metric)))
        samples = (sample for family in families for sample in family.samples)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def __exit__(self, *_: object) -> None:
        self.stop()  # gives up the Lease


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float  # by which the peak rose


@contextlib.contextmanager
def measuring(process: Process, costs: list[Cost]) -> Iterator[None]:
    def reading() -> tuple[float, float, float]:
        return time.monotonic(), cpu_seconds(process.pid), peak_megabytes(process.pid)

    before = reading()
    yield
    costs.append(Cost(*(new - old for new, old in zip(reading(), before, strict=True))))


class Rig:
    def __init__(self, plane: ControlPlane) -> None:
        self.nodes = 0
        self.workers = Workers()
        self.plane = plane
        apply_crds(plane.api)
        self._kubeconfig = chart_account(plane.api)
        self._sample: Object = {}

    @property
    def node_names(self) -> list[str]:
        return [f"node-{number}" for number in range(self.nodes)]

    def grow(self, nodes: int, labels: Mapping[str, str] | None = None) -> None:
        in_parallel(lambda n: self.plane.add_node(f"node-{n}", labels=labels), range(self.nodes, nodes))
        self.nodes = nodes

    def namespace(self, name: str) -> Api:
        api = self.plane.api.within(name)
        api.ensure_namespace()
        api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})
        return api

    def operator(self, *served: Api) -> Operator:
        return Operator(self._kubeconfig, *(api.namespace for api in served))

    @contextlib.contextmanager
    def bare(self, api: Api, mode: str) -> Iterator[Process]:
        token = json.loads(self._kubeconfig.read_text())["users"][0]["user"]["token"]
        setup = {"server": api.server, "authority": api.authority, "token": token}
        path = self._kubeconfig.with_name(f"bare-{api.namespace}.json")
        path.write_text(json.dumps(setup | {"namespace": api.namespace, "sample": self._sample}))
        script = Path(__file__).with_name("bare_operator.py")
        with Process([sys.executable, script, path, mode], path.with_suffix(".log")) as process:
            process.wait_until(lambda: "ready" in process.log())
            yield process
            assert process.running, process.log()

    def submit(self, api: Api, process: Process, numbers: range, **spec: object) -> None:
        """Returns once each of these TrainingJobs has its Job."""
        spec = {
            "image": "example.com/a:1",
            "command": ["train"],
            "accelerators": [{"vendor": "CUDA"}],
            **spec,
        }
        path = f"/apis/trainwarden.dev/v1alpha1/namespaces/{api.namespace}/trainingjobs"
        in_parallel(lambda n: api.send("POST", path, resource("TrainingJob", job_name(n), spec)), numbers)
        process.wait_until(lambda: _count_jobs(api) == len(numbers))

    def take_sample(self, api: Api) -> None:
        """What the operator wrote for one job, for the bare script to write for each."""
        body = api.wait("TrainingJob", job_name(0))
        job = parse_training_job(body)
        placed = job.status.placement
        assert job.spec and placed
        plan = JobInputs(job.meta, job.spec, PodSettings(images.OPERATOR), placed.target, placed.job_name)
        event = api.events(job.meta.name)[0]
        event["metadata"] = {"name": event["metadata"]["name"]}
        writes = json.dumps([body["status"], children.service(job.meta), children.job(plan), event])
        self._sample = {"writes": writes, **body["metadata"]}

    def add_other_pods(self, count: int) -> None:
        api = self.namespace("others")
        variables = [{"name": f"SETTING_{number}", "value": "x" * 40} for number in range(20)]
        container = {"name": "web", "image": "example.com/web:1", "env": variables}

        def add(number: int) -> None:
            spec = {"nodeName": f"node-{number % self.nodes}", "containers": [container]}
            pod = {"metadata": {"name": f"web-{number}", "labels": {"app": "web"}}, "spec": spec}
            api.send("POST", "/api/v1/namespaces/others/pods", pod)

        in_parallel(add, range(count))


def job_name(number: int) -> str:
    return f"job-{number:04}"


def _count_jobs(api: Api) -> int:
    page = api.send("GET", f"/apis/batch/v1/namespaces/{api.namespace}/jobs", query={"limit": "1"})
    return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))
