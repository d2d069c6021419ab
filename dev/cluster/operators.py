"""Two ways to run the operator, both with no more rights than the chart gives it."""

import contextlib
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import requests
import yaml

from dev import REPO, SetupError
from dev.cluster.api import Api, ApiError, Object, condition
from dev.cluster.monitoring import answers
from dev.host.processes import Process, free_port
from dev.host.waiting import wait_for
from dev.toolchain import images

CHART = REPO / "charts/trainwarden"
NAME = "trainwarden"


def restricted_namespace(name: str) -> Object:
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def image_values(image: str) -> Object:
    repository, _, tag = image.rpartition(":")
    return {"repository": repository, "tag": tag}


def apply_crds(api: Api) -> None:
    for path in sorted((REPO / "crds").glob("*.yaml")):
        name = api.apply(path.read_text())["metadata"]["name"]
        api.wait(
            "CustomResourceDefinition", name, lambda crd: condition(crd, "Established")["status"] == "True"
        )


def chart_account(api: Api) -> Path:
    """Apply the chart's service account and roles, and return a kubeconfig that acts as that account."""
    own = api.within(NAME)
    own.ensure_namespace()
    for obj in yaml.safe_load_all(own.helm("template", NAME, CHART)):
        if obj and obj["kind"].endswith(("ServiceAccount", "Role", "RoleBinding")):
            own.apply(obj)
    config = yaml.safe_load(api.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": own.kubectl("create", "token", NAME, "--duration=24h").strip()}
    path = api.kubeconfig.with_name("operator.kubeconfig")
    path.write_text(json.dumps(config))
    return path


class LocalOperator(Process):
    """`trainwarden run` on this machine, where it can reach servers on loopback."""

    def __init__(self, kubeconfig: Path, log_path: Path, program: Path | None = None) -> None:
        super().__init__([], log_path)
        self._program = program or Path(sys.executable).with_name(NAME)
        self._kubeconfig = kubeconfig
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    def start(self, *arguments: str, env: Mapping[str, str] | None = None) -> None:
        self.command = [self._program, "run", "--address=127.0.0.1", f"--port={self._port}", *arguments]
        self.env = {
            "KUBECONFIG": str(self._kubeconfig),
            "TRAINWARDEN_NAMESPACE": NAME,
            "TRAINWARDEN_IMAGE": images.OPERATOR,
            **(env or {}),
        }
        super().start()
        self.wait_until(lambda: answers(f"{self.url}/readyz"))

    def metrics(self) -> str:
        return requests.get(f"{self.url}/metrics", timeout=60).text


class HelmOperator:
    """The operator in a pod, installed from the chart."""

    def __init__(self, api: Api) -> None:
        self.api = api.within(NAME)

    def install(self, image: str, node: str) -> None:
        values = self.api.kubeconfig.with_name("values.json")
        placement = {"kubernetes.io/hostname": node}
        values.write_text(json.dumps({"image": image_values(image), "nodeSelector": placement}))
        self.api.apply(restricted_namespace(NAME))
        self.api.helm("upgrade", "--install", NAME, CHART, f"--values={values}")
        self._wait_until_ready()

    @contextlib.contextmanager
    def with_tracer(self) -> Iterator[Api]:
        """Turns the tracer on as an administrator would, and gives a client for its namespace."""
        upgrade = ("upgrade", NAME, CHART, "--reuse-values")
        self.api.helm(*upgrade, "--set=tracer.enabled=true")
        try:
            yield self.api.within(f"{NAME}-tracer")
        finally:
            self.api.helm(*upgrade, "--set=tracer.enabled=false")

    def restart(self) -> None:
        for pod in self._pods():
            self.api.delete("Pod", pod["metadata"]["name"])
        self._wait_until_ready()

    def log(self) -> str:
        try:
            return "".join(self.api.logs(pod["metadata"]["name"]) for pod in self._pods())
        except ApiError as error:
            return str(error)

    def _pods(self) -> list[Object]:
        return [pod for pod in self.api.list("Pod") if "deletionTimestamp" not in pod["metadata"]]

    def _wait_until_ready(self) -> None:
        def containers() -> list[Object]:
            return [each for pod in self._pods() for each in pod["status"]["containerStatuses"]]

        settled = wait_for(
            containers,
            lambda found: any(each["ready"] or each["restartCount"] for each in found),
            timeout=120,
            what="the operator's pod",
        )
        if not any(each["ready"] for each in settled):
            raise SetupError(f"the operator crashed. Its log:\n{self.log()}")
