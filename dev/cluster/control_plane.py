"""etcd, the API server, the scheduler and the controller manager, as plain processes."""

import base64
import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import trustme

from dev.cluster.api import Api, Object
from dev.fakes import dra_devices, gpu_nodes
from dev.host import lock
from dev.host.processes import Command, Process, free_port
from dev.toolchain import tools

PROGRAMS = ["kube-apiserver", "etcd", "kubectl", "helm"]
SERVICE_RANGE = "10.96.0.0/16"

# A short heartbeat, so that a test need not wait long for a stopped node to be noticed.
NODE_MONITOR_FLAGS = {"node-monitor-grace-period": "15s", "node-monitor-period": "2s"}
KUBELET_HEARTBEAT = {
    "nodeLeaseDurationSeconds": 8,
    "nodeStatusUpdateFrequency": "2s",
    "nodeStatusReportFrequency": "5m",
}

# Off by default in 1.34, and on from 1.36.
_TAINTS_GATE = "--feature-gates=DRADeviceTaints=true"
_DRA_GATES = f"{_TAINTS_GATE},DRAExtendedResource=true,DRAPartitionableDevices=true,ResourceHealthStatus=true"


class Components:
    """Starts the programs of one cluster, with their keys, settings and logs in `state`."""

    def __init__(
        self, state: Path, stack: contextlib.ExitStack, address: str, port: int, enter: Command = ()
    ) -> None:
        self.state = state
        self._stack = stack
        self._address = address
        self._port = port
        self._enter = enter
        self._authority = trustme.CA()
        self._admin = self._authority.issue_cert(
            "admin", common_name="admin", organization_name="system:masters"
        )
        self.ca_file = state / "ca.pem"
        self._authority.cert_pem.write_to_path(self.ca_file)
        self.kubeconfig = self.write_kubeconfig("components", f"https://{address}:{port}")

    def write_kubeconfig(self, name: str, server: str) -> Path:
        def encoded(pem: trustme.Blob) -> str:
            return base64.b64encode(pem.bytes()).decode()

        cluster = {"server": server, "certificate-authority-data": encoded(self._authority.cert_pem)}
        user = {
            "client-certificate-data": encoded(self._admin.cert_chain_pems[0]),
            "client-key-data": encoded(self._admin.private_key_pem),
        }
        path = self.state / f"{name}.kubeconfig"
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "dev", "cluster": cluster}],
            "users": [{"name": "dev", "user": user}],
            "contexts": [{"name": "dev", "context": {"cluster": "dev", "user": "dev"}}],
            "current-context": "dev",
        }
        path.write_text(json.dumps(config))
        return path

    def start(self, program: str, *flags: str) -> Process:
        command = [*self._enter, tools.program(program), *flags]
        return self._stack.enter_context(Process(command, self.state / f"{program}.log"))

    def start_server(self, api: Api, *flags: str) -> Process:
        serving, admin, signing = (self.state / f"{name}.pem" for name in ("serving", "admin", "signing"))
        names = ["127.0.0.1", self._address, "10.96.0.1", "kubernetes.default.svc"]
        self._authority.issue_cert(*names).private_key_and_cert_chain_pem.write_to_path(serving)
        self._admin.private_key_and_cert_chain_pem.write_to_path(admin)
        trustme.CA().private_key_pem.write_to_path(signing)
        etcd = f"http://127.0.0.1:{free_port()}"
        self.start(
            "etcd",
            f"--data-dir={self.state / 'etcd'}",
            "--unsafe-no-fsync",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
        )
        server = self.start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--bind-address={self._address}",
            f"--advertise-address={self._address}",
            f"--secure-port={self._port}",
            f"--tls-cert-file={serving}",
            f"--tls-private-key-file={serving}",
            f"--client-ca-file={self.ca_file}",
            f"--kubelet-client-certificate={admin}",
            f"--kubelet-client-key={admin}",
            "--kubelet-preferred-address-types=InternalIP",
            "--authorization-mode=RBAC",
            # Some distributions turn this on, so the chart's role has to pass it.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={signing}",
            f"--service-account-signing-key-file={signing}",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            *flags,
        )
        server.wait_until(api.serves)
        return server

    def start_controllers(self, api: Api, *manager_flags: str, gates: Sequence[str] = ()) -> None:
        client = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        client += ["--kube-api-qps=200", "--kube-api-burst=400", *gates]
        self.start("kube-scheduler", *client)
        manager = self.start(
            "kube-controller-manager",
            *client,
            f"--service-account-private-key-file={self.state / 'signing.pem'}",
            f"--root-ca-file={self.ca_file}",
            f"--flex-volume-plugin-dir={self.state / 'flex'}",
            *manager_flags,
        )
        manager.wait_until(lambda: api.get("ServiceAccount", "default"))


