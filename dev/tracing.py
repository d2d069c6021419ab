"""The tracer's recorder on local processes, with the chart's capabilities and no others. Needs root."""

import os
import re
import sys
import uuid
from contextlib import suppress
from pathlib import Path

from dev.host.processes import run
from dev.toolchain import ebpf
from trainwarden.model.trace import Recording
from trainwarden.protocol import traces
from trainwarden.protocol.layout import TRAINER

CAPABILITIES = ("BPF", "PERFMON", "SYS_PTRACE")


def is_attached(pid: int) -> bool:
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if re.search("bpf.link", os.readlink(descriptor)):
                return True
    return False


class LocalNode:
    """Gives each command a mount namespace with a file from the kubelet's folder, as a container has."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.pod_uid = str(uuid.uuid4())

    def container(self, name: str = TRAINER, pod_uid: str = "", root: str = "kubelet") -> list[str]:
        """What goes in front of the command."""
        file = self._folder / root / "pods" / (pod_uid or self.pod_uid) / "containers" / name / "0a1b2c3d"
        file.parent.mkdir(parents=True, exist_ok=True)
        for path in (file, target := self._folder / "termination-log"):
            path.touch()
        script = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
        return ["unshare", "--mount", "sh", "-c", script, "sh", str(file), str(target)]

    def as_tracer(self, capabilities: tuple[str, ...] = CAPABILITIES) -> list[str]:
        """What goes in front of Python's arguments."""
        kept = "".join(f",+{name.lower()}" for name in capabilities)
        limited = ["setpriv", f"--bounding-set=-all{kept}", "--no-new-privs"]
        return [*self.container("tracer", str(uuid.uuid4())), *limited, sys.executable]

    def recorder(self, seconds: int, capabilities: tuple[str, ...] = CAPABILITIES) -> list[str]:
        arguments = [str(ebpf.programs()), self.pod_uid, str(seconds)]
        return [*self.as_tracer(capabilities), "-m", "trainwarden.tracer.recorder", *arguments]

    def record(self, seconds: int) -> Recording:
        packed = run(self.recorder(seconds), env=ebpf.variables(), timeout=seconds + traces.GRACE_SECONDS)
        return Recording.model_validate_json(traces.unpack(packed))
