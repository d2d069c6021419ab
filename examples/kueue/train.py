"""Fit y = 3x with PyTorch DDP: just enough work to hold a queue's GPUs for a while."""

import argparse

import torch
import torch.distributed as dist
from torch import nn


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20000)
    args = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    line = nn.Linear(1, 1, bias=False, device=device)
    model = nn.parallel.DistributedDataParallel(line)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(args.steps):
        x = torch.randn(64, 1, device=device)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), 3 * x).backward()
        optimizer.step()
    print(f"{dist.get_world_size()} workers found a slope of {line.weight.item():.2f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
