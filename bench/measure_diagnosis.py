"""How often the diagnosis is right: real faults under the real launcher, hook, collector and rules.

It scores the held-out runs. `python -m bench.measure_diagnosis --help` shows how to pick others.
"""

import argparse
import math
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from bench.diagnosis import held_out, tuning
from bench.diagnosis.case import Case
from bench.figures import verdict
from dev.local.fault_lab import LabJob
from dev.local.pod import build_payload
from trainwarden.api.diagnosis import Cause, Diagnosis
from trainwarden.decisions.diagnosis.diagnose import diagnose
from trainwarden.decisions.job.refresh import REFRESH_SECONDS
from trainwarden.decisions.job.snapshot import Worker

_SETS = {"held-out": held_out.held_out, "tuning": tuning.fault_lab, "imitated-gpu": tuning.imitated_gpu}
_DEADLINE = 120
_STALL_TIMEOUT = 45
_START_TIMEOUT = 300
_RANKS_AT_ONCE = 24  # that mostly sleep
_CORES = sorted(os.sched_getaffinity(0))


@dataclass
class Trial:
    case: Case
    job: LabJob
    onset: float | None = None
    ends_at: float = math.inf
    diagnosed_at: float = 0
    diagnosis: Diagnosis | None = None
    changes: list[Diagnosis] = field(default_factory=list)

    def advance(self, workers: Sequence[Worker], now: float) -> None:
        states = [worker.state for worker in workers if worker.state]
        steps = min(state.steps for state in states)
        if self.onset is None and steps >= max(1, self.case.from_step):
            self.onset, self.ends_at = now, now + _DEADLINE
            self._disturb()
        if not steps or self.is_over(now) or now - self.diagnosed_at < REFRESH_SECONDS:
            return
        stalled = all(state.quiet >= _STALL_TIMEOUT for state in states)
        latest = diagnose(workers, self.case.readings, stalled=stalled, previous=self.diagnosis, now=now)
        if not self.diagnosis or (latest.cause, latest.worker) != (
            self.diagnosis.cause,
            self.diagnosis.worker,
        ):
            self.changes.append(latest)
        self.diagnosed_at, self.diagnosis = now, latest

    def _disturb(self) -> None:
        for worker, megabits in self.case.megabits.items():
            self.job.throttle(worker, megabits)
        for worker in self.case.neighbours:
            self.job.add_neighbour(worker, _DEADLINE + 1)

    def is_over(self, now: float) -> bool:
        return now > self.ends_at

    @property
    def answer(self) -> Diagnosis:
        """The first wrong cause or worker if there was one, or else the diagnosis at the deadline."""
        blamed = (each for each in self.changes if each.cause not in (Cause.NONE, Cause.UNKNOWN))
        return next((each for each in blamed if not self._is_true(each)), self.changes[-1])

    @property
    def is_right(self) -> bool:
        return self._is_true(self.answer)

    def _is_true(self, diagnosis: Diagnosis) -> bool:
        return (diagnosis.cause, diagnosis.worker) == (self.case.truth, self.case.worker)

    @property
    def delay(self) -> float:
        return (self.answer.since or 0) - (self.onset or 0)


def _waves(cases: Sequence[Case]) -> list[list[Case]]:
    """Jobs that can run side by side."""
    waves: list[list[Case]] = []
    for computes, room in ((False, _RANKS_AT_ONCE), (True, len(_CORES))):
        used = room
        for case in (case for case in cases if case.computes == computes):
            if used + (ranks := case.workers * case.ranks_each) > room:
                waves.append([])
                used = 0
            waves[-1].append(case)
            used += ranks
    return waves


def _run(cases: Sequence[Case], payload: Path, folder: Path) -> list[Trial]:
    with ExitStack() as stack:
        trials, cores = [], iter(_CORES)
        for number, case in enumerate(cases):
            job = LabJob(
                payload,
                folder / str(number),
                case.command,
                workers=case.workers,
                ranks_each=case.ranks_each,
                read_seconds=case.read_seconds,
                cores=[next(cores) for _ in range(case.workers)] if case.computes else (),
            )
            stack.enter_context(job)
            trials += [Trial(each, job) for each in (case, *case.gpus)]
        began = time.time()
        while not all(trial.is_over(time.time()) for trial in trials):
            if time.time() > began + _START_TIMEOUT + _DEADLINE:
                sys.exit(
                    f"these never began: {[trial.case.name for trial in trials if trial.ends_at == math.inf]}"
                )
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
    real = [trial for trial in trials if not trial.case.readings]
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
    parser = argparse.ArgumentParser(description="Scores the diagnosis. Other load counts as CPUStarved.")
    parser.add_argument("--set", choices=_SETS, default="held-out", help="the rules are tuned on the others")
    parser.add_argument("--wave", type=int, help="only the Nth group of jobs that run side by side")
    parser.add_argument("causes", nargs="*", type=Cause, help="only these, such as Network None")
    options = parser.parse_args()
    if len(_CORES) < 2:
        parser.error("this needs two cores")
    waves = _waves([case for case in _SETS[options.set]() if case.truth in (options.causes or list(Cause))])
    chosen = [(number, wave) for number, wave in enumerate(waves, start=1) if options.wave in (None, number)]
    if not chosen:
        parser.error(f"nothing to run: that set has {len(waves)} waves with those causes")
    with tempfile.TemporaryDirectory() as scratch:
        payload, trials = build_payload(Path(scratch, "payload")), []
        for number, wave in chosen:
            print(f"The {options.set} runs, wave {number} of {len(waves)}:", flush=True)
            trials += _run(wave, payload, Path(scratch, str(number)))
        _report(trials)


if __name__ == "__main__":
    main()
