"""The demo, step by step. `make demo` prints it, and a test checks what it returns."""

import contextlib
import shutil
import textwrap
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import yaml

from dev import REPO
from dev.cluster.api import Api, ApiError, Object, Objects, condition
from dev.cluster.base import Cluster
from dev.cluster.monitoring import Prometheus
from dev.fakes.hardware import PowerWebhook
from dev.host.waiting import wait_for
from dev.toolchain import images, tools

_EXAMPLE = REPO / "examples/digits"


class Narrator:
    def __init__(self) -> None:
        self._start = time.monotonic()

    def chapter(self, title: str) -> None:
        print(f"\n{title}\n{'=' * len(title)}", flush=True)

    def say(self, text: str, source: str = "") -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._start), 60)
        margin = f"{minutes}:{seconds:02}  {f'{source:>8} | ' if source else ''}"
        width = min(shutil.get_terminal_size((110, 0)).columns, 120)
        lines = textwrap.wrap(text, width - len(margin), break_on_hyphens=False)
        print(margin + f"\n{' ' * len(margin)}".join(lines), flush=True)

    def show(self, api: Api, *arguments: str) -> None:
        text = api.plugin(*arguments[1:]) if arguments[0] == "trainwarden" else api.kubectl(*arguments)
        output = f"$ kubectl {' '.join(arguments)}\n{text}"
        print(f"\n{textwrap.indent(output, ' ' * 6)}", flush=True)


@dataclass
class Outcome:
    """What was seen along the way."""

    training_log: list[str] = field(default_factory=list)
    utilization_while_hung: list[float] = field(default_factory=list)
    first_job: Object = field(default_factory=dict)
    evicted_job: Object = field(default_factory=dict)
    evicted_log: str = ""
    node_while_off: Object = field(default_factory=dict)
    web_nodes: list[str] = field(default_factory=list)
    second_job: Object = field(default_factory=dict)


