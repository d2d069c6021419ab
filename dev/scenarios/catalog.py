"""The faults that must be caught and the pauses that must be left alone, for tests and benchmarks alike."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dev.cluster.api import Object

FROZEN_SECONDS = 8
TIMEOUT_SECONDS = 15
PAUSE_SECONDS = 22  # longer than either

# Each scenario leaves only one rule in reach, so that its outcome says which rule decided.
ONLY_FROZEN = {"frozenTimeout": f"{FROZEN_SECONDS}s", "timeout": "20m"}
BOTH_RULES = {"frozenTimeout": f"{FROZEN_SECONDS}s", "timeout": f"{TIMEOUT_SECONDS}s"}

_FROZEN, _TIMED_OUT = r"^Frozen for ", rf"^No progress for {TIMEOUT_SECONDS}s \(stall.timeout\)"
_SILENT_PROGRAM = (
    '[ "$TRAINWARDEN_ATTEMPT" = 1 ] || exit 0; for i in 1 2 3; do echo step $i; done; sleep 3600'
)


@dataclass(frozen=True)
class Scenario:
    name: str
    command: list[str]
    workers: int = 1
    stall: Mapping[str, str] = field(default_factory=lambda: ONLY_FROZEN)
    spec: Object = field(default_factory=dict)
    # Of a fault: a pattern for its message in the history, and the worker that this blames.
    message: str | None = None
    suspect: int | None = None
    is_partitioned: bool = False


def _fault(
    name: str, message: str, suspect: int | None, workers: int = 1, stall: Mapping[str, str] = ONLY_FROZEN
) -> Scenario:
    command = ["python", "/programs/faults.py", name.replace("-", "_")]
    return Scenario(
        name, command, workers, stall, message=message, suspect=suspect, is_partitioned=name == "partition"
    )


def _pause(name: str, stall: Mapping[str, str], workers: int = 1, spec: Object | None = None) -> Scenario:
    command = ["python", "/programs/pauses.py", name.replace("-", "_"), str(PAUSE_SECONDS)]
    return Scenario(name, command, workers, stall, spec or {})


def _at(function: str) -> str:
    return rf"at /programs/faults.py:\d+ in {function}"


_IN_BACKWARD = (
    r"waiting for [\w ]+ in all_reduce #\d+ of process group gloo:0 at /programs/loops.py:\d+ in backward"
)
_SKIPPED = (
    r"^Deadlocked: the ranks wait for each other.*rank 0 is waiting for rank 1 in all_reduce #1 of process "
    rf"group gloo:1 {{}}.*rank 1 is {_IN_BACKWARD}"
)

FAULTS = [
    _fault(
        "sleeping-rank", rf"{_FROZEN}.*rank 1 is .*{_at('sleeping_rank')}; rank 0 is {_IN_BACKWARD}", 1, 2
    ),
    # Of two ranks in different collectives, nothing says which is in the wrong one.
    _fault("skipped-collective", _SKIPPED.format(_at("skipped_collective")), None, 2, stall={}),
    _fault("spinning-ranks", _SKIPPED.format(_at("spinning_ranks")), None, 2, stall={}),
    _fault("held-gil", rf"{_FROZEN}.*rank 1 is holding the GIL {_at('held_gil')}", 1, 2),
    _fault("stopped-process", rf"{_FROZEN}.*rank 1 is stopped by a signal.*; rank 0 is {_IN_BACKWARD}", 1, 2),
    _fault("stuck-loader", rf"{_FROZEN}.*waiting for data .* DataLoader worker is .*{_at('__getitem__')}", 0),
    _fault("endless-read", rf"{_FROZEN}.*{_at('endless_read')}", 0),
    _fault("partition", rf"{_FROZEN}.*No worker stands out: rank 0 .*{_IN_BACKWARD}", None, 2),
    _fault("deadlock", rf"{_FROZEN}.*{_at('take')}", 0),
    _fault("own-timeout", rf"^After .* own timeout .*rank 1 is .* child process {_at('own_timeout')}", 1, 2),
    _fault("busy-loop", rf"{_TIMED_OUT}.*{_at('busy_loop')}", 0, stall=BOTH_RULES),
    _fault(
        "endless-rendezvous",
        rf"^No first step.*stall.startupTimeout.*rank 1 is sleeping {_at('endless_rendezvous')}",
        None,  # rank 0 is among the suspects for as long as it is still importing PyTorch
        2,
        stall={**BOTH_RULES, "startupTimeout": "45s"},
    ),
    Scenario(
        "silent-program",
        ["sh", "-c", _SILENT_PROGRAM],
        stall={**BOTH_RULES, "logPattern": r"step (?P<step>\d+)"},
        message=_TIMED_OUT,
    ),
]

PAUSES = [
    _pause("first-download", BOTH_RULES),
    _pause("recompile", ONLY_FROZEN),
    _pause("evaluation-with-loader", BOTH_RULES),
    _pause("evaluation-without-loader", ONLY_FROZEN),
    _pause("rank-zero-computes", ONLY_FROZEN, workers=2),
    _pause("rank-zero-saves", BOTH_RULES, workers=2, spec={"checkpoints": {"size": "1Gi"}}),
    _pause("final-transfer", ONLY_FROZEN),
    _pause("slow-steps", ONLY_FROZEN),
    _pause("gradient-accumulation", ONLY_FROZEN),
    _pause("declared-pause", BOTH_RULES),
    _pause("dead-collector", BOTH_RULES, spec={"template": {"spec": {"shareProcessNamespace": True}}}),
    _pause("wrong-clock", BOTH_RULES),
]
