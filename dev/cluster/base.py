"""The cluster of the end-to-end tests and the demo: one CUDA node and one ROCm node, with fake GPUs."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from dev.cluster.api import Api, Object, condition
from dev.cluster.dra import NodeDrivers
from dev.cluster.kind import Kind
from dev.cluster.sealed import Sealed
from dev.cluster.volumes import Provisioner
from dev.fakes import dra_devices, gpu_nodes
from dev.host import backend, lock
from dev.host.processes import together
from dev.host.relay import Relay
from dev.host.waiting import wait_for
from dev.toolchain import images, tools

Backend = Kind | Sealed

GPUS_PER_NODE = 32
_NODES = {"cuda-1": "CUDA", "rocm-1": "ROCm"}


class Node:
    def __init__(self, machines: Backend, name: str, vendor: str, state: Path) -> None:
        self.name = name
        self.vendor = vendor
        self.on = True
        self.drivers = NodeDrivers(machines.api, name, state, functools.partial(machines.run, name))
        self._machines = machines
        self._api = machines.api
        self._gpus: int | None = GPUS_PER_NODE
        labels = self._wait_until_ready()["metadata"]["labels"]
        self._usual_labels = labels | gpu_nodes.LABELS[vendor]
        self.reset()

    def advertise(self, count: int | None, labels: Mapping[str, str | None] | None = None) -> None:
        """Offer this many GPUs as a device plugin would, and set labels. None removes either."""
        self._gpus = count
        gpus = {gpu_nodes.RESOURCES[self.vendor]: None if count is None else str(count)}
        self._api.patch("Node", self.name, {"metadata": {"labels": dict(labels or {})}})
        self._api.patch("Node", self.name, {"status": {"capacity": gpus, "allocatable": gpus}}, "status")

    def use_dra(self, devices: Sequence[dra_devices.Device]) -> None:
        """Offer these devices, of any vendor, in place of the device plugin's GPUs and labels."""
        self.advertise(None, dict.fromkeys(gpu_nodes.LABELS[self.vendor]) | dra_devices.node_labels(devices))
        self.drivers.publish(devices)

    def stop(self) -> None:
        """Cut the power. As with a real machine, Kubernetes takes a while to notice."""
        if self.on:
            self.on = False
            self.drivers.kill()
            self._machines.switch(self.name, on=False)

    def start(self) -> None:
        if not self.on:
            self._rejoin(lambda: self._machines.switch(self.name, on=True))

    def run(self, *command: str) -> str:
        return self._machines.run(self.name, *command)

    def processes(self, command: str, variable: str = "") -> list[str]:
        """The pids whose command line matches `command`, and that have `variable` (NAME=value) set."""
        listing = "cd /proc; grep -saH '' [0-9]*/cmdline [0-9]*/environ; true"
        found = self._machines.run(self.name, "sh", "-c", listing).replace("\0", " ")
        environments = dict(re.findall(r"^(\d+)/environ:(.*)", found, re.MULTILINE))
        return [
            process
            for process, line in re.findall(r"^(\d+)/cmdline:(.*)", found, re.MULTILINE)
            if re.search(command, line)
            and (not variable or variable in environments.get(process, "").split())
        ]

    def signal(self, name: str, process: str) -> None:
        self._machines.run(self.name, "sh", "-c", f"kill -s {name} {process}")

    def restart_kubelet(self) -> None:
        [kubelet] = self.processes(r"^\S*/kubelet ")
        self.drivers.kill()
        self._rejoin(lambda: self.signal("KILL", kubelet))

    def reset(self) -> None:
        """Undo whatever a test or the operator did to this node."""
        self.start()
        self.drivers.publish([])
        node = self._api.wait("Node", self.name)
        ours = [key for key in node["metadata"].get("annotations", {}) if key.startswith("trainwarden.dev/")]
        # Kubernetes removes its own taints, once their cause is gone.
        taints = [
            each for each in node["spec"].get("taints", []) if each["key"].startswith("node.kubernetes.io/")
        ]
        spec = {"unschedulable": None} | (
            {"taints": None} if taints != node["spec"].get("taints", []) else {}
        )
        self._api.patch("Node", self.name, {"metadata": {"annotations": dict.fromkeys(ours)}, "spec": spec})
        self.advertise(GPUS_PER_NODE, dict.fromkeys(node["metadata"]["labels"]) | self._usual_labels)
        self._api.wait("Node", self.name, lambda now: not now["spec"].get("taints"))

    def _rejoin(self, start_kubelet: Callable[[], object]) -> None:
        last_heartbeat = self._heartbeat(self._api.wait("Node", self.name))
        start_kubelet()
        self.on = True
        self._wait_until_ready(last_heartbeat)
        self.advertise(self._gpus)  # a kubelet that starts zeroes resources that have no device plugin
        self.drivers.publish(self.drivers.devices)

    def _wait_until_ready(self, last_heartbeat: str | None = None) -> Object:
        return self._api.wait(
            "Node",
            self.name,
            lambda node: (
                condition(node, "Ready")["status"] == "True" and self._heartbeat(node) != last_heartbeat
            ),
            timeout=120,
        )

    @staticmethod
    def _heartbeat(node: Object) -> str:
        return str(condition(node, "Ready")["lastHeartbeatTime"])


