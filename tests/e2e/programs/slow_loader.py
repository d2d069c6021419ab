"""DistributedDataParallel with a DataLoader, whose worker is slow on rank 1."""

import time

import torch
import torch.distributed as dist


class Samples(torch.utils.data.Dataset):
    def __init__(self, delay):
        self.delay = delay

    def __len__(self):
        return 1500

    def __getitem__(self, _):
        time.sleep(self.delay)
        return torch.ones(8)


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
for step, batch in enumerate(torch.utils.data.DataLoader(Samples(0.2 * dist.get_rank()), num_workers=1)):
    model(batch).sum().backward()
    optimizer.step()
    print("step", step, flush=True)
