"""How often the diagnosis is right: real faults under the real launcher, hook, collector and rules.

Arguments select the causes to test: `python -m bench.measure_diagnosis Network None`.
"""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from bench.figures import verdict
from dev.local.fault_lab import LabJob
from dev.local.pod import build_payload
from trainwarden.api.diagnosis import Cause, Diagnosis
from trainwarden.decisions.diagnosis.diagnose import diagnose
from trainwarden.decisions.job.refresh import REFRESH_SECONDS
from trainwarden.decisions.job.snapshot import Worker
from trainwarden.model.evidence import PodGpus

_DEADLINE = 120
_STALL_TIMEOUT = 45
_START_TIMEOUT = 300
_AT_ONCE = 9
_STEP_SECONDS = 0.1
_MEGABITS_A_STEP = 0.65  # the lab's gradients, with their packets' headers
# How much a fault lengthens a step, and the step at which the script turns the fault on.
_STRENGTHS = ((0.6, 0), (1.5, 100), (4.0, 0))


@dataclass(frozen=True)
class Case:
    truth: Cause
    name: str
    arguments: str = ""
    from_step: int = 0
    worker: int | None = None
    workers: int = 2
    read_seconds: float = 0
    megabits: float = 0
    gpus: Mapping[int, PodGpus] = field(default_factory=dict)


def _cases() -> list[Case]:
    cases = []
    for strength, step in _STRENGTHS:
        name, added = f"+{strength:.0%}", strength * _STEP_SECONDS
        cases += [
            Case(Cause.DATA_LOADING, name, f"--fault=loader --strength={strength}", step),
            Case(Cause.STRAGGLER, name, f"--fault=straggler --strength={strength}", step, worker=1),
            Case(Cause.STORAGE, name, workers=1, read_seconds=added / 2),
            Case(Cause.NETWORK, name, megabits=_MEGABITS_A_STEP / added),
        ]
    return [
        *cases,
        Case(Cause.MODEL_DIVERGED, "NaN at once", "--fault=nan", workers=1),
        Case(Cause.MODEL_DIVERGED, "NaN later", "--fault=nan", 100),
        Case(Cause.MODEL_DIVERGED, "rate 1500", "--fault=explode", 100, workers=1),
        *(
            Case(
                Cause.MODEL_PLATEAU, f"rate {rate}", f"--fault=plateau --plateau-rate={rate}", step, workers=1
            )
            for rate, step in ((0, 0), (1e-12, 100), (1e-10, 0))
        ),
        *(Case(Cause.DEADLOCK, f"step {step}", "--fault=deadlock", step, worker=1) for step in (1, 20, 100)),
        Case(Cause.NONE, "plain"),
        Case(Cause.NONE, "one worker, warm-up", "--warm-up=500", workers=1),
        Case(Cause.NONE, "hidden slow loader", "--fault=loader --loader-workers=2"),
        Case(Cause.NONE, "uneven steps", "--unevenness=0.5"),
        Case(Cause.NONE, "a 30 s checkpoint", "--pause=30"),
        Case(Cause.NONE, "20 ms steps", "--step-seconds=0.02"),
    ]


# These are diagnosed on the plain run, with fake GPU readings.
_FAKE_GPU_CASES = [
    *(
        Case(
            Cause.GPU_THROTTLED, f"{count} of 8", worker=1, gpus={1: PodGpus(throttled=count, temperature=91)}
        )
        for count in (1, 4, 8)
    ),
    *(
        Case(Cause.GPU_FAULT, fault, worker=1, gpus={1: PodGpus(fault=fault)})
        for fault in ("XID 48", "XID 79", "uncorrectable ECC error")
    ),
]


