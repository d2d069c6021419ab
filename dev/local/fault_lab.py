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

SCRIPT = REPO / "examples/fault-lab/train.py"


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
    """One worker, or two with a link between them, which `megabits` throttles."""

    def __init__(
        self,
        payload: Path,
        root: Path,
        arguments: Sequence[str],
        *,
        workers: int = 2,
        read_seconds: float = 0,
        megabits: float = 0,
    ) -> None:
        with ExitStack() as stack:
            self.workers = [LabWorker(stack, payload, root / str(n), read_seconds) for n in range(workers)]
            if workers == 2:
                self._link(megabits)
            for rank, worker in enumerate(self.workers):
                self._start(rank, worker, arguments)
            self._stack = stack.pop_all()

    def observe(self) -> list[Worker]:
        """As the operator would. Raises if the script has ended."""
        seen = [Worker(index, state=worker.state()) for index, worker in enumerate(self.workers)]
        for worker, each in zip(self.workers, seen, strict=True):
            if each.state and each.state.exit_code is not None:
                raise RuntimeError(f"the script ended:\n{worker.pod.stderr()[-3000:]}")
        return seen

    def _link(self, megabits: float) -> None:
        first, second = self.workers
        first.shell(f"ip link add name eth0 type veth peer name eth0 netns {second.sandbox.pid}")
        for number, worker in enumerate(self.workers, start=1):
            worker.shell(f"ip address add 10.99.0.{number}/24 dev eth0; ip link set eth0 up")
            if megabits:
                worker.shell(f"tc qdisc add dev eth0 root tbf rate {megabits}mbit burst 4kb latency 2s")

    def _start(self, rank: int, worker: LabWorker, arguments: Sequence[str]) -> None:
        is_alone = len(self.workers) == 1
        worker.pod.start(
            tools.environment("pytorch") / "bin/python",
            SCRIPT,
            f"--read={worker.data / slow_mount.FILE}",
            f"--checkpoint={worker.pod.checkpoints / 'last.pt'}",
            "--steps=100000",
            *arguments,
            env={
                "RANK": str(rank),
                "WORLD_SIZE": str(len(self.workers)),
                "MASTER_ADDR": "127.0.0.1" if is_alone else "10.99.0.1",
                "MASTER_PORT": "29500",
                "GLOO_SOCKET_IFNAME": "lo" if is_alone else "eth0",
                "OMP_NUM_THREADS": "1",
                "TMPDIR": os.fspath(worker.pod.root),
            },
            is_init=False,  # the namespace for that has to be made inside the sandbox's
            through=[*worker.enter, *in_new_namespaces("--pid", "--mount-proc", "--kill-child")],
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
