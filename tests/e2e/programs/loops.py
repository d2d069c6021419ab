"""Small training loops for the scenarios. Like a user's, they import nothing of trainwarden's."""

import json
import os
import time

RANK = int(os.environ.get("RANK", "0"))
WARM_UP_STEPS = 25  # enough for the frozen rule to apply


def report(**fields):
    with open(os.environ["TRAINWARDEN_PROGRESS"], "a") as file:
        print(json.dumps(fields), file=file)


def mark(what):
    print(f"{what} at {time.time():.3f}", flush=True)


def plain_steps(count=WARM_UP_STEPS):
    """For scenarios that do not need PyTorch, which takes seconds to import."""
    for _ in range(count):
        time.sleep(0.02)
        plain_steps.taken += 1
        report(step=plain_steps.taken)
    mark("stepped")


plain_steps.taken = 0


class Trainer:
    """A linear model, under DistributedDataParallel if there are several workers, already warmed up."""

    def __init__(self):
        import torch

        self.torch, self.dist = torch, torch.distributed
        self.model = self.local_model = torch.nn.Linear(8, 1)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)
        if int(os.environ["WORLD_SIZE"]) > 1:
            self.dist.init_process_group("gloo")
            self.model = torch.nn.parallel.DistributedDataParallel(self.model)
        self.steps(WARM_UP_STEPS)

    def backward(self):
        self.model(self.torch.randn(4, 8)).square().mean().backward()

    def steps(self, count=1):
        for _ in range(count):
            self.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        mark("stepped")

    def loader(self, dataset, **options):
        return self.torch.utils.data.DataLoader(dataset, **options)

    def finish(self):
        self.steps()
        if self.dist.is_initialized():
            self.dist.barrier()
            self.dist.destroy_process_group()
