"""`stock_trainers.py FRAMEWORK OUTPUT STEPS [SAVE_STEPS]`: scripts that neither resume nor handle SIGTERM.

Each prints the steps that it takes, and at the end a digest of its weights. For as long as a file `slow` is
beside the output folder, a step takes a fifth of a second.
"""

import hashlib
import os
import sys
import time
from pathlib import Path

IS_FIRST = os.environ.get("RANK", "0") == "0"
WORKERS = int(os.environ.get("WORLD_SIZE", 1))


def took(step):
    if IS_FIRST:
        print(f"took step {step}", flush=True)
    if Path(sys.argv[2]).with_name("slow").exists():
        time.sleep(0.2)


def show(arrays):
    if IS_FIRST:
        print("weights", hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest(), flush=True)


def finish():
    """Without this, Gloo's threads now and then abort a Python that is exiting."""
    if WORKERS > 1:
        import torch

        torch.distributed.destroy_process_group()


def hugging_face(output, steps, save_steps=500, **more):
    import torch
    import transformers

    class Report(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            took(state.global_step)

    transformers.set_seed(0)
    config = transformers.GPT2Config(vocab_size=64, n_positions=8, n_embd=8, n_layer=1, n_head=1)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(64, (56, 8))]
    settings = transformers.TrainingArguments(
        output,
        max_steps=steps,
        learning_rate=0.01,
        lr_scheduler_type="constant_with_warmup",
        warmup_steps=20,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        save_steps=save_steps,
        save_total_limit=1,
        use_cpu=True,
        ddp_backend="gloo" if WORKERS > 1 else None,
        disable_tqdm=True,
        report_to=[],
        **more,
    )
    model = transformers.GPT2LMHeadModel(config)
    transformers.Trainer(model, settings, train_dataset=rows, callbacks=[Report]).train()
    show(weight.detach().numpy() for weight in model.parameters())


def lightning(output, steps, save_steps=500):
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            loss = (self.layer(batch) - 1).square().mean()
            self.log("train_loss", loss)
            return loss

        def on_before_optimizer_step(self, optimizer):
            took(self.global_step + 1)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0.01)

    lightning.seed_everything(0)
    trainer = lightning.Trainer(
        accelerator="cpu",
        strategy="ddp" if WORKERS > 1 else "auto",
        devices=1,
        num_nodes=WORKERS,
        max_steps=steps,
        accumulate_grad_batches=2,
        callbacks=[
            lightning.pytorch.callbacks.ModelCheckpoint(
                output, "last", every_n_train_steps=save_steps, enable_version_counter=False
            )
        ],
        logger=False,
        enable_progress_bar=False,
    )
    model = Model()
    trainer.fit(model, torch.utils.data.DataLoader(torch.ones(56, 4), batch_size=2))
    show(weight.detach().numpy() for weight in model.parameters())


def keras(output, steps):
    import keras
    import numpy

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.01), "mse")
    report = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: took(int(model.optimizer.iterations))
    )
    result = model.fit(
        numpy.ones((10, 4)), numpy.ones(10), batch_size=2, epochs=steps // 5, callbacks=[report], verbose=0
    )
    print(len(result.history["loss"]), "epochs in its history", flush=True)
    show(model.get_weights())


if __name__ == "__main__":
    print("began", flush=True)
    globals()[sys.argv[1]](sys.argv[2], *map(int, sys.argv[3:]))
    finish()
