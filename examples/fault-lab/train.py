"""Train a small network with PyTorch DDP, with a switch for each fault that trainwarden diagnoses."""

import argparse
import itertools
import os
import random
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

FAULTS = {
    "none": "train as well as it can",
    "loader": "preparing a batch takes STRENGTH times as long as a step",
    "straggler": "the last rank takes longer by STRENGTH times a step",
    "turns": "the same, but it is another rank in each step",
    "checkpoints": "save STRENGTH x 50 MB at every step",
    "traffic": "exchange STRENGTH x 50 MB more at every step",
    "nan": "one batch holds a NaN, which spreads to the weights",
    "explode": "set the learning rate to STRENGTH x 1000",
    "plateau": "set the learning rate to --plateau-rate",
    "deadlock": "the last rank waits for ever",
}


def parse_arguments():
    faults = "\n".join(f"  {name:12} {effect}" for name, effect in FAULTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"faults:\n{faults}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--fault", choices=FAULTS, default="none")
    parser.add_argument("--strength", type=float, default=1.5)
    parser.add_argument("--from-step", type=int, default=0, help="the step at which the fault begins")
    parser.add_argument("--plateau-rate", type=float, default=0.0)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--step-seconds", type=float, default=0.1, help="stands for a larger model's work")
    parser.add_argument("--compute", action="store_true", help="spend that time on the CPU, and not asleep")
    parser.add_argument("--read", type=Path, help="a file to read twice for each batch: try a slow volume")
    parser.add_argument("--checkpoint", type=Path, default="/checkpoints/last.pt")
    healthy = parser.add_argument_group("things that a healthy job does")
    healthy.add_argument("--loader-workers", type=int, default=0, help="enough of them hide a slow loader")
    healthy.add_argument("--unevenness", type=float, default=0, help="steps vary by this share either way")
    healthy.add_argument("--warm-up", type=int, default=0, help="steps over which the rate rises from zero")
    healthy.add_argument("--pause", type=float, default=0, help="seconds that rank 0 saves for, at step 300")
    return parser.parse_args()


def is_on(args, fault, step):
    return args.fault == fault and step >= args.from_step


class Batches(IterableDataset):
    """Random points, each labelled by a fixed random teacher."""

    def __init__(self, args, rank):
        self.args, self.rank = args, rank
        self.teacher = torch.randn(64, 10, generator=torch.Generator().manual_seed(0))

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        first, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        for step in itertools.count(first, stride):
            if self.args.read:
                with self.args.read.open("rb", buffering=0) as file:
                    file.read(4096), file.read(4096)
            if is_on(self.args, "loader", step):
                time.sleep(self.args.strength * self.args.step_seconds)
            points = torch.randn(32, 64, generator=torch.Generator().manual_seed(step * 1000 + self.rank))
            labels = (points @ self.teacher).argmax(1)
            if self.args.fault == "nan" and step == self.args.from_step:
                points[0, 0] = float("nan")
            yield points, labels


def learning_rate(args, step):
    if is_on(args, "plateau", step):
        return args.plateau_rate
    if is_on(args, "explode", step):
        return args.strength * 1000
    return 0.05 * min(1, step / args.warm_up) if args.warm_up else 0.05


def compute(seconds):
    matrix, end = torch.ones(128, 128), time.thread_time() + seconds
    while time.thread_time() < end:
        matrix @ matrix


def save_checkpoint(state, path, seconds=0):
    time.sleep(seconds)
    with path.open("wb") as file:
        torch.save(state, file)
        os.fsync(file.fileno())


def main():
    args = parse_arguments()
    # ROCm builds of PyTorch answer to "cuda" and "nccl" too.
    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    rank, is_last = dist.get_rank(), dist.get_rank() == dist.get_world_size() - 1

    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 10))
    model = nn.parallel.DistributedDataParallel(network.to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    batches = DataLoader(Batches(args, rank), batch_size=None, num_workers=args.loader_workers)
    has_ballast = args.fault in ("checkpoints", "traffic")
    work = compute if args.compute else time.sleep
    ballast = torch.zeros(int(args.strength * 50e6 / 4) if has_ballast else 0, device=device)

    for step, (points, labels) in zip(range(args.steps), batches, strict=False):
        optimizer.param_groups[0]["lr"] = learning_rate(args, step)
        work(args.step_seconds * (1 + args.unevenness * random.uniform(-1, 1)))
        if is_on(args, "straggler", step) and is_last:
            time.sleep(args.strength * args.step_seconds)
        if is_on(args, "turns", step) and step % dist.get_world_size() == rank:
            time.sleep(args.strength * args.step_seconds)
        if is_on(args, "deadlock", step) and is_last:
            threading.Event().wait()
        loss = nn.functional.cross_entropy(model(points.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if is_on(args, "traffic", step):
            dist.all_reduce(ballast)
        if rank == 0 and is_on(args, "checkpoints", step):
            save_checkpoint([model.state_dict(), ballast], args.checkpoint)
        if rank == 0 and args.pause and step == 300:
            save_checkpoint(model.state_dict(), args.checkpoint, args.pause)
        if rank == 0 and step % 100 == 0:
            print(f"step {step} loss {loss.item():.4f}", flush=True)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
