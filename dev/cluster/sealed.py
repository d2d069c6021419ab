"""A cluster made of plain programs in namespaces: no Docker, no registry and no route out. Needs root."""

import contextlib
import functools
import json
import socket
from pathlib import Path

from dev.cluster import control_plane
from dev.cluster.api import Api, Object
from dev.host.namespaces import Sandbox
from dev.host.processes import Process, in_background, together
from dev.host.relay import Relay
from dev.toolchain import debian, images, tools

_GATEWAY = "10.77.0.1"
_API_PORT = 6443
_NODE_PACKAGES = ("containerd", "crun", "containernetworking-plugins", "iproute2", "iptables", "conntrack")

# What systemd does for a real node's services.
_RESTARTING = ("sh", "-c", 'while :; do "$@"; echo "ended with $?; starting again"; sleep 1; done', "sh")

# The kubelet writes these, for the whole machine, unless it finds them already set. It is shown copies.
_KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


class Sealed:
    """The control plane lives in one sandbox and each node in another, joined by a bridge."""

    @staticmethod
    def prepare() -> None:
        together(
            lambda: tools.fetch(*control_plane.PROGRAMS, "kubelet", "coredns", "catatonit"),
            lambda: debian.unpacked(*_NODE_PACKAGES),
        )

    def __init__(self, state: Path, stack: contextlib.ExitStack, nodes: list[str]) -> None:
        self.gateway = _GATEWAY
        self._hub = Sandbox(_node_variables(state / "bin"))
        stack.callback(self._hub.close)
        (state / "disks").mkdir()
        self._hub.shell(f"""
            mount -t tmpfs disks {state}/disks
            ip link set lo up
            ip link add hub type bridge
            ip address add {_GATEWAY}/24 dev hub
            ip link set hub up
            echo 1 >/proc/sys/net/ipv4/ip_forward
        """)
        relay = Relay("127.0.0.1", (_GATEWAY, _API_PORT), calling=self._hub.socket)
        stack.callback(relay.close)
        components = control_plane.Components(state, stack, _GATEWAY, _API_PORT, self._hub.enter)
        self.api = Api(components.write_kubeconfig("admin", f"https://{relay.address}"))
        self._machines = {
            name: _Machine(name, number, self._hub, components) for number, name in enumerate(nodes, 1)
        }
        for machine in self._machines.values():
            stack.callback(machine.power_off)
            machine.boot()
        loading = in_background(lambda: self.load(images.archive(images.BARE)))
        self._server = components.start_server(self.api)
        flags = [f"--{name}={value}" for name, value in control_plane.NODE_MONITOR_FLAGS.items()]
        components.start_controllers(self.api, *flags)
        loading.result()
        (state / "Corefile").write_text(
            f".:53 {{\n bind {_GATEWAY}\n kubernetes cluster.local {{\n"
            f"  kubeconfig {components.kubeconfig}\n  ttl 1\n }}\n}}\n"
        )
        components.start("coredns", f"-conf={state / 'Corefile'}")
        for machine in self._machines.values():
            machine.join()

    def socket(self) -> socket.socket:
        return self._hub.socket()

    def load(self, archive: Path) -> None:
        command = ["ctr", "--namespace=k8s.io", "images", "import", str(archive)]
        together(*(functools.partial(self.run, node, *command) for node in self._machines))

    def run(self, node: str, *command: str) -> str:
        sandbox = self._machines[node].sandbox
        assert sandbox, f"{node} is off"
        return sandbox.run(*command)

    def switch(self, node: str, on: bool) -> None:
        machine = self._machines[node]
        if on:
            machine.boot()
            machine.join()
        else:
            machine.power_off()

    def restart_api_server(self) -> None:
        self._server.kill()
        self._server.start()


def _node_variables(links: Path) -> dict[str, str]:
    unpacked = debian.unpacked(*_NODE_PACKAGES)
    # Installing the package would have made these links.
    links.mkdir()
    for name in ("iptables", "iptables-save", "iptables-restore"):
        (links / name).symlink_to(unpacked / "usr/sbin/xtables-nft-multi")
    variables = debian.variables(unpacked)
    return variables | {"PATH": f"{links}:{variables['PATH']}"}


