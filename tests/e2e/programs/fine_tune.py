"""Fine-tunes a tiny GPT-2 with Hugging Face Trainer, with a module of its own and no word of ours.

After step 30 it waits for an answer that comes when the file `answer` appears beside it.
"""

import os
import subprocess
from pathlib import Path

import torch
import transformers
from loops import RANK
from transformers.trainer_utils import get_last_checkpoint


class AskForReview(transformers.TrainerCallback):
    def on_save(self, args, state, control, **_):
        if state.global_step == 30 and RANK == 0:
            wait = 'until [ -e "$0" ]; do sleep 1; done'
            subprocess.run(["sh", "-c", wait, Path(__file__).with_name("answer")], check=True)

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == 45 and RANK == 1 and not resumed_from:
            subprocess.run(["sh", "-c", f"kill -STOP {os.getpid()}"], check=True)


output = "/checkpoints/run"
resumed_from = get_last_checkpoint(output) if os.path.isdir(output) else None
config = transformers.GPT2Config(vocab_size=64, n_positions=8, n_embd=8, n_layer=1, n_head=1)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(64, (64, 8))]
settings = transformers.TrainingArguments(
    output,
    max_steps=50,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    logging_steps=10,
    save_steps=30,
    use_cpu=True,
    ddp_backend="gloo",
    disable_tqdm=True,
    report_to=[],
)
model = transformers.GPT2LMHeadModel(config)
transformers.Trainer(model, settings, train_dataset=rows, callbacks=[AskForReview]).train(resumed_from)
