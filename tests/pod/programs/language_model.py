"""A small transformer that learns to continue this file, with DDP, clipping, a schedule and evaluations."""

import argparse
import math
import os
from pathlib import Path

import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--batch", type=int, default=2)
parser.add_argument("--context", type=int, default=16, help="at most 64")
parser.add_argument("--rate", type=float, default=6e-4)
parser.add_argument("--clip", type=float, default=1)
parser.add_argument("--decay-steps", type=int, default=100_000, help="after which the rate is 0")
args = parser.parse_args()

WIDTH = 64
TEXT = torch.tensor(list(Path(__file__).read_bytes()))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.letters, self.places = (nn.Parameter(0.02 * torch.randn(rows, WIDTH)) for rows in (256, 64))
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 4 * WIDTH, 0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, nn.LayerNorm(WIDTH), enable_nested_tensor=False)

    def forward(self, text):
        mask = nn.Transformer.generate_square_subsequent_mask(args.context)
        hidden = self.layers(self.letters[text[:, :-1]] + self.places[: args.context], mask, is_causal=True)
        return nn.functional.cross_entropy((hidden @ self.letters.T).mT, text[:, 1:])


def sample():
    starts = torch.randint(len(TEXT) - args.context - 1, (args.batch, 1))
    return TEXT[starts + torch.arange(args.context + 1)]


rank, model = int(os.environ["RANK"]), Model()
trained = model
if int(os.environ["WORLD_SIZE"]) > 1:
    torch.distributed.init_process_group("gloo")
    trained = nn.parallel.DistributedDataParallel(model)
torch.manual_seed(rank)
optimizer = torch.optim.AdamW(model.parameters(), args.rate, weight_decay=0.1)
schedule = torch.optim.lr_scheduler.LambdaLR(
    optimizer, lambda step: (1 + math.cos(math.pi * min(1, step / args.decay_steps))) / 2
)
for step in range(1, 100_000):
    optimizer.zero_grad()
    trained(sample()).backward()
    nn.utils.clip_grad_norm_(model.parameters(), args.clip)
    optimizer.step()
    schedule.step()
    if step % 250 == 0 and rank == 0:
        with torch.no_grad():
            print(step, sum(model(sample()).item() for _ in range(10)) / 10, flush=True)
