"""`costs.py NAME` writes what being watched costs to the file `figures`. It runs on a GPU if there is one."""

import os
import statistics
import sys
import time

import torch
from job import RANKS, Job
from torch import nn

DEVICE = "cuda" if os.environ["LAB_BACKEND"] == "nccl" else "cpu"


def note(*figures):
    with open("figures", "a") as file:
        print(*figures, file=file)


def hook_seconds():
    stats = sys.modules["_trainwarden_hook.stats"]
    with open(f"/proc/self/task/{int(stats.values[stats.WATCHER_ID])}/schedstat") as file:
        return int(file.read().split()[0]) / 1e9


def compiled():
    """The CPU time of the hook's thread, as a share of the trainer's: in training, and in an evaluation."""
    layers = [nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True) for _ in range(32)]
    model = torch.compile(nn.Sequential(*layers).to(DEVICE), backend="aot_eager")
    optimizer, batch = torch.optim.SGD(model.parameters(), 1e-4), torch.randn(2, 16, 32, device=DEVICE)

    def train():
        for _ in range(16):
            model(batch).square().mean().backward()
        optimizer.step()

    for work in (train, lambda: model(batch)):
        work()
        hook, own, end = hook_seconds(), time.thread_time(), time.monotonic() + 10
        while time.monotonic() < end:
            work()
        note((hook_seconds() - hook) / (time.thread_time() - own))


def ddp():
    """The wall time of a step. A sleep stands for the GPU's work, whose noise would hide 1%."""
    for rank in range(RANKS):
        if os.fork() == 0:
            job, means = Job(rank), []
            for _ in range(30):
                began = time.perf_counter()
                job.train(50, step_seconds=0.009)
                means.append((time.perf_counter() - began) / 50)
            if rank == 0:
                note(statistics.median(means[1:]))
            job.meet()
            os._exit(0)
    sys.exit(any(os.wait()[1] for _ in range(RANKS)))


def cuda_graph():
    """The weights after a step has been slowly captured and replayed, and the time since progress."""
    torch.manual_seed(0)
    model, batch = nn.Linear(8, 1).cuda(), torch.randn(4, 8, device="cuda")
    optimizer, graph, stream = (
        torch.optim.SGD(model.parameters(), 0.01),
        torch.cuda.CUDAGraph(),
        torch.cuda.Stream(),
    )

    def step():
        model(batch).square().mean().backward()
        optimizer.step()

    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            optimizer.zero_grad()
            step()
    torch.cuda.current_stream().wait_stream(stream)
    optimizer.zero_grad()
    with torch.cuda.graph(graph):
        time.sleep(11)  # until a reading is due
        step()
    for _ in range(300):
        graph.replay()
        time.sleep(0.01)
    stats = sys.modules.get("_trainwarden_hook.stats")
    note(model.weight.sum().item(), time.monotonic() - stats.values[stats.PROGRESSED_AT] if stats else 0)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
