"""The fault lab as local processes: each worker is a real pod's parts, with a network of its own."""

import http.client
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from dev import REPO
from dev.host.namespaces import Sandbox
from dev.host.processes import Process, run
from dev.local import slow_mount
from dev.local.pod import LocalPod, in_new_namespaces
from dev.toolchain import tools
from trainwarden.decisions.job.snapshot import Worker
from trainwarden.protocol import layout
from trainwarden.protocol.state import WorkerState

_SCRIPT = REPO / "examples/fault-lab/train.py"
_SPIN = "import signal, sys; signal.alarm(int(sys.argv[1]))\nwhile True: pass"


class LabWorker:
    def __init__(self, stack: ExitStack, payload: Path, root: Path, read_seconds: float) -> None:
        self.sandbox = stack.enter_context(closing(Sandbox({})))
        self.enter = ["nsenter", f"--target={self.sandbox.pid}", "--net", "--mount", f"--wd={REPO}"]
        self.data = root / "data"
        self.data.mkdir(parents=True)
        (self.data / slow_mount.FILE).write_bytes(bytes(8192))
        command = [
            *self.enter,
            sys.executable,
            "-m",
            "dev.local.slow_mount",
            str(self.data),
            str(read_seconds),
        ]
        self.mount = Process(command, root / "mount.log")
        self.pod = stack.enter_context(LocalPod(payload, root))
        if read_seconds:  # ended before the pod, whose processes may be stuck in it
            stack.enter_context(self.mount).wait_until(lambda: "mounted" in self.mount.log())
        collector = self.pod.collector
        collector.command = [*self.enter, *collector.command, f"--read-only-volume=/data={self.data}"]
        # OpenMP names a file there after its PID, which is the same in every worker.
        self.shell("ip link set lo up; mount -t tmpfs shm /dev/shm")
        collector.start()
        collector.wait_until(self._answers)

    def shell(self, script: str) -> None:
        run([*self.enter, "sh", "-ec", script])

    def get(self, path: str) -> bytes:
        with closing(http.client.HTTPConnection("127.0.0.1")) as connection:
            connection.sock = self.sandbox.socket()
            connection.sock.settimeout(20)
            connection.sock.connect(("127.0.0.1", self.pod.port))
            connection.request("GET", path)
            return connection.getresponse().read()

    def state(self) -> WorkerState:
        return WorkerState.decode(self.get(layout.STATE_PATH))

    def _answers(self) -> bool:
        try:
            return bool(self.get(layout.STATE_PATH))
        except ConnectionError:
            return False


class LabJob:
    """Workers on one switch. `command` is what each rank's Python gets; it may name `$DATA`, a file."""

    def __init__(
        self,
        payload: Path,
        root: Path,
        command: Sequence[str | Path],
        *,
        workers: int = 2,
        ranks_each: int = 1,
        read_seconds: float = 0,
        cores: Sequence[int] = (),
    ) -> None:
        """With `cores`, worker N runs only on the Nth of them."""
        self._ranks_each, self._cores = ranks_each, cores
        with ExitStack() as stack:
            self.workers = [LabWorker(stack, payload, root / str(n), read_seconds) for n in range(workers)]
            self._connect()
            for index in range(workers):
                self._start(index, command)
            self._stack = stack.pop_all()

    def observe(self) -> list[Worker]:
        """As the operator would. Raises if the script has ended."""
        seen = [Worker(index, state=worker.state()) for index, worker in enumerate(self.workers)]
        for worker, each in zip(self.workers, seen, strict=True):
            if each.state and each.state.exit_code is not None:
                raise RuntimeError(f"the script ended:\n{worker.pod.stderr()[-3000:]}")
        return seen

    def throttle(self, index: int, megabits: float) -> None:
        """Limits what a worker sends."""
        self.workers[index].shell(f"tc qdisc add dev eth0 root tbf rate {megabits}mbit burst 4kb latency 2s")

    def add_neighbour(self, index: int, seconds: int) -> None:
        """A process outside the job, which computes on that worker's core."""
        pinned = ["taskset", "--cpu-list", str(self._cores[index])]
        command = [*pinned, sys.executable, "-c", _SPIN, str(seconds)]
        self._stack.enter_context(Process(command, self.workers[index].pod.root / "neighbour.log"))

    def _connect(self) -> None:
        first = self.workers[0]
        first.shell("ip link add name switch type bridge; ip link set switch up")
        for index, worker in enumerate(self.workers):
            first.shell(
                f"ip link add name port{index} type veth peer name eth0 netns {worker.sandbox.pid}; "
                f"ip link set port{index} master switch up"
            )
            worker.shell(f"ip address add {address_of(index)}/24 dev eth0; ip link set eth0 up")

    def _start(self, index: int, command: Sequence[str | Path]) -> None:
        worker, data = self.workers[index], str(self.workers[index].data / slow_mount.FILE)
        ranks = range(index * self._ranks_each, (index + 1) * self._ranks_each)
        python = [tools.environment("pytorch") / "bin/python", *command]
        script = "".join(f'RANK={rank} "$@" & ' for rank in ranks) + "wait -n"
        pinned = ["taskset", "--cpu-list", str(self._cores[index])] if self._cores else []
        worker.pod.start(
            *("bash", "-c", script, "ranks", *(str(word).replace("$DATA", data) for word in python)),
            env={
                "WORLD_SIZE": str(len(self.workers) * self._ranks_each),
                "LOCAL_RANK": "0",
                "MASTER_ADDR": address_of(0),
                "MASTER_PORT": "29500",
                "GLOO_SOCKET_IFNAME": "eth0",
                "OMP_NUM_THREADS": "1",
                "TMPDIR": os.fspath(worker.pod.root),
            },
            is_init=False,  # the namespace for that has to be made inside the sandbox's
            through=[
                *(*worker.enter, "env", f"--chdir={worker.pod.root}", *pinned),
                *in_new_namespaces("--pid", "--mount-proc", "--kill-child"),
            ],
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


def address_of(index: int) -> str:
    return f"10.99.0.{index + 1}"


def lab_script(*arguments: str) -> list[str | Path]:
    return [_SCRIPT, "--read=$DATA", "--checkpoint=checkpoints/last.pt", "--steps=100000", *arguments]