@dataclass
class Story:
    cluster: Cluster
    api: Api
    prometheus: Prometheus
    power: PowerWebhook
    narrator: Narrator
    outcome: Outcome = field(default_factory=Outcome)
    _printed: set[object] = field(default_factory=set)

    def tell(self) -> Outcome:
        """From a cluster on which the operator already runs."""
        self._train()
        self._recover()
        self._evict()
        self._power_off()
        self._power_on()
        return self.outcome

    def _train(self) -> None:
        self.narrator.chapter("2. Two workers train with PyTorch DDP")
        folder = self.cluster.claim(self.api, "digits")
        shutil.copy(_EXAMPLE / "train.py", folder)
        shutil.copy(
            next(tools.environment("pytorch").glob("lib/*/site-packages/sklearn/*/data/digits.csv.gz")),
            folder,
        )
        self.narrator.say(
            "A volume holds 1,797 handwritten digits and examples/digits/train.py, "
            "which imports nothing of trainwarden's."
        )
        self._submit("job.yaml")
        self._follow("digits", lambda _: "rank 1 hangs" in self.outcome.training_log, "the hang")

    def _recover(self) -> None:
        self.narrator.chapter("3. One rank hangs, and its GPU still looks busy")
        query = f'DCGM_FI_DEV_GPU_UTIL{{namespace="{self.api.namespace}"}}'
        series = wait_for(lambda: self.prometheus.query(query), lambda found: len(found) == 2, what=query)
        for each in series:
            self.outcome.utilization_while_hung.append(float(each["value"][1]))
            self.narrator.say(f"Prometheus: the GPU of {each['metric']['pod']} reads {each['value'][1]}%.")
        self.narrator.say(
            "Nothing has crashed. trainwarden counts optimizer steps, and waits 20 s for the next."
        )
        self._follow("digits", lambda job: job["status"]["history"], "the restart")
        self.outcome.first_job = self._follow_to_the_end("digits")
        self.narrator.show(self.api, "get", "trainingjobs")

    def _evict(self) -> None:
        name = "digits-trainer"
        self.narrator.chapter("4. A Hugging Face Trainer is evicted, and loses no step")
        shutil.copy(_EXAMPLE / "with_trainer.py", self.cluster.folder(self.api, "digits"))
        self.narrator.say(
            "examples/digits/with_trainer.py never saves, never resumes, and handles no signal."
        )
        self._submit("trainer-job.yaml", "transformers")
        self._follow(name, lambda job: job["status"]["current"]["savesOnDemand"], "the first step")
        self.narrator.show(self.api, "trainwarden", "save", name)
        [pod] = self.api.list("Pod", labels=f"trainwarden.dev/job={name}")
        self.narrator.say("It trains on. Evicting its pod, as a drain or a preemption would.")
        self.api.evict(pod["metadata"]["name"])
        self.outcome.evicted_job = self._follow(
            name, lambda job: condition(job, "Resumed")["message"], "the resume"
        )
        self.narrator.show(self.api, "trainwarden", "logs", name, "--previous", "--tail=3")
        self.outcome.evicted_log = self.api.plugin("logs", name, "--previous")
        [ended] = self.outcome.evicted_job["status"]["history"]
        self.narrator.say(
            f"Attempt 1 got to step {ended['step']}, and {ended['redoneSeconds']} s of it were redone."
        )
        self.api.delete("TrainingJob", name)

    def _power_off(self) -> None:
        node = self.cluster.rocm.name
        self.narrator.chapter("5. The idle node is powered off, and on again when a job needs it")
        self.api.apply(_web_deployment(node))
        self._note_web_node()
        self.narrator.say(f"{node} has used no GPU. It runs only a small Deployment, `web`, which can move.")
        monitor = yaml.safe_load((_EXAMPLE / "monitor.yaml").read_text())
        monitor["spec"]["prometheus"]["url"] = self.cluster.expose(self.prometheus.url)
        monitor["spec"]["pool"]["webhook"]["url"] = self.cluster.expose(self.power.url)
        self.narrator.say("Applying examples/digits/monitor.yaml.")
        self.api.apply(monitor)
        self._follow(None, lambda _: self._rocm_state() == "Off", "the power-off")
        self._note_web_node()
        self.narrator.say(
            f"`web` now runs on {self.outcome.web_nodes[-1]}. Waiting for Kubernetes to see {node} down."
        )
        self.outcome.node_while_off = self.api.wait(
            "Node", node, lambda now: condition(now, "Ready")["status"] != "True", timeout=120
        )
        self.narrator.show(self.api, "get", "nodes")

    def _power_on(self) -> None:
        self._submit("rocm-job.yaml")
        self.outcome.second_job = self._follow_to_the_end("digits-rocm")
        self.narrator.show(self.api, "get", "trainingjobs")

    def _submit(self, file: str, environment: str = "pytorch") -> None:
        """Apply a job of the example, with this machine's CPU PyTorch in place of the vendors' images."""
        job = yaml.safe_load((_EXAMPLE / file).read_text())
        local = self.cluster.environment(self.api, environment)
        for accelerator in job["spec"]["accelerators"]:
            accelerator["image"] = local["image"]
        job["spec"]["data"] += local["data"]
        job["spec"]["env"] = [*local["env"], {"name": "OMP_NUM_THREADS", "value": "1"}]
        self.narrator.say(f"Applying examples/digits/{file}.")
        self.api.apply(job)

    def _follow_to_the_end(self, name: str) -> Object:
        return self._follow(name, lambda job: job["status"]["phase"] == "Succeeded", f"{name} to succeed")

    def _follow(self, name: str | None, until: Callable[[Object], object], what: str) -> Object:
        """Print the Events and the log of the named job, until the job satisfies `until`."""

        def look() -> Object:
            job = (self.api.get("TrainingJob", name) if name else None) or {}
            self._print_training_log(self.api.list("Pod", labels=f"trainwarden.dev/job={name}"))
            self._print_events()
            if job.get("status", {}).get("phase") == "Failed":
                raise AssertionError(f"{name} failed: {condition(job, 'Failed')['message']}")
            return job

        return wait_for(look, until, timeout=180, what=what)

    def _print_training_log(self, pods: Objects) -> None:
        for pod in pods:
            worker = pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"]
            with contextlib.suppress(ApiError):  # not started yet, or just gone
                lines = self.api.logs(pod["metadata"]["name"], "trainer").splitlines()
                for number, line in enumerate(lines):
                    ours = line.startswith(("epoch ", "resumed ")) or line.endswith(" hangs")
                    if ours and self._mark_printed(pod["metadata"]["uid"], number):
                        self.outcome.training_log.append(line)
                        self.narrator.say(line, f"worker {worker}")

    def _print_events(self) -> None:
        monitor = (self.api.get("GPUMonitor", "rocm") or {}).get("metadata", {}).get("uid")
        for event in self.api.within("").events():
            about = event["involvedObject"]
            ours = (about["kind"], about.get("namespace")) == ("TrainingJob", self.api.namespace)
            if (ours or (monitor and about.get("uid") == monitor)) and self._mark_printed(
                event["metadata"]["uid"]
            ):
                self.narrator.say(f"{event['reason']}: {event['message']}", "operator")
        for number, call in enumerate(self.power.calls):
            if self._mark_printed("webhook", number):
                self.narrator.say(f"{call['action']} {call['node']}", "webhook")

    def _mark_printed(self, *key: object) -> bool:
        """Returns whether it was new."""
        new = key not in self._printed
        self._printed.add(key)
        return new

    def _rocm_state(self) -> str:
        return str(self.api.wait("GPUMonitor", "rocm")["status"]["nodes"][0]["state"])

    def _note_web_node(self) -> None:
        pods = wait_for(
            lambda: self.api.list("Pod", labels="app=web"),
            lambda found: [pod["status"]["phase"] for pod in found] == ["Running"],
            what="the Deployment's pod",
        )
        self.outcome.web_nodes.append(pods[0]["spec"]["nodeName"])


def _web_deployment(node: str) -> Object:
    """A Deployment that starts on the node, so that the drain has something to move."""
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    preference = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": here}]}
    pod = {"affinity": {"nodeAffinity": preference}, "containers": [{"name": "web", "image": images.BARE}]}
    labels = {"app": "web"}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }
