"""The runs that the rules are tuned on: the fault lab's script, and a stand-in for a GPU."""

from functools import partial
from pathlib import Path
from typing import Any

from bench.diagnosis.case import Case, megabits
from dev.local.fault_lab import lab_script
from dev.stall_lab.trials import PROGRAMS
from trainwarden.api.diagnosis import Cause
from trainwarden.model.evidence import PodGpus

_STEP_SECONDS = 0.1
_GRADIENT_BYTES = 77_400
# How much a fault lengthens a step, and the step at which it begins.
_STRENGTHS = ((0.6, 0), (1.5, 100), (4.0, 0))

_FAKE_READINGS = [
    *(
        Case(Cause.GPU_THROTTLED, f"{count} of 8", worker=1, readings={1: PodGpus(throttled=count)})
        for count in (1, 4, 8)
    ),
    *(
        Case(Cause.GPU_FAULT, fault, worker=1, readings={1: PodGpus(fault=fault)})
        for fault in ("XID 48", "XID 79", "uncorrectable ECC error")
    ),
]


def _lab(truth: Cause, name: str, arguments: str = "", from_step: int = 0, **fields: Any) -> Case:
    return Case(truth, name, lab_script(*arguments.split(), f"--from-step={from_step}"), from_step, **fields)


def fault_lab() -> list[Case]:
    cases = []
    for strength, step in _STRENGTHS:
        name, added = f"+{strength:.0%}", strength * _STEP_SECONDS
        link = dict.fromkeys((0, 1), megabits(_GRADIENT_BYTES, added))
        cases += [
            _lab(Cause.DATA_LOADING, name, f"--fault=loader --strength={strength}", step),
            _lab(Cause.STRAGGLER, name, f"--fault=straggler --strength={strength}", step, worker=1),
            _lab(Cause.STORAGE, name, workers=1, read_seconds=added / 2),
            _lab(Cause.NETWORK, name, from_step=step, megabits=link),
        ]
    alone = partial(_lab, workers=1)
    return [
        *cases,
        _lab(Cause.NETWORK, "one of three workers", worker=1, workers=3, megabits={1: 8}),
        _lab(Cause.STRAGGLER, "taking turns", "--fault=turns --strength=3"),
        alone(Cause.STRAGGLER, "within a worker", "--fault=straggler", worker=0, ranks_each=2),
        alone(Cause.MODEL_DIVERGED, "NaN at once", "--fault=nan"),
        _lab(Cause.MODEL_DIVERGED, "NaN later", "--fault=nan", 100),
        alone(Cause.MODEL_DIVERGED, "rate 1500", "--fault=explode", 100),
        *(
            alone(Cause.MODEL_PLATEAU, f"rate {rate}", f"--fault=plateau --plateau-rate={rate}", step)
            for rate, step in ((0, 0), (1e-12, 100), (1e-10, 0))
        ),
        *(_lab(Cause.DEADLOCK, f"step {step}", "--fault=deadlock", step, worker=1) for step in (1, 20, 100)),
        _lab(Cause.NONE, "plain", gpus=_FAKE_READINGS),
        alone(Cause.NONE, "one worker, warm-up", "--warm-up=500"),
        _lab(Cause.NONE, "hidden slow loader", "--fault=loader --loader-workers=2"),
        _lab(Cause.NONE, "uneven steps", "--unevenness=0.5"),
        _lab(Cause.NONE, "a 30 s checkpoint", "--pause=30"),
        _lab(Cause.NONE, "20 ms steps", "--step-seconds=0.02"),
        _lab(Cause.NETWORK, "400 MB a step", "--fault=traffic --strength=8", computes=True),
        alone(Cause.CPU_STARVED, "a neighbour", "--compute", computes=True, neighbours=[0]),
        alone(Cause.NONE, "a full core", "--compute", computes=True),
    ]


def _gpu(truth: Cause, name: str, arguments: str = "", from_step: int = 0, **fields: Any) -> Case:
    command: list[str | Path] = [PROGRAMS / "imitated_gpu.py", *arguments.split(), f"--from-step={from_step}"]
    return Case(truth, name, command, from_step, **fields)


def imitated_gpu() -> list[Case]:
    """Its step takes 300 ms, and sends 400 kB. A change shows only after a first window."""
    link = {seconds: dict.fromkeys((0, 1), megabits(400_000, seconds)) for seconds in (0.15, 0.35, 0.9)}
    return [
        _gpu(Cause.STRAGGLER, "a late host", "--slow-host=0.2", worker=1),
        _gpu(Cause.STRAGGLER, "within a worker", "--slow-host=0.2", worker=0, workers=1, ranks_each=3),
        _gpu(Cause.STRAGGLER, "a slow GPU, timed", "--slow-gpu=0.2 --timing", worker=1),
        _gpu(Cause.STRAGGLER, "taking turns, timed", "--slow-gpu=0.6 --turns --timing", 130),
        _gpu(Cause.NETWORK, "a link that slows down", from_step=130, megabits=link[0.35]),
        _gpu(Cause.NETWORK, "a full link", megabits=link[0.9]),
        _gpu(Cause.NONE, "plain"),
        _gpu(Cause.NONE, "a busy link behind the backward pass", megabits=link[0.15]),
        _gpu(Cause.NONE, "the same, timed", "--timing", megabits=link[0.15]),
        _gpu(Cause.NONE, "only rank 0 waits for its GPU", "--only-first-waits"),
    ]
