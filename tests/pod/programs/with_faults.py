"""Runs a PyTorch script, and slows parts of it down from the outside."""

import argparse
import os
import random
import runpy
import sys
import threading
import time
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--pace", type=float, default=0, help="seconds of sleep in a step, for a larger model's work"
)
parser.add_argument("--jitter", type=float, default=0, help="that varies by this share either way")
parser.add_argument("--late", type=float, default=0, help="seconds that one rank adds to a step")
parser.add_argument("--late-rank", type=int, help="by default, a random one in each step")
parser.add_argument("--hang-rank", type=int, help="a rank that waits for ever")
parser.add_argument("--from-step", type=int, default=0, help="at which those three begin")
parser.add_argument("--batch-seconds", type=float, default=0, help="to prepare each batch")
parser.add_argument("--read", type=Path, help="a file to read for each batch")
parser.add_argument("script", nargs=argparse.REMAINDER)
args = parser.parse_args()

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
same_everywhere, own, steps = random.Random(0), random.Random(RANK + 1), 0


def before_step(*_):
    global steps
    steps += 1
    late_rank = same_everywhere.randrange(SIZE) if args.late_rank is None else args.late_rank
    is_on = steps > args.from_step
    time.sleep(args.pace * (1 + args.jitter * own.uniform(-1, 1)) + args.late * (is_on and late_rank == RANK))
    if is_on and args.hang_rank == RANK:
        threading.Event().wait()


def collate(batch):
    time.sleep(args.batch_seconds)
    if args.read:
        with args.read.open("rb", buffering=0) as file:
            file.read(4096)
    return torch.utils.data.default_collate(batch)


class DataLoader(torch.utils.data.DataLoader):
    def __init__(self, *given, **options):
        super().__init__(*given, collate_fn=collate, **options)


register_optimizer_step_pre_hook(before_step)
torch.utils.data.DataLoader = DataLoader
sys.argv = args.script
runpy.run_path(args.script[0], run_name="__main__")
