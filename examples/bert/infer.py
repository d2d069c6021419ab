"""Run the trained model, and exit with 3 unless it gives the outputs that it gave where it was trained."""

import argparse
import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default="/trained")
    parser.add_argument("--tolerance", type=float, default=1e-3, help="GPUs add up in different orders")
    args = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"inferring on {torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}")
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForSequenceClassification.from_pretrained(args.model, use_safetensors=True).to(device)
    expected = json.loads((args.model / "outputs.json").read_text())
    inputs = tokenizer(expected["texts"], padding=True, truncation=True, return_tensors="pt")
    with torch.no_grad():
        logits = model(**inputs.to(device)).logits.cpu()

    for text, best in zip(expected["texts"], logits.argmax(dim=1).tolist(), strict=True):
        print(f"{model.config.id2label[best]}: {text}")
    difference = (logits - torch.tensor(expected["logits"])).abs().max().item()
    same = difference <= args.tolerance
    print(f"the outputs {'match' if same else 'differ'}: the largest difference is {difference:.1e}")
    sys.exit(0 if same else 3)


if __name__ == "__main__":
    main()
