"""The runs that the diagnosis is scored on: other people's scripts, with other faults, strengths and sizes.

Never change a rule for the sake of one of these. If a miss here leads to a change, move that run to
`tuning.py`, and put a new one in its place.
"""

from pathlib import Path
from typing import Any

from bench.diagnosis import scripts
from bench.diagnosis.case import Case, megabits
from dev.stall_lab.trials import PROGRAMS
from trainwarden.api.diagnosis import Cause

_NANOGPT = (
    "train.py --dataset=readme --device=cpu --backend=gloo --compile=False --dtype=float32 --n_layer=2 "
    "--n_head=2 --n_embd=64 --block_size=16 --batch_size=2 --eval_iters=5 --eval_interval=250 "
    "--warmup_iters=100"
)
_GRADIENT_BYTES = 464_000
_ADDER = "projects/adder/adder.py --trainer.batch_size=8"
_STEP_SECONDS = 0.25


def _case(
    truth: Cause, name: str, faults: str, script: list[str | Path], from_step: int = 0, **fields: Any
) -> Case:
    pace = 0 if fields.get("computes") else _STEP_SECONDS
    options = [f"--pace={pace}", f"--from-step={from_step}", *faults.split()]
    return Case(truth, name, [PROGRAMS / "with_faults.py", *options, *script], from_step, **fields)


def _nanogpt(truth: Cause, name: str, faults: str = "", options: str = "", **fields: Any) -> Case:
    ranks = fields.get("workers", 2) * fields.get("ranks_each", 1)
    words = f"{_NANOGPT} --gradient_accumulation_steps={ranks} {options}".split()
    return _case(truth, f"nanoGPT, {name}", faults, [scripts.nanogpt(), *words], **fields)


def _mingpt(truth: Cause, name: str, faults: str = "", loaders: int = 0, **fields: Any) -> Case:
    words = f"{_ADDER} --trainer.num_workers={loaders}".split()
    fields["evaluates_first"] = True
    return _case(truth, f"minGPT, {name}", faults, [scripts.mingpt(), *words], workers=1, **fields)


def _link(adds: float, *workers: int, of: int = 2) -> dict[int, float]:
    """In a ring, each rank sends the gradients almost twice."""
    return dict.fromkeys(workers, megabits(_GRADIENT_BYTES * 2 * (of - 1) / of, adds * _STEP_SECONDS))


def held_out() -> list[Case]:
    larger = "--batch_size=32 --block_size=64"
    return [
        _nanogpt(Cause.NETWORK, "+60%", megabits=_link(0.6, 0, 1)),
        _nanogpt(Cause.NETWORK, "+60% later, one way", from_step=50, megabits=_link(0.6, 1)),
        _nanogpt(Cause.NETWORK, "+250%", megabits=_link(2.5, 0, 1)),
        _nanogpt(Cause.NETWORK, "+100%, one of four", worker=2, workers=4, megabits=_link(1, 2, of=4)),
        _nanogpt(Cause.STRAGGLER, "+50%", "--late=0.125 --late-rank=0", worker=0),
        _nanogpt(
            Cause.STRAGGLER,
            "+100% later, of three",
            "--late=0.25 --late-rank=1",
            from_step=50,
            worker=1,
            workers=3,
        ),
        _nanogpt(Cause.STRAGGLER, "+80%, one of 2 x 2", "--late=0.2 --late-rank=2", worker=1, ranks_each=2),
        _nanogpt(
            Cause.STRAGGLER,
            "+250%, within a worker",
            "--late=0.625 --late-rank=0",
            worker=0,
            workers=1,
            ranks_each=2,
        ),
        _nanogpt(Cause.STRAGGLER, "+200%, a random one of three", "--late=0.5", workers=3),
        _nanogpt(Cause.DEADLOCK, "step 40", "--hang-rank=0", from_step=40, worker=0),
        _nanogpt(
            Cause.MODEL_DIVERGED, "rate 300", options="--learning_rate=300.0 --grad_clip=0.0", workers=1
        ),
        _nanogpt(
            Cause.MODEL_PLATEAU,
            "a schedule that ends at 0",
            options="--lr_decay_iters=101 --min_lr=0.0",
            from_step=101,
            workers=1,
        ),
        _mingpt(Cause.DATA_LOADING, "+70%", "--batch-seconds=0.175"),
        _mingpt(Cause.DATA_LOADING, "+100% with two loaders", "--batch-seconds=1", loaders=2),
        _mingpt(Cause.DATA_LOADING, "+300%", "--batch-seconds=0.75"),
        _mingpt(Cause.STORAGE, "+80%", "--read=$DATA", read_seconds=0.2),
        _mingpt(Cause.STORAGE, "+200% with a loader", "--read=$DATA", loaders=1, read_seconds=0.75),
        _nanogpt(Cause.NONE, "plain"),
        _nanogpt(Cause.NONE, "three workers, uneven steps", "--jitter=0.3", workers=3),
        _nanogpt(Cause.NONE, "a link that adds 10%", megabits=_link(0.1, 0, 1)),
        _nanogpt(Cause.NONE, "a rank that adds 10%", "--late=0.025 --late-rank=1"),
        _nanogpt(Cause.NONE, "two ranks in a worker", workers=1, ranks_each=2),
        _mingpt(Cause.NONE, "plain", loaders=4),
        _mingpt(Cause.NONE, "a slow volume that loaders hide", "--read=$DATA", loaders=3, read_seconds=0.3),
        _nanogpt(
            Cause.CPU_STARVED,
            "a neighbour of one worker",
            options=larger,
            worker=1,
            computes=True,
            neighbours=[1],
        ),
        _mingpt(
            Cause.CPU_STARVED, "three neighbours later", from_step=1000, computes=True, neighbours=[0, 0, 0]
        ),
        _nanogpt(Cause.NONE, "a full core", options=larger, workers=1, computes=True),
    ]