@dataclass
class Trial:
    case: Case
    job: LabJob
    onset: float | None = None
    diagnosed_at: float = 0
    diagnosis: Diagnosis | None = None
    changes: list[Diagnosis] = field(default_factory=list)

    def advance(self, workers: Sequence[Worker], now: float) -> None:
        states = [worker.state for worker in workers if worker.state]
        steps = min(state.steps for state in states)
        if self.onset is None and steps >= max(1, self.case.from_step):
            self.onset = now
        if not steps or self.is_over(now) or now - self.diagnosed_at < REFRESH_SECONDS:
            return
        stalled = all(state.quiet >= _STALL_TIMEOUT for state in states)
        latest = diagnose(workers, self.case.gpus, stalled=stalled, previous=self.diagnosis, now=now)
        if not self.diagnosis or latest.cause != self.diagnosis.cause:
            self.changes.append(latest)
        self.diagnosed_at, self.diagnosis = now, latest

    def is_over(self, now: float) -> bool:
        return self.onset is not None and now > self.onset + _DEADLINE

    @property
    def answer(self) -> Diagnosis:
        """The first wrong cause if there was one, or else the diagnosis at the deadline."""
        harmless = (self.case.truth, Cause.NONE, Cause.UNKNOWN)
        return next((each for each in self.changes if each.cause not in harmless), self.changes[-1])

    @property
    def is_right(self) -> bool:
        return (self.answer.cause, self.answer.worker) == (self.case.truth, self.case.worker)

    @property
    def delay(self) -> float:
        return (self.answer.since or 0) - (self.onset or 0)


def _run(cases: Sequence[Case], payload: Path, folder: Path) -> list[Trial]:
    with ExitStack() as stack:
        trials = []
        for number, case in enumerate(cases):
            job = LabJob(
                payload,
                folder / str(number),
                [*case.arguments.split(), f"--from-step={case.from_step}"],
                workers=case.workers,
                read_seconds=case.read_seconds,
                megabits=case.megabits,
            )
            stack.enter_context(job)
            trials += [
                Trial(each, job) for each in (case, *(_FAKE_GPU_CASES if case.name == "plain" else ()))
            ]
        began = time.time()
        while not all(trial.is_over(time.time()) for trial in trials):
            if time.time() > began + _START_TIMEOUT + _DEADLINE:
                sys.exit(f"these never began: {[trial.case for trial in trials if not trial.onset]}")
            seen = {job: job.observe() for job in {trial.job for trial in trials}}
            for trial in trials:
                trial.advance(seen[trial.job], time.time())
            time.sleep(1)
    for trial in trials:
        case, answer = trial.case, trial.answer
        verdict = "right" if trial.is_right else "WRONG"
        print(
            f"{verdict} {case.truth} ({case.name}): {answer.cause} at {trial.delay:.0f} s. {answer.message}"
        )
    sys.stdout.flush()
    return trials


def _report(trials: Sequence[Trial]) -> None:
    counts = Counter((trial.case.truth, trial.answer.cause) for trial in trials)
    print("\nRows are what was injected, and columns the diagnosis.")
    print(" " * 13, *Cause)
    for truth in (cause for cause in Cause if any(key[0] is cause for key in counts)):
        print(f"{truth:13}", *(f"{counts[truth, cause] or '.':^{len(cause)}}" for cause in Cause))
    real = [trial for trial in trials if not trial.case.gpus]
    healthy = [trial for trial in real if trial.case.truth is Cause.NONE]
    right = sum(trial.is_right for trial in real)
    blamed = sum(trial.answer.cause not in (Cause.NONE, Cause.UNKNOWN) for trial in healthy)
    print(
        f"Right, with the worker, within {_DEADLINE} s and without the fake GPU readings: {right} of "
        f"{len(real)}; always saying None: {len(healthy)} (target: 90%) " + verdict(right >= 0.9 * len(real))
    )
    print(f"Healthy runs blamed: {blamed} of {len(healthy)} (target: none) {verdict(not blamed)}")
    if delays := [trial.delay for trial in real if trial.is_right and trial not in healthy]:
        print(f"From the fault to its diagnosis: {min(delays):.0f} to {max(delays):.0f} s")


def main() -> None:
    cases = [case for case in _cases() if case.truth in (sys.argv[1:] or list(Cause))]
    if not cases:
        sys.exit(f"pick from {', '.join(sorted({case.truth for case in _cases()}))}")
    batches = -(-len(cases) // _AT_ONCE)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        payload = build_payload(folder / "payload")
        _report([t for n in range(batches) for t in _run(cases[n::batches], payload, folder / f"wave-{n}")])


if __name__ == "__main__":
    main()
