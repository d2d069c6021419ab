"""A training pod's parts as plain processes on this machine: the real launcher, hook and collector.

Standard library only, like all that `make test-gpu` uses.
"""

import contextlib
import http.client
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from dev import REPO
from dev.host.processes import Command as Arguments
from dev.host.processes import Process, free_port, require, run, spawn
from dev.host.waiting import wait_for
from trainwarden.protocol import delivery, layout, saving
from trainwarden.protocol.commands import Command
from trainwarden.protocol.shared_files import LauncherReport, ProcessStats
from trainwarden.protocol.state import WorkerState

INJECT = REPO / "operator/trainwarden/inject"
POD_UID = "0b1c2d3e-local"

AS_SHIPPED = ("-static", "-Os")
SANITIZED = ("-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
_PRELOAD = (
    "-shared",
    "-fPIC",
    "-nostdlib",
    "-fno-builtin",
    "-fno-stack-protector",
    "-U_FORTIFY_SOURCE",
    "-Os",
)
_WARNINGS = ("-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror")


def build_payload(folder: Path, flags: Sequence[str] = AS_SHIPPED) -> Path:
    """What the image keeps in /opt/trainwarden."""
    shutil.copytree(INJECT / "hook", folder / "hook")
    sources = sorted((INJECT / "launcher").glob("*.c"))
    run([require("cc", "gcc"), *_WARNINGS, *flags, "-o", folder / "launcher", *sources])
    run(["cc", *_WARNINGS, *_PRELOAD, "-o", folder / "preload.so", INJECT / "preload/preload.c"])
    return folder


def in_new_namespaces(*kinds: str) -> list[str]:
    as_root = ["--map-root-user"] if os.geteuid() else []
    return [require("unshare", "util-linux"), *as_root, *kinds]


class Reply(NamedTuple):
    status_code: int
    content: bytes

    @property
    def text(self) -> str:
        return self.content.decode()


class LocalPod:
    def __init__(
        self,
        payload: Path,
        root: Path,
        checkpoints: Path | None = None,
        collector_options: Sequence[str] = (),
    ) -> None:
        self.root = root
        self.progress_file = root / layout.PROGRESS_FILE
        self.checkpoints = checkpoints or root / "checkpoints"
        for folder in (layout.SHARED_DIR, layout.PROGRESS_DIR, layout.COMMAND_DIR, self.checkpoints):
            (root / folder).mkdir(parents=True, exist_ok=True)
        run([payload / "launcher", "--install", root])
        self.port = free_port()
        options = [f"--root={root}", f"--port={self.port}", f"--checkpoints={self.checkpoints}"]
        self._termination_log = root / "termination-log"
        self._termination_log.touch()
        options += [f"--termination-log={self._termination_log}", *collector_options]
        self.collector = Process(
            [sys.executable, "-m", "trainwarden.collector", *options],
            root / "collector.log",
            {layout.POD_UID_VARIABLE: POD_UID},
        )
        self._trainer: subprocess.Popen[str] | None = None
        self._is_init = False
        self._credentials: dict[str, str] = {}

    def share_token(self, token: str = "secret") -> None:
        """As the operator and the kubelet do, the latter through a link."""
        (self.root / "digest").write_text(delivery.digest(token))
        (self.root / layout.TOKEN_DIGEST_FILE).symlink_to(self.root / "digest")
        self._credentials = {delivery.TOKEN_HEADER: token}

    def saving_variables(self, job: str = "job", run: str = "1-0b1c2d3e") -> dict[str, str]:
        """As for a job with `checkpoints`."""
        return {
            layout.CHECKPOINT_DIR_VARIABLE: str(self.checkpoints),
            saving.INDEX_VARIABLE: str(self.checkpoints / saving.INDEX_ROOT / job),
            saving.RUN_VARIABLE: run,
            saving.COMMAND_DIGEST_VARIABLE: "same",
            saving.SAVE_TIMEOUT_VARIABLE: "120",
        }

    def start_collector(self) -> None:
        self.collector.start()
        self.collector.wait_until(self._answers)

    def start(
        self,
        *command: str | Path,
        options: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        is_init: bool = True,
        through: Arguments = (),
    ) -> None:
        """Run the command under the launcher, which is PID 1 of a namespace of its own if `is_init`."""
        self._run([*through, self.root / layout.LAUNCHER, *options, "--", *command], env, is_init)

    def start_entry_point(self, *command: str | Path) -> None:
        """As a trainer that has no `command`."""
        preload, root = self.root / layout.PRELOAD_LIBRARY, self.root
        variables = [f"LD_PRELOAD={preload}", f"{layout.ROOT_VARIABLE}={root}", f"{layout.ENTRY_VARIABLE}=1"]
        self._run(["env", *variables, *command], {}, is_init=True)

    def _run(self, command: Arguments, env: Mapping[str, str] | None, is_init: bool) -> None:
        self._is_init = is_init
        container = in_new_namespaces("--pid", "--mount-proc", "--kill-child") if is_init else []
        variables = {
            "PATH": os.environ["PATH"],
            layout.ATTEMPT_VARIABLE: "1",
            layout.PROGRESS_VARIABLE: str(self.progress_file),
            **(env or {}),
        }
        with (self.root / "stdout").open("a") as stdout, (self.root / "stderr").open("a") as stderr:
            self._trainer = spawn(
                [*container, *command],
                env=variables,
                stdout=stdout,
                stderr=stderr,
                cwd=self.root,
            )

    def tell(self, command: Command | str) -> None:
        staged = self.root / f"{layout.COMMAND_FILE}.new"
        staged.write_text(command if isinstance(command, str) else command.encode())
        staged.rename(self.root / layout.COMMAND_FILE)

    @property
    def launcher_pid(self) -> int:
        assert self._trainer, "not started"
        pid = self._trainer.pid
        return int(wait_for(Path(f"/proc/{pid}/task/{pid}/children").read_text)) if self._is_init else pid

    @property
    def is_running(self) -> bool:
        return self._trainer is not None and self._trainer.poll() is None

    def exit_code(self, timeout: float = 180) -> int:
        assert self._trainer, "not started"
        return self._trainer.wait(timeout)

    def stdout(self) -> str:
        return (self.root / "stdout").read_text(errors="replace")

    def stderr(self) -> str:
        return (self.root / "stderr").read_text(errors="replace")

    def get(self, path: str, headers: Mapping[str, str] | None = None) -> Reply:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=20)) as connection:
            connection.request("GET", path, headers=dict(headers or {}))
            response = connection.getresponse()
            return Reply(response.status, response.read())

    def state(self) -> WorkerState:
        return WorkerState.decode(self.get(layout.STATE_PATH, self._credentials).content)

    def wait(self, until: Callable[[WorkerState], object], timeout: float = 120) -> WorkerState:
        try:
            return wait_for(self.state, until, timeout, "the worker's state")
        except TimeoutError as error:
            error.add_note(self.stderr()[-3000:] + self.collector.log()[-1000:])
            raise

    def final_state(self) -> WorkerState:
        """Stops the collector, as the kubelet does once the trainer has ended."""
        self.collector.stop()
        return WorkerState.decode(self._termination_log.read_bytes())

    def terminate(self) -> None:
        os.kill(self.launcher_pid, signal.SIGTERM)

    def report(self) -> LauncherReport | None:
        path = self.root / layout.LAUNCHER_REPORT
        return LauncherReport.decode(path.read_bytes()) if path.exists() else None

    def stats(self) -> list[ProcessStats]:
        found = []
        for path in (self.root / layout.STATS_DIR).iterdir():
            with contextlib.suppress(FileNotFoundError):
                found.append(ProcessStats.decode(path.read_bytes()))
        return [each for each in found if each]

    def _answers(self) -> bool:
        try:
            return self.get(layout.STATE_PATH).status_code == 200
        except ConnectionError:
            return False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.collector.kill()
        if self._trainer and self.is_running:
            if not self._is_init:  # nothing else would end its descendants
                self.tell(Command(stop=10**8))
                wait_for(self.report, lambda report: not self.is_running or (report and report.stopped))
            self._trainer.kill()
            self._trainer.wait()
