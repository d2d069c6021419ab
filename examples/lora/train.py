"""Fine-tune a causal language model with LoRA, resuming from the last whole checkpoint."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed


def last_checkpoint(folder):
    """Trainer's own choice is the newest folder, even one that a restart cut short."""
    whole = [state.parent for state in folder.glob("checkpoint-*/trainer_state.json") if state.stat().st_size]
    return max(whole, key=lambda path: int(path.name.removeprefix("checkpoint-")), default=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="/model")
    parser.add_argument("--text", type=Path, help="by default, Python's own language reference")
    parser.add_argument("--output", type=Path, default="/checkpoints")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--save-steps", type=int, default=100)
    parser.add_argument("--tokens", type=int, default=512, help="the length of one example")
    args = parser.parse_args()

    text = args.text.read_text(encoding="utf-8") if args.text else "\n".join(topics.values())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(args.model)(text, verbose=False)["input_ids"])
    examples = [{"input_ids": row, "labels": row} for row in tokens.unfold(0, args.tokens, args.tokens)]

    set_seed(0)
    base = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", r=8, target_modules="all-linear"))
    model.print_trainable_parameters()
    settings = TrainingArguments(
        output_dir=str(args.output),
        max_steps=args.steps,
        per_device_train_batch_size=4,
        learning_rate=5e-4,
        logging_steps=5,
        save_steps=args.save_steps,
        save_total_limit=2,
        disable_tqdm=True,
        report_to="none",
    )
    if checkpoint := last_checkpoint(args.output):
        print(f"resuming from {checkpoint.name}", flush=True)
    trainer = Trainer(model=model, args=settings, train_dataset=examples)
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    model.save_pretrained(args.output / "adapter")
    print(f"saved the adapter after step {trainer.state.global_step}")


if __name__ == "__main__":
    main()
