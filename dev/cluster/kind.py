"""A cluster in Docker containers, made by kind."""

import contextlib
import json
import socket
from pathlib import Path

from dev.cluster import control_plane
from dev.cluster.api import Api, Object
from dev.host.processes import run
from dev.toolchain import cache, images, tools

_CLUSTER = "trainwarden-dev"


class Kind:
    @staticmethod
    def prepare() -> None:
        tools.fetch("kind", "kubectl", "helm")

    def __init__(self, state: Path, stack: contextlib.ExitStack, nodes: list[str]) -> None:
        self._containers = {
            node: f"{_CLUSTER}-worker{number if number > 1 else ''}" for number, node in enumerate(nodes, 1)
        }
        config, kubeconfig = state / "kind.json", state / "admin.kubeconfig"
        config.write_text(json.dumps(_config(state, nodes)))
        delete = ("delete", "cluster", f"--kubeconfig={kubeconfig}")
        self._kind(*delete)  # what a killed run left
        stack.callback(self._kind, *delete)
        version = tools.KUBE_VERSION + ".0" * (tools.KUBE_VERSION.count(".") == 1)
        image = f"--image=kindest/node:v{version}"
        self._kind("create", "cluster", f"--config={config}", f"--kubeconfig={kubeconfig}", image)
        self.api = Api(kubeconfig)
        own_gateway = "--format={{.NetworkSettings.Networks.kind.Gateway}}"
        self.gateway = run(["docker", "inspect", own_gateway, f"{_CLUSTER}-control-plane"]).strip()
        self._adapt_add_ons()
        self.load(images.archive(images.BARE))

    def socket(self) -> socket.socket:
        return socket.socket()

    def load(self, archive: Path) -> None:
        self._kind("load", "image-archive", str(archive), f"--nodes={','.join(self._containers.values())}")

    def run(self, node: str, *command: str) -> str:
        return run(["docker", "exec", self._containers[node], *command])

    def switch(self, node: str, on: bool) -> None:
        run(["docker", "start" if on else "kill", self._containers[node]])

    def restart_api_server(self) -> None:
        run(["docker", "exec", f"{_CLUSTER}-control-plane", "pkill", "-KILL", "kube-apiserver"])

    def _adapt_add_ons(self) -> None:
        """As in the sealed cluster: one default storage class, and no system pod that could block a drain."""
        self.api.delete("StorageClass", "standard")
        self.api.delete("Namespace", "local-path-storage")
        system = self.api.within("kube-system")
        # A worker's name is often looked up before it exists, and that answer is cached for the TTL.
        corefile = system.wait("ConfigMap", "coredns")["data"]["Corefile"]
        system.patch("ConfigMap", "coredns", {"data": {"Corefile": corefile.replace("ttl 30", "ttl 1")}})
        placement = {"nodeSelector": {"node-role.kubernetes.io/control-plane": ""}}
        system.patch("Deployment", "coredns", {"spec": {"replicas": 1, "template": {"spec": placement}}})
        system.kubectl("rollout", "status", "deployment/coredns", "--timeout=240s")

    def _kind(self, *arguments: str) -> None:
        run([tools.program("kind"), *arguments, f"--name={_CLUSTER}"], timeout=900)


def _config(state: Path, nodes: list[str]) -> Object:
    mounts = [
        {"hostPath": str(state), "containerPath": str(state)},
        {"hostPath": str(cache.root()), "containerPath": str(cache.root()), "readOnly": True},
    ]
    workers = [
        {
            "role": "worker",
            "extraMounts": mounts,
            "kubeadmConfigPatches": [_patch("JoinConfiguration", nodeRegistration={"name": node})],
        }
        for node in nodes
    ]
    return {
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "kind": "Cluster",
        "nodes": [{"role": "control-plane"}, *workers],
        "kubeadmConfigPatches": [
            _patch("ClusterConfiguration", controllerManager={"extraArgs": control_plane.NODE_MONITOR_FLAGS}),
            _patch("KubeletConfiguration", **control_plane.KUBELET_HEARTBEAT),
        ],
    }


def _patch(kind: str, **fields: object) -> str:
    """With no apiVersion, kind applies it to whichever version of kubeadm's config it writes."""
    return json.dumps({"kind": kind, **fields})