class Cluster:
    def __init__(self, machines: Backend, state: Path, stack: contextlib.ExitStack) -> None:
        self.api = machines.api
        self.kubeconfig = machines.api.kubeconfig
        self.state = state
        self._machines = machines
        self._stack = stack
        self._loaded: set[str] = set()
        self.load(images.BASE)
        self.nodes = {name: Node(machines, name, vendor, state) for name, vendor in _NODES.items()}
        for node in self.nodes.values():
            stack.callback(node.drivers.kill)
        self.cuda, self.rocm = self.nodes.values()
        self.shared_storage = state / "volumes"  # a hostPath that every node sees
        self._volumes = Provisioner(self.api, self.shared_storage)
        stack.callback(self._volumes.close)

    def load(self, image: str) -> None:
        """Put one of `dev.toolchain.images` on every node."""
        if image not in self._loaded:
            self._machines.load(images.archive(image))
            self._loaded.add(image)

    def tag(self, image: str, name: str) -> None:
        """Give a loaded image a second name."""
        for node in self.nodes:
            self._machines.run(node, "ctr", "--namespace=k8s.io", "images", "tag", "--force", image, name)

    def switch(self, node: str, on: bool) -> None:
        (self.nodes[node].start if on else self.nodes[node].stop)()

    def restart_api_server(self) -> None:
        self._machines.restart_api_server()
        wait_for(self.api.serves, timeout=120, what="the API server")

    def expose(self, url: str) -> str:
        """The URL at which pods reach a server on this machine's loopback."""
        parts = urlsplit(url)
        relay = Relay(
            self._machines.gateway, ("127.0.0.1", parts.port or 80), listening=self._machines.socket
        )
        self._stack.callback(relay.close)
        return parts._replace(netloc=relay.address).geturl()

    def claim(self, api: Api, name: str) -> Path:
        """Make a claim in the namespace of `api`, and return the folder behind it."""
        return self._volumes.claim(api, name)

    def folder(self, api: Api, claim: str) -> Path:
        """The folder behind a claim that someone else made."""
        return self._volumes.folder(api.namespace, claim)

    def environment(self, api: Api, name: str) -> Object:
        """The fields of a TrainingJob's spec that run it in one of `tools.environment`.

        A volume, because an image of several gigabytes takes minutes to load.
        """
        claim = f"environment-{name}".replace(".", "-")
        prefix = self._volumes.claim(api, claim, tools.environment(name))
        variables = {"PATH": f"{prefix}/bin:{images.PATH}", **tools.VARIABLES.get(name, {})}
        return {
            "image": images.BASE,
            "env": [{"name": key, "value": value} for key, value in variables.items()],
            "data": [{"claimName": claim, "mountPath": str(prefix)}],
        }

    @contextlib.contextmanager
    def partition(self, one: Object, other: Object) -> Iterator[None]:
        """Silently drop all packets between two running pods."""
        with contextlib.ExitStack() as healing:
            for source, sink in ((one, other), (other, one)):
                node = source["spec"]["nodeName"]
                rule = [
                    "FORWARD",
                    "-s",
                    source["status"]["podIP"],
                    "-d",
                    sink["status"]["podIP"],
                    "-j",
                    "DROP",
                ]
                self._machines.run(node, "iptables", "--wait", "--insert", *rule)
                healing.callback(self._machines.run, node, "iptables", "--wait", "--delete", *rule)
            yield

    def reset(self) -> None:
        for node in self.nodes.values():
            node.reset()
        if dra_devices.SERVED:
            self.api.delete_all("DeviceClass")


def _backend() -> type[Backend]:
    return Kind if backend.chosen() == "kind" else Sealed


def prepare() -> None:
    """Fetch what a cluster needs, before taking the lock, so that other runs do not wait for downloads."""
    together(_backend().prepare, lambda: images.archive(images.BASE), lambda: images.archive(images.BARE))


@contextlib.contextmanager
def cluster() -> Iterator[Cluster]:
    prepare()
    with lock.exclusive() as state, contextlib.ExitStack() as stack:
        yield Cluster(_backend()(state, stack, list(_NODES)), state, stack)
