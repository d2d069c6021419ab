"""A cluster in Docker containers, made by kind."""

import contextlib
import json
import socket
from pathlib import Path

from dev.cluster.api import Api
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
        mounts = [
            {"hostPath": str(state), "containerPath": str(state)},
            {"hostPath": str(cache.root()), "containerPath": str(cache.root()), "readOnly": True},
        ]
        workers = [
            {
                "role": "worker",
                "extraMounts": mounts,
                "kubeadmConfigPatches": [f"kind: JoinConfiguration\nnodeRegistration: {{name: {node}}}"],
            }
            for node in nodes
        ]
        config, kubeconfig = state / "kind.json", state / "admin.kubeconfig"
        layout = [{"role": "control-plane"}, *workers]
        config.write_text(
            json.dumps({"apiVersion": "kind.x-k8s.io/v1alpha4", "kind": "Cluster", "nodes": layout})
        )
        delete = ("delete", "cluster", f"--kubeconfig={kubeconfig}")
        self._kind(*delete)  # what a killed run left
        stack.callback(self._kind, *delete)
        version = tools.KUBE_VERSION + ".0" * (tools.KUBE_VERSION.count(".") == 1)
        image = f"--image=kindest/node:v{version}"
        self._kind("create", "cluster", f"--config={config}", f"--kubeconfig={kubeconfig}", image)
        self.api = Api(kubeconfig)
        own_gateway = "--format={{.NetworkSettings.Networks.kind.Gateway}}"
        self.gateway = run(["docker", "inspect", own_gateway, f"{_CLUSTER}-control-plane"]).strip()
        self.load(images.archive(images.BARE))

    def socket(self) -> socket.socket:
        return socket.socket()

    def load(self, archive: Path) -> None:
        self._kind("load", "image-archive", str(archive))

    def run(self, node: str, *command: str) -> str:
        return run(["docker", "exec", self._containers[node], *command])

    def switch(self, node: str, on: bool) -> None:
        run(["docker", "start" if on else "kill", self._containers[node]])

    def restart_api_server(self) -> None:
        run(["docker", "exec", f"{_CLUSTER}-control-plane", "pkill", "-KILL", "kube-apiserver"])

    def _kind(self, *arguments: str) -> None:
        run([tools.program("kind"), *arguments, f"--name={_CLUSTER}"], timeout=900)
