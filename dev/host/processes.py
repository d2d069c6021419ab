"""Child processes that cannot outlive this one, however it ends."""

import contextlib
import fcntl
import os
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, Self, TypeVar

from dev import SetupError
from dev.host.waiting import wait_for

T = TypeVar("T")
Command = Sequence[str | Path]

# A prefix for root's commands that mount or fork: when one is killed, its mounts and children go with it.
CONTAINED = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")

# The kernel sends the death signal when the forking thread ends, so one long-lived thread forks them all.
_FORKER = ThreadPoolExecutor(1, "forker")

# Below the ports that the kernel hands out by itself, and below torchrun's and the node ports.
_PORTS = range(20_000, 29_000)
_PORT_COUNTER = Path(tempfile.gettempdir(), f"trainwarden-{os.getuid()}-ports")


def require(program: str, package: str) -> str:
    """The path of a program that the machine itself must have."""
    path = shutil.which(program)
    if path is None:
        raise SetupError(f"{program} is missing: install {package}")
    return path


def spawn(command: Command, **options: Any) -> "subprocess.Popen[str]":
    """Start a command in its own session, out of reach of Ctrl-C, so that clean-up keeps its order."""
    tied = [require("setpriv", "util-linux"), "--pdeathsig", "KILL", *map(str, command)]
    options.setdefault("stdin", subprocess.DEVNULL)
    return _FORKER.submit(
        lambda: subprocess.Popen(tied, start_new_session=True, text=True, **options)
    ).result()


def run(
    command: Command, *, env: Mapping[str, str] | None = None, cwd: Path | None = None, timeout: float = 120
) -> str:
    """Run a command to its end and return its output. `env` adds to the environment."""
    pipe = subprocess.PIPE
    with spawn(command, env={**os.environ, **(env or {})}, cwd=cwd, stdout=pipe, stderr=pipe) as child:
        try:
            output, errors = child.communicate(timeout=timeout)
        except BaseException:
            _signal_group(child, signal.SIGKILL)
            raise
    if child.returncode:
        tail = output[-2000:] + errors[-4000:]
        raise SetupError(f"`{shlex.join(map(str, command))}` ended with {child.returncode}:\n{tail}")
    return output


def in_background(job: Callable[[], object]) -> Future[None]:
    """Start a job in a thread that, unlike an executor's, does not hold up the exit after Ctrl-C."""
    outcome: Future[None] = Future()

    def work() -> None:
        try:
            job()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome


def together(*jobs: Callable[[], object]) -> None:
    for outcome in as_completed([in_background(job) for job in jobs]):
        outcome.result()


def in_parallel(action: Callable[[T], object], items: Iterable[T], at_once: int = 8) -> None:
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(action, items))


def free_port() -> int:
    """A port that no other caller on this machine gets, however late its server starts or restarts."""
    descriptor = os.open(_PORT_COUNTER, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    with open(descriptor, "rb+") as counter:
        fcntl.flock(counter, fcntl.LOCK_EX)
        last = int.from_bytes(counter.read())
        for number in range(last + 1, last + len(_PORTS)):
            port = _PORTS[number % len(_PORTS)]
            if _can_bind(port):
                counter.seek(0)
                counter.write(number.to_bytes(8))
                return port
    raise SetupError(f"every port from {_PORTS[0]} to {_PORTS[-1]} is in use")


def _can_bind(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def _signal_group(child: "subprocess.Popen[str]", number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, number)


class Process:
    """A server with a log file, which can be stopped and started again."""

    def __init__(self, command: Command, log_path: Path, env: Mapping[str, str] | None = None) -> None:
        self.command = command
        self.log_path = log_path
        self.env = env or {}
        self._child: subprocess.Popen[str] | None = None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def pid(self) -> int:
        assert self._child, "not started"
        return self._child.pid

    def start(self) -> None:
        assert not self.running, "already running"
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("a") as log:
            self._child = spawn(self.command, env={**os.environ, **self.env}, stdout=log, stderr=log)

    def wait_until(self, ready: Callable[[], object], timeout: float = 120) -> None:
        """Wait for `ready`, and give up at once if the process ends."""
        with contextlib.suppress(TimeoutError):
            wait_for(lambda: not self.running or ready(), timeout=timeout)
            if self.running:
                return
        raise SetupError(f"{self.log_path.stem} did not become ready. Its log ends:\n{self.log()[-3000:]}")

    def stop(self) -> None:
        """SIGTERM, then SIGKILL if that is not enough."""
        if self._child and self.running:
            self._child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(30)
        self.kill()

    def kill(self) -> None:
        if self._child and self.running:
            _signal_group(self._child, signal.SIGKILL)
            self._child.wait()

    def log(self) -> str:
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
