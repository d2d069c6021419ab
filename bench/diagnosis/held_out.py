"""The runs that the diagnosis is scored on: scripts, strengths and sizes that no rule was tuned on.

Never change a rule for the sake of one of these. If a miss here leads to a change, move that run to
`tuning.py`, and put a new one in its place.
"""

from collections.abc import Sequence
from typing import Any

from bench.diagnosis.case import Case, megabits
from dev.stall_lab.trials import PROGRAMS
from trainwarden.api.diagnosis import Cause

_GRADIENT_BYTES = 482_304  # of the language model
_STEP_SECONDS = 0.25


def _case(
    truth: Cause, name: str, faults: str, script: Sequence[object], from_step: int = 0, **fields: Any
) -> Case:
    pace = 0 if fields.get("computes") else _STEP_SECONDS
    options = [f"--pace={pace}", f"--from-step={from_step}", *faults.split()]
    return Case(truth, name, [PROGRAMS / "with_faults.py", *options, *map(str, script)], from_step, **fields)


def _language(truth: Cause, name: str, faults: str = "", options: str = "", **fields: Any) -> Case:
    script = [PROGRAMS / "language_model.py", *options.split()]
    return _case(truth, f"language model, {name}", faults, script, **fields)


def _images(truth: Cause, name: str, faults: str = "", loaders: int = 0, **fields: Any) -> Case:
    script = [PROGRAMS / "image_classifier.py", f"--loaders={loaders}"]
    return _case(truth, f"image classifier, {name}", faults, script, workers=1, **fields)


def _link(adds: float, *workers: int, of: int = 2) -> dict[int, float]:
    """In a ring, each rank sends the gradients almost twice."""
    return dict.fromkeys(workers, megabits(_GRADIENT_BYTES * 2 * (of - 1) / of, adds * _STEP_SECONDS))


def held_out() -> list[Case]:
    larger = "--batch=32 --context=64"
    return [
        _language(Cause.NETWORK, "+60%", megabits=_link(0.6, 0, 1)),
        _language(Cause.NETWORK, "+60% later, one way", from_step=50, megabits=_link(0.6, 1)),
        _language(Cause.NETWORK, "+250%", megabits=_link(2.5, 0, 1)),
        _language(Cause.NETWORK, "+100%, one of four", worker=2, workers=4, megabits=_link(1, 2, of=4)),
        _language(Cause.STRAGGLER, "+50%", "--late=0.125 --late-rank=0", worker=0),
        _language(
            Cause.STRAGGLER,
            "+100% later, of three",
            "--late=0.25 --late-rank=1",
            from_step=50,
            worker=1,
            workers=3,
        ),
        _language(Cause.STRAGGLER, "+80%, one of 2 x 2", "--late=0.2 --late-rank=2", worker=1, ranks_each=2),
        _language(
            Cause.STRAGGLER,
            "+250%, within a worker",
            "--late=0.625 --late-rank=0",
            worker=0,
            workers=1,
            ranks_each=2,
        ),
        _language(Cause.STRAGGLER, "+200%, a random one of three", "--late=0.5", workers=3),
        _language(Cause.DEADLOCK, "step 40", "--hang-rank=0", from_step=40, worker=0),
        _language(Cause.MODEL_DIVERGED, "rate 300", options="--rate=300 --clip=inf", workers=1),
        _language(
            Cause.MODEL_PLATEAU,
            "a schedule that ends at 0",
            options="--decay-steps=101",
            from_step=101,
            workers=1,
        ),
        _images(Cause.DATA_LOADING, "+70%", "--batch-seconds=0.175"),
        _images(Cause.DATA_LOADING, "+100% with two loaders", "--batch-seconds=1", loaders=2),
        _images(Cause.DATA_LOADING, "+300%", "--batch-seconds=0.75"),
        _images(Cause.STORAGE, "+80%", "--read=$DATA", read_seconds=0.2),
        _images(Cause.STORAGE, "+200% with a loader", "--read=$DATA", loaders=1, read_seconds=0.75),
        _language(Cause.NONE, "plain"),
        _language(Cause.NONE, "three workers, uneven steps", "--jitter=0.3", workers=3),
        _language(Cause.NONE, "a link that adds 10%", megabits=_link(0.1, 0, 1)),
        _language(Cause.NONE, "a rank that adds 10%", "--late=0.025 --late-rank=1"),
        _language(Cause.NONE, "two ranks in a worker", workers=1, ranks_each=2),
        _images(Cause.NONE, "plain", loaders=4),
        _images(Cause.NONE, "a slow volume that loaders hide", "--read=$DATA", loaders=3, read_seconds=0.3),
        _language(
            Cause.CPU_STARVED,
            "a neighbour of one worker",
            options=larger,
            worker=1,
            computes=True,
            neighbours=[1],
        ),
        _images(
            Cause.CPU_STARVED, "three neighbours later", from_step=1000, computes=True, neighbours=[0, 0, 0]
        ),
        _language(Cause.NONE, "a full core", options=larger, workers=1, computes=True),
    ]
