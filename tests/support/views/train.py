"""A small DDP run that never ends, and mostly sleeps. It prints what a terminal must not act on."""

import json
import os
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, TensorDataset


def dawdle():
    time.sleep(0.1 if dist.get_rank() else 0.09)


dist.init_process_group("gloo")
print("\x1b]0;title\x07\x1b[31m[bold]ready[/bold] :smile:", flush=True)
inputs = torch.randn(512, 8)
batches = DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), batch_size=16, shuffle=True)
model = torch.nn.parallel.DistributedDataParallel(
    torch.nn.Sequential(torch.nn.Linear(8, 256), torch.nn.Linear(256, 1))
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.002)
step = 0
while True:
    for batch, wanted in batches:
        loss = torch.nn.functional.mse_loss(model(batch), wanted)
        dawdle()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
        if step % 10 == 0:
            print(f"step {step} of attempt {os.environ['TRAINWARDEN_ATTEMPT']}", flush=True)
            with open(os.environ["TRAINWARDEN_PROGRESS"], "a") as progress:
                print(json.dumps({"step": step, "loss": loss.item(), "accuracy": 0.5}), file=progress)
