"""Scenarios that share one control plane, each with a namespace and stand-in nodes of its own."""

import contextlib
import time
from concurrent.futures import wait

import yaml

from dev.cluster.api import ApiError, condition
from dev.host.processes import in_background
from dev.host.waiting import wait_for
from tests.support.jobs import name_of
from tests.support.workers import end, plain_job
from trainwarden.api.base import parse_time

# Pods with this stay, once deleted, until the test lets them go.
LINGERING = {"terminationGracePeriodSeconds": 600}
GPU_QUOTA = "requests.nvidia.com/gpu"


def default_cpu_request(cores):
    defaults = {"limits": [{"type": "Container", "defaultRequest": {"cpu": str(cores)}}]}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "cpu"}, "spec": defaults}


def pod_affinity_to(labels, kind="podAffinity"):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


class Fleet:
    """Its jobs select its nodes, so they compete with no other fleet's."""

    def __init__(self, control_plane, api):
        self.api, self.nodes = api, []
        self.selector = {"fleet": api.namespace}
        self._control_plane = control_plane
        self._tenants = [api]
        self._youngest = 0

    def add_nodes(self, count, gpus=8):
        for _ in range(count):
            self.nodes.append(f"{self.api.namespace}-{len(self.nodes)}")
            self._control_plane.add_node(self.nodes[-1], gpus=gpus, labels=self.selector)
        return self.nodes[-count:]

    def tenant(self, name):
        """Another namespace that uses the same nodes."""
        self._tenants.append(_namespace(self.api, f"{self.api.namespace}-{name}"))
        return self._tenants[-1]

    def submit(self, name, workers=1, gpus=8, priority=None, *, api=None, **spec):
        accelerators = [{"vendor": "CUDA", "nodeSelector": self.selector}]
        shape = {"workers": workers, "gpusPerWorker": gpus, "accelerators": accelerators}
        job = (api or self.api).apply(plain_job(name, **{"priorityClassName": priority, **shape, **spec}))
        self._youngest = parse_time(job["metadata"]["creationTimestamp"])
        return job

    def submit_younger(self, name, *shape, **spec):
        """Ages are in whole seconds."""
        wait_for(lambda: time.time() >= self._youngest + 1)
        return self.submit(name, *shape, **spec)

    def occupy(self, name, node, limits, *, labels=None, **spec):
        """With a pod that no Job owns."""
        container = {"name": "main", "image": "x", "resources": {"limits": limits}}
        spec = {"nodeName": node, "containers": [container], "terminationGracePeriodSeconds": 0, **spec}
        metadata = {"name": name, "labels": labels or {}}
        self.api.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    def limit(self, hard, *, api=None, **spec):
        """Sets the namespace's quota, and waits until it is enforced."""
        api, hard = api or self.api, {name: str(amount) for name, amount in hard.items()}
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "share"}}
        api.apply({**quota, "spec": {"hard": hard, **spec}})
        api.wait(
            "ResourceQuota",
            "share",
            lambda now: now["status"]["hard"] == hard and now["status"]["used"].keys() == hard.keys(),
        )

    def status(self, name, api=None):
        return (api or self.api).get("TrainingJob", name)["status"]

    def describe(self):
        lines = []
        for api in self._tenants:
            for job in api.list("TrainingJob"):
                status = job.get("status", {})
                fields = ("phase", "placements", "queuePosition", "preemption", "history")
                shown = {field: status[field] for field in fields if status.get(field)}
                shown["Scheduled"] = "{reason}: {message}".format_map(
                    {"reason": None, "message": None} | condition(job, "Scheduled")
                )
                lines.append(yaml.safe_dump({name_of(job): shown}, width=200).rstrip())
            lines.append(api.kubectl("get", "pods", "--output=wide"))
            lines += [
                f"{event['involvedObject']['name']}: {event.get('reason')}: {event.get('message')}"
                for event in api.events()[-40:]
            ]
        return "\n".join(lines)

    def remove(self):
        for api in self._tenants:
            for kind in ("TrainingJob", "Job", "Pod"):
                for obj in api.list(kind):
                    api.delete(kind, name_of(obj), grace=0)
            api.delete("Namespace", api.namespace)
        for node in self.nodes:
            self.api.delete("Node", node)


def _namespace(api, name):
    api = api.within(name)
    api.ensure_namespace()
    api.wait("ServiceAccount", "default")
    return api


def let_go(api, pod):
    """What a kubelet does once a deleted pod's trainer has exited."""
    with contextlib.suppress(ApiError):  # one that never had a node is gone already
        end(api, pod, 143)
    api.delete("Pod", name_of(pod), grace=0)


def side_by_side(control_plane, api, scenarios):
    """Gives each of the named functions a Fleet. Every one that fails is reported, with its objects."""
    __tracebackhide__ = True

    def play(name):
        fleet = Fleet(control_plane, _namespace(api, f"{api.namespace}-{name}".replace("_", "-")))
        try:
            scenarios[name](fleet)
        except Exception as error:
            error.add_note(f"In the scenario {name}:\n{fleet.describe()}")
            raise
        finally:
            fleet.remove()

    outcomes = {name: in_background(lambda name=name: play(name)) for name in scenarios}
    wait(outcomes.values())
    if failed := {name: error for name, outcome in outcomes.items() if (error := outcome.exception())}:
        raise ExceptionGroup(f"these scenarios failed: {', '.join(failed)}", list(failed.values()))


def by_name(*scenarios):
    return {scenario.__name__: scenario for scenario in scenarios}