class _Machine:
    """One node. Its disk outlasts a power cut; its processes, mounts and network do not."""

    def __init__(self, name: str, number: int, hub: Sandbox, components: control_plane.Components) -> None:
        self.sandbox: Sandbox | None = None
        self._name = name
        self._hub = hub
        self._components = components
        self._address = f"10.77.0.{10 + number}"
        self._pod_range = f"10.78.{number}.0/24"
        self._etc = components.state / name
        self._disk = components.state / "disks" / name
        self._running = contextlib.ExitStack()
        self._write_settings()
        hub.run("ip", "route", "add", self._pod_range, "via", self._address)

    def boot(self) -> None:
        self.sandbox = Sandbox(self._hub.env, parent=self._hub)
        self._running.callback(self._hub.shell, f"ip link delete {self._name} 2>/dev/null || true")
        self._running.callback(self.sandbox.close)
        self._hub.shell(f"""
            ip link add {self._name} master hub type veth peer name eth0 netns /proc/{self.sandbox.pid}/ns/net
            ip link set {self._name} up
            ip neighbour flush to {self._address}
        """)
        self.sandbox.shell(self._boot_script())
        containerd = self._start("containerd", f"--config={self._etc}/containerd.toml")
        containerd.wait_until(lambda: "successfully booted" in containerd.log())

    def join(self) -> None:
        kubeconfig = f"--kubeconfig={self._components.kubeconfig}"
        kubelet = [f"--config={self._etc}/kubelet.json", f"--node-ip={self._address}"]
        self._start(tools.program("kubelet"), kubeconfig, *kubelet)
        self._start(
            tools.program("kube-proxy"),
            kubeconfig,
            # Zero leaves each of these machine-wide settings alone.
            "--oom-score-adj=0",
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
        )

    def power_off(self) -> None:
        self._running.close()
        self.sandbox = None

    def _start(self, program: str | Path, *flags: str) -> Process:
        assert self.sandbox
        log = self._etc / f"{Path(program).name}.log"
        log.unlink(missing_ok=True)
        process = Process([*self.sandbox.enter, *_RESTARTING, program, *flags], log, self.sandbox.env)
        return self._running.enter_context(process)

    def _boot_script(self) -> str:
        masks = "\n".join(
            f"copy=$(mktemp -p /run); echo {value} >$copy; mount --bind $copy /proc/sys/{name}"
            for name, value in _KERNEL_SETTINGS.items()
            if Path("/proc/sys", name).exists()
        )
        return f"""
            mount -t proc proc /proc
            mount -t tmpfs run /run
            echo {self._name} >/proc/sys/kernel/hostname
            {masks}
            # Containers stay in our control group. crun refuses a mix of both versions.
            if mountpoint -q /sys/fs/cgroup/unified; then umount /sys/fs/cgroup/unified; fi
            for group in $(findmnt -rno TARGET -t cgroup,cgroup2); do mount -o remount,bind,ro $group; done
            mkdir -p {self._disk}/lib {self._disk}/log
            mount --bind {self._disk}/lib /var/lib
            mount --bind {self._disk}/log /var/log
            mount --make-rshared /
            ip link set lo up
            ip address add {self._address}/24 dev eth0
            ip link set eth0 up
            ip route add default via {_GATEWAY}
            echo 1 >/proc/sys/net/ipv4/ip_forward
        """

    def _write_settings(self) -> None:
        unpacked = debian.unpacked(*_NODE_PACKAGES)
        (self._etc / "cni").mkdir(parents=True)
        addresses = {"type": "host-local", "subnet": self._pod_range, "routes": [{"dst": "0.0.0.0/0"}]}
        network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
        (self._etc / "cni/pods.conflist").write_text(json.dumps(network))
        (self._etc / "kubelet.json").write_text(json.dumps(self._kubelet_settings()))
        runtime = self._etc / "crun"
        runtime.write_text('#!/bin/sh\nexec crun --cgroup-manager=disabled "$@"\n')
        runtime.chmod(0o755)
        (self._etc / "containerd.toml").write_text(f"""
            version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{images.BARE}"
            disable_apparmor = true
            disable_cgroup = true
            restrict_oom_score_adj = true
            cni.bin_dir = "{unpacked}/usr/lib/cni"
            cni.conf_dir = "{self._etc}/cni"
            containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
            containerd.runtimes.runc.options.BinaryName = "{runtime}"
        """)

    def _kubelet_settings(self) -> Object:
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "authentication": {
                "x509": {"clientCAFile": str(self._components.ca_file)},
                "webhook": {"enabled": False},
            },
            "authorization": {"mode": "AlwaysAllow"},
            "clusterDNS": [_GATEWAY],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
            **control_plane.KUBELET_HEARTBEAT,
            # The machine is not the kubelet's to manage.
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "evictionHard": {"memory.available": "1Mi"},
            "failSwapOn": False,
            "imageGCHighThresholdPercent": 100,
            "oomScoreAdj": 0,
            # With no control groups, the code that resizes a pod panics. From 1.35 it cannot be turned off.
            "featureGates": {"InPlacePodVerticalScaling": False} if tools.KUBE_VERSION < "1.35" else {},
        }
