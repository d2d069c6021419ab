"""Manifests and readers for tests that drive GPUMonitors on a cluster."""

import json

from dev.cluster.api import condition
from dev.toolchain.images import BARE

POOL = {"example.com/pool": "gpus"}
POWER = "trainwarden.dev/power"
NOTEBOOKS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: notebooks.kubeflow.org}
spec:
  group: kubeflow.org
  scope: Namespaced
  names: {kind: Notebook, plural: notebooks}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


def monitor(url, name="gpus", **spec):
    return {
        "apiVersion": "trainwarden.dev/v1alpha1",
        "kind": "GPUMonitor",
        "metadata": {"name": name},
        "spec": {
            "prometheus": {"url": url, "staleAfter": "5s"},
            "interval": "1s",
            "idle": {"for": "3s"},
            **spec,
        },
    }


def pool_monitor(url, webhook, name="gpus", selector=POOL, pool=None, **spec):
    return monitor(
        url, name, nodeSelector=selector, pool={"webhook": {"url": webhook}, **(pool or {})}, **spec
    )


def pod_spec(gpus=0, resource="nvidia.com/gpu", **spec):
    limits = {resource: gpus} if gpus else {}
    container = {"name": "main", "image": BARE, "command": ["/pause"], "resources": {"limits": limits}}
    return {"containers": [container], "terminationGracePeriodSeconds": 0, **spec}


def pod(name, gpus=0, metadata=None, **spec):
    metadata = {"name": name, **(metadata or {})}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec(gpus, **spec)}


def workload(kind, name, gpus=0, replicas=1, metadata=None, **spec):
    labels = {"app": name}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, **(metadata or {})},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod_spec(gpus, **spec)},
        },
    }


def budget(app):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}},
    }


def prefers(node):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    wish = [{"weight": 100, "preference": term}]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wish}}


def node_report(obj, node):
    return next((report for report in obj["status"].get("nodes", []) if report["name"] == node), {})


def wait_state(api, node, state, saying="", name="gpus"):
    def reached(obj):
        report = node_report(obj, node)
        return report.get("state") == state and saying in report["reason"]

    return api.wait("GPUMonitor", name, reached)


def wait_condition(api, kind, reason, name="gpus"):
    return condition(
        api.wait("GPUMonitor", name, lambda obj: condition(obj, kind).get("reason") == reason), kind
    )


def wait_action(api, action, name="gpus"):
    """The message of the latest such action."""

    def messages(obj):
        return [each["message"] for each in obj["status"].get("actions", []) if each["action"] == action]

    return messages(api.wait("GPUMonitor", name, messages))[-1]


def mark(node):
    return json.loads(node["metadata"].get("annotations", {}).get(POWER, "{}"))


def untouched(node):
    return not node["spec"].get("unschedulable") and not mark(node)


def asked(power):
    return [(call["action"], call["node"]) for call in power.calls]
