"""Finds a pod's trainer container among the node's processes, by nothing that a pod can set.

The kubelet mounts a file from `ROOT/pods/UID/containers/NAME/` into each container, for its termination
message. No other pod can mount that, and the tracer's own shows on which device and in which folder ROOT is.
"""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from trainwarden.protocol.layout import TRAINER
from trainwarden.tracer.errors import CannotTrace

_MAX_MOUNTINFO = 1024 * 1024
_KUBELET_FILE = re.compile(r"(?P<root>.*)/pods/(?P<uid>[-0-9a-f]+)/containers/(?P<name>[-a-z0-9]+)/[0-9a-f]+")


@dataclass(frozen=True, slots=True)
class Mount:
    device: str
    source: str  # a path on the node, which is never reported
    path: str
    file_system: str


@dataclass(frozen=True, slots=True)
class Container:
    namespace: int  # the inode of its mount namespace
    first_process: int  # its open folder in /proc, which a reused PID does not bring back
    mounts: dict[int, Mount]

    def has_ended(self) -> bool:
        try:
            return os.stat("ns/mnt", dir_fd=self.first_process).st_ino != self.namespace
        except OSError:
            return True

    def holds(self, pid: int) -> bool:
        try:
            return _namespace(pid) == self.namespace
        except OSError:
            return False

    def pids(self) -> list[int]:
        return [pid for pid, namespace in _processes() if namespace == self.namespace]


@contextmanager
def open_trainer(pod_uid: str) -> Iterator[Container]:
    """Its namespace is held open meanwhile, so that no other container can be given the same number."""
    own = {(mount.device, found["root"]) for mount, found in _kubelet_files(_mounts("self"))}
    seen = set()
    for pid, namespace in _processes():
        if namespace in seen:
            continue
        with ExitStack() as held:
            try:
                held.callback(os.close, process := os.open(f"/proc/{pid}", os.O_RDONLY))
                held.callback(os.close, handle := os.open("ns/mnt", os.O_RDONLY, dir_fd=process))
                mounts = _mounts(pid)
                if not os.fstat(handle).st_ino == namespace == _namespace(pid):
                    continue
            except OSError:  # it has ended
                continue
            seen.add(namespace)
            if any(
                (mount.device, found["root"]) in own and (found["uid"], found["name"]) == (pod_uid, TRAINER)
                for mount, found in _kubelet_files(mounts)
            ):
                yield Container(namespace, process, mounts)
                return
    raise CannotTrace(
        "the trainer's processes are not visible on its node. It has ended, or runs in a sandbox such as "
        "gVisor or Kata"
    )


def _processes() -> list[tuple[int, int]]:
    """PID and mount namespace, oldest first: a container's namespace is older than any made inside it."""
    found = []
    for pid in (int(name) for name in os.listdir("/proc") if name.isdecimal()):
        with suppress(OSError):
            started = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19])
            found.append((started, pid, _namespace(pid)))
    return [(pid, namespace) for _, pid, namespace in sorted(found)]


def _namespace(pid: int) -> int:
    return os.stat(f"/proc/{pid}/ns/mnt").st_ino


def _kubelet_files(mounts: dict[int, Mount]) -> list[tuple[Mount, re.Match[str]]]:
    return [(mount, found) for mount in mounts.values() if (found := _KUBELET_FILE.fullmatch(mount.source))]


def _mounts(pid: int | str) -> dict[int, Mount]:
    with open(f"/proc/{pid}/mountinfo", "rb") as file:
        lines = file.read(_MAX_MOUNTINFO).decode(errors="replace").split("\n")[:-1]
    mounts = {}
    for fields in (line.split(" ") for line in lines):
        path = re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), fields[4])
        mounts[int(fields[0])] = Mount(fields[2], fields[3], path, fields[fields.index("-", 6) + 1])
    return mounts
