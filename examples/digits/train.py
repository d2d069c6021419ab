"""Train a small network on handwritten digits with PyTorch DDP, resuming from the last checkpoint."""

import argparse
import gzip
import os
import threading
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def read_digits(path):
    """Each line holds the 64 pixels of an image, from 0 to 16, and then its digit."""
    with gzip.open(path, "rt") as lines:
        rows = torch.tensor([[float(value) for value in line.split(",")] for line in lines])
    return TensorDataset(rows[:, :64].reshape(-1, 1, 8, 8) / 16, rows[:, 64].long())


def network():
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64 * 8 * 8, 10),
    )


def hang():
    """Stand for a dead file server or a lost message: no crash and no error, just no return."""
    threading.Event().wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="/data/digits.csv.gz")
    parser.add_argument("--checkpoint", type=Path, default="/checkpoints/last.pt")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--hang-at-epoch", type=int, help="the last rank hangs here, unless it has resumed")
    args = parser.parse_args()

    # ROCm builds of PyTorch answer to "cuda" and "nccl" too.
    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(network().to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    done = 0
    if args.checkpoint.exists():
        saved = torch.load(args.checkpoint, map_location=device)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["epoch"]
        print(f"resumed after epoch {done}", flush=True)

    digits = read_digits(args.data)
    sampler = DistributedSampler(digits)
    batches = DataLoader(digits, batch_size=32, sampler=sampler)
    for epoch in range(done + 1, args.epochs + 1):
        if epoch == args.hang_at_epoch and rank == ranks - 1 and not done:
            print(f"rank {rank} hangs", flush=True)
            hang()
        sampler.set_epoch(epoch)
        total = torch.zeros((), device=device)
        for images, labels in batches:
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        if rank == 0:
            # Written aside and renamed, so that a restart never finds half a checkpoint.
            partial = args.checkpoint.with_suffix(".partial")
            torch.save(
                {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}, partial
            )
            partial.replace(args.checkpoint)
            print(f"epoch {epoch}/{args.epochs} loss {total.item() / len(batches):.4f}", flush=True)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