class ControlPlane:
    """A cluster with no kubelets. Pods are scheduled to fake nodes, and never run."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.kubeconfig = api.kubeconfig
        self.audit_log = api.kubeconfig.with_name("audit.jsonl")

    def add_node(
        self,
        name: str,
        vendor: str | None = "CUDA",
        gpus: int = 8,
        labels: Mapping[str, str] | None = None,
        spec: Object | None = None,
    ) -> Object:
        resources = {"cpu": "64", "memory": "512Gi", "ephemeral-storage": "1Ti", "pods": "110"}
        own_labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
        if vendor:
            resources[gpu_nodes.RESOURCES[vendor]] = str(gpus)
            own_labels |= gpu_nodes.LABELS[vendor]
        ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
        node = {
            "metadata": {"name": name, "labels": {**own_labels, **(labels or {})}},
            "spec": spec or {},
            "status": {"capacity": resources, "allocatable": resources, "conditions": [ready]},
        }
        return self.api.send("POST", "/api/v1/nodes", node)

    def add_dra_node(
        self, name: str, devices: Sequence[dra_devices.Device], labels: Mapping[str, str] | None = None
    ) -> Object:
        """A node with no device plugin."""
        node = self.add_node(name, None, labels={**dra_devices.node_labels(devices), **(labels or {})})
        self.publish(node, devices)
        return node

    def publish(self, node: Object, devices: Sequence[dra_devices.Device], generation: int = 1) -> None:
        """What the node's DRA drivers and their charts would."""
        slices = dra_devices.resource_slices(node, devices, generation)
        for each in [*dra_devices.device_classes(devices), *slices]:
            self.api.apply(each)

    def reset(self) -> None:
        """Remove the nodes, and the pods that no kubelet will confirm as gone."""
        for node in self.api.list("Node"):
            self.api.delete("Node", node["metadata"]["name"])
        for pod in self.api.within("").list("Pod"):
            self.api.within(pod["metadata"]["namespace"]).delete("Pod", pod["metadata"]["name"], grace=0)
        if dra_devices.SERVED:
            self.api.delete_all("ResourceSlice")
            self.api.delete_all("DeviceClass")


@contextlib.contextmanager
def control_plane(
    *, controllers: bool = True, audited: str = "", dra_gates: bool = False
) -> Iterator[ControlPlane]:
    """A control plane on loopback. It needs neither root nor Docker.

    Without `controllers`, it is only etcd and the API server. The requests of the user `audited` are logged.
    `dra_gates` turns on device taints and health, extended resources and partitionable devices.
    """
    gates = [_DRA_GATES] if dra_gates else []
    # A scheduler with the gates does not start without this API, and an audit must see every right used.
    taint_rules = [*(gates or [_TAINTS_GATE]), "--runtime-config=resource.k8s.io/v1alpha3=true"]
    tools.fetch(*PROGRAMS)
    with lock.exclusive() as state, contextlib.ExitStack() as stack:
        components = Components(state, stack, "127.0.0.1", free_port())
        api = Api(components.kubeconfig)
        plane = ControlPlane(api)
        components.start_server(
            api,
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=TaintNodesByCondition",
            *(_audit_flags(audited, plane.audit_log) if audited else ()),
            *(taint_rules if gates or (audited and dra_devices.SERVED) else ()),
        )
        if controllers:
            # With no kubelets to report in, every node would soon be marked unreachable.
            components.start_controllers(api, "--controllers=*,-nodelifecycle", gates=gates)
        yield plane


def _audit_flags(user: str, log: Path) -> list[str]:
    rule = {"level": "Metadata", "users": [user], "omitStages": ["ResponseStarted", "ResponseComplete"]}
    policy = log.with_name("audit-policy.json")
    policy.write_text(json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}))
    log.touch()
    return [f"--audit-policy-file={policy}", f"--audit-log-path={log}"]
