"""A small convolutional network on made-up pictures, in epochs with a validation pass after each."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--loaders", type=int, default=0)
args = parser.parse_args()

CLASSES, BATCH = 10, 8
PATTERNS = torch.randn(CLASSES, 1, 16, 16)


def loader(batches):
    labels = torch.randint(CLASSES, (batches * BATCH,))
    pictures = PATTERNS[labels] + 3 * torch.randn(len(labels), 1, 16, 16)
    data = torch.utils.data.TensorDataset(pictures, labels)
    return torch.utils.data.DataLoader(data, BATCH, shuffle=True, num_workers=args.loaders)


model = nn.Sequential(
    *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Dropout(), nn.Linear(32 * 64, CLASSES)),
)
optimizer = torch.optim.SGD(model.parameters(), 0.003, momentum=0.9)
training, validation = loader(200), loader(8)
for epoch in range(100_000):
    model.train()
    for pictures, labels in training:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(pictures), labels).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        right = sum((model(pictures).argmax(1) == labels).sum().item() for pictures, labels in validation)
    print(epoch, right / len(validation.dataset), flush=True)
