"""Runs the scenarios of tests/pod/programs, and judges each as the operator would."""

import ast
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from dev import REPO
from dev.host.processes import run
from dev.local.pod import LocalPod
from trainwarden.decisions.stall.deadlock import find_deadlock
from trainwarden.decisions.stall.explanation import explain
from trainwarden.decisions.stall.ranks import WorkerWait, frozen_for
from trainwarden.protocol.state import WorkerState
from trainwarden.protocol.waits import DEADLOCK_SECONDS

PROGRAMS = REPO / "tests/pod/programs"
FROZEN_SECONDS = 13  # stands for stall.frozenTimeout, and leaves a deadlock the time to be proven first
PAUSE_SECONDS = 22

_BUILDING = threading.Lock()
_TIMEOUT = 3600
_PATIENCE = 90  # from the start of a hang or a pause
_START_PATIENCE = 400


@dataclass(frozen=True)
class Scenario:
    module: str
    name: str
    verdict: str = ""  # none for a pause
    pattern: str = ""


@dataclass(frozen=True)
class Outcome:
    scenario: Scenario
    verdict: str  # or `Finished`, `Crashed` or `Unnoticed`
    seconds: float  # from the start of the hang or pause
    description: str

    @property
    def is_right(self) -> bool:
        expected = self.scenario
        return self.verdict == (expected.verdict or "Finished") and bool(
            re.search(expected.pattern, self.description)
        )

    def __str__(self) -> str:
        return f"{self.scenario.name}: {self.verdict} after {self.seconds:.0f} s. {self.description}"


def _scenarios(module: str) -> list[Scenario]:
    """Without importing them, which needs PyTorch."""
    found = []
    for node in ast.parse((PROGRAMS / f"{module}.py").read_text()).body:
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            expected = (ast.get_docstring(node) or "").split(": ", 1) if module == "hangs" else []
            found.append(Scenario(module, node.name, *expected))
    return found


HANGS, PAUSES = _scenarios("hangs"), _scenarios("pauses")


def build_library(folder: Path) -> Path:
    with _BUILDING:
        if not (folder / "spin.so").exists():
            run(["cc", "-shared", "-fPIC", "-pthread", "-o", folder / "spin.so", PROGRAMS / "spin.c"])
    return folder / "spin.so"


class _SlowService(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        time.sleep(PAUSE_SECONDS)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def _slow_service() -> Iterator[int]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _SlowService) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@dataclass(frozen=True)
class Lab:
    payload: Path
    folder: Path
    python: Path
    backend: str = "imitated"
    ranks: int = 2
    env: Mapping[str, str] = field(default_factory=dict)

    def variables(self) -> dict[str, str]:
        return {
            **self.env,
            "LAB_BACKEND": self.backend,
            "LAB_RANKS": str(self.ranks),
            "LAB_SECONDS": str(PAUSE_SECONDS),
            "LAB_LIBRARY": str(build_library(self.payload)),
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # the usual check starts CUDA, which a fork cannot use
        }

    def run(self, scenarios: Sequence[Scenario], at_once: int) -> list[Outcome]:
        with _slow_service() as service, ThreadPoolExecutor(at_once) as pool:
            env = self.variables() | {"LAB_SERVICE": str(service)}
            return list(pool.map(lambda scenario: self._try(scenario, env), scenarios))

    def _try(self, scenario: Scenario, env: Mapping[str, str]) -> Outcome:
        with LocalPod(self.payload, self.folder / f"{scenario.module}-{scenario.name}") as pod:
            pod.share_token()
            pod.start_collector()
            command = (self.python, PROGRAMS / "job.py", scenario.module, scenario.name)
            # Not as PID 1, which a machine that is itself a container may not allow.
            pod.start(*command, env=env, is_init=False)
            deadline = time.monotonic() + _START_PATIENCE
            while True:
                mark = re.search(r"began at (\S+)\n", pod.stdout())
                seconds = time.monotonic() - float(mark[1]) if mark else 0
                state = pod.state()
                with (pod.root / "states").open("a") as history:
                    print(f"{seconds:.1f} s: steps={state.steps} {state.waits}", file=history)
                verdict, description = _judge(pod, state)
                if verdict or seconds > _PATIENCE or time.monotonic() > deadline:
                    return Outcome(scenario, verdict or "Unnoticed", seconds, description)
                time.sleep(0.5)


def _judge(pod: LocalPod, state: WorkerState) -> tuple[str, str]:
    if state.exit_code is not None:
        return ("Crashed", pod.stderr()[-1500:]) if state.exit_code else ("Finished", "")
    waiters = [WorkerWait(0, wait) for wait in state.waits]
    deadlock, found = find_deadlock(waiters), explain(waiters)
    description = found.description if found else ""
    if deadlock and min(state.quiet, deadlock.seconds) >= DEADLOCK_SECONDS:
        return "Deadlocked", description
    is_frozen = (
        state.steps and min(state.quiet, frozen_for(waiters, _TIMEOUT - state.quiet)) >= FROZEN_SECONDS
    )
    return "Frozen" if is_frozen else "", description


def report(outcomes: Sequence[Outcome]) -> bool:
    """Prints them, and says whether all are right."""
    hangs = [each for each in outcomes if each.scenario.verdict]
    pauses = [each for each in outcomes if not each.scenario.verdict]
    proofs = [each.seconds for each in hangs if each.verdict == "Deadlocked"]
    restarted = sum(each.verdict in ("Frozen", "Deadlocked") for each in pauses)
    print(f"Hangs caught and rightly named: {sum(each.is_right for each in hangs)} of {len(hangs)}")
    print(f"Harmless pauses restarted: {restarted} of {len(pauses)}")
    print(f"Deadlocks proven: {len(proofs)}, the slowest after {max(proofs, default=0):.1f} s")
    for outcome in outcomes:
        if not outcome.is_right:
            print(f"  WRONG {outcome}")
    return all(outcome.is_right for outcome in outcomes)
