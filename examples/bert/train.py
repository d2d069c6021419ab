"""Fine-tune BERT to route support tickets, and save it with the outputs that it gives here."""

import argparse
import csv
import json
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForSequenceClassification, AutoTokenizer

UNSEEN = ["There is no space left on the disk.", "The router drops my connection.", "I cannot log in."]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="/model")
    parser.add_argument("--tickets", type=Path, default=Path(__file__).with_name("tickets.csv"))
    parser.add_argument("--output", type=Path, default="/checkpoints")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()

    with args.tickets.open(newline="", encoding="utf-8-sig") as file:
        tickets = list(csv.DictReader(file))
    teams = sorted({ticket["team"] for ticket in tickets})
    examples = [(ticket["text"], teams.index(ticket["team"])) for ticket in tickets]

    device = "cuda" if torch.cuda.is_available() else "cpu"  # ROCm builds answer to "cuda" too
    print(f"training on {torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}", flush=True)
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForSequenceClassification.from_pretrained(args.model, id2label=dict(enumerate(teams)))
    model.to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)

    def encode(texts):
        return tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt").to(device)

    for epoch in range(1, args.epochs + 1):
        for texts, labels in DataLoader(examples, batch_size=12, shuffle=True):
            loss = model(**encode(texts), labels=labels.to(device)).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}/{args.epochs} loss {loss.item():.4f}", flush=True)

    with torch.no_grad():
        logits = model.eval()(**encode(UNSEEN)).logits
    # safetensors holds plain numbers and names no device, so any vendor's PyTorch can load it.
    model.save_pretrained(args.output)
    (args.output / "model.safetensors").chmod(0o644)  # the other vendor's image may run as another user
    tokenizer.save_pretrained(args.output)
    (args.output / "outputs.json").write_text(json.dumps({"texts": UNSEEN, "logits": logits.tolist()}))


if __name__ == "__main__":
    main()
