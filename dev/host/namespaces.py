"""Linux namespaces that end with this process, and ways to reach into them."""

import contextlib
import ctypes
import os
import socket
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dev import SetupError
from dev.host.processes import Command, require, run, spawn
from dev.toolchain import tools

_KINDS = ["--net", "--mount", "--uts", "--pid"]
_CLONE_NEWNET = 0x40000000


class Sandbox:
    """A network, mount table, host name and process tree of its own.

    Its first process only waits on a pipe from this one. When that closes, the kernel kills everything
    inside and drops the mounts and links, so nothing is left to clean up.
    """

    def __init__(self, env: Mapping[str, str], parent: "Sandbox | None" = None) -> None:
        self.env = env
        # The inherited /proc is the machine's, so this is the number that we know the process by.
        hold = "read pid rest </proc/self/stat; echo $pid; exec cat"
        inherit = ["nsenter", f"--target={parent.pid}", "--mount"] if parent else []
        unshare = [require("unshare", "util-linux"), *_KINDS, "--fork", "--kill-child"]
        pipe = subprocess.PIPE
        self._holder = spawn(
            [*inherit, *unshare, tools.program("catatonit"), "--", "sh", "-c", hold],
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.STDOUT,
        )
        assert self._holder.stdout
        answer = self._holder.stdout.readline().strip()
        if not answer.isdigit():
            raise SetupError(f"this machine does not let root create namespaces: {answer}")
        self.pid: int = int(answer)
        self.enter: Command = ["nsenter", f"--target={self.pid}", *_KINDS]
        self._network = ThreadPoolExecutor(1, "sandbox", self._join_network)

    def run(self, *command: str | Path) -> str:
        return run([*self.enter, *command], env=self.env)

    def shell(self, script: str) -> str:
        return self.run("sh", "-ec", script)

    def socket(self) -> socket.socket:
        """A TCP socket in the sandbox's network."""
        return self._network.submit(socket.socket).result()

    def close(self) -> None:
        self._network.shutdown()
        with contextlib.suppress(ValueError):  # closed before
            self._holder.communicate(timeout=60)

    def _join_network(self) -> None:
        # This moves the calling thread alone.
        with open(f"/proc/{self.pid}/ns/net") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                raise OSError(os.strerror(ctypes.get_errno()))
